package waitq

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// Callers who need several keys at once wait in lanes. Those in one lane need the same keys, so
// only its first need be asked for. A lane has one seat, in the queue of the key that last refused
// it. It holds up only those who need that key too, and moves when another key refuses it. Until
// one does, its seat is in a queue of its own, so lanes that lack nothing do not wait for each other.

// Need is what a caller needs of one key.
type Need struct {
	Key    local.Key
	Source Source
	Cost   int64
}

// Joint is a caller who needs several keys at once.
type Joint struct {
	// Lane is the same for callers whose needs differ only in their costs, and who have the same
	// priority and tenant.
	Lane     string
	Needs    []Need // each for another key
	Taker    Taker
	Deadline time.Duration // on the node's clock
	Priority int

	// If Weight is not zero, Tenant shares the key of the need with the index Shared.
	Tenant string
	Weight int64
	Shared int
}

// Taker takes all that a Joint needs, or nothing.
type Taker interface {
	// Take asks once. For each need it is given the waiters to ask as, or nil.
	Take([]*local.Waiters) Attempt
	// Cancel gives back what the last Take got.
	Cancel()
}

// NeedError is why one of a caller's needs cannot be met: a [LateError] or [ErrQueueFull].
type NeedError struct {
	Index int
	Err   error
}

// Error implements error.
func (e NeedError) Error() string { return e.Err.Error() }

// lanes is a node's lanes. Its mutex guards them, their callers and the pools, and is locked
// before that of any queue.
type lanes struct {
	mu     sync.Mutex
	byName map[string]*lane
	pools  pools
}

// aside stands for a lane's own queue where the index of a need is expected.
const aside = -1

type lane struct {
	name    string
	own     local.Key // of its own queue
	callers list.List // of *caller
	totals  []int64   // their costs, by need
	tenant  *tenant   // or nil

	// roomTaken is the same as totals for the callers who have room in a leaky bucket's queue.
	// Queues read it without the lanes' mutex.
	roomTaken []atomic.Int64

	queue *queue // where its seat is
	seat  *waiter
	need  int // whose key that is, or aside

	asking      bool          // whether a round has it, which will seat it anew
	left        []int         // the needs whose queues it has left since it last slept or was served
	pausedUntil time.Duration // if it is aside
}

type caller struct {
	Joint
	rank    rank
	element *list.Element // nil once it is out of its lane
	hasRoom bool          // whether a leaky bucket's queue has had room for it
	done    chan error
}

// span is how far the caller moves its tenant on the pool's clock.
func (c *caller) span() float64 {
	if c.Weight == 0 {
		return 0
	}
	return float64(c.Needs[c.Shared].Cost) / float64(c.Weight)
}

func (l *lane) first() *caller { return callerAt(l.callers.Front()) }

func callerAt(e *list.Element) *caller {
	if e == nil {
		return nil
	}
	return e.Value.(*caller)
}

// WaitAll blocks until j's Taker has taken all that it needs, or cannot.
func (qs *Queues) WaitAll(ctx context.Context, j Joint) error {
	c := &caller{Joint: j, done: make(chan error, 1)}
	l := qs.joinLane(c)
	select {
	case err := <-c.done:
		return err
	case <-ctx.Done():
		return qs.leaveLane(l, c, ctx.Err())
	case <-qs.Closing:
		return qs.leaveLane(l, c, qs.ErrClosed)
	}
}

func (qs *Queues) joinLane(c *caller) *lane {
	qs.lanes.mu.Lock()
	defer qs.lanes.mu.Unlock()
	c.rank = rank{priority: c.Priority, ticket: qs.tickets.Add(1)}
	l := qs.lanes.byName[c.Lane]
	if l == nil {
		l = qs.lanes.open(c)
	}
	c.element = l.callers.PushBack(c)
	for i, need := range c.Needs {
		l.totals[i] += need.Cost
	}
	switch {
	case l.seat == nil:
		qs.seat(l, aside)
	case l.need != aside && !l.asking:
		l.queue.greet(l, c)
	}
	return l
}

func (ls *lanes) open(c *caller) *lane {
	if ls.byName == nil {
		ls.byName, ls.pools = map[string]*lane{}, pools{}
	}
	const noRule = -1
	l := &lane{name: c.Lane, own: local.Key{Group: noRule, Hash: c.rank.ticket}, totals: make([]int64, len(c.Needs))}
	l.roomTaken = make([]atomic.Int64, len(c.Needs))
	if c.Weight > 0 {
		l.tenant = ls.pools.join(poolID{c.Needs[c.Shared].Key, c.Priority}, c.Tenant)
	}
	ls.byName[l.name] = l
	return l
}

