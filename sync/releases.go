package leasesync

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Releases tells Redis of the slots that a node has given up. A long slot whose release was lost
// would stay taken for minutes, and freeing a slot twice does no harm. So a release that fails,
// as when the outbox is full, is repeated until the slot has expired anyway. It is safe for
// concurrent use.
type Releases struct {
	clock  *clock.Clock
	outbox *Outbox
	job    *Job
	open   atomic.Int64 // releases that are on their way, or wait to be repeated

	mu     sync.Mutex
	failed []release // the next to be repeated first
}

type release struct {
	target  local.Target
	member  string
	expires time.Duration
}

func newReleases(c *clock.Clock, outbox *Outbox) *Releases {
	r := &Releases{clock: c, outbox: outbox}
	r.job = NewJob(releaseEvery, r.repeat)
	return r
}

// Send sends the Refund of a slot. The change is finished with the outcome of the first attempt.
func (r *Releases) Send(c *Change) {
	r.open.Add(1)
	r.attempt(release{c.Target, c.Request.Member, r.clock.Now() + local.LongSlotLife.Duration()}, c)
}

// Idle reports whether Redis has heard of every release.
func (r *Releases) Idle() bool { return r.open.Load() == 0 }

func (r *Releases) attempt(slot release, c *Change) {
	done := c.Done
	c.Done = func(c *Change) {
		r.attempted(slot, c)
		if done != nil {
			done(c)
		}
	}
	if err := r.outbox.Enqueue(c); err != nil {
		c.Err = err
		c.Finish()
	}
}

func (r *Releases) attempted(slot release, c *Change) {
	if c.Err == nil || c.ReplyLost() || remote.OneKey(c.Err) || r.clock.Now() >= slot.expires {
		r.open.Add(-1)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed = append(r.failed, slot)
	r.job.Schedule()
}

// repeat tries some of the failed releases again, and reports whether any others are left.
func (r *Releases) repeat() (more bool) {
	r.mu.Lock()
	batch := r.failed[:min(len(r.failed), perTick)]
	r.failed = r.failed[len(batch):]
	more = len(r.failed) > 0
	if !more {
		r.failed = nil
	}
	r.mu.Unlock()
	for _, slot := range batch {
		r.attempt(slot, &Change{Target: slot.target, Request: local.Request{Op: local.Refund, Cost: 1, Member: slot.member}})
	}
	return more
}
