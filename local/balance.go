package local

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// A tally packs a count of calls above a count of tokens, so that one atomic
// operation both spends and measures. Calls wrap around, harmlessly.
const (
	tokenBits = 40
	oneCall   = 1 << tokenBits
	tokenMask = oneCall - 1
	callMask  = 1<<(64-tokenBits) - 1
)

const (
	maxStripes = 64
	// stripeRequests is the least that makes a stripe's tokens worth setting apart.
	stripeRequests = 64
	// A lone caller may collide this often with a renewal.
	strayCollisions = 8
)

// balance is the tokens that a lease may spend, and the tallies of its callers. Callers only
// lower the tokens and raise the counts. Calls to its methods must not overlap.
//
// A key that several cores ask for at once would have them all write one cache line. Once
// callers have collided, each processor gets a stripe: a part of the tokens, and its own
// count of denials.
type balance struct {
	served     atomic.Uint64 // a tally of calls served, and of the tokens that are left
	stripes    atomic.Pointer[stripes]
	denied     atomic.Uint64 // a tally of calls denied and their cost
	missed     atomic.Uint64 // the same of calls that were not answered, or not finally
	collisions atomic.Uint32 // of callers with one another, since the last look
	deposited  int64         // tokens put in, less those withdrawn: with what is left, it tells what callers took
}

type stripes []stripe

type stripe struct {
	served, denied atomic.Uint64
	_              [112]byte // two cache lines, since they are fetched in pairs
}

// The runtime keeps these two for use from outside it: see go.dev/issue/67401. The public
// way to a value for each processor, sync.Pool, costs a fifth of a whole decision.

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

// totals returns the tallies of calls served and denied, over all stripes.
func (b *balance) totals() (served, denied uint64) {
	served, denied = b.served.Load(), b.denied.Load()
	if all := b.stripes.Load(); all != nil {
		for i := range *all {
			served += (*all)[i].served.Load()
			denied += (*all)[i].denied.Load()
		}
	}
	return served, denied
}

// tokens is how many are left. It may be called at any time.
func (b *balance) tokens() int64 {
	served, _ := b.totals()
	return int64(served & tokenMask)
}

func (b *balance) deposit(n int64) {
	b.served.Add(uint64(n))
	b.deposited += n
}

// withdraw takes out up to n tokens that are not in a stripe, and returns how many.
func (b *balance) withdraw(n int64) int64 {
	for {
		old := b.served.Load()
		got := min(max(n, 0), int64(old&tokenMask))
		if b.served.CompareAndSwap(old, old-uint64(got)) {
			b.deposited -= got
			return got
		}
	}
}

// scatter moves three quarters of the tokens to the stripes, if callers have collided and
// each stripe would serve enough requests of the given cost. It reports whether it did. The
// rest serves whoever empties a stripe.
func (b *balance) scatter(cost float64) bool {
	all := b.stripes.Load()
	for all != nil {
		old, count := b.served.Load(), uint64(len(*all))
		part := old & tokenMask * 3 / 4 / count
		if float64(part) < stripeRequests*cost {
			break
		}
		if b.served.CompareAndSwap(old, old-part*count) {
			for i := range *all {
				(*all)[i].served.Add(part)
			}
			return true
		}
	}
	return false
}

// gather moves the stripes' tokens back. If there are none yet and callers have collided,
// it makes them.
func (b *balance) gather() {
	if all := b.stripes.Load(); all != nil {
		for i := range *all {
			b.served.Add((*all)[i].served.Swap(0))
		}
	} else if b.collisions.Swap(0) > strayCollisions {
		count := min(1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), maxStripes)
		b.stripes.Store(new(make(stripes, count)))
	}
}
