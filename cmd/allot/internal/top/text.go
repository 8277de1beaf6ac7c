package top

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"

	"github.com/allot/allot/cmd/allot/internal/terminal"
)

// style is the parameters of an SGR escape sequence.
type style string

const (
	plain style = ""
	bold  style = "1"
	faint style = "2"
	red   style = "31"
	green style = "32"
	amber style = "33"
)

// cell is text in one style. It may come from anywhere: drawing makes it inert.
type cell struct {
	text  string
	style style
}

type line []cell

// draw returns the line, cut to width.
func (l line) draw(width int, color bool) string {
	var out strings.Builder
	for _, c := range l {
		text := cut(terminal.Escape(c.text), width)
		width -= uniseg.StringWidth(text)
		if color && c.style != plain && text != "" {
			text = "\x1b[" + string(c.style) + "m" + text + "\x1b[m"
		}
		out.WriteString(text)
	}
	return strings.TrimRight(out.String(), " ")
}

// name quotes a key or a name if it could be misread without.
func name(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || len(quoted) != len(text)+2 {
		return quoted
	}
	return text
}

// cut shortens text to a width in columns.
func cut(text string, width int) string {
	if uniseg.StringWidth(text) <= width {
		return text
	}
	if width < 1 {
		return ""
	}
	end := 0
	for letters := uniseg.NewGraphemes(text); letters.Next() && letters.Width() < width; width -= letters.Width() {
		_, end = letters.Positions()
	}
	return text[:end] + "…"
}

func rate(perSecond float64) string {
	switch {
	case perSecond <= 0:
		return "0"
	case perSecond < 0.1:
		return "<0.1"
	case perSecond < 9.95:
		return fmt.Sprintf("%.1f", perSecond)
	case perSecond < 1e6:
		return humanize.Comma(int64(perSecond + 0.5))
	}
	return fmt.Sprintf("%.2fM", perSecond/1e6)
}

// alarming shows a rate that stands out unless it is zero.
func alarming(perSecond float64, s style) cell {
	if perSecond <= 0 {
		s = plain
	}
	return cell{rate(perSecond), s}
}

func latency(micros float64) string {
	if micros <= 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f ms", micros/1000)
}
