package waitq

import (
	"time"

	"github.com/allot/allot/local"
)

// bookings is a queue's tokens that were taken from a bucket before they had come back.
type bookings struct {
	list    []*booking  // in the order that they fall due, which is that of their waiters
	timer   *time.Timer // for the first
	vacated bool        // whether a waiter with a booking has left
}

type booking struct {
	class
	grant   Grant
	waiter  *waiter       // nil or gone if it is vacant
	due     time.Duration // when its tokens may be spent
	soonest time.Duration // when the record may have had them fall due
	stamp   local.Micros  // the same on the record's clock
}

// class is what makes one booking as good as another to a waiter.
type class struct {
	cost   int64
	policy uint64
}

func (b *booking) vacant() bool { return b.waiter == nil || b.waiter.state == gone }

// The methods of queue here need q.mu, unless they say otherwise.

func (q *queue) assign(b *booking, w *waiter) {
	if w.needsTokens() {
		q.needed -= w.Cost
	}
	b.waiter, w.state = w, booked
}

// admit hands what a batch was granted to its first waiters. It returns the tokens of those
// who have left and have no booking to pass on.
func (q *queue) admit(b *batch, served []*waiter, now time.Duration) (unused int64) {
	waits := dueTimes(b, served)
	for i, w := range served {
		wait := waits[i].Duration()
		switch {
		case wait > 0 || len(q.bookings.list) > 0:
			q.book(b, w, &booking{
				class: class{w.Cost, b.policy}, grant: b.Grant, due: now + wait, soonest: b.sent + wait, stamp: b.Reply.Now + waits[i],
			})
		case w.state == gone:
			unused += w.Cost
		default:
			b.Grant.Served(w.Cost)
			q.finish(w, nil)
		}
	}
	return unused
}

// dueTimes returns how long each of the served waiters must still wait. The reply tells that
// of the last. Each other passes when the bucket has room for it, which is sooner by the time
// in which the tokens between the two come back.
func dueTimes(b *batch, served []*waiter) []local.Micros {
	waits := make([]local.Micros, len(served))
	if b.Reply.Wait == 0 {
		return waits
	}
	price := func(w *waiter) int64 { return b.Weight.Of(w.Cost) }
	room := func(w *waiter) int64 { return min(price(w), b.Limit.Burst) }
	last := len(served) - 1
	between := room(served[last])
	for i := last; i >= 0; i-- {
		if i < last {
			between += price(served[i])
		}
		waits[i] = max(b.Reply.Wait-b.Limit.Refill(between-room(served[i])), 0)
	}
	return waits
}

// book adds a booking for w. It stays behind the others even if the limit has been raised
// since they were made.
func (q *queue) book(b *batch, w *waiter, added *booking) {
	bs := &q.bookings
	if len(bs.list) > 0 {
		last := bs.list[len(bs.list)-1]
		added.due = max(added.due, last.due+b.limit.Refill(min(last.cost, added.cost)).Duration())
	} else {
		bs.timer = time.AfterFunc(added.due-q.queues.Clock.Now(), q.releaseDue)
	}
	bs.list = append(bs.list, added)
	if w.state == gone {
		bs.vacated = true
		q.nudge()
	} else {
		q.assign(added, w)
	}
}

// releaseDue lets the waiters pass whose bookings have fallen due. It takes the lock.
func (q *queue) releaseDue() {
	q.mu.Lock()
	defer q.mu.Unlock()
	bs, now := &q.bookings, q.queues.Clock.Now()
	for ; len(bs.list) > 0 && bs.list[0].due <= now; bs.list = bs.list[1:] {
		if first := bs.list[0]; !first.vacant() {
			first.grant.Served(first.cost)
			q.finish(first.waiter, nil)
		}
	}
	switch {
	case len(bs.list) > 0:
		bs.timer.Reset(bs.list[0].due - now)
	case q.needed == 0:
		q.nudge()
	}
}

// compactBookings moves waiters up into the bookings of those who have left, and returns
// the bookings at the end that nobody needs, the latest first. Only those can be
// given back: see local.Unbook. It takes the lock.
func (q *queue) compactBookings() (spare []*booking) {
	q.mu.Lock()
	defer q.mu.Unlock()
	bs := &q.bookings
	if !bs.vacated {
		return nil
	}
	bs.vacated = false

	vacant := map[class][]*booking{}
	moveUp := func(w *waiter, c class) bool {
		if len(vacant[c]) == 0 || vacant[c][0].due > w.Deadline || vacant[c][0].soonest < w.since {
			return false
		}
		q.assign(vacant[c][0], w)
		vacant[c] = vacant[c][1:]
		return true
	}
	for _, b := range bs.list {
		if b.vacant() || moveUp(b.waiter, b.class) {
			b.waiter = nil
			vacant[b.class] = append(vacant[b.class], b)
		}
	}
	for _, w := range q.waiters {
		if w.needsTokens() && w.lane == nil {
			moveUp(w, class{w.Cost, w.policy()})
		}
	}

	for len(bs.list) > 0 && bs.list[len(bs.list)-1].vacant() {
		last := len(bs.list) - 1
		bs.list, spare = bs.list[:last], append(spare, bs.list[last])
	}
	if len(bs.list) == 0 && bs.timer != nil {
		bs.timer.Stop()
	}
	return spare
}

// unbook gives bookings back to where they came from. The queue asks for nothing
// meanwhile, or it would book behind them.
func unbook(spare []*booking) {
	for i, b := range spare {
		b.grant.Unbook(b.cost, b.stamp, i == len(spare)-1)
	}
}
