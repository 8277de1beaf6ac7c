package waitq

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

const (
	// bookAhead is how early a bucket's tokens are booked. A booking is not revisited,
	// so this is also how long a waiter can miss a Block, and what a crash can waste.
	bookAhead = time.Second

	// recheckAfter is the longest that a queue relies on what Redis said, since another
	// node may refund or reset, and uncertainRecheck the same while tokens may come back.
	recheckAfter     = time.Second
	uncertainRecheck = 50 * time.Millisecond

	// With notices, and so many queues that the fleet would make more than fleetRechecks calls a
	// second, they ask less often.
	fleetRechecks  = 200
	longestRecheck = 10 * time.Minute

	// recheckJitter keeps one node from always being the first to ask.
	recheckJitter = 2 * time.Millisecond

	maxRuns = 256 // in one request
)

// batch is one request for the first waiters of a queue.
type batch struct {
	waiters       []*waiter // who share a policy
	policy        uint64
	limit         *local.Limit
	request       local.Waiters
	arrivals      int // the queue's, when it was sent: the request's total includes no later waiter
	invalidations int // the queue's, when it was sent
	sent          time.Duration
	recheck       time.Duration // the longest that the queue will sleep after it
	Answer
}

// serve asks for the waiters' tokens, and sleeps until there can be more.
func (q *queue) serve() {
	var listed Grant // where the queue may have a place on a wait list
	for {
		select {
		case <-q.wake: // what follows sees whatever it was about
		default:
		}
		unbook(q.compactBookings())
		pause := local.Never
		if round := q.askForLanes(); round != nil {
			pause, listed = q.serveRound(round), cmp.Or(round.place(), listed)
		} else if b := q.ask(); b != nil {
			pause, listed = q.serveBatch(b), nil
			q.turnAwayCallers(b)
			if b.Reply.Granted < int64(len(b.waiters)) {
				listed = b.Grant
			}
		} else if q.isLedByLane() { // it has just been seated
			pause = 0
		} else {
			if listed != nil {
				q.queues.inTurn(func() { listed.Dequeue(q.id) })
				listed = nil
			}
			if q.closeIfEmpty() {
				return
			}
		}
		q.sleep(pause)
	}
}

// ask returns the next batch with its answer, or nil.
func (q *queue) ask() (b *batch) {
	q.queues.inTurn(func() {
		if b = q.nextBatch(); b != nil {
			b.Answer = b.waiters[0].Source.Take(&b.request)
		}
	})
	return b
}

// recheck is how long a queue may go by an answer to a request that leaves now.
func (qs *Queues) recheck() time.Duration {
	switch {
	case qs.Fleet == nil:
		return local.Never
	case !qs.Fleet.HasNotices():
		return recheckAfter
	}
	fleetQueues := time.Duration(qs.count.Load()) * time.Duration(qs.Fleet.FleetSize())
	return min(max(fleetQueues*time.Second/fleetRechecks, recheckAfter), longestRecheck)
}

func (q *queue) sleep(d time.Duration) {
	if d <= 0 {
		return
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-q.wake:
	}
}

// nextBatch picks the first waiters that one request can serve: those who have the first's
// policy, and can wait as long for a booking. It returns nil if nobody needs tokens, or
// a lane is first.
func (q *queue) nextBatch() *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.first()
	if first == nil || first.lane != nil {
		q.forecast, q.reliesOnNotices = nil, false
		return nil
	}
	b := q.newBatch(first)
	now := b.sent
	patience := max(first.Deadline-now, 0)
	var ahead time.Duration
	if b.limit.Kind.IsBucket() {
		ahead = min(patience, bookAhead)
	}
	b.request = local.Waiters{ID: q.id, Total: min(q.needed, local.MaxUsage), BookAhead: micros(ahead), Patience: micros(patience), Recheck: micros(b.recheck)}

	runs := []local.Run{{Cost: first.Cost}}
	for _, w := range q.waiters {
		if !w.needsTokens() {
			continue
		}
		newRun := w.Cost != runs[len(runs)-1].Cost
		if w != first && (w.lane != nil || w.Deadline < now+ahead || w.policy() != b.policy || newRun && (len(runs) == maxRuns || w.Cost > b.limit.MaxCost())) {
			break
		}
		if newRun {
			runs = append(runs, local.Run{Cost: w.Cost})
		}
		runs[len(runs)-1].Count++
		b.waiters = append(b.waiters, w)
	}
	b.request.Runs = runs
	return b
}

