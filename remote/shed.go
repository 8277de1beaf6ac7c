package remote

import (
	"maps"
	"time"
)

// A rule may get more requests than Redis, or the node, can carry. If they all queued, each would
// wait out its timeout, and their goroutines and timers would take the CPU that the replies need.
// So the node sheds the excess, which follows its outage policy at once.

// Overloaded reports whether a request for these records, in one call, would wait too long
// behind others for the same rules.
func (k *Link) Overloaded(records ...string) bool {
	n := k.server(records[0]).session.Load()
	return n != nil && n.pipe.overloaded(records)
}

// Shed is [Link.Overloaded] for a caller who will then do without Redis, which it logs.
func (k *Link) Shed(records ...string) bool {
	if !k.Overloaded(records...) {
		return false
	}
	k.shedLog.Do(func() {
		k.Log.Warn("allot: a rule has more requests than Redis can answer in time; the excess follows its outage policy",
			"rule", string(rulesOf(records)), "server", k.server(records[0]).label())
	})
	return true
}

// How long a flood is taken to last, in timeouts: briefly, and longer each time that it is still there.
const firstFloodSpan, lastFloodSpan = 2, 32

// floods is the rules whose calls are being shed, or lately were.
//
// A flood begins only when new calls would miss their timeout, so that no burst or crowd of
// callers falls back while Redis can answer it. Its flow is then kept short. That hides whether it
// is over, since callers who are shed may ask again at once. So it ends after a while, and must
// prove itself anew.
type floods struct {
	timeout time.Duration
	byRules map[ruleSet]*flood
}

type flood struct {
	span time.Duration
	ends time.Time
	over bool // whether its end has been acted on
}

// sheds reports whether a call should stay out of f. patience is how long it could wait there, and
// still have its reply in time.
func (s *floods) sheds(f *flow, patience time.Duration) bool {
	now, last := time.Now(), s.byRules[f.id.rules]
	switch {
	case last != nil && now.Before(last.ends):
		f.flooded.Store(true)
		return f.expectedWait() > patience/3
	case last != nil && !last.over:
		last.over = true
		f.pace = newPace(s.timeout) // those who were shed may have slowed it
		f.flooded.Store(false)
		return false
	case f.isLate(patience):
		s.begin(f.id.rules, now)
		f.flooded.Store(true)
		return true
	}
	return false
}

// begin starts a flood, and forgets those that ended long ago.
func (s *floods) begin(rules ruleSet, now time.Time) {
	maps.DeleteFunc(s.byRules, func(_ ruleSet, old *flood) bool { return now.Sub(old.ends) > old.span+10*s.timeout })
	span := firstFloodSpan * s.timeout
	if last := s.byRules[rules]; last != nil {
		span = min(4*last.span, lastFloodSpan*s.timeout)
	}
	s.byRules[rules] = &flood{span: span, ends: now.Add(span)}
}

// inFlood reports whether c, which may be nil, has waited among calls that are being shed.
func (c *Call) inFlood() bool {
	if c == nil {
		return false
	}
	f := c.flow.Load()
	return f != nil && f.flooded.Load()
}
