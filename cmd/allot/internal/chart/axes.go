package chart

import (
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	day           = 24 * time.Hour
	mostTimeSteps = 10
	valueSteps    = 5
)

// axes places times and values in the picture.
type axes struct {
	from, to  time.Duration
	step, top float64 // of the values
}

func (c Chart) axes() axes {
	from, to, highest := time.Duration(math.MaxInt64), time.Duration(math.MinInt64), 0.0
	include := func(p Point) {
		if from, to = min(from, p.At), max(to, p.At); p.known() {
			highest = max(highest, p.Value)
		}
	}
	for _, l := range c.Lines {
		for _, p := range l.Points {
			include(p)
		}
	}
	for _, s := range c.Spans {
		include(Point{At: s.From})
		include(Point{At: s.To})
	}
	for _, m := range c.Marks {
		include(m.Point)
	}
	if from > to {
		from = 0
	}
	if to <= from {
		to = from + time.Second
	}
	if highest == 0 {
		highest = 1
	}
	step := roundUp(highest / valueSteps)
	return axes{from, to, step, step * (math.Floor(highest/step) + 1)}
}

func (a axes) x(at time.Duration) float64 {
	return left + (right-left)*float64(at-a.from)/float64(a.to-a.from)
}

func (a axes) y(value float64) float64 { return bottom - (bottom-top)*max(value, 0)/a.top }

// roundUp returns the next of 1, 2, 5, 10, 20 and so on.
func roundUp(v float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, m := range []float64{1, 2, 5} {
		if v <= m*power {
			return m * power
		}
	}
	return 10 * power
}

func valueLabel(v float64) string {
	if v >= 1e6 {
		return humanize.SIWithDigits(v, 1, "")
	}
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 6, 64), 64) // not 0.30000000000000004
	return humanize.Commaf(v)
}

// timeStep returns a round distance between ticks, and the unit to label them in.
func (a axes) timeStep() (step, unit time.Duration, name string) {
	least := (a.to - a.from) / mostTimeSteps
	for _, u := range []struct {
		unit   time.Duration
		name   string
		counts []time.Duration
	}{
		{time.Millisecond, "ms", []time.Duration{1, 2, 5, 10, 20, 50, 100, 200}},
		{time.Second, "s", []time.Duration{1, 2, 5, 10, 15, 30}},
		{time.Minute, "min", []time.Duration{1, 2, 5, 10, 15, 30}},
		{time.Hour, "h", []time.Duration{1, 2, 3, 6, 12}},
	} {
		for _, count := range u.counts {
			if count*u.unit >= least {
				return count * u.unit, u.unit, u.name
			}
		}
	}
	return time.Duration(roundUp(max(float64(least)/float64(day), 1))) * day, day, "d"
}

// timeTicks yields the round times on the axis, with their labels.
func (a axes) timeTicks(origin time.Time) func(yield func(time.Duration, string) bool) {
	step, unit, name := a.timeStep()
	label := func(at time.Duration) string { return strconv.FormatInt(int64(at/unit), 10) + " " + name }
	var shift time.Duration // from the midnight before time 0
	if !origin.IsZero() {
		year, month, date := origin.Date()
		shift = origin.Sub(time.Date(year, month, date, 0, 0, 0, 0, origin.Location()))
		layout := map[string]string{"ms": "04:05.000", "s": "15:04:05", "min": "15:04", "h": "Mon 15:04", "d": "Jan 2"}[name]
		label = func(at time.Duration) string {
			if unit == day { // a change of the clocks must not name the day before
				at += 2 * time.Hour
			}
			return origin.Add(at).Format(layout)
		}
	}
	return func(yield func(time.Duration, string) bool) {
		for at := (a.from + shift).Truncate(step) - shift; at <= a.to; at += step {
			if at >= a.from && !yield(at, label(at)) {
				return
			}
		}
	}
}
