// Package sheet reads CSV as an editor or a spreadsheet may have saved it: with a byte
// order mark, titles above the header, blank rows and other delimiters.
package sheet

import (
	"bytes"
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

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 256 << 20

const (
	delimiters     = ",;\t|"
	maxHeaderLine  = 100     // how far down the header may be
	maxHeaderBytes = 1 << 16 // a longer line is not a header
)

var errTooLarge = fmt.Errorf("larger than the limit of %d MiB", MaxBytes>>20)

// ReadFile gives the file at path to read, and names it in any error.
func ReadFile[T any](path string, read func(io.Reader) (T, error)) (content T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer func() { _ = file.Close() }()

	if info, err := file.Stat(); err == nil && info.Size() > MaxBytes {
		return content, fmt.Errorf("%s: %w", path, errTooLarge)
	}
	if content, err = read(file); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return content, err
}

// Text is a whole file, in UTF-8.
type Text []byte

// Read reads a file that is not empty.
func Read(r io.Reader) (Text, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	switch first := Text(text).FirstLine(); {
	case len(text) > MaxBytes:
		return nil, errTooLarge
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errors.New("the file is empty")
	case bytes.Contains(bytes.TrimSpace(first), []byte("\r")) && !bytes.Contains(first, []byte{0}):
		return nil, errors.New("line 1: lines end in a bare carriage return; save the file with LF or CRLF line endings")
	}
	return text, nil
}

// FirstLine is for showing what a file holds, when it is not what was wanted.
func (t Text) FirstLine() []byte {
	first, _, _ := bytes.Cut(t, []byte("\n"))
	return first
}

// Table is a file from its header on.
type Table struct {
	Line      int // of the header
	Delimiter rune
	Names     []string // in lower case

	text []byte
}

// Find returns the table under the first line that is a header, with whichever
// delimiter makes it one.
func (t Text) Find(isHeader func(names []string) bool) (Table, bool) {
	for number := 1; number <= maxHeaderLine && len(t) > 0; number++ {
		line, rest, _ := bytes.Cut(t, []byte("\n"))
		for _, delimiter := range delimiters {
			if len(line) > maxHeaderBytes {
				break
			}
			// A title need not be valid CSV.
			if names, err := newReader(bytes.ToLower(line), delimiter).Read(); err == nil && isHeader(trim(names)) {
				return Table{number, delimiter, trim(names), t}, true
			}
		}
		t = rest
	}
	return Table{}, false
}

// Rows calls visit for each row that is not blank, with its line and its fields, as many
// as Names. It passes over the header, which comes again where files were joined end to
// end. An error names the line at fault.
func (t Table) Rows(visit func(line int, fields []string) error) error {
	for records := newReader(t.text, t.Delimiter); ; {
		record, err := records.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w", t.Line-1+bad.StartLine, bad.Err)
		}
		if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		line += t.Line - 1
		switch record = trim(record); {
		case len(record) == 0 || slices.EqualFunc(record, t.Names, sameName):
		case len(record) > len(t.Names):
			err = fmt.Errorf("%d fields, but the header has %d; put quotes around a value that holds %q", len(record), len(t.Names), t.Delimiter)
		default:
			err = visit(line, append(record, make([]string, len(t.Names)-len(record))...))
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func sameName(field, name string) bool { return strings.ToLower(field) == name }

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
