package leasesync

import (
	"container/list"
	"sync"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
)

const (
	// SlotLife is how long a slot outlives its last renewal.
	SlotLife = 5 * time.Second

	slotRenewal = time.Second
)

// Slot is a place under a Concurrency limit.
type Slot struct {
	Target local.Target
	Member string
	Stamp  local.Micros // on Redis's clock, when it was granted

	place   *list.Element // nil once it is free
	renewAt time.Duration
	cleanup func() // frees it if nobody else can any more
}

// Slots renews the slots that a node holds. It is safe for concurrent use.
type Slots struct {
	clock  *clock.Clock
	outbox *Outbox
	job    *Job

	mu   sync.Mutex
	held list.List // of *Slot, the next to be renewed first
}

// NewSlots returns an empty set. Without an outbox it renews nothing, and only runs cleanups.
func NewSlots(c *clock.Clock, outbox *Outbox) *Slots {
	s := &Slots{clock: c, outbox: outbox}
	s.job = NewJob(slotsEvery, s.renew)
	return s
}

// Hold keeps a slot alive until Free.
func (s *Slots) Hold(slot *Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.renewAt = s.clock.Now() + slotRenewal
	slot.place = s.held.PushBack(slot)
	s.job.Schedule()
}

// SetCleanup has a function called before each renewal of a slot. It may free the slot.
func (s *Slots) SetCleanup(slot *Slot, cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.cleanup = cleanup
}

// Free stops renewing a slot. The caller tells Redis, through the outbox.
func (s *Slots) Free(slot *Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot.place != nil {
		s.held.Remove(slot.place)
		slot.place = nil
	}
}

// Stop ends the renewals.
func (s *Slots) Stop() { s.job.Stop() }

// renewAll makes every renewal due, because a server may have let slots lapse.
func (s *Slots) renewAll() {
	s.mu.Lock()
	for e := s.held.Front(); e != nil; e = e.Next() {
		e.Value.(*Slot).renewAt = 0
	}
	s.mu.Unlock()
	s.job.Hurry()
}

func (s *Slots) renew() (more bool) {
	var cleanups []func()
	defer func() { // they take the lock
		for _, cleanup := range cleanups {
			cleanup()
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	for first := s.held.Front(); first != nil && first.Value.(*Slot).renewAt <= now; first = s.held.Front() {
		slot := first.Value.(*Slot)
		slot.renewAt = now + slotRenewal
		s.held.MoveToBack(first)
		if slot.cleanup != nil {
			cleanups = append(cleanups, slot.cleanup)
		}
		if s.outbox != nil { // under the lock, so that no renewal follows a release
			_ = s.outbox.Enqueue(s.renewal(slot)) // the next may have more luck
		}
	}
	return s.held.Len() > 0
}

func (s *Slots) renewal(slot *Slot) *Change {
	return &Change{
		Target: slot.Target, Request: local.Request{Op: local.KeepSlot, Cost: 1, Member: slot.Member, Stamp: slot.Stamp},
		Done: func(c *Change) {
			if c.Err == nil && c.Reply.Status == local.Stale { // a Reset has freed it
				s.Free(slot)
			}
		},
	}
}
