package leasesync

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// Key is the hot key that a Holder works for. Its methods must not block.
type Key interface {
	// Counted is told now and then what the lease has answered, and how many calls it has cost.
	Counted(Tally)
	// Outdated reports whether its limit has been replaced.
	Outdated() bool
	// Dropped is called once, when the key is no longer hot.
	Dropped()
}

// Holder drives the lease of one hot key. At most one renewal is under way;
// callers who find the lease dry share the next one.
type Holder struct {
	// Lease may be asked to Take, and for its Word and InHand. The rest is the holder's.
	Lease local.Lease
	Name  string // of the record
	Key   Key

	r      *Reconciler
	nudged atomic.Bool
	index  int // in r.order

	mu      sync.Mutex
	flight  *flight
	queue   []*Waiter // for the next renewal
	pins    int
	doubted time.Duration // replies to requests sent by then may be out of date
	retired bool
	upkeep  Upkeep        // since the last count
	renewed time.Duration // when the last renewal that was answered left
}

// Add starts to look after h, whose lease has been readied, if publish makes it
// known to requests.
func (r *Reconciler) Add(h *Holder, publish func() bool) {
	h.r = r
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.stop:
		return
	default:
	}
	if publish() {
		h.index = len(r.order)
		r.order = append(r.order, h)
		r.hot.Add(1)
		r.holders[h.Name] = append(slices.Clip(r.holders[h.Name]), h)
		r.busy()
	}
}

func (r *Reconciler) remove(h *Holder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hot.Add(-1)
	last := r.order[len(r.order)-1]
	r.order[h.index], last.index = last, h.index
	r.order = slices.Delete(r.order, len(r.order)-1, len(r.order))
	others := slices.DeleteFunc(slices.Clone(r.holders[h.Name]), func(o *Holder) bool { return o == h })
	if r.holders[h.Name] = others; len(others) == 0 {
		delete(r.holders, h.Name)
	}
}

// Holders returns those of one record. The slice must not be changed.
func (r *Reconciler) Holders(name string) []*Holder {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holders[name]
}

func (r *Reconciler) allHolders() []*Holder {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.order)
}

// reviewHolders sees to the keys that are due and had no request to say so.
func (r *Reconciler) reviewHolders(now time.Duration) (more bool) {
	var due []*Holder
	r.mu.Lock()
	for _, h := range r.order {
		if now >= h.Lease.RenewAt() {
			due = append(due, h)
		}
	}
	more = len(r.order) > 0
	r.mu.Unlock()
	for _, h := range due {
		h.review(r.Clock.Now())
	}
	return more
}

// Nudge asks for a review in the background. Only the first of many callers
// writes anything.
func (h *Holder) Nudge() {
	if h.nudged.Load() || h.nudged.Swap(true) {
		return
	}
	select {
	case h.r.due <- h:
	default:
		h.nudged.Store(false)
	}
}

func (h *Holder) review(now time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.retired || h.underWay(now) {
		return // the reply clears nudged
	}
	h.count()
	h.Lease.HotKeys = h.r.hot.Load()
	plan := h.Lease.Review(now)
	switch {
	case (plan == local.Release || h.Key.Outdated()) && h.pins == 0 && len(h.queue) == 0:
		h.drop(now)
	case plan != local.Rest || len(h.queue) > 0:
		h.renew(now)
	}
	h.nudged.Store(h.flight != nil)
}

func (h *Holder) retire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.retired {
		h.drop(h.r.Clock.Now())
	}
}

// drop ends the key's time as a hot one. The tokens go back at once or, if a
// renewal is under way, together with those that it brings.
func (h *Holder) drop(now time.Duration) {
	h.retired = true
	h.Key.Dropped()
	defer h.count()
	h.r.remove(h)
	if h.flight == nil {
		h.handBack(now)
	}
}

func (h *Holder) handBack(now time.Duration) {
	fail(h.queue, ErrUnsent)
	if h.queue = nil; h.Lease.Leasing() {
		q := h.Lease.Begin(now, nil, true)
		h.offered(q.Lease.Back, now, h.r.send(h.Name, &q, func(*local.Reply, error) {}))
	}
}

// TakePinned is Lease.Take for tokens that may yet be handed back. If they are
// granted, the caller must Unpin them; stamp tells which period they are from.
func (h *Holder) TakePinned(now time.Duration, cost int64) (v local.Verdict, signal local.Signal, stamp local.Micros) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if v, signal = h.Lease.Take(now, cost); v.Allowed {
		h.pin(cost)
	}
	return v, signal, h.Lease.Stamp()
}

func (h *Holder) pin(cost int64) {
	h.Lease.Pin(cost)
	h.pins++
}

// Unpin spends pinned tokens, or hands them back.
func (h *Holder) Unpin(cost int64, spent bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Lease.Unpin(cost, spent)
	h.pins--
}

// Remember keeps the word from a request that went to Redis by itself.
func (h *Holder) Remember(w *local.Word) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.upkeep.Calls++; w.Sent > h.doubted {
		if w.Status() != h.Lease.Word().Status() {
			h.count()
		}
		h.Lease.Remember(w)
	}
}

// Doubt stops denials from memory, because this node has changed the record.
func (h *Holder) Doubt(now time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.doubted = now
	h.Lease.Doubt()
}
