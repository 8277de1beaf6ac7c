// Package terminal makes text safe to print.
package terminal

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Escape spells out, as Go would, whatever a terminal would obey or hide, and bytes that are not text.
func Escape(text string) string { return escapeUnless(strconv.IsPrint, text) }

// EscapeLines is Escape for a document: it keeps lines, tabs and every kind of space.
func EscapeLines(text string) string {
	return escapeUnless(func(r rune) bool { return r == '\n' || r == '\t' || strconv.IsGraphic(r) }, text)
}

func escapeUnless(isSafe func(rune) bool, text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if !isSafe(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.Quote(character), `"`)
		}
		out.WriteString(character)
		text = text[size:]
	}
	return out.String()
}
