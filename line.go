package allot

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// line is a node's waiters for one key. One goroutine asks for all of them, in rounds.
type line struct {
	counters *counters
	id       local.Key
	key      string
	wake     chan struct{}
	short    atomic.Bool // whether they wait for tokens, and not just for a reply

	mu        sync.Mutex
	queue     []*waiter // in order; some may have been served
	queued    int64     // the cost of those that have not
	departed  int       // since the queue was last tidied
	booked    []*booking
	vacancies bool // whether a waiter with a booking has left

	// While the line sleeps: the first in it cannot pass before notBefore, under plan.
	plan      *plan
	notBefore time.Duration
	doubts    int // how often that has been dropped
}

func (n *line) add(w *waiter) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.queued == 0 {
		n.reconsider()
	}
	if !n.hopeless(w, n.queued, n.counters.lim.clock.Now()) {
		n.queue, n.queued = append(n.queue, w), n.queued+w.cost
	}
}

// leave takes w out of the line and returns err, unless w has been answered after all.
func (n *line) leave(w *waiter, err error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w.over {
		return <-w.done
	}
	wasFirst := w == n.first()
	if w.over = true; w.booked {
		n.vacancies = true
		n.reconsider()
		return err
	}
	n.queued -= w.cost
	if next := n.first(); next == nil || wasFirst && (next.cost != w.cost || !next.rule.plan.Load().same(w.rule.plan.Load())) {
		n.reconsider()
	}
	if n.departed++; n.departed > len(n.queue)/2 {
		n.tidy()
	}
	return err
}

// dismiss answers those of waiters who are still in the queue.
func (n *line) dismiss(waiters []*waiter, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, w := range waiters {
		if !w.served() {
			n.queued -= w.cost
			w.finish(err)
		}
	}
}

func (n *line) nudge() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

// The rest need n.mu.

// reconsider drops what the line knew of the next tokens, and has it ask again.
func (n *line) reconsider() {
	n.plan = nil
	n.doubts++
	n.nudge()
}

func (n *line) tidy() { n.queue, n.departed = slices.DeleteFunc(n.queue, (*waiter).served), 0 }

func (n *line) first() *waiter {
	for ; len(n.queue) > 0; n.queue = n.queue[1:] {
		if !n.queue[0].served() {
			return n.queue[0]
		}
	}
	return nil
}

// hopeless fails w if it is known to miss its deadline behind so many tokens.
func (n *line) hopeless(w *waiter, ahead int64, now time.Duration) bool {
	if n.plan == nil || w.deadline == Never || !n.plan.same(w.rule.plan.Load()) {
		return false
	}
	l, wait := &n.plan.spec, n.notBefore-now
	switch {
	case ahead == 0:
	case l.Kind.IsBucket(): // the first in line empties it at notBefore
		wait += min(l.Refill(ahead-n.first().cost+min(w.cost, l.Burst)), local.Century/2).Duration()
	case l.Per > 0: // those ahead fill whole windows
		wait += time.Duration(min((ahead+w.cost-1)/l.N, int64(local.Century/2/l.Per))) * l.Per.Duration()
	}
	if wait > w.deadline-now {
		w.finish(w.rule.tooLate(wait))
	}
	return w.over
}
