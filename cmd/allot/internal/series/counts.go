package series

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// Kind is what the values of a file measure.
type Kind string

// The kinds, as --values names them.
const (
	Counts  Kind = "counts"  // requests in each interval
	Counter Kind = "counter" // a running total, which a restart may reset
	Rate    Kind = "rate"    // requests per second
)

// toCounts turns values of the given kind into counts. With no kind they must look like
// counts, and so must the name of their column.
func (s Series) toCounts(kind Kind, column string) (Series, error) {
	switch kind {
	case Counts:
		return s, nil
	case Counter:
		return s.fromCounter()
	case Rate:
		return s.fromRate()
	}
	return s, s.checkCounts(column)
}

// fromCounter leaves a gap where the counter falls. To count from zero there would be
// wrong for a sum over several servers, of which one has restarted. If that one has only
// missed some scrapes, the sum jumps back, and that is a gap too.
func (s Series) fromCounter() (Series, error) {
	if rises, falls := changes(s.Values); len(falls) > 1+len(rises)/2 {
		return Series{}, fmt.Errorf("--values is counter, but the values fall %d times and rise %d times; a counter falls only when it is reset", len(falls), len(rises))
	}
	counts := make([]float64, len(s.Values)-1)
	lastFall := math.Inf(1) // until it has been made up
	for i := range counts {
		switch step := s.Values[i+1] - s.Values[i]; {
		case step < 0:
			counts[i], lastFall = math.NaN(), -step
		case step >= lastFall:
			counts[i], lastFall = math.NaN(), math.Inf(1)
		default:
			counts[i] = step
		}
	}
	s.Values = counts
	return s, nil
}

func (s Series) fromRate() (Series, error) {
	counts := make([]float64, len(s.Values))
	for i, rate := range s.Values {
		counts[i] = rate * s.Interval.Seconds()
		if counts[i] > MaxValue {
			return Series{}, fmt.Errorf("a rate of %g a second is beyond the limit of %g requests in an interval of %v", rate, MaxValue, s.Interval)
		}
	}
	s.Values = counts
	return s, nil
}

// checkCounts asks for the kind if the values may be something other than counts.
func (s Series) checkCounts(column string) error {
	orCounts := fmt.Sprintf(", or --values counts if each is the requests in one interval of %v", s.Interval)
	switch span := namedSpan(column); {
	case looksCumulative(s.Values):
		return errors.New("the values keep rising, as a cumulative counter does; give --values counter" + orCounts)
	case span == s.Interval: // they may have fractions, since Prometheus extrapolates an increase
		return nil
	case span == time.Second:
		return fmt.Errorf("the column %.60q is named like a rate; give --values rate if its values are per second%s", column, orCounts)
	case span != 0:
		return fmt.Errorf("the column %.60q is named as if each value covers %v; export a rate per second and give --values rate%s", column, span, orCounts)
	case s.Interval == time.Second, strings.Contains(column, "increase("): // a rate is a count, or the range is a variable
		return nil
	case mostlyFractional(s.Values):
		return errors.New("the values have fractions, as rates do; give --values rate if they are per second" + orCounts)
	}
	return nil
}

// looksCumulative reports whether values seldom fall, and hardly ever by as little as
// they usually rise. Traffic falls about as often as it rises, and dips even as it grows.
func looksCumulative(values []float64) bool {
	const risesPerReset, risesPerDip = 5, 50
	rises, falls := changes(values)
	if len(rises) < risesPerReset*max(len(falls), 1) {
		return false
	}
	dips, _ := slices.BinarySearch(falls, rises[len(rises)/2])
	return len(rises) >= risesPerDip*dips
}

// changes returns the sizes of the steps from each known value to the next, sorted.
func changes(values []float64) (rises, falls []float64) {
	known := withoutGaps(values)
	for i := 1; i < len(known); i++ {
		switch step := known[i] - known[i-1]; {
		case step > 0:
			rises = append(rises, step)
		case step < 0:
			falls = append(falls, -step)
		}
	}
	slices.Sort(rises)
	slices.Sort(falls)
	return rises, falls
}

// mostlyFractional reports whether most of the values above zero are not whole.
func mostlyFractional(values []float64) bool {
	whole, fractional := 0, 0
	for _, v := range withoutGaps(values) {
		switch {
		case v != math.Trunc(v):
			fractional++
		case v > 0:
			whole++
		}
	}
	return fractional > whole
}

func withoutGaps(values []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(values), math.IsNaN)
}
