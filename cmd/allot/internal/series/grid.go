package series

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// maxSpan keeps times within what a Duration holds.
const maxSpan = 200 * 365 * 24 * time.Hour

// point is a row of the file.
type point struct {
	stamp cell
	at    time.Time
	value float64
}

// onGrid takes the median distance between rows for the interval. Times may be a little
// off, as a scraper's are, and a row may be repeated.
func onGrid(points []point) (Series, error) {
	slices.SortStableFunc(points, func(a, b point) int { return a.at.Compare(b.at) })
	points = slices.CompactFunc(points, func(a, b point) bool { return a.at.Equal(b.at) && sameValue(a.value, b.value) })
	if len(points) < 2 {
		return Series{}, errors.New("too little history: there is only one row")
	}
	if first, last := points[0], points[len(points)-1]; last.at.Sub(first.at) > maxSpan {
		return Series{}, fmt.Errorf("lines %d and %d are over 200 years apart", first.stamp.line, last.stamp.line)
	}
	distances := make([]time.Duration, len(points)-1)
	for i, p := range points[1:] {
		if distances[i] = p.at.Sub(points[i].at); distances[i] == 0 {
			return Series{}, fmt.Errorf("lines %d and %d give two values for %.40q; export one series, with whole timestamps, in UTC if the clocks change", points[i].stamp.line, p.stamp.line, p.stamp.text)
		}
	}
	s := Series{Interval: slices.Sorted(slices.Values(distances))[(len(distances)-1)/2], Values: []float64{points[0].value}}
	if round := s.Interval.Round(time.Second); (round - s.Interval).Abs() < s.Interval/20 {
		s.Interval = round
	}
	if points[0].at.Sub(time.Time{}) > maxSpan {
		s.Start = points[0].at
	}

	uneven := 0
	for i, p := range points[1:] {
		exact := float64(distances[i]) / float64(s.Interval)
		steps := math.Round(exact)
		if math.Abs(exact-steps) > 0.25 {
			uneven++
		}
		if steps == 0 || uneven > 1+len(points)/10 {
			return Series{}, fmt.Errorf("line %d is %v after line %d, but most rows are %v apart; want a count for each even interval", p.stamp.line, distances[i], points[i].stamp.line, s.Interval)
		}
		if float64(len(s.Values))+steps > MaxIntervals {
			return Series{}, fmt.Errorf("line %d: %.40q is beyond the limit of %d intervals of %v from the first", p.stamp.line, p.stamp.text, MaxIntervals, s.Interval)
		}
		for range int(steps) - 1 {
			s.Values = append(s.Values, math.NaN())
		}
		s.Values = append(s.Values, p.value)
	}
	return s, nil
}
