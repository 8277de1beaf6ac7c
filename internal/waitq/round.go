package waitq

import (
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/local"
)

// maxTurns is the most callers that a queue asks for at once.
const maxTurns = 128

// Attempt is what came of a [Taker]'s Take.
type Attempt struct {
	Passed   bool
	Refusal  error     // set if waiting would not help
	Findings []Finding // by need
}

// Finding is what an attempt has learnt of one need.
type Finding struct {
	Obstacle Obstacle
	Retry    time.Duration // if there is an obstacle
	Free     int64         // what is left for others, if the attempt passed
	// Watch is set if the obstacle may go before Retry. It may call resume when it has.
	Watch func(resume func())
	// Answer has a Grant if the need was asked for as waiters.
	Answer
}

// Obstacle is what keeps a need from being met.
type Obstacle uint8

// The obstacles.
const (
	NoObstacle  Obstacle = iota
	NoTokens             // until a time that the record knows
	NoSlot               // until somebody releases one
	NotThisLane          // the key may well admit others, such as another tenant
)

// round is the attempts that a queue makes at once, for the lanes at its front. The first is
// as a rule the only one. Others go with it while the last round left enough for them.
type round struct {
	*batch
	turns []*turn
}

type turn struct {
	lane     *lane
	caller   *caller
	waiters  []*local.Waiters // by need
	borrowed []*queue         // the others whose places on wait lists it asks from
	yieldsTo int              // the need whose queue has somebody ahead of it, or aside
	Attempt
}

// place returns the way to the wait list on which the round may have left the queue, or nil.
func (r *round) place() Grant {
	for _, t := range r.turns {
		for i, f := range t.Findings {
			if f.Grant != nil && t.waiters[i] == &r.request && !t.Passed {
				return f.Grant
			}
		}
	}
	return nil
}

func (q *queue) isLedByLane() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.first()
	return first != nil && first.lane != nil
}

// askForLanes returns the next round with its outcomes, or nil unless a lane is first.
func (q *queue) askForLanes() (r *round) {
	if !q.isLedByLane() {
		return nil
	}
	q.queues.inTurn(func() {
		if r = q.nextRound(); r == nil {
			return
		}
		var attempts sync.WaitGroup
		for _, t := range r.turns {
			if t.yieldsTo == aside {
				attempts.Go(func() { t.Attempt = t.caller.Taker.Take(t.waiters) })
			}
		}
		attempts.Wait()
	})
	return r
}

func (q *queue) nextRound() *round {
	q.queues.lanes.mu.Lock()
	defer q.queues.lanes.mu.Unlock()
	r := q.pickTurns()
	if r == nil {
		return nil
	}
	for i, t := range r.turns {
		t.lane.asking = true
		t.waiters, t.yieldsTo = make([]*local.Waiters, len(t.caller.Needs)), aside
		for need := 0; t.lane.need != aside && need < len(t.waiters); need++ {
			t.waiters[need] = new(t.asWaiters(need, "")) // one denial from memory would hide the others
		}
		q.lookAround(t)
		if i == 0 && t.lane.need != aside {
			r.request = t.asWaiters(t.lane.need, q.id)
			r.request.Total, r.request.Recheck = min(t.lane.totals[t.lane.need], local.MaxUsage), micros(r.recheck)
			r.request.Patience = micros(max(t.caller.Deadline-r.sent, 0))
			if r.limit.Kind == local.Concurrency { // a slot may be free long before it expires
				r.request.Patience = local.Century
			}
			t.waiters[t.lane.need] = &r.request
		}
	}
	return r
}

// asWaiters asks the record for one of the turn's needs, from a queue's place on its wait list
// unless queue is empty.
func (t *turn) asWaiters(need int, queue string) local.Waiters {
	cost := t.caller.Needs[need].Cost
	w := local.Waiters{Runs: []local.Run{{Cost: cost, Count: 1}}, Total: cost}
	if queue != "" {
		w.ID = local.WaiterID(queue, t.caller.Priority)
	}
	return w
}

// lookAround has a turn yield to anybody who is ahead of it in the queue of another of its keys.
// If it has just left such a queue, it asks from that one's place: were it refused for what is kept
// there for those behind it, it would go back and forth for ever.
func (q *queue) lookAround(t *turn) {
	for i, need := range t.caller.Needs {
		other := q.queues.find(need.Key)
		switch {
		case other == nil || other == q:
		case other.hasAhead(t.caller.rank):
			t.yieldsTo = i
			return
		case slices.Contains(t.lane.left, i):
			t.waiters[i], t.borrowed = new(t.asWaiters(i, other.id)), append(t.borrowed, other)
		}
	}
}

func (q *queue) hasAhead(r rank) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.first()
	return first != nil && first.rank.before(r)
}

