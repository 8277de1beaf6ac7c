package allot

import (
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
)

// hotKey is a key that is asked for often, under one limit. After a change of
// limit the key is cold again, and the old entry hands back its lease.
type hotKey struct {
	// What an admission reads comes first, next to the links of its node.
	print hotkey.Print
	plan  *plan
	leasesync.Holder

	rule  *Rule
	home  *plan  // the rule's, when the key became hot
	split *split // if it is a shard

	key   string // as HotKeys shows it
	cost  int64  // of a typical request
	calls int64  // to Redis,
	since time.Duration
}

// hotHash is a key's place among the hot ones, under one limit.
func (c *counters) hotHash(p *plan, key hotkey.Print) uint64 { return c.secret.Hash(key) ^ p.limitSalt }

// findHot returns the entry for a key, if it is hot and n is a cost that could pass.
func (c *counters) findHot(p *plan, key hotkey.Print, n int64) *hotKey {
	node := c.lim.hot.Find(c.hotHash(p, key))
	if node == nil || uint64(n-1) >= p.hotCost {
		return nil
	}
	if h := &node.Value; h.print == key && (h.plan == p || h.rule.counters == c && h.plan.same(p)) {
		return h
	}
	return nil
}

// heed does what a lease asks for, and reports whether it had an answer.
func (h *hotKey) heed(signal local.Signal) bool {
	if signal&local.Due != 0 {
		h.Nudge()
	}
	if signal&local.Yield != 0 {
		h.rule.lim.yield()
	}
	return signal&local.Answered != 0
}

// observe counts a request for a cold key, and makes the key hot for later ones if
// it has had enough.
func (c *claim) observe(now time.Duration) {
	if c.hotCost == 0 {
		return
	}
	lim, hash := c.rule.lim, c.rule.hotHash(c.plan, c.print)
	heat, hot := lim.detector.Observe(hash, now, c.cost)
	if !hot {
		return
	}
	node := new(hotkey.Node[hotKey])
	h := &node.Value
	h.rule, h.plan, h.home, h.print, h.Name, h.Key = c.rule, c.plan, c.homePlan(), c.print, c.name(), h
	if h.since, h.cost = now, heat.Tokens/heat.Calls; c.home != nil {
		h.split = c.split
	} else {
		h.key = hotkey.Shorten(c.key)
	}
	h.Lease.Init(&c.spec, lim.newID(), !c.noLease && !lim.transient, now, heat.Span, heat.Calls, heat.Tokens)
	lim.background.Add(&h.Holder, func() bool { return lim.hot.Add(hash, node) })
}

// Outdated implements leasesync.Key.
func (h *hotKey) Outdated() bool { return !h.rule.plan.Load().same(h.home) }

// Dropped implements leasesync.Key.
func (h *hotKey) Dropped() {
	lim := h.rule.lim
	lim.hot.Remove(h.rule.hotHash(h.plan, h.print))
	if w := h.Lease.Word(); w.Sent > 0 {
		lim.memo.bequeath(h.rule.id(h.plan, h.print), w, lim.clock.Read(lim.clock.Now()))
		lim.remembered()
	}
}

// Counted implements leasesync.Key. It has the key split if it costs too much.
func (h *hotKey) Counted(t leasesync.Tally) {
	c, lim := h.rule.counters, h.rule.lim
	if c.countTokens(&t); h.split != nil { // its decisions are counted as its key's
		h.split.calls.Add(t.Calls)
		return
	}
	now, id := lim.clock.Now(), c.id(h.plan, h.print)
	c.count(id, h.key, now, FromMemory, 0, t.Allowed)
	c.count(id, h.key, now, FromMemory, reasons[t.Status], t.Denied)
	if t.Tokens != t.Allowed {
		c.surcharge.Add(t.Tokens - t.Allowed)
	}

	if h.calls += t.Calls; now-h.since < time.Second/2 {
		return
	}
	// The other nodes are taken to be as busy as this one.
	rate := float64(h.calls*lim.link.fleet.Size()) / (now - h.since).Seconds()
	h.calls, h.since = 0, now
	if p := h.plan; rate > hotkey.SplitAbove && p.splittable && p.overdraft == 0 && lim.link.away.Load() == 0 {
		typical := claim{rule: h.rule, plan: p, print: h.print, cost: h.cost, hot: h}
		if typical.shardCount() > 1 {
			if s := lim.splits.open(&typical); s.mayTry(now) {
				s.start(p, h.cost, divide)
			}
		}
	}
}
