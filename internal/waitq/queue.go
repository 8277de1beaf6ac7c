package waitq

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// waiter is a caller of Wait. Its queue's mutex guards it.
type waiter struct {
	Waiter
	since time.Duration
	state waiterState
	done  chan error
}

type waiterState uint8

const (
	arrived waiterState = iota // it needs tokens, and a leaky bucket may yet turn it away
	queued                     // it needs tokens, and has its place
	booked                     // its tokens fall due later
	gone                       // it has been answered, or has left
)

func (w *waiter) needsTokens() bool { return w.state == arrived || w.state == queued }

func (w *waiter) policy() uint64 {
	_, id := w.Source.Policy()
	return id
}

// queue is a node's waiters for one key.
type queue struct {
	queues *Queues
	key    local.Key
	id     string // on the record's wait list
	wake   chan struct{}
	short  atomic.Bool

	mu       sync.Mutex
	state    queueState
	waiters  []*waiter // in order; some may no longer need tokens
	needed   int64     // the cost of those that do
	departed int       // since the list was last tidied
	bookings bookings

	policy          uint64    // of the last batch
	forecast        *forecast // nil unless the queue sleeps until a time that is sure
	invalidations   int
	reliesOnNotices bool // whether it may sleep for longer than recheckAfter
}

type queueState uint8

const (
	created queueState = iota
	serving
	closed
)

// forecast says that the first waiter cannot pass before some time, under the last batch's limit.
type forecast struct {
	limit     *local.Limit
	notBefore time.Duration
}

// add puts w in the queue. It reports false if the queue has closed.
func (q *queue) add(w *waiter) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch q.state {
	case closed:
		return false
	case created:
		q.state = serving
		q.queues.count.Add(1)
		go q.serve()
	case serving:
	}
	if w.Refused {
		q.short.Store(true)
	}
	if q.needed == 0 {
		q.invalidate()
	} else if limit, _ := w.Source.Policy(); limit.Kind == local.LeakyBucket { // it must soon learn whether there is room
		q.nudge()
	}
	q.needed += w.Cost
	if !q.rejectIfLate(w, q.needed-w.Cost, w.since) {
		q.waiters = append(q.waiters, w)
	}
	return true
}

// leave takes w out of the queue and returns err, unless w has been answered after all.
func (q *queue) leave(w *waiter, err error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch w.state {
	case gone:
		return <-w.done
	case booked:
		w.state, q.bookings.vacated = gone, true
		q.invalidate()
		return err
	default:
	}
	wasFirst := w == q.first()
	q.finish(w, err)
	if next := q.first(); next == nil || wasFirst && (next.Cost != w.Cost || next.policy() != w.policy()) {
		q.invalidate()
	}
	q.departed++
	if q.departed > len(q.waiters)/2 {
		q.tidy()
	}
	return err
}

// closeIfEmpty ends a queue that nobody is in.
func (q *queue) closeIfEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.needed > 0 || len(q.bookings.list) > 0 {
		return false
	}
	q.state = closed
	q.queues.byKey.Delete(q.key)
	q.queues.count.Add(-1)
	return true
}

func (q *queue) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// The rest need q.mu.

// finish answers a waiter, unless it is gone.
func (q *queue) finish(w *waiter, err error) {
	if w.needsTokens() {
		q.needed -= w.Cost
	}
	if w.state != gone {
		w.state = gone
		w.done <- err
	}
}

// invalidate drops what the queue knew of the next tokens, and has it ask again.
func (q *queue) invalidate() {
	q.forecast = nil
	q.invalidations++
	q.nudge()
}

func (q *queue) tidy() {
	q.waiters = slices.DeleteFunc(q.waiters, func(w *waiter) bool { return !w.needsTokens() })
	q.departed = 0
}

// first returns the first waiter who needs tokens, or nil.
func (q *queue) first() *waiter {
	for ; len(q.waiters) > 0; q.waiters = q.waiters[1:] {
		if q.waiters[0].needsTokens() {
			return q.waiters[0]
		}
	}
	return nil
}

// rejectIfLate fails w if it is known to miss its deadline behind so many tokens, and reports
// whether it did.
func (q *queue) rejectIfLate(w *waiter, ahead int64, now time.Duration) bool {
	f := q.forecast
	if f == nil || w.Deadline == local.Never || q.policy != w.policy() {
		return false
	}
	l, wait := f.limit, f.notBefore-now
	switch {
	case ahead == 0:
	case l.Kind.IsBucket(): // the first waiter empties it at notBefore
		wait += min(l.Refill(ahead-q.first().Cost+min(w.Cost, l.Burst)), local.Century/2).Duration()
	case l.Per > 0: // those ahead fill whole windows
		wait += time.Duration(min((ahead+w.Cost-1)/l.N, int64(local.Century/2/l.Per))) * l.Per.Duration()
	}
	if wait <= w.Deadline-now {
		return false
	}
	q.finish(w, LateError{wait})
	return true
}
