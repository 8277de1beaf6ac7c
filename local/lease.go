package local

import (
	"math"
	"sync/atomic"
	"time"
)

// Lease is a node's side of a hot key: the tokens that it may spend, for how long, and
// what to answer when they run out. The methods in spend.go may be called at any time,
// and take no lock. Calls to the others must not overlap.
//
// A key that is not worth leasing has a Lease too, with no tokens, to measure
// demand and to deny from memory.
type Lease struct {
	// An admission reads only the terms and the start of the balance. They lie together,
	// because among thousands of keys each further cache line takes longer than all else.
	terms
	balance balance
	account account
	meter   meter
	state   leaseState
	limit   *Limit
}

// terms is what the last reply lets callers do.
type terms struct {
	snapshot atomic.Pointer[Snapshot]
	deadline cell[time.Duration] // of the tokens in the balance
	renewAt  cell[time.Duration]
	low      cell[int64]         // renew when the balance has fewer
	left     cell[int64]         // as in the snapshot
	reset    cell[time.Duration] // likewise
	refill   cell[time.Duration] // the least time until a full limit, once a token is spent
}

// cell is a number that is read without a lock.
type cell[T ~int64] struct{ value atomic.Int64 }

func (c *cell[T]) get() T { return T(c.value.Load()) }

func (c *cell[T]) set(v T) { c.value.Store(int64(v)) }

// leaseState is how a hot key gets its tokens.
type leaseState uint8

const (
	// forbidden: each request asks Redis, because the rule permits no lease.
	forbidden leaseState = iota
	// direct: each request asks Redis, because a lease would save no calls.
	direct
	// leased: the last renewal brought or kept tokens, or there has been none.
	leased
	// dry: it brought none, but more are to be had.
	dry
	// exhausted: none are to be had for now, so only a waiting caller makes a renewal worth its call.
	exhausted
)

// Heat is the traffic that made a key hot: so many calls, for so many tokens, within a span.
type Heat struct {
	Calls, Tokens int64
	Span          time.Duration
	Far           bool // whether Redis has lately said that it is far from its limit
	Steady        bool // whether it is to begin with a long lease
}

func (h Heat) demand(l *Limit) demand {
	d := demand{far: h.Far, roomy: h.Far, mayBeLong: h.Steady}
	d.add(h.Calls, h.Tokens, h.Span, time.Second)
	d.chooseLong(l)
	return d
}

// Init readies a lease under a name that is never used again. With no name, it never
// holds tokens.
func (s *Lease) Init(l *Limit, id string, now time.Duration, heat Heat) {
	s.limit, s.account.id, s.meter.measuredAt = l, id, now
	s.meter.demand = heat.demand(l)
	switch {
	case id == "":
		s.state = forbidden
	case s.meter.demand.leasable(l, false):
		s.state = leased
	default:
		s.state = direct
	}
	if heat.Far {
		s.left.set(l.Burst) // until Redis tells
	}
	s.renewAt.set(now + shortHorizon)
	s.snapshot.Store(&Snapshot{Limit: l})
}

// Leasing reports whether requests that Take cannot answer should wait for a
// renewal, and not go to Redis one by one.
func (s *Lease) Leasing() bool { return s.state != forbidden && s.state != direct }

// Count returns what Take has answered since the last Count.
func (s *Lease) Count() Answers {
	answers := s.meter.count(&s.balance)
	answers.Status = s.Snapshot().status
	return answers
}

// Remember keeps the snapshot from a request that went to Redis by itself.
func (s *Lease) Remember(snapshot *Snapshot) {
	if !s.Leasing() && snapshot.Sent >= s.Snapshot().Sent {
		s.publish(snapshot)
		d := &s.meter.demand
		d.far = s.limit.isFar(d.unit(), snapshot.left, snapshot.reachable-snapshot.left)
	}
}

func (s *Lease) publish(snapshot *Snapshot) {
	s.left.set(snapshot.left)
	s.reset.set(snapshot.reset)
	s.snapshot.Store(snapshot)
}

// Invalidate stops denials from memory until the next reply, in an outage too if they are for a block.
func (s *Lease) Invalidate() {
	snapshot := *s.Snapshot()
	snapshot.trust, snapshot.Usage.Blocked = 0, 0
	s.snapshot.Store(&snapshot)
	if s.state == exhausted {
		s.state = dry
	}
}

// Block has requests denied from memory for a span, but for no longer than Redis's own denials are.
func (s *Lease) Block(now, span time.Duration) {
	last, until := s.Snapshot(), after(now, span)
	s.publish(&Snapshot{
		Limit: s.limit, Sent: last.Sent, Usage: last.Usage, status: Blocked, most: math.MaxInt64,
		trust: now + trustLongest, earliest: until, retry: until, reset: max(last.reset, until),
	})
}

// Long reports whether the node's last renewal asked for a long lease.
func (s *Lease) Long() bool { return s.account.sentLife > 0 }

// Hurry makes a Review due.
func (s *Lease) Hurry() { s.renewAt.set(0) }

// Suspend stops admissions from memory until the next renewal.
func (s *Lease) Suspend() { s.deadline.set(0) }
