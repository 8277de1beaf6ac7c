// Package clock is a node's time, and the two other things that differ from one run to the
// next: chance, and the order in which goroutines run.
package clock

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// Clock is a node's time. Leases and timeouts go by the monotonic clock alone. It is safe for
// concurrent use.
type Clock struct {
	start  time.Time
	origin local.Micros // the steady clock at start

	dated  atomic.Bool  // whether Redis has given its time
	offset atomic.Int64 // of that from the steady clock

	seed uint64 // zero outside a simulation
}

// New returns a clock that starts now.
func New() *Clock {
	now := time.Now()
	// Starting a moment ago keeps zero free to mean "never yet".
	return &Clock{start: now.Add(-time.Nanosecond), origin: local.Micros(now.UnixMicro())}
}

// NewSeeded returns a clock whose chances depend only on the seed and the time, and that never
// yields, so that a run on virtual time can be repeated.
func NewSeeded(seed uint64) *Clock {
	c := New()
	c.seed = seed | 1
	return c
}

// Now is the time since the node started.
func (c *Clock) Now() time.Duration { return time.Since(c.start) }

// Steady converts a time on the node's clock for its tables.
func (c *Clock) Steady(now time.Duration) local.Micros {
	return c.origin + local.Micros(now/time.Microsecond)
}

// Instant adds the date: Redis's, once that is known, so that a wrong wall clock
// does not move a window.
func (c *Clock) Instant(now time.Duration) local.Instant {
	steady := c.Steady(now)
	if c.dated.Load() {
		return local.Instant{Steady: steady, Date: steady + local.Micros(c.offset.Load())}
	}
	return local.Instant{Steady: steady, Date: local.Micros(time.Now().UnixMicro())}
}

// Read is the Instant of Now.
func (c *Clock) Read() local.Instant { return c.Instant(c.Now()) }

// Exchange describes a round trip that began at sent, and has just ended.
func (c *Clock) Exchange(sent time.Duration) local.Exchange {
	now := c.Now()
	return local.Exchange{Sent: sent, Received: now, Steady: c.Steady(now)}
}

// SetDate takes in a time that Redis read no later than now.
func (c *Clock) SetDate(date local.Micros, now time.Duration) {
	c.offset.Store(int64(date - c.Steady(now)))
	c.dated.Store(true)
}

// Random returns a random number.
func (c *Clock) Random() uint64 {
	if c.seed == 0 {
		return rand.Uint64()
	}
	return rand.NewPCG(c.seed, uint64(c.Now())).Uint64()
}

// Jitter returns from half of d to one and a half times d.
func (c *Clock) Jitter(d time.Duration) time.Duration {
	return d/2 + time.Duration(c.Random()%uint64(d+1))
}

// Yield lets other goroutines run.
func (c *Clock) Yield() {
	if c.seed == 0 {
		runtime.Gosched()
	}
}
