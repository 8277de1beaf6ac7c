package audit

import "time"

// Quota allows n tokens in all, and none from until on.
func Quota(n int64, until time.Time) Limit { return quota{n: n, until: until} }

type quota struct {
	n     int64
	until time.Time
}

func (q quota) endedBy(t int64) bool { return !time.Unix(0, t).Before(q.until) }

func (q quota) Exact() Limiter { return &quotaLimiter{quota: q} }

type quotaLimiter struct {
	quota
	sold int64
}

func (l *quotaLimiter) Allow(now, cost int64) bool {
	if l.endedBy(now) || cost > l.n-l.sold {
		return false
	}
	l.sold += cost
	return true
}

func (q quota) Excess(admissions []Admission) int64 {
	var sold, late int64
	for _, a := range admissions {
		sold += a.Cost
		if q.endedBy(a.Before) {
			late += a.Cost
		}
	}
	return max(sold-q.n, late)
}
