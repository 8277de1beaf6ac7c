package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 1 << 20
	bufferBytes  = 64 << 10
	gzipMagic    = "\x1f\x8b"
)

var errLongLine = errors.New("it is over 1 MiB long")

// scanner reads the requests of one log, in the order of its lines.
type scanner struct {
	log    Log
	parser *parser
	stats  *Stats

	lines    *bufio.Scanner // nil until the first is read
	line     int64
	skipping bool // the rest of a line that is too long
}

func newScanner(log Log, schema *Schema, stats *Stats) *scanner {
	return &scanner{log: log, parser: newParser(schema), stats: stats}
}

func (s *scanner) open() error {
	buffered := bufio.NewReaderSize(s.log, bufferBytes)
	var text io.Reader = buffered
	if start, _ := buffered.Peek(len(gzipMagic)); string(start) == gzipMagic { // any error comes again
		var err error
		if text, err = gzip.NewReader(buffered); err != nil {
			return err
		}
	}
	s.lines = bufio.NewScanner(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	s.lines.Buffer(make([]byte, bufferBytes), 2*maxLineBytes)
	s.lines.Split(s.split)
	return nil
}

// split is a [bufio.SplitFunc] for lines that end in LF, CRLF or CR. Of a line that is too long,
// it returns just the start.
func (s *scanner) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	line, _, ended := bytes.Cut(data, []byte("\n"))
	advance = min(len(line)+1, len(data))
	if cr := bytes.IndexByte(line, '\r'); cr >= 0 && cr < len(line)-1 {
		advance, line, ended = cr+1, line[:cr], true
	}
	switch {
	case s.skipping && len(data) > 0:
		s.skipping = !ended
		s.line-- // it has been counted
		return advance, line[:0], nil
	case ended || atEOF && len(data) > 0:
		return advance, line, nil
	case len(line) > maxLineBytes:
		s.skipping = true
		return advance, line, nil
	}
	return 0, nil, nil
}

func (s *scanner) next() (record, error) {
	if s.lines == nil {
		if err := s.open(); err != nil {
			return record{}, s.failure(err)
		}
	}
	for s.lines.Scan() {
		s.line++
		raw := s.lines.Bytes()
		line := trim(borrow(raw))
		if line == "" {
			continue
		}
		s.stats.Lines++
		e, err := s.parser.parse(line)
		if len(raw) > maxLineBytes {
			err = errLongLine
		}
		if err == nil {
			s.noteTime(e.at)
			return e, nil
		}
		s.stats.Unreadable++
		if s.stats.FirstFault == nil {
			s.stats.FirstFault = &Fault{s.log.Name, s.line, err.Error(), excerpt(line)}
		}
	}
	if err := s.lines.Err(); err != nil {
		return record{}, s.failure(err)
	}
	return record{}, io.EOF
}

// borrow returns bytes as a string, without copying them. The next line overwrites them, so
// whatever outlasts this one must be a copy.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// trim removes spaces, the byte order mark of a file that was appended to another, and the zeros
// that a server leaves when its log is truncated under it.
func trim(line string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimLeft(line, "\x00"), "\ufeff"))
}

func (s *scanner) noteTime(at int64) {
	s.stats.HasFractions = s.stats.HasFractions || at%1e6 != 0
	if s.stats.Zone == nil {
		_, offset := s.parser.times.last.Zone()
		s.stats.Zone = time.FixedZone("", offset)
	}
}

func (s *scanner) failure(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s: the gzip data is cut short, after %d lines", s.log.Name, s.line)
	}
	return fmt.Errorf("%s: %w", s.log.Name, err)
}
