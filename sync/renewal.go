package leasesync

import (
	"errors"
	"slices"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var (
	errRetired   = errors.New("the key is no longer hot")
	errOvertaken = errors.New("the renewal had been seen before")
)

// Waiter is a caller who waits for a renewal. Its results may be read once
// Done is closed.
type Waiter struct {
	Cost int64

	Done    chan struct{}
	Verdict local.Verdict
	Receipt local.Receipt
	Err     error

	state waiterState
}

type waiterState uint8

const (
	waiting waiterState = iota
	answered
	left
)

func (w *Waiter) isWaiting() bool { return w.state == waiting }

// renewal is one that is under way.
type renewal struct {
	remote.Call
	step      [1]remote.Step
	sent      time.Duration
	period    int64 // of the lease, from this renewal on
	waiters   []*Waiter
	overtaken bool // by a change to the record, so that its tokens may not be spent
}

// Join has w answered from the lease or by the next renewal. It reports false if the caller
// must ask Redis itself: the key is not leased, or two round trips would take too long.
func (h *Holder) Join(w *Waiter) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.retired || !h.Lease.Leasing() {
		return false
	}
	now := h.leases.clock.Now()
	w.Done = make(chan struct{})
	switch {
	case h.answerFromLease(w, now):
	case !h.renewing(now):
		h.queue = append(h.queue, w)
		h.renew(now)
	case h.slow || h.leases.link.Slow(now-h.renewal.sent):
		return false
	default:
		h.queue = append(h.queue, w)
	}
	return true
}

// Leave stops w's wait. It reports false if w has been answered after all.
func (h *Holder) Leave(w *Waiter) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.state == waiting {
		w.state = left
	}
	return w.state == left
}

// renewing reports whether a renewal is under way and worth waiting for. One that is overdue
// is given up once its own waiters have.
func (h *Holder) renewing(now time.Duration) bool {
	r := h.renewal
	if r != nil && now-r.sent > h.leases.timeout && !slices.ContainsFunc(r.waiters, (*Waiter).isWaiting) {
		h.Lease.AbandonRenewal()
		h.renewal = nil
	}
	return h.renewal != nil
}

// answerFromLease answers w if the latest renewal can.
func (h *Holder) answerFromLease(w *Waiter, now time.Duration) bool {
	v, ok := h.Lease.TakeMore(now, w.Cost)
	if ok {
		h.answer(w, v)
	}
	return ok
}

func (h *Holder) answer(w *Waiter, v local.Verdict) {
	w.Verdict, w.Receipt, w.state = v, h.Lease.LastReceipt(), answered
	close(w.Done)
}

func fail(waiters []*Waiter, err error) {
	for _, w := range waiters {
		if w.isWaiting() {
			w.Err, w.state = err, answered
			close(w.Done)
		}
	}
}

// costs lists what the waiters need: nothing, for one who has left.
func costs(waiters []*Waiter) []int64 {
	list := make([]int64, len(waiters))
	for i, w := range waiters {
		if w.isWaiting() {
			list[i] = w.Cost
		}
	}
	return list
}

// renew sends a renewal for everyone in the queue.
func (h *Holder) renew(now time.Duration) {
	waiters := h.queue
	h.queue = nil
	if h.urged == toRenew {
		h.urged = notUrged
	}
	if err := h.leases.link.Outage(h.Name); err != nil {
		fail(waiters, err)
		return
	}
	h.upkeep.Wasted += h.Lease.Expire(now)
	h.adapt()
	q, givenUp := h.Lease.BeginRenewal(now, costs(waiters))
	h.upkeep.Returned += givenUp
	if h.Lease.Long() {
		h.leases.link.RelyOnNotices(q.Lease.Life.Duration())
	}
	r := &renewal{sent: now, period: h.Lease.Period(), waiters: waiters, step: [1]remote.Step{{Name: h.Name, Request: q}}}
	r.Steps, r.Done = r.step[:], func(*remote.Call) { h.finish(r) }
	h.leases.renewing.Add(1)
	if err := h.leases.link.Submit(&r.Call); err != nil {
		h.leases.renewing.Add(-1)
		h.Lease.AbandonRenewal()
		fail(waiters, err)
		return
	}
	h.renewal = r
	h.upkeep.Calls++
}

func (h *Holder) finish(r *renewal) {
	defer h.leases.renewing.Add(-1)
	h.mu.Lock()
	defer h.mu.Unlock()
	step, now := &r.step[0], h.leases.clock.Now()
	if h.retired && !errors.Is(step.Err, remote.ErrUnsent) {
		// It may have reached Redis after the end of the lease, and begun the lease anew.
		ask := step.Request.Lease
		h.handBack(local.Request{Op: local.Renew, Lease: &local.Renewal{ID: ask.ID, Seq: ask.Seq + 1, Spent: ask.Spent}})
	}
	if h.renewal != r {
		return
	}
	h.renewal = nil
	switch {
	case step.Err == nil && h.serve(r, now):
	case step.Err == nil && step.Reply.Status == local.Expired: // the next one settles that
		h.queue = append(r.waiters, h.queue...)
	case step.Err == nil:
		fail(r.waiters, errOvertaken)
	default:
		fail(r.waiters, step.Err)
	}
	h.Lease.AbandonRenewal()

	h.queue = slices.DeleteFunc(h.queue, func(w *Waiter) bool { return !w.isWaiting() || h.answerFromLease(w, now) })
	if len(h.queue) > 0 {
		h.renew(now)
	}
	h.nudged.Store(h.renewal != nil)
	if h.urged != notUrged {
		h.Nudge()
	}
}

// serve applies a renewal's reply and answers those who waited for it. It reports false if
// Redis did not carry it out.
func (h *Holder) serve(r *renewal, now time.Duration) bool {
	ask, reply := r.step[0].Request.Lease, &r.step[0].Reply
	if r.overtaken {
		reply.TTL = 0
	}
	if left := h.Owner.BlockedFor(); left > 0 && reply.Status == local.Open { // it was blocked under another limit
		reply.Status, reply.Retry = local.Blocked, local.Ceil(left)
	}
	h.count()
	verdicts, ok := h.Lease.FinishRenewal(ask.Seq, reply, now, h.leases.clock.Steady(now), costs(r.waiters))
	if !ok {
		return false
	}
	if r.sent <= h.invalidated {
		h.Lease.Invalidate()
	}
	for i, w := range r.waiters {
		if w.isWaiting() {
			h.answer(w, verdicts[i])
		}
	}
	h.reported, h.slow = r.period, h.leases.link.Slow(now-r.sent)
	h.upkeep.Leased += reply.Granted
	h.upkeep.Wasted += ask.Held - reply.Kept
	return true
}
