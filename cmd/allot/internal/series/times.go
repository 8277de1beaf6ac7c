package series

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// Layouts of dates whose separators have been made spaces.
	plainDates = []string{"2006 1 2", "2 Jan 2006", "Jan 2 2006", "2 January 2006", "January 2 2006", "2 Jan 06", "Mon 2 Jan 2006", "Mon Jan 2 2006", "Monday January 2 2006"}
	dayFirst   = slices.Concat(plainDates, []string{"2 1 2006", "2 1 06"})
	monthFirst = slices.Concat(plainDates, []string{"1 2 2006", "1 2 06"})
	separators = strings.NewReplacer("-", " ", "/", " ", ".", " ", ",", " ", "@", " ")

	// timeOfDay is the end of a timestamp: the clock, AM or PM, and the zone.
	timeOfDay = regexp.MustCompile(`^[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?([AP]M)? ?(?:Z|UTC|GMT)?(?:([+-]\d\d):?(\d\d)?)?(?: UTC)?$`)
)

func parseTimes(cells []cell, order string) ([]time.Time, error) {
	switch order {
	case "dmy":
		return parseAll(cells, timeParser(dayFirst))
	case "mdy":
		return parseAll(cells, timeParser(monthFirst))
	}
	return parseEither(cells, [2]func(string) (time.Time, error){timeParser(dayFirst), timeParser(monthFirst)}, time.Time.Equal,
		"may have the day or the month first; give --dates dmy or --dates mdy")
}

// isTime reports whether text is meant as a time.
func isTime(text string) bool {
	_, errDay := timeParser(dayFirst)(text)
	_, errMonth := timeParser(monthFirst)(text)
	return errDay == nil || errMonth == nil
}

// isDate reports whether text is a time that is not a bare number.
func isDate(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err != nil && isTime(text)
}

// timeParser reads a number of seconds, or a date in one of layouts with an optional time
// of day. A time without a zone is taken as UTC.
func timeParser(layouts []string) func(string) (time.Time, error) {
	relative := false
	return func(text string) (time.Time, error) {
		if n, err := strconv.ParseFloat(text, 64); err == nil {
			// A count from a small number; larger ones could be a spreadsheet's days.
			if relative = relative || n >= 0 && n < 10_000; relative && n >= 0 && n < 1e8 {
				return time.Time{}.Add(time.Duration(n * float64(time.Second))), nil
			}
			return unixTime(n, text)
		}
		date, clock, layout := splitClock(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
		date = strings.Join(strings.Fields(separators.Replace(date)), " ")
		for _, l := range layouts {
			if t, err := time.Parse(l+layout, date+clock); err == nil {
				return t, nil
			}
		}
		return time.Time{}, fmt.Errorf("the timestamp is %.40q; want a date and time, such as 2024-01-31 15:04:05, written alike in all rows", text)
	}
}

// splitClock parts a date from the time of day, if any, and returns a layout for that.
func splitClock(text string) (date, clock, layout string) {
	colon := strings.Index(text, ":")
	start := strings.LastIndexAny(text[:max(colon, 0)], "T ")
	m := timeOfDay.FindStringSubmatch(text[max(start, 0):])
	if start < 0 || m == nil {
		return text, "", ""
	}
	clock, layout = " "+m[1]+m[2], " 15:04"
	if m[3] != "" {
		layout = " 3:04"
	}
	if m[2] != "" {
		layout += ":05"
	}
	if m[3] != "" {
		clock, layout = clock+m[3], layout+"PM"
	}
	if m[4] != "" {
		clock, layout = clock+" "+m[4]+(m[5] + "00")[:2], layout+" -0700"
	}
	return text[:start], clock, layout
}

// unixTime reads seconds, or thousandths, millionths or billionths of them: whichever
// gives a year from 1989 to 2096.
func unixTime(n float64, text string) (time.Time, error) {
	for range 4 {
		if n >= 6e8 && n < 4e9 {
			return time.UnixMilli(int64(math.Round(n * 1000))).UTC(), nil
		}
		n /= 1000
	}
	return time.Time{}, fmt.Errorf("the timestamp %.40q is not a Unix time; format the column as a date and time, such as 2024-01-31 15:04:05", text)
}
