package local

import (
	"sync/atomic"
	"time"
)

// A tally packs a count of calls above a count of tokens, so that one atomic
// operation both spends and measures. Calls wrap around, harmlessly.
const (
	tokenBits = 40
	oneCall   = 1 << tokenBits
	maxInHand = oneCall - 1
	callMask  = 1<<(64-tokenBits) - 1
)

// Lease is a node's side of a hot key: the tokens in its hand, how long it may
// spend them, and what to answer when they run out. [Lease.Take] may be called
// at any time, and takes no lock; calls to the other methods must not overlap.
//
// A key that is not worth leasing has a Lease too, with no tokens, to measure
// demand and to deny from memory.
type Lease struct {
	hand   atomic.Uint64 // a tally of calls served and tokens in hand
	denied atomic.Uint64 // a tally of calls denied and their cost
	missed atomic.Uint64 // the same of calls not answered
	terms  atomic.Pointer[terms]

	collisions atomic.Uint32 // of callers with one another, since the last look
	stripes    stripes

	// HotKeys is how many the node has, this one included.
	HotKeys int

	limit    *Limit
	id       string
	allowed  bool // whether the rule permits leasing
	leasing  bool // whether Redis may have tokens in escrow under id
	seq      int64
	sent     Renewal // the renewal under way
	reserved int64   // pinned for its waiters
	sentAt   time.Duration
	pinned   int64 // out of the hand, but not yet spent
	owed     int64 // dropped by Redis while pinned
	stamp    Micros

	demand     demand
	measuredAt time.Duration
	lastHand   uint64 // the hand at that time, plus all changes but Take's
	lastMissed uint64 // with the denied

	servedCounted, deniedCounted uint64
	uncounted                    int64 // tokens that Take had spent by measuredAt, less those counted
}

// terms is what Take needs of the latest reply.
type terms struct {
	deadline time.Duration // of the tokens in hand
	renewAt  time.Duration
	stripes  stripes       // the lease's
	low      int64         // renew when fewer are in hand
	refill   time.Duration // the least time until a full limit, once a token is spent
	crowded  bool          // the node has a small part of a ration
	empty    bool          // nothing is in escrow
	idle     bool          // nor is anything to be had: only a waiting caller makes a renewal worth its call
	Word
}

// Init readies a lease for a key that has just been asked for calls times, for
// tokens in all, within span. If allowed is false it never holds tokens.
func (s *Lease) Init(l *Limit, id string, allowed bool, now, span time.Duration, calls, tokens int64) {
	s.limit, s.id, s.allowed, s.measuredAt = l, id, allowed, now
	s.demand.add(calls, tokens, span, time.Second)
	s.leasing = allowed && s.demand.leasable(l, false)
	s.terms.Store(&terms{renewAt: now + shortHorizon, Word: Word{Limit: l}})
}

// Answers is what Take has answered.
type Answers struct {
	Allowed, Denied int64
	Tokens          int64  // of those allowed
	Status          Status // of those denied
}

// Count returns the answers since the last Count.
func (s *Lease) Count() Answers {
	served, refused := s.hand.Load(), s.denied.Load()
	for i := range s.stripes {
		served, refused = served+s.stripes[i].hand.Load(), refused+s.stripes[i].denied.Load()
	}
	a := Answers{
		Allowed: int64((served>>tokenBits - s.servedCounted) & callMask), Denied: int64((refused - s.deniedCounted) >> tokenBits),
		Tokens: s.uncounted + int64((s.lastHand-served)&maxInHand), Status: s.terms.Load().status,
	}
	s.servedCounted, s.deniedCounted, s.uncounted = served>>tokenBits, refused, s.uncounted-a.Tokens
	return a
}

// Crowded reports whether the key's tokens are rationed among many nodes.
func (s *Lease) Crowded() bool { return s.terms.Load().crowded }

// Pin marks tokens that were just taken as not yet spent. They stay in escrow
// until Unpin: had a renewal reported them spent, the limit could refill behind
// them, and putting them back would create tokens.
func (s *Lease) Pin(n int64) { s.pinned += n }

// Unpin settles pinned tokens: they are spent, or go back in the hand.
func (s *Lease) Unpin(n int64, spent bool) {
	s.pinned -= n
	if !spent {
		s.add(n)
	}
	s.owed = min(s.owed, s.pinned)
}

// add puts tokens in the hand, less any that Redis has dropped.
func (s *Lease) add(n int64) {
	paid := min(n, s.owed)
	s.owed -= paid
	s.hand.Add(uint64(n - paid))
	s.lastHand += uint64(n - paid)
}

// remove takes up to n tokens out of the hand, and returns how many.
func (s *Lease) remove(n int64) int64 {
	for {
		old := s.hand.Load()
		got := uint64(min(max(n, 0), int64(old&maxInHand)))
		if s.hand.CompareAndSwap(old, old-got) {
			s.lastHand -= got
			return int64(got)
		}
	}
}

// InHand is the number of tokens that may be spent at now.
func (s *Lease) InHand(now time.Duration) int64 {
	t := s.terms.Load()
	if now >= t.deadline {
		return 0
	}
	tokens := s.hand.Load() & maxInHand
	for i := range t.stripes {
		tokens += t.stripes[i].hand.Load() & maxInHand
	}
	return int64(tokens)
}

// Word is what Redis last said about the key.
func (s *Lease) Word() *Word { return &s.terms.Load().Word }

// Stamp is the time, on Redis's clock, of the latest renewal.
func (s *Lease) Stamp() Micros { return s.stamp }

// Leasing reports whether requests that Take cannot answer should wait for a
// renewal, and not go to Redis one by one.
func (s *Lease) Leasing() bool { return s.leasing }

// Remember keeps the word from a request that went to Redis by itself.
func (s *Lease) Remember(w *Word) {
	if t := *s.terms.Load(); !s.leasing && w.Sent >= t.Sent {
		t.Word = *w
		s.terms.Store(&t)
	}
}

// Doubt stops denials from memory until the next reply.
func (s *Lease) Doubt() {
	t := *s.terms.Load()
	t.trust = 0
	s.terms.Store(&t)
}
