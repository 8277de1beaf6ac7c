package allot

import (
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// clock is a node's time. Leases and timeouts go by the monotonic clock alone.
type clock struct {
	start  time.Time
	origin local.Micros // the steady clock at start

	told   atomic.Bool  // whether Redis has given its time
	offset atomic.Int64 // of that from the steady clock
}

func newClock() *clock {
	now := time.Now()
	// Starting a moment ago keeps zero free to mean "never yet".
	return &clock{start: now.Add(-time.Nanosecond), origin: local.Micros(now.UnixMicro())}
}

// Now is the time since the node started.
func (c *clock) Now() time.Duration { return time.Since(c.start) }

// Steady converts a time on the node's clock for its tables.
func (c *clock) Steady(now time.Duration) local.Micros {
	return c.origin + local.Micros(now/time.Microsecond)
}

// Read adds the date: Redis's, once that is known, so that a wrong wall clock
// does not move a window.
func (c *clock) Read(now time.Duration) local.Clock {
	steady := c.Steady(now)
	if c.told.Load() {
		return local.Clock{Steady: steady, Date: steady + local.Micros(c.offset.Load())}
	}
	return local.Clock{Steady: steady, Date: local.Micros(time.Now().UnixMicro())}
}

// set takes in a time that Redis read no later than now.
func (c *clock) set(date local.Micros, now time.Duration) {
	c.offset.Store(int64(date - c.Steady(now)))
	c.told.Store(true)
}
