package allot

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

// unbookBatch is how many bookings are returned in one round trip. It is small
// enough to stay in one pipeline, and so in order.
const unbookBatch = 128

// booking is a bucket's tokens, taken before they have come back, for one waiter.
type booking struct {
	claim   *claim // that took them
	cost    int64
	waiter  *waiter       // who may have left
	due     time.Duration // when they may be spent
	soonest time.Duration // when the record may have had them fall due
	stamp   local.Micros  // the same on the record's clock
	timer   *time.Timer
}

func (b *booking) vacant() bool { return b.waiter == nil || b.waiter.over }

func (b *booking) assign(w *waiter) { b.waiter, w.booked = w, true }

// admit hands what a round was granted to its first waiters.
func (n *line) admit(r *round, now time.Duration) {
	fleet, waiters := int64(1), r.waiters
	if r.grantor == byShare {
		fleet = r.rule.lim.link.fleet.Size()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	var unclaimed int64
	for behind := r.reply.Granted * r.cost; behind > 0; {
		for !r.lumped && len(waiters) > 0 && waiters[0].over {
			waiters = waiters[1:]
		}
		var w *waiter
		cost := r.cost
		if len(waiters) > 0 {
			w, waiters, cost = waiters[0], waiters[1:], waiters[0].cost
		}
		if w != nil && !w.over {
			n.queued, w.source = n.queued-cost, r.decision.Source
		} else {
			w = nil
		}
		// The reply tells when the last tokens fall due; the others do so a refill earlier.
		var wait local.Micros
		if behind -= cost; r.reply.Wait > 0 {
			wait = max(r.reply.Wait-r.spec.Refill(behind*fleet), 0)
		}
		switch {
		case wait > 0:
			n.book(&booking{claim: r.claim, cost: cost, due: now + wait.Duration(), soonest: r.sent + wait.Duration(), stamp: r.reply.Now + wait}, w, wait.Duration())
		case w != nil:
			w.finish(nil)
		default:
			unclaimed += cost
		}
	}
	c := r.claim
	if unclaimed > 0 && !c.spec.Kind.IsBucket() && c.grantor != nobody { // see question.returnLate
		if c.grantor != byRedis {
			unclaimed = c.refundInMemory(now, unclaimed)
		}
		if unclaimed > 0 {
			c.rule.lim.background.Post(c.name(), c.refund(unclaimed))
		}
	}
}

func (n *line) book(b *booking, w *waiter, wait time.Duration) {
	if w != nil {
		b.assign(w)
	} else {
		n.vacancies = true
		n.nudge()
	}
	n.booked = append(n.booked, b)
	b.timer = time.AfterFunc(wait, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		switch i := slices.Index(n.booked, b); {
		case i < 0:
			return
		case i == 0:
			n.booked = n.booked[1:]
		default:
			n.booked = slices.Delete(n.booked, i, i+1)
		}
		if b.waiter != nil {
			b.waiter.finish(nil)
		}
		if len(n.booked) == 0 && n.queued == 0 {
			n.nudge()
		}
	})
}

// closeRanks moves waiters up into the bookings of those who have left, and returns
// the bookings at the end that nobody needs, the latest first. Only those can be
// given back: see local.Unbook.
func (n *line) closeRanks() (spare []*booking) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.vacancies {
		return nil
	}
	n.vacancies = false

	type class struct {
		cost  int64
		limit local.Limit
	}
	vacant := map[class][]*booking{}
	moveUp := func(w *waiter, k class) bool {
		if len(vacant[k]) == 0 || vacant[k][0].due > w.deadline || vacant[k][0].soonest < w.since {
			return false
		}
		vacant[k][0].assign(w)
		vacant[k] = vacant[k][1:]
		return true
	}
	for _, b := range n.booked {
		if k := (class{b.cost, b.claim.spec}); b.vacant() || moveUp(b.waiter, k) {
			b.waiter, vacant[k] = nil, append(vacant[k], b)
		}
	}
	for _, w := range n.queue {
		if !w.served() && moveUp(w, class{w.cost, w.rule.plan.Load().spec}) {
			n.queued -= w.cost
		}
	}

	for len(n.booked) > 0 && n.booked[len(n.booked)-1].vacant() {
		last := n.booked[len(n.booked)-1]
		last.timer.Stop()
		n.booked, spare = n.booked[:len(n.booked)-1], append(spare, last)
	}
	return spare
}

// unbook gives bookings back to where they came from. The line asks for nothing
// meanwhile, or it would book behind them.
func (l *Limiter) unbook(spare []*booking) {
	for batch := range slices.Chunk(spare, unbookBatch) {
		now := l.clock.Now()
		var asked *claim
		var requests []local.Request
		for _, b := range batch {
			c := b.claim
			switch q := (local.Request{Op: local.Unbook, Limit: &c.spec, Cost: b.cost, Stamp: b.stamp}); c.grantor {
			case byTable:
				c.applyAlone(now, q)
			case byShare:
				c.applyShare(now, q)
			default:
				asked, requests = c, append(requests, q)
			}
		}
		if asked != nil {
			patience, last := l.newPatience(context.Background(), now), len(requests)-1
			asked.send(now, requests[last], requests[:last]...)
			_, _ = asked.receive(&patience) // at worst the bookings drain unused
			asked.doubt()
		}
	}
}
