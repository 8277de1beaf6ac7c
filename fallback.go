package allot

import (
	"time"

	"github.com/allot/allot/local"
)

// outageRetry is the RetryAfter of a denial for want of Redis.
const outageRetry = time.Second

// fallBack answers c without Redis, by its rule's policy.
func (c *claim) fallBack(now time.Duration) {
	reply, by := c.withoutRedis(now, c.request())
	c.granted(&reply, FromFallback, by)
}

// withoutRedis answers a Take or a Peek by the rule's policy.
func (c *claim) withoutRedis(now time.Duration, q local.Request) (local.Reply, grantor) {
	lim := c.rule.lim
	clock := lim.clock.Read(now)
	if c.spec.Kind == local.Quota && clock.Date >= c.spec.Until {
		return local.Reply{Status: local.Ended, Retry: local.Century}, nobody
	}
	// The node's share of a split key is in its shards, which this claim has not reached.
	closed := c.policy == FailClosed || c.policy == LocalShare && c.tooLarge
	if c.policy == LocalShare && !closed && !c.knownValue(now) {
		reply, _ := c.applyShare(now, q)
		return reply, byShare
	}

	at, left := clock.For(&c.spec), c.capacity
	if w := c.lastWord(); w != nil {
		if at < w.Usage.Blocked {
			return local.Reply{Status: local.Blocked, Retry: w.Usage.Blocked - at}, nobody
		}
		if at < w.Usage.Until {
			left = c.spec.Burst - w.Usage.Used
		}
	}
	if closed {
		return local.Reply{Status: local.Restoring, Retry: local.Ceil(outageRetry)}, nobody
	}
	return local.Reply{Granted: max(q.Count, 1), Left: left}, nobody
}

// knownValue reports whether Redis has given the claim's value a place in a
// Distinct key, which it keeps through an outage.
func (c *claim) knownValue(now time.Duration) bool {
	if c.spec.Kind != local.Distinct {
		return false
	}
	n := c.rule.lim.memo.get(valueID(c))
	return n != nil && now < n.admitted
}

// applyShare runs q on the node's share of the limit.
func (c *claim) applyShare(now time.Duration, q local.Request) (reply local.Reply, unpaid int64) {
	lim := c.rule.lim
	q.Limit = c.tableLimit()
	share := local.Share{Fleet: lim.link.fleet.Size(), Word: c.lastWord(), Name: c.name}
	reply, unpaid = lim.table.ApplyShare(c.id(), lim.clock.Read(now), &q, share)
	if !c.spec.Kind.IsSet() {
		lim.background.Owe()
	}
	lim.remembered()
	return reply, unpaid
}

// lastWord is what Redis last said about the key, or nil.
func (c *claim) lastWord() *local.Word {
	var last *local.Word
	if n := c.rule.lim.memo.get(c.id()); n != nil {
		last = &n.Word
	}
	if c.hot != nil {
		if w := c.hot.Lease.Word(); w.Sent > 0 && (last == nil || w.Sent >= last.Sent) {
			return w
		}
	}
	return last
}
