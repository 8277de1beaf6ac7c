package allot

import (
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
)

// hotKey is a key that is asked for often, under one limit. After a change of
// limit the key is cold again, and the old entry fades away.
type hotKey struct {
	leasesync.Holder
	counters *counters
	plan     *plan
	print    hotkey.Print
}

// findHot returns the entry for a key, if it is hot and n is a cost that could pass.
func (c *counters) findHot(p *plan, key hotkey.Print, n int64) *hotKey {
	node := c.lim.hot.Find(c.secret.Hash(key) ^ p.limitSalt)
	if node == nil || uint64(n-1) >= p.hotCost {
		return nil
	}
	if h := &node.Value; h.print == key && (h.plan == p || h.counters == c && h.plan.same(p)) {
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
		h.counters.lim.yield()
	}
	return signal&local.Answered != 0
}

// observe counts a request for a cold key, and makes the key hot for later ones if
// it has had enough.
func (c *claim) observe(now time.Duration) {
	if c.hotCost == 0 {
		return
	}
	lim, hash := c.rule.lim, c.rule.secret.Hash(c.print)^c.limitSalt
	heat, hot := lim.detector.Observe(hash, now, c.cost)
	if !hot {
		return
	}
	node := new(hotkey.Node[hotKey])
	h, id := &node.Value, c.id()
	h.counters, h.plan, h.print, h.Name = c.rule.counters, c.plan, c.print, c.name()
	h.Lease.Init(&c.spec, lim.newID(), !c.noLease && !lim.transient, now, heat.Span, heat.Calls, heat.Tokens)
	h.Dropped = func() {
		lim.hot.Remove(node)
		if w := h.Lease.Word(); w.Sent > 0 {
			lim.memo.bequeath(id, w, lim.clock.Read(lim.clock.Now()))
			lim.remembered()
		}
	}
	if s := c.split; c.home != nil { // its decisions are counted as its key's
		h.Counted = func(t leasesync.Tally) {
			s.calls.Add(t.Calls)
			h.counters.countTokens(&t)
		}
	} else {
		h.Counted = (&meter{hot: h, rule: c.rule, id: id, key: hotkey.Shorten(c.key), since: now, cost: heat.Tokens / heat.Calls}).add
	}
	lim.background.Add(&h.Holder, func() bool { return lim.hot.Add(hash, node) })
}

// meter takes in what a hot key has counted, and has the key split if it costs too much.
type meter struct {
	hot  *hotKey
	rule *Rule
	id   local.Key
	key  string
	cost int64 // of a typical request

	calls int64
	since time.Duration
}

func (m *meter) add(t leasesync.Tally) {
	lim := m.rule.lim
	now := lim.clock.Now()
	m.rule.countTokens(&t)
	m.rule.count(m.id, m.key, now, FromMemory, 0, t.Allowed)
	m.rule.count(m.id, m.key, now, FromMemory, reasons[t.Status], t.Denied)

	if m.calls += t.Calls; now-m.since < time.Second/2 {
		return
	}
	// The other nodes are taken to be as busy as this one.
	rate := float64(m.calls*lim.link.fleet.Size()) / (now - m.since).Seconds()
	m.calls, m.since = 0, now
	if p := m.hot.plan; rate > hotkey.SplitAbove && p.splittable && p.overdraft == 0 && lim.link.away.Load() == 0 {
		c := claim{rule: m.rule, plan: p, print: m.hot.print, cost: m.cost, hot: m.hot}
		if c.shardCount() > 1 {
			if s := lim.splits.open(&c); s.mayTry(now) {
				s.start(p, m.cost, divide)
			}
		}
	}
}
