package leasesync

import (
	"errors"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

var errOvertaken = errors.New("the renewal had been seen before")

// Waiter is a caller who waits for a renewal. Its results may be read once
// Done is closed.
type Waiter struct {
	Cost int64 // zero to wait only for the exchange of news
	Pin  bool  // whether granted tokens are pinned, as by TakePinned

	Done    chan struct{}
	Verdict local.Verdict
	Stamp   local.Micros
	Err     error

	left, answered bool
}

// flight is a renewal under way.
type flight struct {
	ask     local.Renewal
	sent    time.Duration
	waiters []*Waiter
}

// Join has w answered from the lease or by the next renewal. It reports false
// if the key is not leased, and the caller must ask Redis itself.
func (h *Holder) Join(w *Waiter) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.retired || !h.Lease.Leasing() {
		return false
	}
	now := h.r.Clock.Now()
	w.Done = make(chan struct{})
	if !h.retry(w, now) {
		if h.queue = append(h.queue, w); !h.underWay(now) {
			h.renew(now)
		}
	}
	return true
}

// Leave stops w's wait. It reports false if w has been answered after all.
func (h *Holder) Leave(w *Waiter) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	w.left = !w.answered
	return w.left
}

// underWay reports whether a renewal is worth waiting for. One that is overdue
// is given up once its own waiters have.
func (h *Holder) underWay(now time.Duration) bool {
	f := h.flight
	if f != nil && now-f.sent > h.r.Timeout && !slices.ContainsFunc(f.waiters, (*Waiter).waits) {
		h.Lease.Abandon()
		h.flight = nil
	}
	return h.flight != nil
}

func (w *Waiter) waits() bool { return !w.left && !w.answered }

// retry answers w if the latest renewal can.
func (h *Holder) retry(w *Waiter, now time.Duration) bool {
	if w.Cost == 0 {
		return false
	}
	v, ok := h.Lease.Retry(now, w.Cost)
	if ok {
		h.answer(w, v)
	}
	return ok
}

func (h *Holder) answer(w *Waiter, v local.Verdict) {
	if w.Pin && v.Allowed {
		h.pin(w.Cost)
	}
	w.Verdict, w.Stamp, w.answered = v, h.Lease.Stamp(), true
	close(w.Done)
}

func fail(waiters []*Waiter, err error) {
	for _, w := range waiters {
		if w.waits() {
			w.Err, w.answered = err, true
			close(w.Done)
		}
	}
}

// renew sends a renewal for everyone in the queue.
func (h *Holder) renew(now time.Duration) {
	waiters := slices.DeleteFunc(h.queue, func(w *Waiter) bool { return w.left })
	h.queue = nil
	if !h.r.Store.Up(h.Name) {
		fail(waiters, ErrUnsent)
		return
	}
	q := h.Lease.Begin(now, slices.DeleteFunc(costs(waiters), func(cost int64) bool { return cost == 0 }), false)
	f := &flight{ask: q.Lease, sent: now, waiters: waiters}
	if h.r.send(h.Name, &q, func(reply *local.Reply, err error) { h.finish(f, reply, err) }) {
		h.flight = f
		h.upkeep.Calls++
	} else {
		h.Lease.Abandon()
		fail(waiters, ErrUnsent)
	}
}

// costs lists what the waiters need: nothing, for one who has left.
func costs(waiters []*Waiter) []int64 {
	list := make([]int64, len(waiters))
	for i, w := range waiters {
		if !w.left {
			list[i] = w.Cost
		}
	}
	return list
}

func (h *Holder) finish(f *flight, reply *local.Reply, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.flight != f {
		return
	}
	h.flight = nil
	now := h.r.Clock.Now()
	if err == nil {
		err = h.serve(f, reply, now)
	}
	h.offered(f.ask.Back, f.sent, err == nil)
	if err == nil {
		h.renewed = f.sent
		h.upkeep.Leased += reply.Granted
		h.upkeep.Wasted += f.ask.Held - reply.Kept
	} else {
		h.Lease.Abandon()
		fail(f.waiters, err)
	}

	h.queue = slices.DeleteFunc(h.queue, func(w *Waiter) bool { return w.left || h.retry(w, now) })
	switch {
	case h.retired:
		h.handBack(now)
		h.count()
	case len(h.queue) > 0:
		h.renew(now)
	}
	h.nudged.Store(h.flight != nil)
}

// serve applies a renewal's reply, and answers those who waited for it.
func (h *Holder) serve(f *flight, reply *local.Reply, now time.Duration) error {
	h.count()
	verdicts, ok := h.Lease.Finish(f.ask.Seq, reply, now, h.r.Clock.Steady(now), costs(f.waiters))
	if !ok {
		return errOvertaken
	}
	if f.sent <= h.doubted {
		h.Lease.Doubt()
	}
	for i, w := range f.waiters {
		if !w.left {
			h.answer(w, verdicts[i])
		}
	}
	return nil
}
