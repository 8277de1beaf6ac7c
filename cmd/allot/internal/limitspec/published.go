package limitspec

import (
	"fmt"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
	"github.com/allot/allot/internal/summary"
)

// Published returns a limit that a node has published. A leaky bucket gets the default queue.
func Published(s summary.Limit) (allot.Limit, error) {
	per := time.Duration(s.PerMicros) * time.Microsecond
	switch s.Kind {
	case allot.KindTokenBucket.String():
		if s.Burst == s.N { // which may be zero
			return allot.TokenBucket(s.N, per), nil
		}
		return allot.TokenBucket(s.N, per).WithBurst(s.Burst), nil
	case allot.KindLeakyBucket.String():
		return allot.LeakyBucket(s.N, per), nil
	case allot.KindCooldown.String():
		return allot.Cooldown(per), nil
	case allot.KindFixedWindow.String():
		return allot.FixedWindow(s.N, per), nil
	case allot.KindSlidingWindow.String():
		return allot.SlidingWindow(s.N, per), nil
	case allot.KindCalendar.String():
		zone, err := time.LoadLocation(s.Zone)
		if err != nil || s.Zone == "" || zone == time.Local {
			return allot.Limit{}, fmt.Errorf("its time zone, %q, has a meaning only on the node", s.Zone)
		}
		periods := map[time.Duration]allot.Period{rate.Day: allot.Day, rate.Week: allot.Week, 30 * rate.Day: allot.Month}
		limit := allot.Calendar(s.N, periods[per], zone)
		if s.From != 0 {
			limit = limit.From(time.Unix(s.From, 0))
		}
		return limit, nil
	case allot.KindQuota.String():
		return allot.Quota(s.N, time.UnixMicro(s.UntilMicros)), nil
	case allot.KindDistinct.String():
		if s.Approximate {
			return allot.Distinct(s.N, per).Approximate(), nil
		}
		return allot.Distinct(s.N, per), nil
	case allot.KindConcurrency.String():
		return allot.Concurrency(s.N), nil
	case allot.KindUnlimited.String():
		return allot.Unlimited(), nil
	}
	return allot.Limit{}, fmt.Errorf("its kind, %q, is not known to this version", s.Kind)
}
