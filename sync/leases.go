package leasesync

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// The long leases of a window all fall due at its end. While maxBackground calls are under way,
// further reviews wait, so that a caller's own does not queue behind them all.
const (
	maxBackground   = 256
	backgroundPause = 7 * time.Millisecond
)

// Leases looks after a node's hot keys. One goroutine reviews those whose callers find them
// due, and a job those that have had no caller to say so.
type Leases struct {
	link    Link
	clock   *clock.Clock
	outbox  *Outbox
	timeout time.Duration
	maxKeys int
	job     *Job
	resume  *Job          // runs that again soon, if it has left reviews undone
	batchAt time.Duration // when the job begins the next batch

	due         chan *Holder
	quit        chan struct{}
	count       atomic.Int32 // the length of all
	used        atomic.Bool  // whether there has ever been a holder
	parkedCount atomic.Int32
	renewing    atomic.Int64 // renewals that Redis has yet to answer

	mu        sync.Mutex
	bySubject map[string][]*Holder // one for each limit and shard in use
	all       []*Holder
	stopped   bool

	parked       map[uint64]*parked // by the hash of the record's key
	distrustedAt time.Duration      // when a notice may last have been missed
}

func newLeases(c Config, outbox *Outbox) *Leases {
	l := &Leases{
		link: c.Link, clock: c.Clock, outbox: outbox, timeout: c.Timeout, maxKeys: c.MaxKeys,
		due: make(chan *Holder, 4096), quit: make(chan struct{}), bySubject: map[string][]*Holder{}, parked: map[uint64]*parked{},
	}
	l.job = NewJob(reviewEvery, l.reviewDue)
	l.resume = NewJob(backgroundPause, func() bool {
		l.job.Run()
		return false
	})
	go func() {
		for {
			select {
			case h := <-l.due:
				h.review()
			case <-l.quit:
				return
			}
		}
	}()
	return l
}

// Add starts to look after h, whose lease has been readied, if publish makes it
// known to requests. It reports whether it did.
func (l *Leases) Add(h *Holder, publish func() bool) bool {
	h.leases = l
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wake(h.Key) // it may be this very key
	if l.stopped || !publish() {
		return false
	}
	l.list(h)
	return true
}

// list needs l.mu.
func (l *Leases) list(h *Holder) {
	h.index = int32(len(l.all))
	l.all = append(l.all, h)
	l.count.Add(1)
	l.used.Store(true)
	subject := remote.SubjectOf(h.Name)
	l.bySubject[subject] = append(slices.Clip(l.bySubject[subject]), h)
	l.job.Schedule()
}

func (l *Leases) remove(h *Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unlist(h)
}

// unlist needs l.mu.
func (l *Leases) unlist(h *Holder) {
	l.count.Add(-1)
	last := l.all[len(l.all)-1]
	l.all[h.index], last.index = last, h.index
	l.all = slices.Delete(l.all, len(l.all)-1, len(l.all))
	subject := remote.SubjectOf(h.Name)
	others := slices.DeleteFunc(slices.Clone(l.bySubject[subject]), func(other *Holder) bool { return other == h })
	if len(others) > 0 {
		l.bySubject[subject] = others
	} else {
		delete(l.bySubject, subject)
	}
}

// Len is the number of keys, parked ones included.
func (l *Leases) Len() int { return int(l.count.Load() + l.parkedCount.Load()) }

// Of returns the holders of one record, none of which is parked until the loop over them ends.
func (l *Leases) Of(name string) iter.Seq[*Holder] { return l.pinned(remote.SubjectOf(name), name) }

// OfSubject is Of for all the records of a subject. It leaves those that are parked asleep.
func (l *Leases) OfSubject(subject string) iter.Seq[*Holder] { return l.pinned(subject, "") }

// pinned returns the holders of a subject's record with a name or, if that is empty, of them all.
func (l *Leases) pinned(subject, name string) iter.Seq[*Holder] {
	return func(yield func(*Holder) bool) {
		holders := l.pin(subject, name)
		for _, h := range holders {
			if (name == "" || h.Name == name) && !yield(h) {
				break
			}
		}
		for _, h := range holders {
			h.pins.Add(-1)
		}
	}
}

func (l *Leases) pin(subject, name string) []*Holder {
	if !l.used.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.parked) > 0 && name != "" {
		l.wake(local.KeyOf(name))
	}
	for _, h := range l.bySubject[subject] {
		h.pins.Add(1)
	}
	return l.bySubject[subject]
}

// holders returns those that pass a test.
func (l *Leases) holders(test func(*Holder) bool) (found []*Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range l.all {
		if test(h) {
			found = append(found, h)
		}
	}
	return found
}

func everyHolder(*Holder) bool { return true }

func (l *Leases) reviewDue() (more bool) {
	now := l.clock.Now()
	if now >= l.batchAt && !l.isBusy() {
		l.beginBatch(now)
	}
	l.reviewHolders(now)
	l.parkSome()
	return l.Len() > 0
}

// beginBatch makes the long leases due that will soon need a renewal, so that they share calls.
func (l *Leases) beginBatch(now time.Duration) {
	for _, h := range l.holders(func(h *Holder) bool { return h.MayBeLong }) {
		h.mu.Lock()
		if h.renewal == nil {
			h.Lease.HurryIfLow()
		}
		h.mu.Unlock()
	}
	if more := l.wakeDue(now); !more {
		l.batchAt = now.Truncate(local.BatchEvery) + local.BatchEvery
	}
}

func (l *Leases) reviewHolders(now time.Duration) {
	for _, h := range l.holders(func(h *Holder) bool { return now >= h.Lease.RenewAt() || h.Owner.Outdated() }) {
		if l.isBusy() {
			l.resume.Schedule()
			return
		}
		h.review()
	}
}

// isBusy reports whether enough is under way in the background. That cannot be told while a
// server is away, whose calls may not end until it is back.
func (l *Leases) isBusy() bool {
	return l.link.ServersDown() == 0 && l.renewing.Load()+int64(l.outbox.underWay()) >= maxBackground
}

// Distrust stops admissions from every long lease until it is renewed, because the node may
// have missed a notice. Those whose server is away go on: there is no news to be had of them.
func (l *Leases) Distrust() {
	l.mu.Lock()
	l.distrustedAt = l.clock.Now()
	l.mu.Unlock()
	for _, h := range l.holders(func(h *Holder) bool { return h.MayBeLong && l.link.Up(h.Name) }) {
		h.mu.Lock()
		h.cutShort()
		h.mu.Unlock()
	}
}

// Count has every holder tell its owner what it has done so far.
func (l *Leases) Count() {
	for _, h := range l.holders(everyHolder) {
		h.mu.Lock()
		h.count()
		h.mu.Unlock()
	}
}

// stop hands back every lease, or as many as it can until giveUp is closed, and takes on no more.
func (l *Leases) stop(giveUp <-chan struct{}) {
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.resume.Stop()
	l.job.Stop()
	close(l.quit)
	for holders := l.nextToStop(giveUp); len(holders) > 0; holders = l.nextToStop(giveUp) {
		for _, h := range holders {
			h.mu.Lock()
			h.retire()
			h.mu.Unlock()
		}
	}
}

// nextToStop waits until Redis has room for more, and returns the holders, with those of
// some parked keys.
func (l *Leases) nextToStop(giveUp <-chan struct{}) []*Holder {
	for l.parkedCount.Load() > 0 && l.isBusy() {
		select {
		case <-time.After(backgroundPause):
		case <-giveUp:
			return l.holders(everyHolder)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wakeSome(func(*parked) bool { return true })
	return slices.Clone(l.all)
}
