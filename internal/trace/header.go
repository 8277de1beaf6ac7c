package trace

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

const (
	delimiters     = ",;\t|"
	maxHeaderLine  = 100     // how far down the header may be
	maxHeaderBytes = 1 << 16 // a longer line is not a header
)

// columns are the names that mean something.
var columns = []string{"seconds", "key", "cost"}

// header is the row that names the columns.
type header struct {
	line      int
	delimiter rune
	names     []string // in lower case

	seconds, key, cost int // positions; cost is -1 if absent
}

// findHeader returns the first line that names the columns, under whichever
// delimiter makes it do so, and the text that follows it.
func findHeader(text []byte) (header, []byte, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return header{}, nil, errors.New("the file is empty")
	}
	first, _, _ := bytes.Cut(text, []byte("\n"))
	if bytes.Contains(bytes.TrimSpace(first), []byte("\r")) && !bytes.Contains(first, []byte{0}) {
		return header{}, nil, errors.New("line 1: lines end in a bare carriage return; save the file with LF or CRLF line endings")
	}
	for number := 1; number <= maxHeaderLine && len(text) > 0; number++ {
		var line []byte
		line, text, _ = bytes.Cut(text, []byte("\n"))
		if len(line) > maxHeaderBytes {
			continue
		}
		for _, delimiter := range delimiters {
			names, err := newReader(bytes.ToLower(line), delimiter).Read()
			if err != nil {
				continue // a title need not be valid CSV
			}
			names = trim(names)
			h := header{
				line: number, delimiter: delimiter, names: names,
				seconds: slices.Index(names, "seconds"),
				key:     slices.Index(names, "key"),
				cost:    slices.Index(names, "cost"),
			}
			if h.seconds >= 0 && h.key >= 0 {
				return h, text, h.checkUnique()
			}
		}
	}
	return header{}, nil, fmt.Errorf("no header: want a CSV line that names the columns seconds, key and optionally cost, but line 1 is %.60q", first)
}

func (h header) checkUnique() error {
	for i, name := range h.names {
		if slices.Contains(columns, name) && slices.Index(h.names, name) != i {
			return fmt.Errorf("line %d: two columns are named %s", h.line, name)
		}
	}
	return nil
}

func (h header) ignored() []string {
	var names []string
	for _, name := range h.names {
		if name != "" && !slices.Contains(columns, name) {
			names = append(names, name)
		}
	}
	return names
}
