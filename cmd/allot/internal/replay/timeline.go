package replay

import "time"

const maxPoints = 1500

// step is the length of an interval.
type step struct {
	length time.Duration
	name   string
}

// steps are the lengths that an interval may have. Each is a multiple of the last, and the longest
// suits any log.
var steps = [...]step{
	{time.Second, "second"},
	{10 * time.Second, "10 seconds"},
	{time.Minute, "minute"},
	{10 * time.Minute, "10 minutes"},
	{time.Hour, "hour"},
	{24 * time.Hour, "day"},
	{100 * 24 * time.Hour, "100 days"},
}

// timeline counts requests by interval. Its intervals grow with the log, so their number is bounded.
type timeline struct {
	level  int   // the index of its step
	start  int64 // a multiple of the step
	points []point
}

type point struct{ requests, refused, newlyRefused, shadowed int64 }

func newTimeline(first int64) timeline {
	return timeline{start: first - first%steps[0].length.Microseconds()}
}

func (t *timeline) step() step { return steps[t.level] }

func (t *timeline) width() int64 { return t.step().length.Microseconds() }

// at returns the point for a time, which is not before the first.
func (t *timeline) at(when int64) *point {
	for when-t.start >= maxPoints*t.width() {
		t.widen()
	}
	i := int((when - t.start) / t.width())
	for len(t.points) <= i {
		t.points = append(t.points, point{})
	}
	return &t.points[i]
}

func (t *timeline) widen() {
	narrow := *t
	t.level++
	t.start, t.points = t.start-t.start%t.width(), nil
	for i, p := range narrow.points {
		sum := t.at(narrow.start + int64(i)*narrow.width())
		sum.requests += p.requests
		sum.refused += p.refused
		sum.newlyRefused += p.newlyRefused
		sum.shadowed += p.shadowed
	}
}