// leaveLane takes c out of its lane and returns err, unless c has been answered after all.
func (qs *Queues) leaveLane(l *lane, c *caller, err error) error {
	qs.lanes.mu.Lock()
	defer qs.lanes.mu.Unlock()
	if c.element != nil {
		wasFirst := c == l.first()
		l.finish(c, err)
		if wasFirst && !l.asking {
			qs.seat(l, l.need)
		}
	}
	return <-c.done
}

// The rest need the lanes' mutex.

// giveRoom notes that a caller has a place in a leaky bucket's queue.
func (l *lane) giveRoom(c *caller) {
	c.hasRoom = true
	for i, need := range c.Needs {
		l.roomTaken[i].Add(need.Cost)
	}
}

// finish answers a caller, and takes it out of the lane.
func (l *lane) finish(c *caller, err error) {
	l.callers.Remove(c.element)
	c.element = nil
	for i, need := range c.Needs {
		l.totals[i] -= need.Cost
		if c.hasRoom {
			l.roomTaken[i].Add(-need.Cost)
		}
	}
	switch scheduled := c.rank.pool != nil; {
	case err == nil && l.tenant != nil:
		if !scheduled {
			l.tenant.schedule(&c.rank, c.span())
		}
		c.rank.pool.clock = max(c.rank.pool.clock, c.rank.finish)
	case scheduled: // its tenant has had nothing
		l.tenant.finish -= c.span()
	}
	c.done <- err
}

// seat puts a lane where its first caller belongs in the queue for one of its needs, or closes
// the lane if it has no callers.
func (qs *Queues) seat(l *lane, need int) {
	from, old, c := l.queue, l.seat, l.first()
	if c == nil {
		from.replaceSeat(old, nil)
		delete(qs.lanes.byName, l.name)
		if l.tenant != nil {
			qs.lanes.pools.leave(l.tenant)
		}
		return
	}
	if l.tenant != nil && c.rank.pool == nil {
		l.tenant.schedule(&c.rank, c.span())
	}
	wanted := Need{Key: l.own, Source: c.Needs[0].Source, Cost: 1}
	if need != aside {
		wanted = c.Needs[need]
	}
	l.need = need
	l.seat = &waiter{Waiter: Waiter{Source: wanted.Source, Cost: wanted.Cost, Deadline: local.Never}, rank: c.rank, lane: l, state: queued}
	l.seat.laneRoom = &l.roomTaken[max(need, 0)]
	if from != nil && from.key == wanted.Key {
		from.replaceSeat(old, l.seat)
		return
	}
	if from != nil {
		from.replaceSeat(old, nil)
	}
	l.queue = qs.open(wanted.Key)
	for !l.queue.replaceSeat(nil, l.seat) {
		l.queue = qs.open(wanted.Key)
	}
	if need != aside {
		l.queue.greet(l, callerAt(l.callers.Back()))
	}
}

// replaceSeat removes one seat and adds another, either of which may be nil. It reports false if
// the queue has closed. It takes q.mu.
func (q *queue) replaceSeat(old, added *waiter) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.start() {
		return false
	}
	was := q.first()
	if old != nil {
		i := slices.Index(q.waiters, old)
		q.waiters = slices.Delete(q.waiters, i, i+1)
		q.needed -= old.Cost
		q.seated -= old.Cost
	}
	if added != nil {
		q.insert(added)
		q.seated += added.Cost
		q.short.Store(true)
	}
	first := q.first()
	asksTheSame := first == was || first != nil && was != nil && first.lane != nil && was.lane != nil &&
		first.Cost == was.Cost && first.rank.priority == was.rank.priority && first.policy() == was.policy()
	if !asksTheSame {
		q.invalidate()
	}
	return true
}

// greet fails the last caller of a lane that is seated here, if that is known to be late. It takes q.mu.
func (q *queue) greet(l *lane, c *caller) {
	q.mu.Lock()
	cost := c.Needs[l.need].Cost
	err := q.lateness(l, c, l.totals[l.need]-cost, q.queues.Clock.Now())
	if limit, _ := l.seat.Source.Policy(); limit.Kind == local.LeakyBucket { // it must soon learn whether there is room
		q.nudge()
	}
	q.mu.Unlock()
	if err == nil {
		return
	}
	l.finish(c, err)
	if l.first() == nil {
		q.queues.seat(l, l.need)
	}
}

// lateness returns an error if a caller of a lane that is seated here is known to miss its deadline
// behind so many tokens. It needs q.mu.
func (q *queue) lateness(l *lane, c *caller, ahead int64, now time.Duration) error {
	need := c.Needs[l.need]
	if c.Deadline == local.Never {
		return nil
	}
	if wait := q.leastWait(need.Source, ahead, need.Cost, now); wait > max(c.Deadline-now, 0) {
		return NeedError{l.need, LateError{wait}}
	}
	return nil
}
