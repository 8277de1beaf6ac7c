package local

import (
	"sync/atomic"
	"time"
)

const (
	yieldEvery = 1024
	// A denied cost this large could carry into the count of calls between two reviews. It
	// goes with those of the misses, where that does no harm.
	bulkyCost = 1 << (tokenBits - 24)
)

// Signal tells the caller of Take what it did and what is to be done.
type Signal uint8

// Signals, as bits.
const (
	Answered Signal = 1 << iota // the verdict stands
	Due                         // it is time to renew
	Yield                       // let other goroutines run: this one has had many answers
	bulky
)

// Move is the one write that a request costs: to the tally of those served, denied or missed.
type Move struct {
	tally    *atomic.Uint64
	from, to uint64
}

// Make reports false if another caller has changed the tally first.
func (m Move) Make() bool { return m.tally.CompareAndSwap(m.from, m.to) }

// Take answers a request from memory, if it can.
func (s *Lease) Take(now time.Duration, cost int64) (Verdict, Signal) {
	for {
		v, move, signal := s.Propose(now, cost)
		if !move.Make() {
			s.Collided()
			continue
		}
		if signal&bulky != 0 {
			s.missed.Add(uint64(cost))
		}
		return v, signal &^ bulky
	}
}

// Propose returns what Take would, and changes nothing. If the signal is Answered alone,
// making the move is all that is left of Take.
func (s *Lease) Propose(now time.Duration, cost int64) (v Verdict, m Move, signal Signal) {
	w, deadline := s.word.Load(), s.deadline.get() // before the tokens: see Finish
	hand, denied, low, striped := &s.hand, &s.denied, s.low.get(), s.stripes.Load()
	if striped != nil {
		own := striped.own()
		if denied = &own.denied; int64(own.hand.Load()&maxInHand) >= cost {
			hand, low = &own.hand, 0
		}
	}
	if signal = Answered; now >= s.renewAt.get() {
		signal |= Due
	}
	from := hand.Load()
	if left := int64(from&maxInHand) - cost; left >= 0 && now < deadline {
		if v, m = s.admission(now, left), (Move{hand, from, from + oneCall - uint64(cost)}); left < low {
			signal |= Due
		}
	} else {
		var inHand int64
		if striped != nil && w.spare > 0 { // it may fit once the stripes are gathered
			inHand = s.InHand(now)
		} else if now < deadline {
			inHand = left + cost
		}
		if more, ok := w.denies(now, cost, inHand); !ok {
			denied, signal = &s.missed, signal&^Answered
		} else if v = w.denial(now, more, inHand); cost >= bulkyCost {
			cost, signal = 0, signal|bulky
		}
		from = denied.Load()
		m = Move{denied, from, from + oneCall + uint64(cost)}
	}
	if m.to>>tokenBits%yieldEvery == 0 {
		signal |= Yield
	}
	return v, m, signal
}

// Collided notes that a move could not be made.
func (s *Lease) Collided() { s.collisions.Add(1) }

// Retry is Take for a request that Take has already counted.
func (s *Lease) Retry(now time.Duration, cost int64) (Verdict, bool) {
	s.gather()
	for now < s.deadline.get() {
		from := s.hand.Load()
		left := int64(from&maxInHand) - cost
		if left < 0 {
			return s.Word().Deny(now, cost, left+cost)
		}
		if s.hand.CompareAndSwap(from, from-uint64(cost)) {
			s.lastHand -= uint64(cost)
			return s.admission(now, left), true
		}
	}
	return s.Word().Deny(now, cost, 0)
}

func (s *Lease) admission(now time.Duration, inHand int64) Verdict {
	return Verdict{Ruling: Ruling{Allowed: true}, Left: s.left.get() + inHand, Reset: max(s.reset.get()-now, s.refill.get())}
}
