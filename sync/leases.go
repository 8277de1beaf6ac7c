package leasesync

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/clock"
)

// The long leases of a window all fall due at its end. While maxBackground calls are under way,
// further reviews wait, so that a caller's own does not queue behind them all.
const (
	maxBackground   = 256
	backgroundPause = 3 * time.Millisecond
)

// Leases looks after a node's hot keys. One goroutine reviews those whose callers find them
// due, and a job those that have had no caller to say so.
type Leases struct {
	link    Link
	clock   *clock.Clock
	outbox  *Outbox
	timeout time.Duration
	job     *Job

	due      chan *Holder
	quit     chan struct{}
	count    atomic.Int32 // the length of all
	renewing atomic.Int64 // renewals that Redis has yet to answer

	mu       sync.Mutex
	byRecord map[string][]*Holder // one for each limit in use
	all      []*Holder
	stopped  bool
}

func newLeases(c Config, outbox *Outbox) *Leases {
	l := &Leases{
		link: c.Link, clock: c.Clock, outbox: outbox, timeout: c.Timeout,
		due: make(chan *Holder, 4096), quit: make(chan struct{}), byRecord: map[string][]*Holder{},
	}
	l.job = NewJob(reviewEvery, l.reviewDue)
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
	if l.stopped || !publish() {
		return false
	}
	h.index = int32(len(l.all))
	l.all = append(l.all, h)
	l.count.Add(1)
	l.byRecord[h.Name] = append(slices.Clip(l.byRecord[h.Name]), h)
	l.job.Schedule()
	return true
}

func (l *Leases) remove(h *Holder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count.Add(-1)
	last := l.all[len(l.all)-1]
	l.all[h.index], last.index = last, h.index
	l.all = slices.Delete(l.all, len(l.all)-1, len(l.all))
	others := slices.DeleteFunc(slices.Clone(l.byRecord[h.Name]), func(other *Holder) bool { return other == h })
	if len(others) > 0 {
		l.byRecord[h.Name] = others
	} else {
		delete(l.byRecord, h.Name)
	}
}

// Of returns the holders of one record. The slice must not be changed.
func (l *Leases) Of(name string) []*Holder {
	if l.count.Load() == 0 {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byRecord[name]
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
	for _, h := range l.holders(func(h *Holder) bool { return now >= h.Lease.RenewAt() }) {
		if l.renewing.Load()+int64(l.outbox.underWay()) >= maxBackground {
			time.AfterFunc(backgroundPause, l.job.Hurry)
			break
		}
		h.review()
	}
	return l.count.Load() > 0
}

// Distrust stops admissions from every long lease until it is renewed, because the node may
// have missed a notice. Those whose server is away go on: there is no news to be had of them.
func (l *Leases) Distrust() {
	for _, h := range l.holders(func(h *Holder) bool { return h.MayBeLong && l.link.Up(h.Name) }) {
		h.mu.Lock()
		h.cutShort()
		h.mu.Unlock()
	}
}

// Count has every holder tell its owner what it has done so far, and returns how many there are.
func (l *Leases) Count() int {
	holders := l.holders(everyHolder)
	for _, h := range holders {
		h.mu.Lock()
		h.count()
		h.mu.Unlock()
	}
	return len(holders)
}

// stop hands back every lease, and takes on no more.
func (l *Leases) stop() {
	l.mu.Lock()
	l.stopped = true
	l.mu.Unlock()
	l.job.Stop()
	close(l.quit)
	for _, h := range l.holders(everyHolder) {
		h.mu.Lock()
		h.retire()
		h.mu.Unlock()
	}
}
