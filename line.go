package allot

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/local"
)

const (
	// bookAhead is how early a bucket's tokens are booked. A booking is not revisited,
	// so this is also the longest that a waiter can miss a Block, and the most that a
	// crash can waste. A LeakyBucket books as far ahead as its queue allows.
	bookAhead = time.Second

	// recheckAfter is the longest that a line relies on what Redis said, since another
	// node may refund or reset, and leasedRecheck the same while tokens are leased out.
	recheckAfter  = time.Second
	leasedRecheck = 50 * time.Millisecond

	// lineJitter keeps one node from always being the first to ask.
	lineJitter = 2 * time.Millisecond
)

// lines is the keys that have callers of Wait.
type lines struct {
	mu   sync.Mutex
	open map[local.Key]*line
}

// line is a node's waiters for one key. One goroutine asks for all of them.
type line struct {
	counters *counters
	id       local.Key
	key      string
	wake     chan struct{}

	mu        sync.Mutex
	queue     []*waiter  // in order; some may have been served
	queued    int64      // the cost of those that are not
	booked    []*booking // in the order they fall due
	vacancies bool       // whether a waiter with a booking has left

	// While the line sleeps: the first in it cannot pass before notBefore, under plan.
	plan      *plan
	notBefore time.Duration
}

func (s *lines) find(c *claim) *line {
	id := c.id()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id]
}

func (s *lines) join(c *claim, w *waiter) *line {
	id := c.id()
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.open[id]
	if n == nil {
		n = &line{counters: c.rule.counters, id: id, key: c.key, wake: make(chan struct{}, 1)}
		if s.open == nil {
			s.open = map[local.Key]*line{}
		}
		s.open[id] = n
		go n.serve()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queued == 0 {
		n.reconsider()
	}
	if !n.hopeless(w, n.queued, c.rule.lim.clock.Now()) {
		n.queue, n.queued = append(n.queue, w), n.queued+w.cost
	}
	return n
}

// closeIfEmpty ends a line that nobody is in.
func (s *lines) closeIfEmpty(n *line) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queued > 0 || len(n.booked) > 0 {
		return false
	}
	delete(s.open, n.id)
	return true
}

// wakeKey has the line for a claim's key, if there is one, ask again.
func (s *lines) wakeKey(c *claim) {
	if n := s.find(c); n != nil {
		n.nudge()
	}
}

func (s *lines) wakeRule(c *counters) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.open {
		if n.counters == c {
			n.nudge()
		}
	}
}

// reconsider drops what the line knew of the next tokens, and has it ask again.
func (n *line) reconsider() {
	n.plan = nil
	n.nudge()
}

func (n *line) nudge() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// hopeless fails w if it is known to miss its deadline behind so many tokens.
func (n *line) hopeless(w *waiter, ahead int64, now time.Duration) bool {
	if n.plan == nil || w.deadline == Never || !n.plan.same(w.rule.plan.Load()) {
		return false
	}
	l, wait := &n.plan.spec, n.notBefore-now
	switch {
	case ahead == 0:
	case l.Kind.IsBucket(): // the first in line empties it at notBefore
		wait += min(l.Refill(ahead-n.first().cost+min(w.cost, l.Burst)), local.Century/2).Duration()
	case l.Per > 0: // those ahead fill whole windows
		wait += time.Duration(min((ahead+w.cost-1)/l.N, int64(local.Century/2/l.Per))) * l.Per.Duration()
	}
	if wait > w.deadline-now {
		w.finish(w.rule.tooLate(wait))
	}
	return w.over
}

func (n *line) first() *waiter {
	for _, w := range n.queue {
		if !w.served() {
			return w
		}
	}
	return nil
}

// leave takes w out of the line and returns err, unless w has been answered after all.
func (n *line) leave(w *waiter, err error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case w.over:
		return <-w.done
	case w.booked:
		n.vacancies = true
		n.reconsider()
	default:
		if n.queued -= w.cost; n.queued == 0 || w == n.first() && w.cost > 1 { // the next may need less
			n.nudge()
		}
	}
	w.over = true
	return err
}

