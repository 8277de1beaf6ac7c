package waitq

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// waiter is a caller of Wait, or the seat of a lane. Its queue's mutex guards it.
type waiter struct {
	Waiter
	rank    rank
	arrival int // its number among those who have joined the queue
	since   time.Duration
	state   waiterState
	done    chan error

	lane     *lane         // if it stands for that lane's first caller
	laneRoom *atomic.Int64 // that lane's roomTaken, for this key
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
	room   room // only its goroutine uses it

	mu       sync.Mutex
	state    queueState
	waiters  []*waiter // in order; some may no longer need tokens
	needed   int64     // the cost of those that do
	seated   int64     // the part of it that is the seats' of lanes
	arrivals int       // since it was created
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

// wait is the least that a cost must wait, behind so many tokens and a first waiter of some cost.
func (f *forecast) wait(first, ahead, cost int64, now time.Duration) time.Duration {
	l, wait := f.limit, f.notBefore-now
	switch {
	case ahead == 0:
	case l.Kind.IsBucket(): // the first waiter empties it at notBefore
		wait += min(l.Refill(max(ahead-first+min(cost, l.Burst), 0)), local.Century/2).Duration()
	case l.Per > 0: // those ahead fill whole windows
		wait += time.Duration(min((ahead+cost-1)/l.N, int64(local.Century/2/l.Per))) * l.Per.Duration()
	}
	return wait
}

// add puts w in the queue. It reports false if the queue has closed.
func (q *queue) add(w *waiter) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.start() {
		return false
	}
	if w.Refused {
		q.short.Store(true)
	}
	q.arrivals++
	w.arrival = q.arrivals
	q.insert(w)
	if q.first() == w {
		q.invalidate()
	} else if limit, _ := w.Source.Policy(); limit.Kind == local.LeakyBucket { // it must soon learn whether there is room
		q.nudge()
	}
	if q.rejectIfLate(w, q.needed-q.seated-w.Cost, w.since) {
		q.depart()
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
	q.depart()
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

// start sees to it that the queue is being served. It reports false if it has closed.
func (q *queue) start() bool {
	if q.state == created {
		q.state = serving
		q.queues.count.Add(1)
		go q.serve()
	}
	return q.state == serving
}

// depart notes that a waiter in the list is gone.
func (q *queue) depart() {
	q.departed++
	if q.departed > len(q.waiters)/2 {
		q.tidy()
	}
}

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
	wait := q.leastWait(w.Source, ahead, w.Cost, now)
	if w.Deadline == local.Never || wait <= max(w.Deadline-now, 0) {
		return false
	}
	q.finish(w, LateError{wait})
	return true
}

// leastWait is how long a cost from a source is known to have to wait behind so many tokens,
// or zero. Lanes that are ahead do not count, since they may turn out to lack something else.
func (q *queue) leastWait(source Source, ahead, cost int64, now time.Duration) time.Duration {
	first := q.first()
	if _, policy := source.Policy(); q.forecast == nil || first == nil || q.policy != policy {
		return 0
	}
	return q.forecast.wait(first.Cost, ahead, cost, now)
}

// insert puts w behind all whom it does not outrank.
func (q *queue) insert(w *waiter) {
	i := len(q.waiters)
	for i > 0 && w.rank.before(q.waiters[i-1].rank) {
		i--
	}
	q.waiters = slices.Insert(q.waiters, i, w)
	q.needed += w.Cost
}
