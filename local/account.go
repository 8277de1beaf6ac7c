package local

import (
	"sync/atomic"
	"time"
)

// account is a lease's standing with Redis: what it has been granted, and what it has reported.
type account struct {
	id       string
	seq      int64 // of the latest renewal
	answered int64 // of the latest that was
	owned    int64 // tokens granted, less those given up: what is not held of them is spent
	ration   Ration

	// The renewal under way. sentAt is zero if there is none.
	sentAt      time.Duration
	sentHeld    int64
	reserved    int64 // of those, the tokens set aside for its waiters
	sentCost    int64
	sentUnit    int64
	sentLife    Micros // if it asks for a long lease; this outlasts the renewal
	batchMargin int32  // of a long lease, above its low mark
	// reportedSince means that a Report has left after it, and may reach Redis after it.
	reportedSince bool

	// period rises whenever spent tokens are reported, or held ones dropped. Until then,
	// all that was spent in a period is still in escrow.
	period     cell[int64]
	stamp      cell[Micros] // from the latest reply
	refundable atomic.Bool  // whether any tokens were taken that may be given back
	crowded    atomic.Bool  // whether the lease has a small share of a ration
}

// Receipt names tokens that were taken from a lease.
type Receipt struct {
	Period int64
	Stamp  Micros // for a Refund, should they have been reported
}

func (a *account) receipt() Receipt { return Receipt{a.period.get(), a.stamp.get()} }

func (a *account) nextPeriod() { a.period.set(a.period.get() + 1) }

// GiveBack puts tokens back in the balance, and reports whether it could. Once a renewal has
// reported them spent the limit may have refilled behind them, and only Redis can tell how
// many are still owed.
func (s *Lease) GiveBack(r Receipt, n int64) bool {
	if r.Period != s.account.period.get() {
		return false
	}
	s.balance.deposit(n)
	return true
}

// TakeMore is Take for a caller whose call has been counted already. It finds the tokens in
// all stripes.
func (s *Lease) TakeMore(now time.Duration, cost int64) (Verdict, bool) {
	s.balance.gather()
	var leased int64
	if now < s.deadline.get() {
		leased = s.balance.withdraw(cost)
		if leased == cost {
			return s.admission(now, s.balance.tokens()), true
		}
		s.balance.deposit(leased)
	}
	return s.Snapshot().Deny(now, cost, leased)
}

// Period is that of the tokens that are taken now. Those of earlier ones have been reported.
func (s *Lease) Period() int64 { return s.account.period.get() }

// LastReceipt names the tokens that TakeMore or FinishRenewal has just granted.
func (s *Lease) LastReceipt() Receipt { return s.account.receipt() }

// report is Standing for a request that charges what is spent.
func (s *Lease) report() *Renewal {
	s.account.nextPeriod()
	return s.Standing()
}

// Standing says what the lease has spent and holds, as of one instant.
func (s *Lease) Standing() *Renewal {
	a := &s.account
	s.balance.gather()
	held := s.balance.tokens() + a.reserved
	return &Renewal{ID: a.id, Seq: a.seq, Held: held, Spent: a.owned - held}
}

// Report returns the request that tells Redis what the lease has spent so far.
func (s *Lease) Report() Request {
	s.account.reportedSince = true
	return Request{Op: Report, Limit: s.limit, Lease: s.report(), Refundable: s.account.refundable.Load()}
}

// giveUp takes up to n tokens out of the balance for good, and returns how many.
func (s *Lease) giveUp(n int64) int64 {
	n = s.balance.withdraw(n)
	s.account.owned -= n
	return n
}
