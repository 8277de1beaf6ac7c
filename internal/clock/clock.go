// Package clock is a node's time, and the two other things that differ from one run to the
// next: chance, and the order in which goroutines run.
package clock

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// wallClockEvery is how often the wall clock is read, which takes as long as the rest of a decision.
const wallClockEvery = 10 * time.Millisecond

// Clock is a node's time. Leases and timeouts go by the monotonic clock alone. It is safe for
// concurrent use.
type Clock struct {
	start  time.Time
	origin local.Micros // the steady clock at start

	offset  atomic.Int64 // of the date from the steady clock
	recheck atomic.Int64 // when the wall clock is next read for that; never, once Redis has given its time
	mu      sync.Mutex   // held while they change

	seed   uint64        // zero outside a simulation
	manual *atomic.Int64 // the time, if only Set moves it; else nil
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

// MakeManual has a clock that nobody has read yet show a date, and stand still except for
// [Clock.Set]. Its chances then depend only on the time.
func (c *Clock) MakeManual(date time.Time) {
	c.seed, c.origin, c.manual = 1, local.Micros(date.UnixMicro()), new(atomic.Int64)
	c.Set(0)
	c.SetDate(c.origin, 0)
}

// IsManual reports whether [Clock.MakeManual] has been called.
func (c *Clock) IsManual() bool { return c.manual != nil }

// Set moves a manual clock to a time after its first date.
func (c *Clock) Set(elapsed time.Duration) {
	c.manual.Store(int64(elapsed + time.Nanosecond)) // as in New, zero means "never yet"
}

// Now is the time since the node started.
func (c *Clock) Now() time.Duration {
	if c.manual != nil {
		return time.Duration(c.manual.Load())
	}
	return time.Since(c.start)
}

// Steady converts a time on the node's clock for its tables.
func (c *Clock) Steady(now time.Duration) local.Micros {
	return c.origin + local.Micros(now/time.Microsecond)
}

// Instant adds the date: Redis's, once that is known, so that a wrong wall clock
// does not move a window.
func (c *Clock) Instant(now time.Duration) local.Instant {
	if int64(now) >= c.recheck.Load() {
		c.readWallClock()
	}
	steady := c.Steady(now)
	return local.Instant{Steady: steady, Date: steady + local.Micros(c.offset.Load())}
}

func (c *Clock) readWallClock() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.HasDate() {
		return
	}
	wall := time.Now()
	now := wall.Sub(c.start)
	// Both clocks are cut to whole microseconds, at different instants. Following the difference that
	// this makes would move the date back and forth, and with it the end of a window.
	offset := wall.UnixMicro() - int64(c.Steady(now))
	if moved := offset - c.offset.Load(); moved < -1 || moved > 1 {
		c.offset.Store(offset)
	}
	c.recheck.Store(int64(now + wallClockEvery))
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
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset.Store(int64(date - c.Steady(now)))
	c.recheck.Store(int64(local.Never))
}

// HasDate reports whether Redis has given its time.
func (c *Clock) HasDate() bool { return c.recheck.Load() == int64(local.Never) }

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

// TieBreak is zero, or in a simulation a nanosecond. It orders timeouts that start together,
// which would otherwise end in random order.
func (c *Clock) TieBreak() time.Duration { return time.Duration(min(c.seed, 1)) }

// Yield lets other goroutines run.
func (c *Clock) Yield() {
	if c.seed == 0 {
		runtime.Gosched()
	}
}
