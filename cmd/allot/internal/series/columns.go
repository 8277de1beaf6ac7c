package series

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/allot/allot/cmd/allot/internal/sheet"
)

// timeNames are what a column of times may be called, most telling first.
var timeNames = []string{"timestamp", "@timestamp", "datetime", "date", "time", "_time", "ts", "t"}

// jsonStart matches how a JSON object or array begins.
var jsonStart = regexp.MustCompile(`^\s*(\{\s*"|\[\s*[\[{])`)

// columns says where in a table the series is.
type columns struct {
	sheet.Table
	time, value int
	clock       int // the time of day, if that is apart from the date; else -1
}

func findColumns(text sheet.Text, column string) (columns, error) {
	// A title such as "Date,2024-01-31" or "Time,60" is no header. But if there is no
	// better one, numbers are names, as in "Time,200,429" for status codes.
	column = strings.ToLower(column)
	table, ok := text.Find(headerWithout(isTime))
	if !ok {
		table, ok = text.Find(headerWithout(isDate))
	}
	if ok {
		c := columns{Table: table, time: timeColumn(table.Names), clock: -1}
		if c.Names[c.time] == "date" {
			c.clock = slices.Index(c.Names, "time")
		}
		return c, c.findValue(column)
	}
	// If the times have another name, they come first in the header that has the column.
	if table, ok = text.Find(func(names []string) bool { return slices.Index(names, column) > 0 && !isTime(names[0]) }); ok && column != "" {
		c := columns{Table: table, time: 0, clock: -1}
		return c, c.findValue(column)
	}
	// With a header of other names, or none, the first row of two fields starts the table.
	if table, ok = text.Find(func(row []string) bool { return len(row) == 2 && isTime(row[0]) }); ok && column == "" {
		table.Names = []string{"timestamp", "value"}
		return columns{table, 0, 1, -1}, nil
	}
	return columns{}, explainNoHeader(text)
}

// headerWithout accepts a line that names a column of times and another, none by a bad name.
func headerWithout(bad func(name string) bool) func(names []string) bool {
	return func(names []string) bool {
		return len(names) >= 2 && timeColumn(names) >= 0 && !slices.ContainsFunc(names, bad)
	}
}

// explainNoHeader says what a file is, when it is not a table.
func explainNoHeader(text sheet.Text) error {
	switch {
	case !jsonStart.Match(text):
		return fmt.Errorf("no header: want a CSV line that names the columns timestamp and value, but line 1 is %.60q", text.FirstLine())
	case bytes.Contains(text, []byte(`"resultType"`)):
		return errors.New("this is Prometheus JSON, not CSV; convert a range query of one series with: jq -r '.data.result[].values[] | @csv'")
	}
	return errors.New("this is JSON, not CSV; want a CSV file with the columns timestamp and value")
}

func timeColumn(names []string) int {
	for _, want := range timeNames {
		for i, name := range names {
			if name, _, _ = strings.Cut(name, " ("); name == want { // as in "time (UTC)"
				return i
			}
		}
	}
	return -1
}

// findValue takes the column that was asked for, else "value", else the only other one.
func (c *columns) findValue(want string) error {
	if want == "" && slices.Contains(c.Names, "value") {
		want = "value"
	}
	var others []string
	found := 0
	for i, name := range c.Names {
		if i == c.time || i == c.clock || name == "" {
			continue
		}
		if others = append(others, name); want == "" || name == want {
			c.value = i
			found++
		}
	}
	switch {
	case found == 1:
		return nil
	case len(others) == 0:
		return fmt.Errorf("line %d: there is no column of values", c.Line)
	case found > 1 && want != "":
		return fmt.Errorf("line %d: two columns are named %s", c.Line, want)
	}
	return fmt.Errorf("line %d: choose the column of values with --column, from %.40q", c.Line, others[:min(len(others), 10)])
}

func (c columns) cells() (stamps, numbers []cell, err error) {
	err = c.Rows(func(line int, fields []string) error {
		if len(stamps) == MaxIntervals {
			return fmt.Errorf("more than the limit of %d rows", MaxIntervals)
		}
		stamp := fields[c.time]
		if c.clock >= 0 {
			stamp += " " + fields[c.clock]
		}
		stamps, numbers = append(stamps, cell{line, stamp}), append(numbers, cell{line, fields[c.value]})
		return nil
	})
	if err == nil && len(stamps) == 0 {
		err = errors.New("no rows follow the header")
	}
	return stamps, numbers, err
}
