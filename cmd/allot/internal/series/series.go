// Package series reads counts over time from CSV files, as dashboards and spreadsheets
// export them. Where a file can be read in two ways, it asks and does not guess.
package series

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/allot/allot/cmd/allot/internal/sheet"
)

// The largest series that is read.
const (
	MaxIntervals = 600_000 // gaps included; over a year of minutes
	MaxValue     = 1e15
)

// Series is counts at even intervals.
type Series struct {
	Start    time.Time // zero if the file counts seconds from an origin of its own
	Interval time.Duration
	Values   []float64 // NaN in a gap
}

// Options settle what a file leaves open. Errors name them as the command's flags.
type Options struct {
	Column  string // that holds the values
	Values  Kind   // if empty, they must look like counts
	Dates   string // "dmy" or "mdy"
	Decimal string // "point" or "comma"
}

// cell is a field of the file.
type cell struct {
	line int
	text string
}

// ReadFile reads the series at path.
func (o Options) ReadFile(path string) (Series, error) { return sheet.ReadFile(path, o.Read) }

// Read reads a series whose rows are in any order. An error names the line at fault.
func (o Options) Read(r io.Reader) (Series, error) {
	if o.Dates != "" && o.Dates != "dmy" && o.Dates != "mdy" {
		return Series{}, fmt.Errorf("--dates is %q; want dmy or mdy", o.Dates)
	}
	if o.Decimal != "" && o.Decimal != "point" && o.Decimal != "comma" {
		return Series{}, fmt.Errorf("--decimal is %q; want point or comma", o.Decimal)
	}
	if !slices.Contains([]Kind{"", Counts, Counter, Rate}, o.Values) {
		return Series{}, fmt.Errorf("--values is %q; want counts, counter or rate", o.Values)
	}
	text, err := sheet.Read(r)
	if err != nil {
		return Series{}, err
	}
	c, err := findColumns(text, o.Column)
	if err != nil {
		return Series{}, err
	}
	stamps, numbers, err := c.cells()
	if err != nil {
		return Series{}, err
	}
	times, err := parseTimes(stamps, o.Dates)
	if err != nil {
		return Series{}, err
	}
	values, err := parseValues(numbers, o.Decimal, c.Delimiter)
	if err != nil {
		return Series{}, err
	}
	points := make([]point, len(times))
	for i := range points {
		points[i] = point{stamps[i], times[i], values[i]}
	}
	s, err := onGrid(points)
	if err != nil {
		return Series{}, err
	}
	return s.toCounts(o.Values, c.Names[c.value])
}

// parseEither reads a column in the one of two ways that suits all of it. If both do,
// and they disagree, doubt is the error for the first cell that shows it.
func parseEither[T any](cells []cell, ways [2]func(string) (T, error), same func(a, b T) bool, doubt string) ([]T, error) {
	a, errA := parseAll(cells, ways[0])
	b, errB := parseAll(cells, ways[1])
	switch {
	case len(b) > len(a):
		return b, errB
	case len(a) > len(b) || errA != nil:
		return a, errA
	}
	for i, c := range cells {
		if !same(a[i], b[i]) {
			return nil, fmt.Errorf("line %d: %.40q %s", c.line, c.text, doubt)
		}
	}
	return a, nil
}

// parseAll returns what it has read before any error.
func parseAll[T any](cells []cell, parse func(string) (T, error)) ([]T, error) {
	all := make([]T, 0, len(cells))
	for _, c := range cells {
		v, err := parse(c.text)
		if err != nil {
			return all, fmt.Errorf("line %d: %w", c.line, err)
		}
		all = append(all, v)
	}
	return all, nil
}
