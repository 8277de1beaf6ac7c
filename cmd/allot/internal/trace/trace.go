// Package trace reads recorded traffic from CSV files with the columns
// seconds, key and, optionally, cost.
package trace

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/allot/allot/cmd/allot/internal/sheet"
)

// The largest trace that is read.
const (
	MaxBytes = sheet.MaxBytes
	MaxRows  = 10_000_000
)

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
func ReadFile(path string) (Trace, error) { return sheet.ReadFile(path, Read) }

// Read reads a trace as an editor or a spreadsheet may have saved it: with a
// byte order mark, titles above the header, blank rows, other delimiters, and
// rows or columns in any order. An error names the line at fault.
func Read(r io.Reader) (Trace, error) {
	text, err := sheet.Read(r)
	if err != nil {
		return Trace{}, err
	}
	head, err := findHeader(text)
	if err != nil {
		return Trace{}, err
	}
	rows, err := readRows(head)
	if err != nil {
		return Trace{}, err
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return Trace{Rows: rows, Ignored: head.ignored()}, nil
}

func readRows(head header) ([]Row, error) {
	var rows []Row
	err := head.Rows(func(_ int, fields []string) error {
		if len(rows) == MaxRows {
			return fmt.Errorf("more than the limit of %d rows", MaxRows)
		}
		row, err := head.parse(fields)
		rows = append(rows, row)
		return err
	})
	if err == nil && len(rows) == 0 {
		err = fmt.Errorf("line %d: no requests follow the header", head.Line)
	}
	return rows, err
}
