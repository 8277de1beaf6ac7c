// Package trace reads recorded traffic from CSV files with the columns
// seconds, key and, optionally, cost.
package trace

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The largest trace that is read.
const (
	MaxBytes = 256 << 20
	MaxRows  = 10_000_000
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", MaxBytes>>20)

// Trace is the content of a file.
type Trace struct {
	Rows    []Row    // at least one, by time; rows of equal time keep the file's order
	Ignored []string // the names of columns that mean nothing here
}

// Row is one request.
type Row struct {
	Seconds float64 // from any origin
	Key     string
	Cost    int64 // 1 if the file has no such column
}

// ReadFile reads the trace at path.
func ReadFile(path string) (Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return Trace{}, err
	}
	defer func() { _ = file.Close() }()

	if info, err := file.Stat(); err == nil && info.Size() > MaxBytes {
		return Trace{}, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	trace, err := Read(file)
	if err != nil {
		return Trace{}, fmt.Errorf("%s: %w", path, err)
	}
	return trace, nil
}

// Read reads a trace as an editor or a spreadsheet may have saved it: with a
// byte order mark, titles above the header, blank rows, other delimiters, and
// rows or columns in any order. An error names the line at fault.
func Read(r io.Reader) (Trace, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return Trace{}, err
	}
	if len(text) > MaxBytes {
		return Trace{}, errTooLarge
	}
	head, body, err := findHeader(text)
	if err != nil {
		return Trace{}, err
	}
	rows, err := readRows(head, body)
	if err != nil {
		return Trace{}, err
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return Trace{Rows: rows, Ignored: head.ignored()}, nil
}

func readRows(head header, body []byte) ([]Row, error) {
	var rows []Row
	for records := newReader(body, head.delimiter); ; {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("line %d: %w", head.line+bad.StartLine, bad.Err)
		}
		if err != nil {
			return nil, err
		}
		record = trim(record)
		// The header comes again where files were joined end to end.
		if len(record) == 0 || slices.EqualFunc(record, head.names, strings.EqualFold) {
			continue
		}
		if len(rows) == MaxRows {
			return nil, fmt.Errorf("more than the limit of %d rows", MaxRows)
		}
		row, err := head.parse(record)
		if err != nil {
			line, _ := records.FieldPos(0)
			return nil, fmt.Errorf("line %d: %w", head.line+line, err)
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf("line %d: no requests follow the header", head.line)
	}
	return rows, nil
}

func newReader(text []byte, delimiter rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(text))
	r.Comma = delimiter
	r.FieldsPerRecord = -1
	r.TrimLeadingSpace = delimiter != '\t' // it would swallow empty fields
	return r
}

// trim removes the space around fields, and empty fields from the end.
func trim(record []string) []string {
	used := 0
	for i := range record {
		if record[i] = strings.TrimSpace(record[i]); record[i] != "" {
			used = i + 1
		}
	}
	return record[:used]
}
