package local

import (
	"sync/atomic"
	"time"
)

// This file is the part of a Lease that callers use at any time, without a lock.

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

// Update is the one write that a request costs: to the tally of those served, denied or missed.
type Update struct {
	tally    *atomic.Uint64
	from, to uint64
}

// Commit reports false if another caller has changed the tally first.
func (u Update) Commit() bool { return u.tally.CompareAndSwap(u.from, u.to) }

// Take answers a request from memory, if it can. A denial is counted only if it is final,
// which it is not for a caller who goes on to wait.
func (s *Lease) Take(now time.Duration, cost int64, final bool) (Verdict, Signal) {
	for {
		v, update, signal := s.Propose(now, cost)
		if !v.Allowed && !final {
			s.balance.missed.Add(oneCall + uint64(cost))
			return v, signal &^ bulky
		}
		if !update.Commit() {
			s.Collided()
			continue
		}
		if signal&bulky != 0 {
			s.balance.missed.Add(uint64(cost))
		}
		return v, signal &^ bulky
	}
}

// Propose returns what Take would, and changes nothing. If the signal is Answered alone,
// committing the update is all that is left of Take.
func (s *Lease) Propose(now time.Duration, cost int64) (v Verdict, u Update, signal Signal) {
	snapshot, deadline := s.snapshot.Load(), s.deadline.get() // before the tokens: see FinishRenewal
	b := &s.balance
	served, refused, low, striped := &b.served, &b.denied, s.low.get(), b.stripes.Load()
	if striped != nil {
		own := striped.own()
		refused = &own.denied
		if int64(own.served.Load()&tokenMask) >= cost {
			served, low = &own.served, 0
		}
	}
	signal = Answered
	if now >= s.renewAt.get() {
		signal |= Due
	}
	from := served.Load()
	if left := int64(from&tokenMask) - cost; left >= 0 && now < deadline {
		v, u = s.admission(now, left), Update{served, from, from + oneCall - uint64(cost)}
		if left < low {
			signal |= Due
		}
	} else {
		var leased int64
		if striped != nil && snapshot.spare > 0 { // it may fit once the stripes are gathered
			leased = s.Spendable(now)
		} else if now < deadline {
			leased = left + cost
		}
		if extra, ok := snapshot.denies(now, cost, leased); ok {
			v = snapshot.denial(now, extra, cost, leased)
			if cost >= bulkyCost {
				cost, signal = 0, signal|bulky
			}
		} else {
			refused, signal = &b.missed, signal&^Answered
		}
		from = refused.Load()
		u = Update{refused, from, from + oneCall + uint64(cost)}
	}
	if u.to>>tokenBits%yieldEvery == 0 {
		signal |= Yield
	}
	return v, u, signal
}

func (s *Lease) admission(now time.Duration, leased int64) Verdict {
	return Verdict{Ruling: Ruling{Allowed: true}, Left: s.left.get() + leased, Reset: max(s.reset.get()-now, s.refill.get())}
}

// Collided notes that an update could not be committed.
func (s *Lease) Collided() { s.balance.collisions.Add(1) }

// Spendable is the number of tokens that may be spent at now.
func (s *Lease) Spendable(now time.Duration) int64 {
	if now >= s.deadline.get() {
		return 0
	}
	return s.balance.tokens()
}

// Estimate tells what is left of the key, if Redis has lately said so.
func (s *Lease) Estimate(now time.Duration) (Verdict, bool) {
	snapshot, unspent := s.Snapshot(), s.Spendable(now)
	v := Verdict{Left: snapshot.left + unspent, Reset: max(snapshot.reset-now-time.Duration(float64(unspent)*snapshot.step), 0)}
	return v, snapshot.Sent > 0 && now-snapshot.Sent < trustLongest && snapshot.status != Moved
}

// Snapshot is what Redis last said about the key.
func (s *Lease) Snapshot() *Snapshot { return s.snapshot.Load() }

// Crowded reports whether the key's tokens are rationed among many nodes.
func (s *Lease) Crowded() bool { return s.account.crowded.Load() }

// RenewAt is when the key next needs a Review.
func (s *Lease) RenewAt() time.Duration { return s.renewAt.get() }

// Receipt names the tokens of a Take that may be given back. It must be read before the Take.
func (s *Lease) Receipt() Receipt {
	if !s.account.refundable.Load() {
		s.account.refundable.Store(true)
	}
	return s.account.receipt()
}
