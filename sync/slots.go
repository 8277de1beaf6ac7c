package leasesync

import (
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

const (
	// SlotLife is how long a slot outlives its holder's last word.
	SlotLife = 5 * time.Second

	slotRenewal = time.Second
)

// Slot is a place under a Concurrency limit, renewed for as long as it is held.
type Slot struct {
	name, member string
	limit        *local.Limit
	renewAt      time.Duration
	freed        atomic.Bool
}

// Hold keeps a slot alive until Free. One that Redis did not grant is reported
// as soon as Redis answers.
func (r *Reconciler) Hold(name string, l *local.Limit, member string, granted bool) *Slot {
	s := &Slot{name: name, member: member, limit: l}
	if granted {
		s.renewAt = r.Clock.Now() + slotRenewal
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.slots[s] = struct{}{}
	r.busy()
	return s
}

// Free stops renewing s. The caller tells Redis.
func (r *Reconciler) Free(s *Slot) {
	s.freed.Store(true)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.slots, s)
}

func (r *Reconciler) renewSlots(now time.Duration) (more bool) {
	var due []*Slot
	r.mu.Lock()
	for s := range r.slots {
		if now >= s.renewAt {
			due = append(due, s)
		}
	}
	more = len(r.slots) > 0
	r.mu.Unlock()
	for _, s := range due {
		q := local.Request{Op: local.Charge, Limit: s.limit, Cost: 1, Member: s.member}
		done := func(*local.Reply, error) {
			if s.freed.Load() { // this renewal may have run after the release, and undone it
				r.Post(s.name, local.Request{Op: local.Refund, Limit: s.limit, Cost: 1, Member: s.member})
			}
		}
		if r.send(s.name, &q, done) {
			s.renewAt = now + slotRenewal
		}
	}
	return more
}
