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
	// An admission reads only these. They lie together, because among thousands of keys
	// each further cache line takes longer than all else that it does.
	hand     atomic.Uint64 // a tally of calls served and tokens in hand
	word     atomic.Pointer[Word]
	stripes  atomic.Pointer[stripes]
	deadline cell[time.Duration] // of the tokens in hand
	renewAt  cell[time.Duration]
	low      cell[int64]         // renew when fewer are in hand
	left     cell[int64]         // as in word
	reset    cell[time.Duration] // likewise
	refill   cell[time.Duration] // the least time until a full limit, once a token is spent

	denied     atomic.Uint64 // a tally of calls denied and their cost
	missed     atomic.Uint64 // the same of calls not answered
	collisions atomic.Uint32 // of callers with one another, since the last look
	crowded    atomic.Bool   // the node has a small part of a ration

	allowed bool // whether the rule permits leasing
	leasing bool // whether Redis may have tokens in escrow under id
	empty   bool // whether it had none at the last renewal
	idle    bool // nor was anything to be had: only a waiting caller makes a renewal worth its call

	// HotKeys is how many the node has, this one included.
	HotKeys int32

	limit    *Limit
	id       string
	seq      int64
	sent     struct{ Seq, Held int64 } // of the renewal under way
	reserved int64                     // pinned for its waiters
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

// cell is a number that is read without a lock.
type cell[T ~int64] struct{ value atomic.Int64 }

func (c *cell[T]) get() T { return T(c.value.Load()) }

func (c *cell[T]) set(v T) { c.value.Store(int64(v)) }

// Init readies a lease for a key that has just been asked for calls times, for
// tokens in all, within span. If allowed is false it never holds tokens.
func (s *Lease) Init(l *Limit, id string, allowed bool, now, span time.Duration, calls, tokens int64) {
	s.limit, s.id, s.allowed, s.measuredAt = l, id, allowed, now
	s.demand.add(calls, tokens, span, time.Second)
	s.leasing = allowed && s.demand.leasable(l, false)
	s.renewAt.set(now + shortHorizon)
	s.word.Store(&Word{Limit: l})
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
	for i, all := 0, s.allStripes(); i < len(all); i++ {
		served, refused = served+all[i].hand.Load(), refused+all[i].denied.Load()
	}
	a := Answers{
		Allowed: int64((served>>tokenBits - s.servedCounted) & callMask), Denied: int64((refused - s.deniedCounted) >> tokenBits),
		Tokens: s.uncounted + int64((s.lastHand-served)&maxInHand), Status: s.Word().status,
	}
	s.servedCounted, s.deniedCounted, s.uncounted = served>>tokenBits, refused, s.uncounted-a.Tokens
	return a
}

// Crowded reports whether the key's tokens are rationed among many nodes.
func (s *Lease) Crowded() bool { return s.crowded.Load() }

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
	if now >= s.deadline.get() {
		return 0
	}
	tokens := s.hand.Load() & maxInHand
	for i, all := 0, s.allStripes(); i < len(all); i++ {
		tokens += all[i].hand.Load() & maxInHand
	}
	return int64(tokens)
}

// Word is what Redis last said about the key.
func (s *Lease) Word() *Word { return s.word.Load() }

// Stamp is the time, on Redis's clock, of the latest renewal.
func (s *Lease) Stamp() Micros { return s.stamp }

// Leasing reports whether requests that Take cannot answer should wait for a
// renewal, and not go to Redis one by one.
func (s *Lease) Leasing() bool { return s.leasing }

// Remember keeps the word from a request that went to Redis by itself.
func (s *Lease) Remember(w *Word) {
	if !s.leasing && w.Sent >= s.Word().Sent {
		s.hear(*w)
	}
}

func (s *Lease) hear(w Word) {
	s.left.set(w.left)
	s.reset.set(w.reset)
	s.word.Store(&w)
}

// Doubt stops denials from memory until the next reply.
func (s *Lease) Doubt() {
	w := *s.Word()
	w.trust = 0
	s.hear(w)
}