// serve asks for the waiters' tokens, and sleeps until there can be more.
func (n *line) serve() {
	lim := n.counters.lim
	for !lim.lines.closeIfEmpty(n) {
		select {
		case <-n.wake: // what follows sees whatever it was about
		default:
		}
		lim.unbook(n.closeRanks())
		pause := n.round()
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

// round asks for the first waiter and those like it, and returns how long to sleep.
func (n *line) round() time.Duration {
	lim := n.counters.lim
	now := lim.clock.Now()
	c, batch := n.nextBatch()
	switch {
	case len(batch) == 0:
		return n.idle()
	case c.spec.Kind == local.Unlimited || c.cost > c.maxCost: // the limit has been changed
		c.recall(now)
		n.dismiss(batch, c.refusal())
		return 0
	}

	q := local.Request{Op: local.Take, Limit: &c.spec, Cost: c.cost, Count: int64(len(batch))}
	if c.spec.Kind.IsBucket() {
		patience := max(batch[0].deadline-now, 0)
		if c.spec.Kind != local.LeakyBucket {
			patience = min(patience, bookAhead)
		}
		q.Patience = min(local.Micros(patience/time.Microsecond), local.Century)
	}
	reply := c.take(now, q)
	if now = lim.clock.Now(); reply.Granted > 0 {
		n.admit(c, batch, &reply, now)
	}
	if reply.Granted == q.Count {
		return 0
	}
	return n.postpone(c, batch[reply.Granted:], &reply, now)
}

// idle is how long a line without a queue sleeps: until it is woken, if some are booked.
func (n *line) idle() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queued == 0 && len(n.booked) > 0 {
		return Never
	}
	return 0
}

// nextBatch returns the first waiters that one request can serve: they have the same
// limit and cost, and none has less time than the first.
func (n *line) nextBatch() (*claim, []*waiter) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.plan = nil
	n.queue = slices.DeleteFunc(n.queue, (*waiter).served)
	if len(n.queue) == 0 {
		return nil, nil
	}
	first := n.queue[0]
	c := first.rule.claim(n.key, first.cost)
	size := 1
	for _, w := range n.queue[1:] {
		hurried := w.deadline < first.deadline && c.spec.Kind.IsBucket() && !n.outlasts(&c, w)
		if w.cost != c.cost || hurried || !w.rule.plan.Load().same(c.plan) {
			break
		}
		size++
	}
	return &c, slices.Clone(n.queue[:size])
}

// outlasts reports whether w can wait for any booking that c might get.
func (n *line) outlasts(c *claim, w *waiter) bool {
	furthest := bookAhead
	if c.spec.Kind == local.LeakyBucket {
		furthest = c.spec.Refill(c.spec.Queue + 1).Duration()
	}
	return w.deadline-n.counters.lim.clock.Now() > furthest
}

// take runs a line's request wherever it can be run.
func (c *claim) take(now time.Duration, q local.Request) local.Reply {
	lim := c.rule.lim
	if lim.link == nil {
		reply := c.applyAlone(now, q)
		c.granted(&reply, FromMemory, byTable)
		return reply
	}
	c.hot = c.rule.findHot(c.plan, c.print, c.cost)
	if c.server().open(c.plan, now) {
		patience := lim.newPatience(context.Background(), now)
		c.send(now, q)
		if reply, err := c.receive(&patience); err == nil {
			c.granted(reply, FromRedis, byRedis)
			return *reply
		}
	}
	reply, by := c.withoutRedis(lim.clock.Now(), q)
	c.granted(&reply, FromFallback, by)
	return reply
}

func (n *line) dismiss(waiters []*waiter, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range waiters {
		if !w.served() {
			n.queued -= w.cost
			w.finish(err)
		}
	}
}

// postpone deals with the waiters that a reply had nothing for, and returns how long
// the line should sleep.
func (n *line) postpone(c *claim, rest []*waiter, reply *local.Reply, now time.Duration) time.Duration {
	lim := n.counters.lim
	wait, leaky := reply.Retry.Duration(), c.spec.Kind == local.LeakyBucket && reply.Status == local.Open
	switch {
	case wait == Never || c.decision.Source == FromFallback && c.decision.Reason == Unavailable:
		refused := *reply
		refused.Granted = 0
		c.granted(&refused, c.decision.Source, nobody)
		n.dismiss(rest, c.refusal())
		return 0
	case leaky && reply.Left+c.spec.Queue < 1 && reply.Out == 0:
		n.dismiss(rest, ErrQueueFull)
		return 0
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = slices.DeleteFunc(n.queue, (*waiter).served)
	first := n.first()
	if !slices.Contains(rest, first) {
		return 0
	}
	// Leased tokens may come back sooner than the reply can tell.
	if reply.Out == 0 || reply.Status != local.Open {
		n.plan, n.notBefore = c.plan, now+wait
		var ahead int64
		for _, w := range n.queue {
			if n.hopeless(w, ahead, now) {
				if n.queued -= w.cost; w == first {
					return 0
				}
			} else {
				ahead += w.cost
			}
		}
	}

	switch {
	case leaky && reply.Out == 0:
		return 0 // the first has more time than those before it had
	case reply.Out > 0 && reply.Status == local.Open:
		wait = min(wait, leasedRecheck)
	case c.spec.Kind.IsBucket() && reply.Status == local.Open:
		wait -= bookAhead / 2
	}
	if lim.link != nil {
		return min(wait, recheckAfter) + lim.link.jitter.around(lineJitter)
	}
	return wait
}
