package leasesync

import (
	"container/list"
	"sync"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
)

const (
	// A node asks for long slots from when it holds manySlots, until it holds fewer than fewSlots.
	manySlots, fewSlots = 100, 50

	shortRenewal = time.Second
	// longRenewal makes 50,000 slots cost 333 requests a second, and leaves each 30 s to spare.
	longRenewal = 150 * time.Second

	// phaseStep divides longRenewal in the golden ratio, so that its multiples spread evenly.
	phaseStep = longRenewal / 1_000_000 * 618_034
)

// Slot is a place under a Concurrency limit. It is short or long: see [local.Liveness].
type Slot struct {
	Target local.Target
	Member string
	Stamp  local.Micros // on Redis's clock, when it was granted

	place   *list.Element // in Slots.held; nil once it is free
	visitAt time.Duration
	cleanup func() // frees it if nobody else can any more
	sent    bool   // whether Redis may know of it

	renewal renewalMode
	phase   time.Duration // where in each longRenewal its turn comes, if it is long
	renewAt time.Duration // if it is paced
	index   int           // in Slots.paced, if it is paced
}

// renewalMode is how a slot is renewed.
type renewalMode uint8

const (
	// atEachVisit is for a short slot, which would soon expire.
	atEachVisit renewalMode = iota
	// paced is for a long slot, and for one that Redis may not have at all.
	paced
)

// nextTurn returns when to renew a long slot that was written at the time sent. Going by its phase
// keeps slots that were taken or restored together from falling due together.
func nextTurn(sent, phase time.Duration) time.Duration {
	return sent + longRenewal - (sent+longRenewal-phase)%longRenewal
}

// SlotWrite describes a request that took or renewed a slot in Redis.
type SlotWrite struct {
	Sent time.Duration
	Long bool
}

// Slots renews the slots that a node holds. It visits each once a second, to run its cleanup and
// to renew it if it is short. The others are renewed on a schedule of their own, at a bounded pace.
// It is safe for concurrent use.
type Slots struct {
	clock    *clock.Clock
	outbox   *Outbox
	wantLong func(bool)
	job      *Job

	mu        sync.Mutex
	held      list.List // of *Slot, the next to be visited first
	paced     slotSchedule
	wantsLong bool
	lastPhase time.Duration
	resumedAt time.Duration // Redis may have lost what was sent before then
}

// NewSlots returns an empty set for a limiter without Redis. It only runs cleanups.
func NewSlots(c *clock.Clock) *Slots { return newSlots(c, nil, nil) }

func newSlots(c *clock.Clock, outbox *Outbox, wantLong func(bool)) *Slots {
	s := &Slots{clock: c, outbox: outbox, wantLong: wantLong}
	s.job = NewJob(slotsEvery, s.run)
	return s
}

// Hold keeps a slot alive until Free. taken is nil unless Redis granted it.
func (s *Slots) Hold(slot *Slot, taken *SlotWrite) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.visitAt = s.clock.Now() + shortRenewal
	slot.place = s.held.PushBack(slot)
	s.lastPhase = (s.lastPhase + phaseStep) % longRenewal
	slot.phase = s.lastPhase
	if taken != nil {
		slot.sent = true
		s.writtenLocked(slot, *taken)
	} else if s.outbox != nil {
		s.paced.set(slot, slot.visitAt)
	}
	if s.held.Len() >= manySlots {
		s.setWantsLongLocked(true)
	}
	s.job.Schedule()
}

// SetCleanup has a function called once a second while a slot is held. It may free the slot.
func (s *Slots) SetCleanup(slot *Slot, cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.cleanup = cleanup
}

// Free stops renewing a slot, and reports whether Redis may know of it. The caller tells Redis,
// through [Releases].
func (s *Slots) Free(slot *Slot) (sent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freeLocked(slot)
	return slot.sent
}

func (s *Slots) freeLocked(slot *Slot) {
	if slot.place == nil {
		return
	}
	s.held.Remove(slot.place)
	slot.place = nil
	s.paced.remove(slot)
	if s.held.Len() < fewSlots {
		s.setWantsLongLocked(false)
	}
}

// Len is how many slots are held.
func (s *Slots) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held.Len()
}

// Stop ends the renewals.
func (s *Slots) Stop() { s.job.Stop() }

func (s *Slots) setWantsLongLocked(wanted bool) {
	if s.wantLong != nil && s.wantsLong != wanted {
		s.wantsLong = wanted
		s.wantLong(wanted)
	}
}

// writtenLocked sets the next renewal of a slot that Redis has just written.
func (s *Slots) writtenLocked(slot *Slot, w SlotWrite) {
	switch {
	case !w.Long:
		s.paced.remove(slot)
	case w.Sent < s.resumedAt:
		s.paced.set(slot, s.clock.Now())
	default:
		s.paced.set(slot, nextTurn(w.Sent, slot.phase))
	}
}

// renewAll makes every renewal due, because a server may have lost slots or freed them.
func (s *Slots) renewAll() {
	s.mu.Lock()
	s.resumedAt = s.clock.Now()
	for e := s.held.Front(); e != nil; e = e.Next() {
		e.Value.(*Slot).visitAt = 0
	}
	s.paced.makeAllDue(s.resumedAt)
	s.mu.Unlock()
	s.job.Hurry()
}

func (s *Slots) run() (more bool) {
	s.mu.Lock()
	now := s.clock.Now()
	cleanups := s.visitLocked(now)
	s.renewPacedLocked(now)
	more = s.held.Len() > 0
	s.mu.Unlock()
	for _, cleanup := range cleanups { // they take the lock
		cleanup()
	}
	return more
}

// visitLocked renews the short slots that are due, and returns the cleanups to run.
func (s *Slots) visitLocked(now time.Duration) (cleanups []func()) {
	for first := s.held.Front(); first != nil && first.Value.(*Slot).visitAt <= now; first = s.held.Front() {
		slot := first.Value.(*Slot)
		slot.visitAt = now + shortRenewal
		s.held.MoveToBack(first)
		if slot.cleanup != nil {
			cleanups = append(cleanups, slot.cleanup)
		}
		if slot.renewal == atEachVisit && s.outbox != nil {
			s.renewLocked(slot)
		}
	}
	return cleanups
}

// renewPacedLocked renews some of the other slots that are due. The pace grows with their number,
// so that however many there are, each has its turn in time.
func (s *Slots) renewPacedLocked(now time.Duration) {
	for left := perTick + len(s.paced)/1000; left > 0; {
		slot := s.paced.due(now)
		if slot == nil {
			return
		}
		s.paced.set(slot, now+shortRenewal) // in case it fails
		if s.renewLocked(slot) {
			left--
		}
	}
}

// renewLocked reports whether a renewal is on its way. Holding the lock keeps it from following
// the slot's release.
func (s *Slots) renewLocked(slot *Slot) (sent bool) {
	err := s.outbox.Enqueue(&Change{
		Target: slot.Target, Request: local.Request{Op: local.KeepSlot, Cost: 1, Member: slot.Member, Stamp: slot.Stamp},
		Done: func(c *Change) { s.renewed(slot, c) },
	})
	slot.sent = slot.sent || err == nil
	return err == nil
}

func (s *Slots) renewed(slot *Slot, c *Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case c.Err != nil || slot.place == nil:
	case c.Reply.Status == local.Stale: // a Reset has freed it
		s.freeLocked(slot)
	default:
		s.writtenLocked(slot, SlotWrite{Sent: c.Sent, Long: c.Request.GrantsLongSlot(c.Reply.Now)})
	}
}