// candidate is the next caller of a lane that a round could take.
type candidate struct {
	lane   *lane
	caller *caller
	rank   rank
}

// pickTurns begins a round, which has no turns if the first lane is paused. It takes q.mu.
func (q *queue) pickTurns() *round {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.first()
	if first == nil || first.lane == nil {
		return nil
	}
	r, room := &round{batch: q.newBatch(first)}, q.room
	q.room = nil
	if first.lane.need == aside && r.sent < first.lane.pausedUntil {
		return r
	}

	var candidates []candidate
	var end *waiter // the first who cannot be in the round
	for _, w := range q.waiters {
		if w.needsTokens() && (w.lane == nil || len(candidates) == maxTurns) {
			end = w
			break
		}
		if w.lane != nil {
			candidates = append(candidates, candidate{w.lane, w.lane.first(), w.rank})
		}
	}
	for next := &candidates[0]; next != nil && (room.take(next.caller.Needs) || r.turns == nil); {
		r.turns = append(r.turns, &turn{lane: next.lane, caller: next.caller})
		next.advance()
		if next = best(candidates); len(r.turns) == maxTurns || next != nil && end != nil && !next.rank.before(end.rank) {
			break
		}
	}
	return r
}

func (c *candidate) advance() {
	if c.caller = callerAt(c.caller.element.Next()); c.caller != nil {
		c.rank.ticket = c.caller.rank.ticket
		c.rank.finish += c.caller.span()
	}
}

func best(candidates []candidate) (found *candidate) {
	for i := range candidates {
		if c := &candidates[i]; c.caller != nil && (found == nil || c.rank.before(found.rank)) {
			found = c
		}
	}
	return found
}

// room is what the last round left of its keys. It is nil unless all of that round passed.
type room map[local.Key]int64

// take reports whether there is room for some needs, and takes it. A key of which nothing is
// known has room for one caller.
func (r room) take(needs []Need) (fits bool) {
	if r == nil {
		return false
	}
	fits = true
	for _, need := range needs {
		free, known := r[need.Key]
		fits = fits && (!known || need.Cost <= free)
		r[need.Key] = free - need.Cost
	}
	return fits
}

func (r *round) room() room {
	left := room{}
	for _, t := range r.turns {
		if !t.Passed {
			return nil
		}
		for i, need := range t.caller.Needs {
			if free, known := left[need.Key]; !known || t.Findings[i].Free < free {
				left[need.Key] = t.Findings[i].Free
			}
		}
	}
	return left
}

// serveRound answers a round's callers, seats their lanes anew, and returns how long the queue
// should sleep.
func (q *queue) serveRound(r *round) (pause time.Duration) {
	qs := q.queues
	qs.lanes.mu.Lock()
	defer qs.lanes.mu.Unlock()
	now := qs.Clock.Now()
	if len(r.turns) == 0 {
		return q.pausedFor(now)
	}
	q.room = r.room()
	for _, t := range r.turns {
		t.conclude()
	}
	head := r.turns[0]
	stays := false
	for _, t := range r.turns {
		l := t.lane
		if waits := t.caller.element != nil; !waits || !l.asking {
			continue
		}
		next := t.nextNeed(qs, now)
		if next != l.need {
			l.left = append(l.left, l.need)
		} else if t == head && next != aside {
			stays = true
		}
		l.asking = false
		qs.seat(l, next)
		if next == aside || l.queue.hasAhead(t.caller.rank) {
			l.left = nil
		}
	}
	for _, t := range r.turns {
		if l := t.lane; l.asking { // all its callers in the round are gone
			l.asking, l.left = false, nil
			qs.seat(l, l.need)
		}
	}
	if !stays || len(r.turns) > 1 {
		return 0
	}
	head.lane.left = nil
	return q.sleepAfter(r, now)
}

// pausedFor is what is left of the pause of a lane in its own queue.
func (q *queue) pausedFor(now time.Duration) time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first := q.first(); first != nil {
		return first.lane.pausedUntil - now
	}
	return 0
}

// conclude answers the turn's caller, if its wait is over.
func (t *turn) conclude() {
	for _, other := range t.borrowed { // it may have lost its place
		other.nudge()
	}
	switch hasLeft := t.caller.element == nil; {
	case hasLeft && t.Passed:
		go t.caller.Taker.Cancel() // it may wait for Redis
	case !hasLeft && (t.Passed || t.Refusal != nil):
		t.lane.finish(t.caller, t.Refusal)
	}
}

