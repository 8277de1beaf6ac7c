package allot

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

const (
	// bookAhead is how early a bucket's tokens are booked. A booking is not revisited,
	// so this is also how long a waiter can miss a Block, and what a crash can waste.
	// A LeakyBucket books as far ahead as its queue allows.
	bookAhead = time.Second

	// recheckAfter is the longest that a line relies on what Redis said, since another
	// node may refund or reset, and leasedRecheck the same while tokens are leased out.
	recheckAfter  = time.Second
	leasedRecheck = 50 * time.Millisecond

	// lineJitter keeps one node from always being the first to ask.
	lineJitter = 2 * time.Millisecond
)

// round is one request for the first waiters of a line.
type round struct {
	*claim            // its cost is that of each waiter or, if they differ, of all
	waiters []*waiter // who share a limit
	lumped  bool      // whether they differ
	doubts  int       // the line's, at the start
	sent    time.Duration
	request local.Request
	reply   local.Reply
}

// memory is what a line's goroutine has learnt from its earlier rounds.
type memory struct {
	lump int64 // the most that waiters of different costs may ask for together; zero for any amount

	// When first was last told that it could pass, and how much later that is than it
	// was told at the start, because others have taken the tokens.
	first        *waiter
	due, slipped time.Duration
}

// serve asks for the waiters' tokens, and sleeps until there can be more.
func (n *line) serve() {
	lim := n.counters.lim
	var m memory
	for !lim.lines.closeIfEmpty(n) {
		select {
		case <-n.wake: // what follows sees whatever it was about
		default:
		}
		lim.unbook(n.closeRanks())
		pause := n.play(&m)
		if pause <= 0 {
			continue
		}
		timer := time.NewTimer(pause)
		select {
		case <-timer.C:
		case <-n.wake:
		}
		timer.Stop()
	}
}

// play plays one round, and returns how long to sleep.
func (n *line) play(m *memory) time.Duration {
	clock := n.counters.lim.clock
	now := clock.Now()
	r, pause := n.nextRound(m, now)
	switch {
	case r == nil:
		return pause
	case r.spec.Kind == local.Unlimited || r.cost > r.maxCost: // the limit has been changed
		r.recall(now)
		n.dismiss(r.waiters, r.refusal())
		return 0
	}

	r.reply, now = r.take(now, r.request), clock.Now()
	n.short.Store(r.reply.Granted < r.request.Count || r.reply.Wait > 0)
	rest := r.waiters
	if r.reply.Granted > 0 {
		n.admit(r, now)
		m.lump, rest = 0, rest[r.reply.Granted:]
	}
	switch {
	case r.reply.Granted == r.request.Count && r.spec.Kind == local.LeakyBucket:
		return 0
	case r.reply.Granted == r.request.Count: // let the next round have enough to book
		return min(r.reply.Wait.Duration(), bookAhead) - bookAhead/2
	case r.lumped:
		free := r.reply.Left + int64(float64(r.spec.N)*float64(r.request.Patience)/float64(max(r.spec.Per, 1)))
		m.lump = max(min(free, r.cost*3/4), 1)
		return 0
	case r.reply.Out > 0 && r.reply.Granted == 0 && r.takeWithLease(now):
		n.dismiss(rest[:1], nil)
		return 0
	}
	return n.postpone(r, rest, m, now)
}

// nextRound picks the first waiters that one request can serve. Without any, it
// returns how long to sleep.
func (n *line) nextRound(m *memory, now time.Duration) (*round, time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.plan = nil
	first := n.first()
	if first == nil && len(n.booked) > 0 {
		return nil, Never
	} else if first == nil {
		return nil, 0
	}
	if m.first != first {
		*m = memory{lump: m.lump, first: first}
	}

	c := first.rule.claim(n.key, first.cost)
	r := &round{claim: &c, waiters: []*waiter{first}, doubts: n.doubts, sent: now}
	// A waiter who has been overtaken books further ahead than those who overtook it.
	var patience time.Duration
	switch {
	case c.spec.Kind == local.LeakyBucket:
		patience = min(first.deadline-now, c.spec.Refill(c.spec.Queue+1).Duration())
	case c.spec.Kind.IsBucket():
		patience = min(first.deadline-now, bookAhead+2*m.slipped)
	}
	r.request = local.Request{Op: local.Take, Limit: &c.spec, Patience: max(local.Micros(patience/time.Microsecond), 0)}
	r.request.Patience = min(r.request.Patience, local.Century)
	if c.spec.Kind == local.LeakyBucket || patience <= bookAhead {
		lump := m.lump
		if c.mayBeSplit() && n.counters.lim.splits.count(n.id) > 0 { // a lump could be too large for a shard
			lump = 1
		}
		r.gather(n.queue[1:], now+patience, lump)
	}
	if r.request.Cost, r.request.Count = c.cost, 1; !r.lumped {
		r.request.Count = int64(len(r.waiters))
	}
	return r, 0
}

