package local_test

import (
	"fmt"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

// timeout is how long a model node waits for a renewal before it may begin another.
const timeout = 100 * ms

// node drives a lease as the library does, without goroutines.
type node struct {
	*fleet
	detector *hotkey.Detector
	snapshot *local.Snapshot
	hot      *hotKey
	wakesAt  time.Duration // it does nothing until then

	asked, served int64
}

type hotKey struct {
	local.Lease
	queued   []waiter // for the next renewal
	flying   int64    // the renewal under way, or zero
	due      bool     // it wants a review when that ends
	reviewAt time.Duration
}

type waiter struct {
	since time.Duration
	cost  int64
}

func newNode(f *fleet) *node { return &node{fleet: f, detector: new(hotkey.Detector)} }

// awake runs do as soon as the node is not paused.
func (n *node) awake(do func()) {
	if n.now < n.wakesAt {
		n.at(n.wakesAt, func() { n.awake(do) })
	} else {
		do()
	}
}

func (n *node) serve(w waiter) {
	n.served += w.cost
	n.admit(w.since, w.cost)
}

func (n *node) request(cost int64) {
	if n.now < n.wakesAt {
		return
	}
	n.asked += cost
	w, k := waiter{n.now, cost}, n.hot
	if k == nil {
		n.requestCold(w)
		return
	}
	v, signal := k.Take(n.now, cost, true)
	answered := signal&local.Answered != 0
	if !answered && k.Leasing() {
		v, answered = k.TakeMore(n.now, cost)
	}
	switch {
	case v.Allowed:
		n.serve(w)
	case answered:
	case k.Leasing():
		if k.queued = append(k.queued, w); k.flying == 0 {
			n.renew(k, false)
		}
	default:
		n.takeDirect(w)
	}
	if signal&local.Due != 0 {
		n.review(k)
	}
}

func (n *node) requestCold(w waiter) {
	if heat, hot := n.detector.Observe(1, n.now, w.cost); hot {
		n.leases++
		n.hot = new(hotKey)
		var id string
		if !n.noLease {
			id = fmt.Sprint(n.leases)
		}
		n.hot.Init(n.limit, id, n.now, heat)
		n.schedule(n.hot)
	}
	if n.snapshot != nil {
		if _, denied := n.snapshot.Deny(n.now, w.cost, 0); denied {
			return
		}
	}
	n.takeDirect(w)
}

func (n *node) takeDirect(w waiter) {
	q, sent, answered := take(n.limit, w.cost), n.now, false
	n.send(*q, func(reply *local.Reply) {
		n.awake(func() {
			if answered {
				return
			}
			answered = true
			n.snapshot = new(local.NewSnapshot(q, reply, local.Exchange{Sent: sent, Received: n.now}))
			if n.hot != nil {
				n.hot.Remember(n.snapshot)
			}
			if reply.Granted > 0 {
				n.serve(w)
			}
		})
	})
}

// reserve takes leased tokens for a call that is decided after a while.
func (n *node) reserve(cost int64, hold time.Duration, spent bool) {
	k, w := n.hot, waiter{n.now, cost}
	if k == nil || n.now < n.wakesAt {
		return
	}
	receipt := k.Receipt()
	if v, _ := k.Take(n.now, cost, true); !v.Allowed {
		return
	}
	n.at(n.now+hold, func() {
		n.awake(func() {
			if spent {
				n.admitted = append(n.admitted, audit.Admission{Before: nanos(w.since), After: nanos(w.since), Cost: cost})
			} else if !k.GiveBack(receipt, cost) {
				n.record.Apply(date(n.now), new(take(n.limit, cost).Undo(receipt.Stamp, cost)))
			}
		})
	})
}

func (n *node) schedule(k *hotKey) {
	if when := k.RenewAt(); when != k.reviewAt {
		k.reviewAt = when
		n.at(when, func() {
			if when == k.reviewAt {
				n.awake(func() { n.review(k) })
			}
		})
	}
}

func (n *node) review(k *hotKey) {
	if k.due = k.flying != 0; k.due || n.hot != k {
		return
	}
	switch k.Review(n.now) {
	case local.Refresh:
		n.renew(k, false)
	case local.Release:
		n.hot = nil
		if k.Begun() {
			n.renew(k, true)
		}
	case local.Rest:
		n.schedule(k)
	}
}

func (n *node) renew(k *hotKey, end bool) {
	waiters, costs := k.queued, make([]int64, len(k.queued))
	for i, w := range waiters {
		costs[i] = w.cost
	}
	var q local.Request
	if end && len(waiters) == 0 {
		q, _ = k.End()
	} else {
		q, _ = k.BeginRenewal(n.now, costs)
	}
	seq := q.Lease.Seq
	k.queued, k.flying = nil, seq

	// Every reply goes to the lease, however late: telling them apart is its job.
	n.send(q, func(reply *local.Reply) {
		n.awake(func() {
			verdicts, ok := k.FinishRenewal(seq, reply, n.now, 0, costs)
			for i, v := range verdicts {
				if v.Allowed {
					n.serve(waiters[i])
				}
			}
			if ok {
				n.renewed(k)
			}
		})
	})
	n.at(n.now+timeout, func() {
		n.awake(func() {
			if k.flying == seq {
				if n.chance(0.5) {
					k.AbandonRenewal()
				}
				n.renewed(k)
			}
		})
	})
}

// renewed answers the callers who came during a renewal, or begins another for them.
func (n *node) renewed(k *hotKey) {
	k.flying = 0
	var unanswered []waiter
	for _, w := range k.queued {
		if v, answered := k.TakeMore(n.now, w.cost); v.Allowed {
			n.serve(w)
		} else if !answered {
			unanswered = append(unanswered, w)
		}
	}
	switch k.queued = unanswered; {
	case len(unanswered) > 0:
		n.renew(k, n.hot != k)
	case k.due:
		n.review(k)
	default:
		n.schedule(k)
	}
}
