package hotkey

import "sync/atomic"

// maxSavings bounds what Savings remembers either way, so that it soon follows a change in traffic.
const maxSavings = 64

// Savings is how many calls to Redis the leases of a rule have lately saved. It is below zero
// where keys come for a few requests and leave, since the end of a lease costs a call. It is safe
// for concurrent use: of two additions at once, one may be lost.
type Savings struct{ calls atomic.Int64 }

// Add counts calls that were saved, or spent if negative.
func (s *Savings) Add(calls int64) {
	old := s.calls.Load()
	if sum := min(max(old+calls, -maxSavings), maxSavings); sum != old {
		s.calls.Store(sum)
	}
}

// Caution is how many more requests than usual a key should have before it counts as steady.
func (s *Savings) Caution() int {
	switch calls := s.calls.Load(); {
	case calls <= -maxSavings/2:
		return 2
	case calls <= -maxSavings/8:
		return 1
	}
	return 0
}
