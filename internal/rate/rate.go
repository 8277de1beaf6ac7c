// Package rate reads rates as people type them, such as "100/s", "2 per Hour"
// and "5/15m".
package rate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Day and Week are the periods that "day" and "week" stand for.
const (
	Day  = 24 * time.Hour
	Week = 7 * Day
)

// Rate is N tokens in a period.
type Rate struct {
	N   int64
	Per time.Duration // positive, unless Monthly

	// Monthly marks a rate per calendar month, which has no fixed length.
	Monthly bool
}

// units runs from the longest to the shortest. A unit is printed by its first
// name.
var units = []struct {
	length time.Duration
	names  []string
}{
	{Week, []string{"week", "weeks", "w", "wk", "wks"}},
	{Day, []string{"day", "days", "d"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"min", "m", "mins", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec", "millisecond", "milliseconds"}},
}

var (
	rateForm   = regexp.MustCompile(`^(\S.*?) ?(?:requests?|reqs?|r|tokens?|calls?)? ?(?:/|per |every ) ?(.+)$`)
	countForm  = regexp.MustCompile(`^(?:\d+|[1-9]\d{0,2}(?:[,_ ]\d{3})+)$`)
	periodForm = regexp.MustCompile(`^(\d*) ?([a-z]+)$`)
	ungroup    = strings.NewReplacer(",", "", "_", "", " ", "")
)

// Parse reads a whole count, then "/", "per" or "every", then a period. Case
// and spacing are free, and the count may have its thousands grouped by commas,
// underscores or spaces. The period is a unit from "ms" to "week", with or
// without a number; a Go duration such as "1h30m"; or "month".
func Parse(s string) (Rate, error) {
	parts := rateForm.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(s), " ")))
	if parts == nil {
		return Rate{}, fmt.Errorf("rate %q: want a count and a period, such as 100/s, 2 per hour or 5/15m", s)
	}
	count, period := parts[1], parts[2]

	n, err := ParseCount(count)
	if errors.Is(err, errNotWhole) {
		return Rate{}, fmt.Errorf("rate %q: %w; for a fraction lengthen the period, as in 1/2s", s, err)
	}
	if err != nil {
		return Rate{}, fmt.Errorf("rate %q: %w", s, err)
	}

	switch period {
	case "month", "mo", "1 month", "1month", "1mo":
		return Rate{N: n, Monthly: true}, nil
	}
	per, ok := parsePeriod(period)
	if !ok {
		return Rate{}, fmt.Errorf("rate %q: the period %q must be a positive time, such as s, min, hour, day, week, month or 15m", s, period)
	}
	return Rate{N: n, Per: per}, nil
}

var errNotWhole = errors.New("must be a whole number, 0 or more")

// ParseCount reads a whole number, whose thousands may be grouped as in [Parse].
func ParseCount(s string) (int64, error) {
	if !countForm.MatchString(s) {
		return 0, fmt.Errorf("the count %q %w", s, errNotWhole)
	}
	n, err := strconv.ParseInt(ungroup.Replace(s), 10, 64)
	if err != nil {
		return 0, errors.New("the count is too large")
	}
	return n, nil
}

func parsePeriod(s string) (time.Duration, bool) {
	parts := periodForm.FindStringSubmatch(s)
	if parts != nil {
		for _, unit := range units {
			if slices.Contains(unit.names, parts[2]) {
				times, err := strconv.ParseInt(cmp.Or(parts[1], "1"), 10, 64)
				return time.Duration(times) * unit.length, err == nil && times > 0 && times <= math.MaxInt64/int64(unit.length)
			}
		}
	}
	per, err := time.ParseDuration(strings.ReplaceAll(s, " ", ""))
	return per, err == nil && per > 0
}

// String returns a form that [Parse] reads back.
func (r Rate) String() string {
	if r.Monthly {
		return fmt.Sprintf("%d/month", r.N)
	}
	for _, unit := range units {
		if r.Per == unit.length {
			return fmt.Sprintf("%d/%s", r.N, unit.names[0])
		}
		if r.Per > unit.length && r.Per%unit.length == 0 {
			return fmt.Sprintf("%d/%d%s", r.N, r.Per/unit.length, unit.names[0])
		}
	}
	return fmt.Sprintf("%d/%v", r.N, r.Per)
}

// PerSecond returns the average rate, taking a month as 30 days.
func (r Rate) PerSecond() float64 {
	if r.Monthly {
		return float64(r.N) / (30 * Day).Seconds()
	}
	return float64(r.N) / r.Per.Seconds()
}
