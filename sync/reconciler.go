// Package leasesync reconciles a node with Redis in the background: it renews
// and returns leases, repays debts, and keeps slots and quotas alive. It is a
// part of the library, not its API, and may change in any release.
//
// One goroutine does all of it, and never waits for Redis: requests go out
// through a [Store], and replies come back as callbacks.
package leasesync

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

const (
	busyTick = 50 * time.Millisecond
	idleTick = time.Second

	// perTick bounds each kind of catching up after an outage to 5,000 calls a second.
	perTick = 250
)

// ErrUnsent means that a request never left the node, and may be sent again.
var ErrUnsent = errors.New("the request was not sent")

// Store is the way to the records in Redis.
type Store interface {
	// Up reports whether the server that holds a record is thought to answer.
	Up(name string) bool
	// Send queues a request, and reports whether it did. If so, done is called
	// once, later, on another goroutine.
	Send(name string, q *local.Request, done func(*local.Reply, error)) bool
}

// Clock is the node's time.
type Clock interface {
	Now() time.Duration
	Steady(now time.Duration) local.Micros
	Read(now time.Duration) local.Clock
}

// Config is what a Reconciler works with.
type Config struct {
	Store      Store
	Clock      Clock
	Timeout    time.Duration // after which a renewal is given up for lost
	MaxHot     int           // the most holders there can be
	Shares     *local.Table  // what was admitted without Redis
	Overdrafts *local.Table  // what was admitted ahead of it
}

// Reconciler is a node's background work. It is safe for concurrent use.
type Reconciler struct {
	Config
	Marks Marks

	due        chan *Holder
	wake       chan struct{}
	stop, done chan struct{}
	idle       atomic.Bool
	hot        atomic.Int32 // the length of order
	flying     atomic.Int64 // requests that Redis has yet to answer
	landed     chan struct{}

	mu      sync.Mutex
	holders map[string][]*Holder // by record; one for each limit in use
	order   []*Holder
	slots   map[*Slot]struct{}
	outbox  []letter
	news    map[string][]*news

	owing     atomic.Bool  // whether Shares may hold debts
	reports   atomic.Int64 // overdraft reports under way
	reporting sync.Mutex   // held from taking an overdraft out of its table until it is sent
}

// Start begins the background work, which goes on until Stop.
func Start(c Config) *Reconciler {
	r := &Reconciler{
		Config: c,
		due:    make(chan *Holder, min(c.MaxHot, 4096)),
		wake:   make(chan struct{}, 1), landed: make(chan struct{}, 1),
		stop: make(chan struct{}), done: make(chan struct{}),
		holders: map[string][]*Holder{}, slots: map[*Slot]struct{}{}, news: map[string][]*news{},
	}
	go r.run()
	return r
}

func (r *Reconciler) run() {
	defer close(r.done)
	timer := time.NewTimer(busyTick)
	defer timer.Stop()
	for {
		select {
		case h := <-r.due:
			h.review(r.Clock.Now())
		case <-r.wake:
			r.reportOverdrafts()
			if r.idle.Swap(false) {
				timer.Reset(busyTick)
			}
		case <-timer.C:
			// Whoever adds work from here on sees idle, and wakes the loop.
			r.idle.Store(true)
			if r.tick(r.Clock.Now()) {
				r.idle.Store(false)
				timer.Reset(busyTick)
			} else {
				timer.Reset(idleTick)
			}
		case <-r.stop:
			return
		}
	}
}

// tick does a round of every chore, and reports whether any has more to do.
func (r *Reconciler) tick(now time.Duration) bool {
	hot := r.reviewHolders(now)
	held := r.renewSlots(now)
	owing := r.repay(now)
	ahead := r.reportOverdrafts()
	unsent := r.emptyOutbox()
	return r.restoreMarks() || hot || held || owing || ahead || unsent
}

// Wake has the loop look for new work.
func (r *Reconciler) Wake() { signal(r.wake) }

func (r *Reconciler) busy() {
	if r.idle.Load() {
		r.Wake()
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// send is Store.Send, counted so that Stop can wait for the reply.
func (r *Reconciler) send(name string, q *local.Request, done func(*local.Reply, error)) bool {
	r.flying.Add(1)
	land := func() {
		if r.flying.Add(-1) == 0 {
			signal(r.landed)
		}
	}
	sent := r.Store.Send(name, q, func(reply *local.Reply, err error) {
		done(reply, err)
		land()
	})
	if !sent {
		land()
	}
	return sent
}

// Stop ends the background work, hands back every lease and pays what is owed.
// It returns when Redis has heard it all, or giveUp is closed.
func (r *Reconciler) Stop(giveUp <-chan struct{}) {
	close(r.stop)
	<-r.done
	for _, h := range r.allHolders() {
		h.retire()
	}
	for {
		r.repay(r.Clock.Now())
		r.reportOverdrafts()
		r.emptyOutbox()
		if r.flying.Load() == 0 {
			select {
			case <-r.landed: // something landed since the last look, and may have left more to do
				continue
			default:
				return
			}
		}
		select {
		case <-r.landed:
		case <-giveUp:
			return
		}
	}
}
