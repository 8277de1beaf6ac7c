package audit

import "time"

// FixedWindow allows n tokens in each window of length per, counted from the
// Unix epoch.
func FixedWindow(n int64, per time.Duration) Limit {
	return windows{n: n, number: func(t int64) int64 { return t / int64(per) }}
}

// Period is a unit of the calendar.
type Period int

// The periods of a [Calendar]. A week starts on Monday.
const (
	Day Period = iota
	Week
	Month
)

// Calendar allows n tokens in each day, week or month of loc.
func Calendar(n int64, p Period, loc *time.Location) Limit {
	return windows{n: n, number: func(t int64) int64 {
		year, month, day := time.Unix(0, t).In(loc).Date()
		days := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / (24 * 60 * 60)
		switch p {
		case Month:
			return int64(year)*12 + int64(month)
		case Week:
			return (days + 3) / 7 // 1 January 1970 came three days after a Monday
		default:
			return days
		}
	}}
}

// windows allows n tokens in each of a row of consecutively numbered windows.
type windows struct {
	n      int64
	number func(t int64) int64
}

func (w windows) Exact() Limiter {
	return &windowLimiter{windows: w, used: map[int64]int64{}}
}

type windowLimiter struct {
	windows
	used map[int64]int64 // by window number
}

func (l *windowLimiter) Allow(now, cost int64) bool {
	window := l.number(now)
	if cost > l.n-l.used[window] {
		return false
	}
	l.used[window] += cost
	return true
}

// Excess holds k windows in a row to k*n tokens, so a call that straddles an
// edge still counts against the two windows together. On a clock that ticks
// once a window, that is a bucket of n which gains n a tick.
func (w windows) Excess(admissions []Admission) int64 {
	ticks := make([]Admission, len(admissions))
	for i, a := range admissions {
		ticks[i] = Admission{Before: w.number(a.Before), After: w.number(a.After), Cost: a.Cost}
	}
	return bucket{n: w.n, per: 1, burst: w.n}.Excess(ticks)
}