// gather adds the next waiters, as long as they have the first's limit and can wait
// as long. Those of its cost are asked for one by one, and as many pass as there is
// room for. Others can only be asked for in one lump, which passes or fails whole.
func (r *round) gather(queue []*waiter, until time.Duration, lump int64) {
	if lump == 0 || lump > r.maxCost {
		lump = r.maxCost
	}
	total := r.cost
	for _, w := range queue {
		if w.served() {
			continue
		}
		lumped := r.lumped || w.cost != r.waiters[0].cost
		if w.deadline < until || !w.rule.plan.Load().same(r.plan) ||
			lumped && (w.cost > lump-total || r.spec.Kind == local.LeakyBucket) {
			break
		}
		r.waiters, r.lumped, total = append(r.waiters, w), lumped, min(total+w.cost, local.MaxUsage)
	}
	if r.lumped {
		r.cost = total
	}
}

// take runs a line's request wherever it can be run.
func (c *claim) take(now time.Duration, q local.Request) local.Reply {
	lim := c.rule.lim
	if lim.link == nil {
		reply := c.applyAlone(now, q)
		c.granted(&reply, FromMemory, byTable)
		return reply
	}
	patience := lim.newPatience(context.Background(), now)
	for {
		if c.mayBeSplit() {
			c.findShard(&patience)
		}
		q.Limit = &c.spec
		if c.stranded {
			return c.takeWithoutRedis(q)
		}
		reply := c.takeHere(&patience, q)
		if c.moved && !c.followMove(&patience) {
			return c.takeWithoutRedis(q)
		}
		if reply.Granted > 0 || !c.moved && !c.tryElsewhere(&patience) {
			return reply
		}
		c.goHome()
	}
}

func (c *claim) takeHere(p *patience, q local.Request) local.Reply {
	now := c.rule.lim.clock.Now()
	c.hot = c.rule.findHot(c.plan, c.print, c.cost)
	if c.server().open(c.plan, now) {
		c.send(now, q)
		if reply, err := c.receive(p); err == nil {
			c.granted(reply, FromRedis, byRedis)
			return *reply
		}
	}
	return c.takeWithoutRedis(q)
}

func (c *claim) takeWithoutRedis(q local.Request) local.Reply {
	reply, by := c.withoutRedis(c.rule.lim.clock.Now(), q)
	c.granted(&reply, FromFallback, by)
	return reply
}

// takeWithLease gets the first waiter's tokens if what it lacks is in this node's own lease.
func (r *round) takeWithLease(now time.Duration) bool {
	if r.hot == nil || r.reply.Status != local.Open || r.reply.Left+r.hot.Lease.InHand(now) < r.cost {
		return false
	}
	c, patience := r.waiters[0].rule.claim(r.key, r.cost), r.rule.lim.newPatience(context.Background(), now)
	if !c.same(r.plan) {
		return false
	}
	c.hot = r.hot
	c.ask(now)
	return c.conclude(&patience) == nil && c.decision.Allowed
}

// postpone deals with the waiters that a round had nothing for, and returns how long
// the line should sleep.
func (n *line) postpone(r *round, rest []*waiter, m *memory, now time.Duration) time.Duration {
	reply, kind := &r.reply, r.spec.Kind
	wait, open := reply.Retry.Duration(), reply.Status == local.Open
	leased := open && reply.Out > 0 // tokens may come back sooner than the reply can tell
	switch {
	case wait == Never || r.decision.Source == FromFallback && r.decision.Reason == Unavailable:
		refused := *reply
		refused.Granted = 0
		r.granted(&refused, r.decision.Source, nobody)
		n.dismiss(rest, r.refusal())
		return 0
	case kind == local.LeakyBucket && open && !leased && reply.Left+r.spec.Queue < 1:
		n.dismiss(rest, ErrQueueFull)
		return 0
	case !n.expect(r, rest, now+wait, !leased):
		return 0
	}

	if rest[0] != m.first {
		*m = memory{first: rest[0]}
	}
	overtaken := m.due > 0 && now+wait-m.due > bookAhead/10
	if overtaken && open {
		m.slipped += now + wait - m.due
	}
	m.due = now + wait

	switch {
	case leased:
		wait = min(wait, leasedRecheck)
	case kind == local.LeakyBucket && open:
		return 0 // the first has more time than those before it had
	case kind.IsBucket() && open:
		wait -= bookAhead/2 + 2*m.slipped
	}
	if link := n.counters.lim.link; link != nil {
		return min(wait, recheckAfter) + link.jitter.around(lineJitter)
	}
	return wait
}

// expect notes when the first waiter can pass and, if that is sure, fails those who
// cannot wait so long. It reports false if the round's reply is no longer about the first.
func (n *line) expect(r *round, rest []*waiter, due time.Duration, sure bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tidy()
	first := n.first()
	if n.doubts != r.doubts || !slices.Contains(rest, first) {
		return false
	}
	if !sure {
		return true
	}
	n.plan, n.notBefore = r.plan, due
	now, ahead := n.counters.lim.clock.Now(), int64(0)
	for _, w := range n.queue {
		if !n.hopeless(w, ahead, now) {
			ahead += w.cost
		} else if n.queued -= w.cost; w == first {
			return false
		}
	}
	return true
}
