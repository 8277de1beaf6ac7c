package local

import "time"

// NoteCharge counts a cost as demand, so that the lease grows to serve it, but not as a decision.
// It takes no lock, and no tokens.
func (s *Lease) NoteCharge(cost int64) { s.balance.missed.Add(oneCall + uint64(cost)) }

// IsDue reports whether it is time for a Review. It takes no lock.
func (s *Lease) IsDue(now time.Duration) bool {
	return now >= s.RenewAt() || s.Spendable(now) < s.low.get()
}
