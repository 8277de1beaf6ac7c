package local

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// A key that several cores ask for at once would have them all write one cache line.
// Once a lease has seen that, each processor gets a stripe: a part of the hand, and its own
// count of denials. Tokens move between the hand and the stripes only in calls that do not
// overlap, so a renewal never misses any that are on their way.
type stripes []stripe

type stripe struct {
	hand, denied atomic.Uint64 // tallies
	_            [112]byte     // two lines, since they are fetched in pairs
}

const (
	maxStripes = 64
	// stripeRequests is the least that makes a stripe's tokens worth setting apart.
	stripeRequests = 64
	// A lone caller may collide this often with a renewal.
	strayCollisions = 8
)

// The runtime keeps these two for use from outside it: see go.dev/issue/67401.

//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// own returns the running processor's stripe. Any other would be as right, only slower.
func (s stripes) own() *stripe {
	id := procPin()
	procUnpin()
	return &s[id&(len(s)-1)]
}

func (s *Lease) allStripes() stripes {
	if all := s.stripes.Load(); all != nil {
		return *all
	}
	return nil
}

// addStripes gives the lease stripes, if its callers have collided.
func (s *Lease) addStripes() {
	if s.stripes.Load() == nil && s.collisions.Swap(0) > strayCollisions {
		s.stripes.Store(new(make(stripes, min(1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), maxStripes))))
	}
}

// scatter moves three quarters of the hand to the stripes, if it is large enough and w has
// more to spare, and reports whether it did. The rest serves whoever empties a stripe.
func (s *Lease) scatter(w *Word) bool {
	all := s.allStripes()
	for count := uint64(len(all)); count > 0 && w.spare > 0; {
		old := s.hand.Load()
		part := old & maxInHand * 3 / 4 / count
		if float64(part) < stripeRequests*s.demand.cost() {
			break
		}
		if s.hand.CompareAndSwap(old, old-part*count) {
			for i := range all {
				all[i].hand.Add(part)
			}
			return true
		}
	}
	return false
}

// gather moves the stripes' tokens and counts back. It must precede any reckoning.
func (s *Lease) gather() {
	for i, all := 0, s.allStripes(); i < len(all); i++ {
		s.hand.Add(all[i].hand.Swap(0))
		s.denied.Add(all[i].denied.Swap(0))
	}
}
