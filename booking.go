package allot

import (
	"slices"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// booking is a bucket's tokens, taken before they have come back, for one waiter.
type booking struct {
	claim  *claim // that took them
	waiter *waiter
	stamp  local.Micros // when they fall due, on the record's clock
	timer  *time.Timer
}

// admit hands the requests that a reply granted to the first of batch.
func (n *line) admit(c *claim, batch []*waiter, reply *local.Reply, now time.Duration) {
	price := c.cost
	if c.grantor == byShare {
		price *= c.rule.lim.link.fleet.Size()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	var unclaimed int64
	for i := range reply.Granted {
		// The reply tells when the last falls due; each one before it does a refill earlier.
		var wait local.Micros
		if reply.Wait > 0 {
			wait = max(reply.Wait-c.spec.Refill((reply.Granted-1-i)*price), 0)
		}
		for len(batch) > 0 && batch[0].over {
			batch = batch[1:]
		}
		switch {
		case len(batch) == 0 && wait > 0:
			n.unbook = append(n.unbook, unbooking(c, reply.Now+wait))
		case len(batch) == 0:
			unclaimed += c.cost
		default:
			n.queued -= c.cost
			n.book(&booking{claim: c, waiter: batch[0], stamp: reply.Now + wait}, wait.Duration())
			batch = batch[1:]
		}
	}
	n.sendUnbookings(c)
	if unclaimed > 0 && !c.spec.Kind.IsBucket() && c.grantor != nobody { // see question.returnLate
		if c.grantor != byRedis {
			unclaimed = c.refundInMemory(now, unclaimed)
		}
		if unclaimed > 0 {
			c.rule.lim.background.Post(c.name(), c.refund(unclaimed))
		}
	}
}

func (n *line) book(b *booking, wait time.Duration) {
	if wait == 0 {
		b.waiter.finish(nil)
		return
	}
	b.waiter.booking = b
	n.booked = append(n.booked, b)
	b.timer = time.AfterFunc(wait, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.strike(b) {
			b.waiter.finish(nil)
		}
	})
}

// strike takes b off the list, if it is on it. It is usually at one end.
func (n *line) strike(b *booking) bool {
	switch last := len(n.booked) - 1; {
	case last >= 0 && n.booked[0] == b:
		n.booked = n.booked[1:]
	case last >= 0 && n.booked[last] == b:
		n.booked = n.booked[:last]
	default:
		i := slices.Index(n.booked, b)
		if i < 0 {
			return false
		}
		n.booked = slices.Delete(n.booked, i, i+1)
	}
	if len(n.booked) == 0 && n.queued == 0 {
		n.nudge()
	}
	return true
}

// cancel gives back the tokens of a waiter who has left. Only a bucket's last booking
// can be returned, so the last waiter here moves up, and its booking goes back instead.
func (n *line) cancel(b *booking) {
	if last := n.booked[len(n.booked)-1]; last.claim.cost == b.claim.cost && last.claim.same(b.claim.plan) {
		b.waiter, last.waiter.booking = last.waiter, b
		b = last
	}
	b.timer.Stop()
	n.strike(b)
	n.unbook = append(n.unbook, unbooking(b.claim, b.stamp))
	n.sendUnbookings(b.claim)
}

func unbooking(c *claim, stamp local.Micros) local.Request {
	return local.Request{Op: local.Unbook, Limit: &c.spec, Cost: c.cost, Stamp: stamp}
}

// sendUnbookings returns bookings, the latest first, to where c's tokens came from.
// One batch is under way at a time, because two could overtake each other.
func (n *line) sendUnbookings(c *claim) {
	if len(n.unbook) == 0 || n.sending {
		return
	}
	slices.SortFunc(n.unbook, func(a, b local.Request) int { return int(b.Stamp - a.Stamp) })
	now := c.rule.lim.clock.Now()
	if c.grantor != byRedis {
		for _, q := range n.unbook {
			if c.grantor == byShare {
				c.applyShare(now, q)
			} else {
				c.applyAlone(now, q)
			}
		}
		n.unbook = nil
		return
	}

	calls := make([]*remote.Call, min(len(n.unbook), 128))
	for i := range calls {
		calls[i] = &remote.Call{Key: c.name(), Request: n.unbook[i], Done: func(*remote.Call) {}}
	}
	calls[len(calls)-1].Done = func(*remote.Call) {
		c.doubt()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.sending = false
		n.sendUnbookings(c)
	}
	if _, err := c.server().send(calls...); err != nil {
		n.unbook = nil // they will have drained by the time the server is back
		return
	}
	n.unbook, n.sending = n.unbook[len(calls):], true
}
