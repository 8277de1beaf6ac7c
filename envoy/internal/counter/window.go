package counter

import (
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/allot/allot"
)

type unit = rls.RateLimitResponse_RateLimit_Unit

const (
	second = rls.RateLimitResponse_RateLimit_SECOND
	month  = rls.RateLimitResponse_RateLimit_MONTH

	day = 24 * time.Hour
)

// Windows start at multiples of their lengths since 1970, so a week starts on a Thursday.
var lengths = map[unit]time.Duration{
	second:                                 time.Second,
	rls.RateLimitResponse_RateLimit_MINUTE: time.Minute,
	rls.RateLimitResponse_RateLimit_HOUR:   time.Hour,
	rls.RateLimitResponse_RateLimit_DAY:    day,
	rls.RateLimitResponse_RateLimit_WEEK:   7 * day,
	month:                                  30 * day,
	rls.RateLimitResponse_RateLimit_YEAR:   365 * day,
}

// window is the counts of one unit. They are those of one allot rule, under whatever limit a hit has.
type window struct {
	rule            *allot.Rule
	length          time.Duration
	isCalendarMonth bool
}

func (w *window) limit(n int64) allot.Limit {
	if w.isCalendarMonth {
		return allot.Calendar(n, allot.Month, time.UTC)
	}
	return allot.FixedWindow(n, w.length)
}

func (w *window) under(limit int64) *allot.Rule { return w.rule.With(w.limit(limit)) }

// rest is the time until the window ends.
func (w *window) rest(now time.Time) time.Duration {
	if w.isCalendarMonth {
		year, month, _ := now.UTC().Date()
		return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Sub(now)
	}
	return w.length - time.Duration(now.UnixNano())%w.length
}
