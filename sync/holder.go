package leasesync

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Owner is the hot key that a Holder works for. Its methods must not block.
type Owner interface {
	// Counted is told now and then what the lease has done since the last time.
	Counted(local.Answers, Upkeep)
	// Outdated reports whether its limit has been replaced.
	Outdated() bool
	// BlockedFor is what is left of any block of its key.
	BlockedFor() time.Duration
	// Retired is called once, when the key is no longer hot.
	Retired()
	// Park is called in place of that if its lease is to be kept. It returns nil to refuse.
	Park() Sleeper
}

// Upkeep is a hot key's calls to Redis, and what became of the tokens that they brought.
type Upkeep struct{ Calls, Leased, Returned, Wasted int64 }

// Holder drives the lease of one hot key. At most one renewal is under way;
// callers who find the lease dry share the next one.
type Holder struct {
	// Others may call only those methods of Lease that take no lock.
	Lease local.Lease
	local.Target
	Owner Owner
	// MayBeLong tells whether its rule permits a long lease.
	MayBeLong bool

	leases *Leases
	nudged atomic.Bool
	pins   atomic.Int32 // callers of Leases.Of who are about to use it
	index  int32        // in leases.all

	mu       sync.Mutex
	renewal  *renewal  // under way
	queue    []*Waiter // for the next
	upkeep   Upkeep    // since the last count
	reported int64     // Redis has heard of the tokens that were spent in the lease's earlier periods
	slow     bool      // whether the last renewal took much of the timeout
	retired  bool
	urged    urge

	// invalidated is when this node last changed the record. Replies to earlier requests
	// may be out of date.
	invalidated time.Duration
}

// urge is what a notice has asked of a holder, which it has yet to do.
type urge uint8

const (
	notUrged urge = iota
	toRenew
	toHandBack
)

// Recall has the lease handed back, if it is of the sort that a notice asks for. If the key is
// still in demand here, it soon becomes hot again.
func (h *Holder) Recall(kind remote.NoticeKind) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if kind == remote.Recall || h.Lease.Long() {
		h.urge(toHandBack)
	}
}

// Refresh has the lease renewed at once, because another node has changed the record. One
// that has no tokens admits nobody until its next renewal anyway.
func (h *Holder) Refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.urge(toRenew)
}

// RefreshIfLong has a long lease renewed, for news of what is left. It admits callers meanwhile.
func (h *Holder) RefreshIfLong() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Lease.Long() {
		h.Lease.Hurry()
		h.Nudge()
	}
}

func (h *Holder) urge(u urge) {
	hasTokens := h.renewal != nil || h.Lease.Spendable(h.leases.clock.Now()) > 0
	if h.urged != toHandBack && (hasTokens || u == toHandBack && h.Lease.Leasing() && h.Lease.Begun()) {
		h.urged = u
		h.cutShort()
		h.Nudge()
	}
}

// cutShort stops admissions from a long lease, which would outlast a renewal that is lost, and
// makes its review due.
func (h *Holder) cutShort() {
	if h.Lease.Long() {
		h.suspend()
		h.Lease.Hurry()
	}
}

// suspend stops admissions until the reply to a renewal that has yet to leave.
func (h *Holder) suspend() {
	h.Lease.Suspend()
	if h.renewal != nil {
		h.renewal.overtaken = true
	}
}

// adapt tells the lease what it may ask for now.
func (h *Holder) adapt() {
	h.Lease.Adapt(local.Setting{HotKeys: h.leases.Len(), MayBeLong: h.MayBeLong && h.leases.link.HasNotices()})
}

// Nudge asks for a review in the background. Only the first of many callers
// writes anything.
func (h *Holder) Nudge() {
	if h.nudged.Load() || h.nudged.Swap(true) {
		return
	}
	select {
	case h.leases.due <- h:
	default:
		h.nudged.Store(false)
	}
}

func (h *Holder) review() {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.leases.clock.Now()
	if h.retired || h.renewing(now) {
		return // the reply clears nudged
	}
	h.upkeep.Wasted += h.Lease.Expire(now)
	h.count()
	h.adapt()
	action := h.Lease.Review(now)
	switch done := action == local.Release || h.Owner.Outdated() || h.urged == toHandBack; {
	case done && len(h.queue) == 0:
		// A lease waits for its server here, where its place is bounded already.
		if !h.Lease.Begun() || h.leases.link.Up(h.Name) {
			h.retire()
		}
	case action != local.Rest || len(h.queue) > 0 || h.urged == toRenew:
		h.renew(now)
	}
	h.nudged.Store(h.renewal != nil)
}

// retire ends the key's time as a hot one, and hands back its lease.
func (h *Holder) retire() {
	if h.retired {
		return
	}
	h.retired = true
	h.Owner.Retired()
	fail(h.queue, errRetired)
	h.queue = nil
	if h.renewal != nil {
		fail(h.renewal.waiters, errRetired)
		h.renewal = nil
	}
	if h.Lease.Begun() {
		end, givenUp := h.Lease.End()
		h.upkeep.Returned += givenUp
		h.handBack(end)
	}
	h.leases.remove(h) // only now, or a refund could overtake the lease's last report
	h.count()
}

func (h *Holder) handBack(end local.Request) {
	_ = h.leases.outbox.Enqueue(&Change{Target: h.Target, Request: end, Durable: true}) // failing that, it counts as spent
}

// count must precede a change of the status that the lease denies with.
func (h *Holder) count() {
	h.Owner.Counted(h.Lease.Count(), h.upkeep)
	h.upkeep = Upkeep{}
}

// GiveBack returns tokens to the lease, and reports whether it could.
func (h *Holder) GiveBack(r local.Receipt, n int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.Lease.GiveBack(r, n)
}

// TakeMore takes n further tokens for a request that has passed, and reports whether it could.
func (h *Holder) TakeMore(n int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	v, _ := h.Lease.TakeMore(h.leases.clock.Now(), n)
	return v.Allowed
}

// Report returns a change that tells Redis of all that the lease has spent. It returns nil if
// Redis has heard of the tokens of the given period already.
func (h *Holder) Report(period int64) *Change {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.retired || !h.Lease.Begun() || period < h.reported {
		return nil
	}
	return &Change{Target: h.Target, Request: h.Lease.Report(), Durable: true}
}

// Standing says what the lease has spent, or is nil if Redis knows nothing of it.
func (h *Holder) Standing() *local.Renewal {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.Lease.Begun() {
		return nil
	}
	return h.Lease.Standing()
}

// Remember keeps the snapshot from a request that went to Redis by itself.
func (h *Holder) Remember(s *local.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.upkeep.Calls++
	if s.Sent <= h.invalidated {
		return
	}
	if s.Status() != h.Lease.Snapshot().Status() {
		h.count()
	}
	h.Lease.Remember(s)
}

// Block has the key's requests denied from memory for a span, or until that should be checked again.
func (h *Holder) Block(now, span time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.count()
	h.suspend()
	h.Lease.Block(now, span)
}

// Invalidate stops denials from memory, because this node has changed the record. If it has
// blocked it, admissions stop too.
func (h *Holder) Invalidate(now time.Duration, blocked bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.invalidated = now
	h.Lease.Invalidate()
	if blocked {
		h.suspend()
	}
	if blocked && h.Lease.Long() {
		h.Lease.Hurry()
	}
}
