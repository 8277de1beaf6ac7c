package rules

import (
	"bytes"
	"fmt"
	"strings"
)

var errTooManyValues = fmt.Errorf("the file has more than %d values", maxValues)

func tagError(tag string) error {
	return fmt.Errorf(`YAML reads %s as a tag, and rules have neither tags nor "not"; quote text that starts with !, `+
		`or leave requests out of a rule with an override of "limit: unlimited"`, tag)
}

// survey skims the tokens of a YAML text for two faults that the YAML library hides.
//
// The library builds the whole tree before any of it can be counted, at some 250 bytes for a
// value that took 2 in the file, so survey counts the values first. And the library drops the
// tag "!" without a trace, so that "user: ! guest" would select guest.
//
// It judges no syntax. Where it misreads an odd text, the reader's own count still applies.
type survey struct {
	text      []byte // in UTF-8
	at        int
	lineStart int
	open      []byte // the brackets of the flow collections around at
	entryDue  bool   // whether the next token, unless it is a closing bracket, starts an entry of one
	values    int
}

// surveyText returns the first fault in a text, and its line.
func surveyText(text []byte) (line int, err error) {
	s := survey{text: text}
	for s.skipToToken() {
		if s.peek(0) == '!' && isBlank(s.peek(1)) {
			return s.line(), tagError("!")
		}
		s.token()
		if s.values > maxValues {
			return s.line(), errTooManyValues
		}
	}
	return 0, nil
}

func (s *survey) line() int { return 1 + bytes.Count(s.text[:s.at], []byte("\n")) }

// peek returns the byte that is some way ahead, or a line break past the end.
func (s *survey) peek(ahead int) byte {
	if s.at+ahead >= len(s.text) {
		return '\n'
	}
	return s.text[s.at+ahead]
}

func isBreak(c byte) bool { return c == '\n' || c == '\r' }
func isBlank(c byte) bool { return c == ' ' || c == '\t' || isBreak(c) }

func (s *survey) inFlow() bool    { return len(s.open) > 0 }
func (s *survey) inFlowMap() bool { return s.inFlow() && s.open[len(s.open)-1] == '{' }

// endsFlowEntry reports whether c cannot be a part of an unquoted word here.
func (s *survey) endsFlowEntry(c byte) bool { return s.inFlow() && strings.IndexByte(",[]{}", c) >= 0 }

// skipToToken passes blanks and comments, and reports whether a token follows.
func (s *survey) skipToToken() bool {
	for s.at < len(s.text) {
		switch c := s.peek(0); {
		case isBreak(c):
			s.at++
			s.lineStart = s.at
		case isBlank(c):
			s.at++
		case c == '#':
			s.skipToBreak()
		default:
			return true
		}
	}
	return false
}

// token passes one token, and counts the values that it makes room for: one for an item of
// a list, and two for a key and its value.
func (s *survey) token() {
	c := s.peek(0)
	if s.entryDue && c != ']' && c != '}' {
		s.values++
		if s.inFlowMap() {
			s.values++
		}
	}
	s.entryDue = false

	switch {
	case c == '[' || c == '{':
		s.open, s.entryDue = append(s.open, c), true
		s.at++
	case c == ',' && s.inFlow():
		s.entryDue = true
		s.at++
	case s.endsFlowEntry(c):
		s.open = s.open[:len(s.open)-1]
		s.at++
	case c == '-' && isBlank(s.peek(1)):
		s.values++
		s.at++
	case (c == ':' || c == '?') && (s.inFlow() || isBlank(s.peek(1))):
		if !s.inFlowMap() {
			s.values += 2
		}
		s.at++
	case c == '&' || c == '*' || c == '!' || bytes.HasPrefix(s.text[s.at:], []byte("---")):
		s.skipWord()
	case c == '"' || c == '\'':
		s.skipQuoted(c)
	case (c == '|' || c == '>') && !s.inFlow():
		s.skipBlockScalar()
	default:
		s.skipPlain()
	}
}

func (s *survey) skipToBreak() {
	for !isBreak(s.peek(0)) {
		s.at++
	}
}

// skipWord passes an anchor, an alias, a tag or the mark that starts a document.
func (s *survey) skipWord() {
	for !isBlank(s.peek(0)) && !s.endsFlowEntry(s.peek(0)) {
		s.at++
	}
}

// skipQuoted passes a text in quotes. A doubled single quote passes for the start of another.
func (s *survey) skipQuoted(quote byte) {
	s.at++
	for s.at < len(s.text) && s.peek(0) != quote {
		if quote == '"' && s.peek(0) == '\\' {
			s.at++
		}
		s.at++
	}
	s.at = min(s.at+1, len(s.text))
}

// skipPlain passes an unquoted text, as far as it is on this line.
func (s *survey) skipPlain() {
	for s.at++; ; s.at++ {
		c, next := s.peek(0), s.peek(1)
		if isBreak(c) || s.endsFlowEntry(c) || c == ':' && isBlank(next) || isBlank(c) && next == '#' {
			return
		}
	}
}

// skipBlockScalar passes | or >, and the lines that are indented as far as the first below it.
func (s *survey) skipBlockScalar() {
	least, settled := s.indentAt(s.lineStart)+1, false
	for s.skipToBreak(); s.at < len(s.text); s.skipToBreak() {
		indent := s.indentAt(s.at + 1)
		switch empty := isBreak(s.peek(1 + indent)); {
		case empty:
		case indent < least:
			return
		case !settled:
			least, settled = indent, true
		}
		s.at++
	}
}

func (s *survey) indentAt(lineStart int) int {
	line := s.text[lineStart:]
	return len(line) - len(bytes.TrimLeft(line, " "))
}
