package top

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/allot/allot/cmd/allot/internal/terminal"
	"github.com/allot/allot/internal/summary"
)

const gap = "  "

type column struct {
	title string
	right bool // aligned
	least int  // the width that it may be cut to; zero if it may not
	spare int  // of the columns that do not fit, the highest goes first; zero stays
}

type table struct {
	columns []column
	rows    []row
}

type row struct {
	cells    []cell
	refusals float64 // with any, it may be shown though there is no room for all the rows above it
}

func (t *table) add(refusals float64, cells ...cell) { t.rows = append(t.rows, row{cells, refusals}) }

// lines lays out the titles and n of the rows.
func (t table) lines(width, n int) []line {
	titles := make([]cell, len(t.columns))
	for i, c := range t.columns {
		titles[i] = cell{c.title, bold}
	}
	if n < len(t.rows) {
		titles[0].text += fmt.Sprintf(" (%d of %d)", n, len(t.rows))
	}
	rows := [][]cell{titles}
	for _, r := range summary.Notable(t.rows, n, func(r row) float64 { return r.refusals }) {
		rows = append(rows, r.cells)
	}
	widths := t.fit(rows, width)

	lines := make([]line, len(rows))
	for r, row := range rows {
		for i, c := range row {
			if widths[i] == 0 {
				continue
			}
			c.text = cut(terminal.Escape(c.text), widths[i])
			padding := cell{text: strings.Repeat(" ", max(widths[i]-uniseg.StringWidth(c.text), 0))}
			if i > 0 {
				lines[r] = append(lines[r], cell{text: gap})
			}
			if t.columns[i].right {
				lines[r] = append(lines[r], padding, c)
			} else {
				lines[r] = append(lines[r], c, padding)
			}
		}
	}
	return lines
}

// fit returns each column's width: zero for one that is left out.
func (t table) fit(rows [][]cell, width int) []int {
	widths, least := make([]int, len(t.columns)), make([]int, len(t.columns))
	for i, c := range t.columns {
		for _, row := range rows {
			widths[i] = max(widths[i], uniseg.StringWidth(terminal.Escape(row[i].text)))
		}
		if least[i] = widths[i]; c.least > 0 {
			least[i] = min(widths[i], c.least)
		}
	}
	for spare := len(t.columns); spare > 0 && across(least) > width; spare-- {
		if i := slices.IndexFunc(t.columns, func(c column) bool { return c.spare == spare }); i >= 0 {
			widths[i], least[i] = 0, 0
		}
	}
	for across(widths) > width {
		widest := -1
		for i, c := range t.columns {
			// Once nothing else can go, names give way to figures.
			canShrink := widths[i] > least[i] || across(least) > width && c.least > 0 && widths[i] > 4
			if canShrink && (widest < 0 || widths[i] > widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}

func across(widths []int) int {
	total := -len(gap)
	for _, w := range widths {
		if w > 0 {
			total += w + len(gap)
		}
	}
	return total
}

// stack lays out tables in a height. They take rows in turn, so each shows something if it can.
func stack(tables []table, width, height int) (lines []line) {
	spacing := 0
	if height >= 4*len(tables) {
		spacing = 1
	}
	shown := make([]int, len(tables))
	for grew := true; grew; {
		grew = false
		for i, t := range tables {
			cost := 1
			if shown[i] == 0 {
				cost += 1 + spacing
			}
			if shown[i] < len(t.rows) && cost <= height {
				shown[i], height, grew = shown[i]+1, height-cost, true
			}
		}
	}
	for i, t := range tables {
		if shown[i] > 0 {
			lines = append(append(lines, make([]line, spacing)...), t.lines(width, shown[i])...)
		}
	}
	return lines
}
