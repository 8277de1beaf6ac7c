package audit

import (
	"cmp"
	"slices"
	"time"
)

// SlidingWindow allows n tokens in any interval shorter than per: a token
// spent at t is free again at t+per. Its Excess is that of the worst such
// interval.
func SlidingWindow(n int64, per time.Duration) Limit { return sliding{n: n, per: int64(per)} }

type sliding struct{ n, per int64 }

// change is a number of tokens that start or stop counting at a time.
type change struct{ at, tokens int64 }

func (s sliding) Exact() Limiter { return &slidingLimiter{sliding: s} }

type slidingLimiter struct {
	sliding
	log  []change // oldest first
	used int64    // the sum of log
}

func (l *slidingLimiter) Allow(now, cost int64) bool {
	for len(l.log) > 0 && now-l.log[0].at >= l.per {
		l.used -= l.log[0].tokens
		l.log = l.log[1:]
	}
	if cost > l.n-l.used {
		return false
	}
	l.log = append(l.log, change{now, cost})
	l.used += cost
	return true
}

// Excess slides the window's end along. A call is wholly inside from the
// moment it returned until per after it began.
func (s sliding) Excess(admissions []Admission) int64 {
	changes := make([]change, 0, 2*len(admissions))
	for _, a := range admissions {
		if a.After-a.Before < s.per {
			changes = append(changes, change{a.After, a.Cost}, change{a.Before + s.per, -a.Cost})
		}
	}
	// At one instant, calls leave before others enter.
	slices.SortFunc(changes, func(x, y change) int {
		return cmp.Or(cmp.Compare(x.at, y.at), cmp.Compare(x.tokens, y.tokens))
	})
	var inside, worst int64
	for _, c := range changes {
		inside += c.tokens
		worst = max(worst, inside-s.n)
	}
	return worst
}
