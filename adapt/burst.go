package adapt

import (
	"math"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// A token bucket's burst is in proportion to its rate, but lags while it is in use. A bucket
// admits nothing until its usage is within the burst, and all that is added to one passes at
// once. The fleet must agree on it exactly: the node with the largest would get every token.

// A burst that is in use changes by driftBy of the rate, every driftEvery.
const driftBy, driftEvery = 20 * time.Millisecond, 2 * time.Second

// burst is the burst that s stands for.
func (s *state) burst(rule *rules.Moving) float64 {
	count, _ := rule.Limit.Rate()
	burst := float64(rule.Limit.Burst()) * s.Rate * seconds(rule) / float64(count)
	if s.Stretch > 0 {
		burst *= s.Stretch
	}
	return burst
}

// limit returns the limit that s stands for, within a node's own bounds.
func (s *state) limit(rule *rules.Moving) allot.Limit {
	limit := rule.Limit.WithCount(min(max(int64(math.Round(s.Rate*seconds(rule))), rule.Adapt.Floor), rule.Adapt.Ceiling))
	if s.Stretch == 0 || limit.Kind() != allot.KindTokenBucket {
		return limit
	}
	return limit.WithBurst(min(max(int64(math.Round(s.burst(rule))), 1), rule.Limit.WithCount(rule.Adapt.Ceiling).Burst()))
}

// use brings s.Used up to date, as if all traffic were for one key.
func (s *state) use(burst float64, t traffic) {
	s.Used = min(max(s.Used+(t.admitted-s.Rate)*t.seconds, 0), 3*burst)
	if t.biting || !t.known && s.At > 0 {
		s.Used = max(s.Used, burst)
	}
}

// followBurst sets s.Stretch for a new rate, given the burst before it.
func (s *state) followBurst(rule *rules.Moving, before float64, now int64) {
	if s.Stretch = 0; before == 0 || rule.Limit.Kind() != allot.KindTokenBucket || rule.Adapt.WarmUp != nil && s.Warmed == 0 {
		return
	}
	var drift float64
	if now-s.Drifted >= driftEvery.Microseconds() || now < s.Drifted {
		drift, s.Drifted = driftBy.Seconds()*s.Rate, now
	}
	switch due := s.burst(rule); {
	case s.Used > 2*before: // more than one key could use, so most have room
		if due < deepestCut*before {
			s.Stretch = deepestCut * before / due
		}
	case due < min(before-drift, s.Used):
		s.Stretch = min(before-drift, s.Used) / due
	case due > before+drift && s.Used >= before && s.Reason == "load":
		s.Stretch = (before + drift) / due
	}
}
