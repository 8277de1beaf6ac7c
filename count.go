package allot

import (
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
)

// outcomes counts a rule's decisions, by source and by reason; no reason means allowed.
// A hot key counts its own, in the atomic operation that answers, and adds them here in
// the background.
type outcomes [FromFallback + 1][Unavailable + 1]atomic.Int64

// count counts a claim's decision, unless a hot key has.
func (c *claim) count(now time.Duration) {
	if d := &c.decision; d.Source != 0 && !c.counted {
		c.rule.count(c.homeID(), c.key, now, d.Source, d.Reason, 1)
		if d.Reason == 0 && c.cost > 1 {
			c.rule.surcharge.Add(c.cost - 1)
		}
	}
}

func (c *counters) countTokens(t *leasesync.Tally) {
	if t.Leased|t.Returned|t.Wasted != 0 {
		c.leased.Add(t.Leased)
		c.returned.Add(t.Returned)
		c.wasted.Add(t.Wasted)
	}
}

func (c *counters) count(id local.Key, key string, now time.Duration, source Source, reason Reason, n int64) {
	if n == 0 {
		return
	}
	c.outcomes[source][reason].Add(n)
	if id.Group&kindMask == int32(local.Unlimited) {
		return
	}
	var denied int64
	if reason != 0 {
		denied = n
	}
	c.lim.top.Add(id.Hash, topGroup{c.name, id}, key, now, n, denied)
}