// nextNeed returns the need that a caller who has not passed should wait for. If it is to wait
// aside, it pauses the lane, or fails the caller.
func (t *turn) nextNeed(qs *Queues, now time.Duration) int {
	l, patience := t.lane, t.caller.Deadline-now
	if t.yieldsTo != aside {
		return t.yieldsTo
	}
	// A full key of slots comes before tokens: waiting for those would keep them from others
	// for nothing. But tokens that come too late end the wait.
	urgency := func(i int) time.Duration {
		switch f := &t.Findings[i]; {
		case f.Obstacle == NoObstacle:
			return -1
		case f.Obstacle == NotThisLane:
			return local.Never
		case slices.Contains(l.left, i): // it goes back only if it lacks nothing else
			return 0
		case f.Obstacle == NoSlot:
			return local.Never - 2
		case f.Retry > patience:
			return local.Never - 1
		default:
			return max(f.Retry, 1)
		}
	}
	worst := max(l.need, 0)
	for i := range t.Findings {
		if urgency(i) > urgency(worst) {
			worst = i
		}
	}
	f := &t.Findings[worst]
	if f.Obstacle != NotThisLane {
		return worst
	}
	if f.Watch == nil && f.Retry > max(patience, recheckAfter) { // a shorter one may be a guess
		l.finish(t.caller, NeedError{worst, LateError{f.Retry}})
		return aside
	}
	l.pausedUntil = now + min(max(f.Retry, time.Millisecond), recheckAfter)
	if f.Watch != nil {
		f.Watch(func() { qs.resume(l) })
	}
	return aside
}

// resume ends the pause of a lane, if it is in its own queue.
func (qs *Queues) resume(l *lane) {
	qs.lanes.mu.Lock()
	l.pausedUntil = 0
	qs.lanes.mu.Unlock()
	qs.Invalidate(l.own)
}

// sleepAfter follows a round whose only caller was refused by the queue's own key. It fails those
// who cannot wait as long as they must, and returns how long the queue should sleep.
func (q *queue) sleepAfter(r *round, now time.Duration) time.Duration {
	head := r.turns[0]
	f := &head.Findings[head.lane.need]
	r.Answer = f.Answer
	reply, wait := &f.Reply, f.Reply.Retry.Duration()
	// Another node's waiter may be about to take a free slot or to leave it, and a share's slots
	// are released without a word.
	slotInDoubt := f.Obstacle == NoSlot && (reply.Left > 0 || q.queues.Fleet != nil && f.Announced == 0)
	uncertain := reply.Status == local.Open && reply.Uncertain() > 0 || slotInDoubt
	if uncertain {
		wait = min(wait, uncertainRecheck)
	}

	q.mu.Lock()
	if q.invalidations != r.invalidations {
		q.mu.Unlock()
		return 0
	}
	if !uncertain && f.Obstacle == NoTokens {
		q.forecast = &forecast{r.limit, now + wait}
	}
	changed, pause := q.rejectCallers(r.batch, now), q.pause(r.batch, wait)
	q.turnAway(r.batch)
	q.mu.Unlock()
	for _, l := range changed {
		q.queues.seat(l, l.need)
	}
	if slices.Contains(changed, head.lane) { // it may have had too little patience for a place
		return 0
	}
	return pause
}

// turnAwayCallers is turnAway for the lanes that are seated behind a batch. It takes the locks.
func (q *queue) turnAwayCallers(b *batch) {
	if !b.tellsRoom() || !q.hasSeats() { // all of the node's queues share the lanes' mutex
		return
	}
	q.queues.lanes.mu.Lock()
	defer q.queues.lanes.mu.Unlock()
	q.mu.Lock()
	changed := q.rejectCallers(b, q.queues.Clock.Now())
	q.mu.Unlock()
	for _, l := range changed {
		q.queues.seat(l, l.need)
	}
}

// hasSeats reports whether any lane is seated here. It takes q.mu.
func (q *queue) hasSeats() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.seated > 0
}

// rejectCallers fails those in the queue's lanes who are late, or for whom a leaky bucket has no
// room. It returns the lanes that have lost their first. It needs q.mu.
func (q *queue) rejectCallers(b *batch, now time.Duration) (changed []*lane) {
	taken := q.roomTaken()
	for _, w := range q.waiters {
		l := w.lane
		if l == nil {
			continue
		}
		first := l.first()
		var ahead int64
		for c := first; c != nil; {
			next, err := callerAt(c.element.Next()), q.lateness(l, c, ahead, now)
			cost, needsRoom := c.Needs[l.need].Cost, b.tellsRoom() && !c.hasRoom
			switch {
			case needsRoom && taken >= b.Reply.QueueRoom:
				l.finish(c, NeedError{l.need, ErrQueueFull})
			case err != nil:
				l.finish(c, err)
			case needsRoom:
				l.giveRoom(c)
				taken += cost
				ahead += cost
			default:
				ahead += cost
			}
			c = next
		}
		if l.first() != first {
			changed = append(changed, l)
		}
	}
	return changed
}
