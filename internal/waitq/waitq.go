// Package waitq queues the callers who wait for a key's tokens. Each key's waiters are served
// in their order, and one goroutine asks for all of them, in batches. Between nodes the order
// is kept by the record's wait list: see local/waitlist.go. A caller who needs several
// keys at once is in a lane, which has a seat in one of their queues: see lane.go.
package waitq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
)

// Source is a key under a rule, which a waiter's tokens come from.
type Source interface {
	// Policy returns the limit as it is now, and a number that is the same for sources
	// that decide alike.
	Policy() (limit *local.Limit, id uint64)
	// Take asks for the tokens of some waiters.
	Take(*local.Waiters) Answer
}

// Answer is what came of a Take.
type Answer struct {
	Reply local.Reply
	// Refusal is set if waiting would not help the first waiter who was not served.
	Refusal error
	// Limit is that of the record that replied, and Weight what each token counted for in it.
	Limit  *local.Limit
	Weight local.Weight
	Grant  Grant
	// Announced is for how long the queue need not ask again, unless another node sends a notice.
	Announced time.Duration
}

// Grant is the way back to the record that answered a Take.
type Grant interface {
	// Served is told of each waiter who passes.
	Served(cost int64)
	// Refund returns tokens that nobody was left to use.
	Refund(n int64)
	// Unbook returns tokens that were booked for a time on the record's clock. Calls take
	// effect in their order, and the last of a run returns when they all have.
	Unbook(n int64, due local.Micros, last bool)
	// Dequeue gives up a place on the record's wait list, and returns when that is done.
	Dequeue(id string)
}

// ErrQueueFull means that a leaky bucket has no room for another waiter.
var ErrQueueFull = errors.New("allot: the queue is full")

// LateError means that a waiter is known to need longer than its deadline allows.
type LateError struct{ Wait time.Duration }

// Error implements error.
func (e LateError) Error() string {
	return fmt.Sprintf("needs a wait of at least %v: %v", e.Wait.Round(time.Microsecond), e.Unwrap())
}

// Unwrap returns [context.DeadlineExceeded].
func (LateError) Unwrap() error { return context.DeadlineExceeded }

// Fleet is the other nodes, as remote.Link describes them.
type Fleet interface {
	FleetSize() int64
	HasNotices() bool
	RelyOnNotices(span time.Duration)
}

// Config is what Queues work with.
type Config struct {
	Clock *clock.Clock
	NewID func() string
	// Fleet is nil unless other nodes may change a record.
	Fleet Fleet
	// Closing ends every wait, with ErrClosed.
	Closing   <-chan struct{}
	ErrClosed error
}

// Queues is a node's queues, one for each key that has waiters. It is safe for concurrent use.
type Queues struct {
	Config
	count atomic.Int32
	byKey sync.Map // of local.Key to *queue
	calls *semaphore.Weighted

	tickets atomic.Uint64 // the order of arrival
	lanes   lanes
}

// maxCalls is how many queues may call their records at once. Thousands would time out behind one another,
// and take other callers with them.
const maxCalls = 512

// New returns a node's queues.
func New(c Config) *Queues { return &Queues{Config: c, calls: semaphore.NewWeighted(maxCalls)} }

// inTurn makes a call once there is room for it.
func (qs *Queues) inTurn(call func()) {
	_ = qs.calls.Acquire(context.Background(), 1) // only a context makes it fail
	defer qs.calls.Release(1)
	call()
}

// Waiter is a caller who is about to wait.
type Waiter struct {
	Source   Source
	Cost     int64
	Deadline time.Duration // on the node's clock
	Refused  bool          // whether its tokens are known not to be there yet
}

// Wait blocks until w has its tokens, or cannot have them.
func (qs *Queues) Wait(ctx context.Context, key local.Key, caller Waiter) error {
	w := &waiter{Waiter: caller, rank: rank{ticket: qs.tickets.Add(1)}, since: qs.Clock.Now(), done: make(chan error, 1)}
	q := qs.open(key)
	for !q.add(w) {
		q = qs.open(key)
	}
	select {
	case err := <-w.done:
		return err
	case <-ctx.Done():
		return q.leave(w, ctx.Err())
	case <-qs.Closing:
		return q.leave(w, qs.ErrClosed)
	}
}

func (qs *Queues) find(key local.Key) *queue {
	found, _ := qs.byKey.Load(key)
	q, _ := found.(*queue)
	return q
}

func (qs *Queues) open(key local.Key) *queue {
	if q := qs.find(key); q != nil {
		return q
	}
	q, _ := qs.byKey.LoadOrStore(key, &queue{queues: qs, key: key, id: qs.NewID(), wake: make(chan struct{}, 1)})
	return q.(*queue)
}

// Any reports whether anybody is waiting.
func (qs *Queues) Any() bool { return qs.count.Load() > 0 }

// Short reports whether a key has waiters who lack tokens, and not just a reply. A new
// caller must not pass them.
func (qs *Queues) Short(key local.Key) bool {
	q := qs.find(key)
	return q != nil && q.short.Load()
}

// Invalidate has the waiters for a key, if there are any, ask again.
func (qs *Queues) Invalidate(key local.Key) {
	if !qs.Any() {
		return
	}
	if q := qs.find(key); q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.invalidate()
	}
}

// Distrust has those queues ask again that rely on notices, of which one may have been missed.
func (qs *Queues) Distrust() {
	for _, found := range qs.byKey.Range {
		q := found.(*queue)
		q.mu.Lock()
		if q.reliesOnNotices {
			q.invalidate()
		}
		q.mu.Unlock()
	}
}

// WakeChanged has those queues ask again whose first waiter's policy has changed.
func (qs *Queues) WakeChanged() {
	for _, found := range qs.byKey.Range {
		q := found.(*queue)
		q.mu.Lock()
		if first := q.first(); first != nil && first.policy() != q.policy {
			q.invalidate()
		}
		q.mu.Unlock()
	}
}