// newBatch begins a request for the first waiter, and drops what the last one told. It needs q.mu.
func (q *queue) newBatch(first *waiter) *batch {
	b := &batch{invalidations: q.invalidations, sent: q.queues.Clock.Now(), arrivals: q.arrivals, recheck: q.queues.recheck()}
	b.limit, b.policy = first.Source.Policy()
	q.policy, q.forecast, q.reliesOnNotices = b.policy, nil, b.recheck > recheckAfter
	return b
}

func micros(d time.Duration) local.Micros {
	return min(local.Micros(d/time.Microsecond), local.Century)
}

// serveBatch acts on the answer to a batch, and returns how long the queue should sleep.
func (q *queue) serveBatch(b *batch) time.Duration {
	reply := &b.Reply
	served, rest := b.waiters[:reply.Granted], b.waiters[reply.Granted:]
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.queues.Clock.Now()
	q.short.Store(len(rest) > 0 || reply.Wait > 0 || len(q.bookings.list) > 0 || q.seated > 0)
	if unused := q.admit(b, served, now); unused > 0 {
		go b.Grant.Refund(unused) // it may wake this queue, and so needs the lock
	}
	q.turnAway(b)

	switch {
	case len(rest) == 0 && q.needed == 0, len(rest) == 0 && b.limit.Kind == local.LeakyBucket:
		return 0
	case len(rest) == 0: // let the next batch have enough to book
		return min(reply.Wait.Duration(), bookAhead) - bookAhead/2
	case b.Refusal != nil:
		for _, w := range rest {
			if w.Cost == rest[0].Cost {
				q.finish(w, b.Refusal)
			}
		}
		return 0
	}
	wait, uncertain := reply.Retry.Duration(), reply.Status == local.Open && reply.Uncertain() > 0
	if !q.expect(b, rest, now, uncertain) {
		return 0
	}
	switch {
	case uncertain:
		wait = min(wait, uncertainRecheck)
	case b.limit.Kind.IsBucket() && reply.Status == local.Open && wait > bookAhead:
		wait -= bookAhead / 2
	}
	return q.pause(b, wait)
}

// pause is how long to sleep after a batch whose tokens are due in wait: less if another node may
// free them sooner. It needs q.mu.
func (q *queue) pause(b *batch, wait time.Duration) time.Duration {
	if q.queues.Fleet == nil {
		return wait
	}
	recheck := b.recheck
	if recheck > 2*recheckAfter { // those that came together should not ask together again
		recheck = recheck/4 + q.queues.Clock.Jitter(recheck/2)
	}
	wait = min(wait, recheck, max(b.Announced, recheckAfter))
	if wait > recheckAfter {
		q.queues.Fleet.RelyOnNotices(wait)
	} else {
		q.reliesOnNotices = false
	}
	return wait + q.queues.Clock.Jitter(recheckJitter).Truncate(time.Microsecond)
}

// tellsRoom reports whether the batch's reply says how much room a leaky bucket's queue has.
func (b *batch) tellsRoom() bool {
	return b.limit.Kind == local.LeakyBucket && b.Reply.Status == local.Open && b.Refusal == nil
}

// turnAway fails the waiters of a batch's time that a leaky bucket's queue has no room for.
func (q *queue) turnAway(b *batch) {
	if !b.tellsRoom() {
		return
	}
	taken := q.roomTaken()
	for _, w := range q.waiters {
		switch {
		case w.state != arrived || w.arrival > b.arrivals:
		case taken >= b.Reply.QueueRoom:
			q.finish(w, ErrQueueFull)
		default:
			w.state = queued
			taken += w.Cost
		}
	}
}

// roomTaken is the cost of the waiters who have a place in a leaky bucket's queue. They keep it
// even if a later one is ranked ahead of them.
func (q *queue) roomTaken() (cost int64) {
	for _, w := range q.waiters {
		if w.lane != nil {
			cost += w.laneRoom.Load()
		} else if w.state == queued {
			cost += w.Cost
		}
	}
	return cost
}

// expect notes when the first waiter can pass and, if that is sure, fails those who cannot
// wait so long. It reports false if the batch's reply is no longer about the first.
func (q *queue) expect(b *batch, rest []*waiter, now time.Duration, uncertain bool) bool {
	q.tidy()
	first := q.first()
	if q.invalidations != b.invalidations || !slices.Contains(rest, first) || first.Cost != rest[0].Cost {
		return false
	}
	if uncertain {
		return true
	}
	q.forecast = &forecast{b.limit, now + b.Reply.Retry.Duration()}
	var ahead int64
	for _, w := range q.waiters {
		switch {
		case w.lane != nil:
		case !q.rejectIfLate(w, ahead, now):
			ahead += w.Cost
		case w == first:
			return false
		}
	}
	return true
}
