package allot

import (
	"time"

	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// grant is the tokens of a request, and the only way to commit, return or correct them.
type grant struct {
	local.Target // the record that the request went to
	rule         *ruleState
	policy       *policy
	key          string  // the caller's, in a reservation
	hot          *hotKey // if that record was hot on this node

	origin    origin
	tentative bool // whether Redis is waiting to hear that it stands
	cost      int64
	member    string
	stamp     local.Micros  // when it was granted, on Redis's clock
	shareTime local.Micros  // the same on the clock of a share, if that is its origin
	sharedAt  time.Duration // and on the node's
	receipt   local.Receipt // if it is a lease
	slot      *leasesync.Slot
	account   *fair.Account   // of its tenant, if its key has a gate
	part      *local.HoldArgs // if it is for a hold
}

// origin is where a grant's tokens were counted.
type origin uint8

const (
	nowhere   origin = iota // they were denied, are not counted, or have been settled
	fromTable               // of a limiter without Redis
	fromLease
	fromRedis
	fromOverdraft
	fromShare
)

// tableLimit is the grant's limit for use in memory, where a slot needs no renewal.
func (g *grant) tableLimit() *local.Limit {
	if g.Limit.Kind == local.Concurrency {
		return g.policy.lastingSlots
	}
	return g.Limit
}

// commit makes a result's grant final. A slot is kept alive in Redis from now on, and counts
// against the node's share should Redis go away.
func (res *result) commit() {
	g, l := &res.grant, res.rule.lim
	if g.tentative {
		g.tentative = false
		l.send(g.Target, local.Request{Op: local.Confirm, Cost: g.cost}, bestEffort)
	}
	if g.Limit.Kind != local.Concurrency || l.link == nil {
		return
	}
	g.slot = &leasesync.Slot{Target: g.Target, Member: g.member, Stamp: g.stamp}
	var taken *leasesync.SlotWrite
	if g.origin == fromRedis {
		g.applyShare(&local.Request{Op: local.Charge, Cost: 1, Member: g.member}, l.clock.Read(), nil)
		step := &res.pending.Steps[res.step]
		taken = &leasesync.SlotWrite{Sent: res.pending.Sent, Long: step.Request.GrantsLongSlot(step.Reply.Now)}
	}
	l.slots.Hold(g.slot, taken)
}

// giveBack returns n of the tokens to where they came from, or frees the slot. If Redis must
// hear of that, it returns the change that tells it.
func (g *grant) giveBack(n int64) *sentChange {
	if g.origin == nowhere || g.Limit.Kind == local.ApproxDistinct {
		return nil
	}
	g.account.Correct(-n)
	l := g.rule.lim
	q := local.Request{Op: local.Refund, Limit: g.tableLimit(), Cost: n, Taken: g.cost, Member: g.member, Stamp: g.stamp, Tentative: g.tentative, Hold: g.part}
	switch {
	case g.Limit.Kind == local.Concurrency:
		return g.freeSlot(q)
	case g.origin == fromLease:
		if g.hot.GiveBack(g.receipt, n) {
			return nil
		}
		return l.sendAfter(g.receipt.Period, g.Target, q, durable)
	case g.origin == fromOverdraft:
		q.Cost = l.overdrafts.GiveBack(g.Key, l.clock.Read(), n)
	case g.origin == fromShare:
		toShare := q
		toShare.Stamp = g.shareTime
		q.Cost = l.shares.GiveBack(g.Key, l.clock.Read(), &toShare)
		q.Stamp = min(q.Stamp, l.clock.Instant(g.sharedAt).Date) // the node may not have known Redis's date then
	}
	if q.Cost == 0 || g.origin == fromShare && g.Limit.Kind == local.Distinct { // Redis is never told of a share's values
		return nil
	}
	q.Taken -= n - q.Cost
	return l.send(g.Target, q, durable)
}

// freeSlot is giveBack for a slot, whose Refund is q.
func (g *grant) freeSlot(q local.Request) *sentChange {
	l, inRedis := g.rule.lim, g.origin == fromRedis
	if g.slot != nil {
		inRedis = l.slots.Free(g.slot)
	}
	q.Stamp = 0
	if l.link != nil { // the share counts all of the node's slots
		g.applyShare(&q, l.clock.Read(), g.lastSnapshot())
	}
	if !inRedis {
		return l.send(g.Target, q, durable)
	}
	return l.releaseSlot(g.Target, q)
}

// releaseSlot is send for the Refund of a slot that Redis may have. It is repeated if it fails.
func (l *Limiter) releaseSlot(target local.Target, q local.Request) *sentChange {
	sent := newSentChange(target, q, durable)
	l.background.Releases.Send(&sent.Change)
	return sent
}

// chargeMore adds n tokens to the grant. While Redis is away they are charged to the node's share.
func (g *grant) chargeMore(n int64) *sentChange {
	g.account.Correct(n)
	l := g.rule.lim
	q := local.Request{Op: local.Charge, Cost: n, Stamp: g.stamp}
	switch {
	case g.origin == fromLease && g.hot.TakeMore(n):
		return nil
	case l.link != nil && g.policy.onOutage.isShare() && !l.link.Up(g.Name):
		now := l.clock.Read()
		q.Stamp += now.For(g.Limit) - now.Date
		g.applyShare(&q, now, g.lastSnapshot())
		return nil
	}
	return l.send(g.Target, q, durable)
}

// settle corrects the grant's cost, or frees its slot, once.
func (g *grant) settle(actual int64) (sent *sentChange) {
	switch {
	case g.origin == nowhere:
	case g.Limit.Kind == local.Concurrency:
		sent = g.giveBack(1)
	case actual < g.cost:
		g.rule.refunded.Add(g.cost - actual)
		sent = g.giveBack(g.cost - actual)
	case actual > g.cost && !g.Limit.Kind.IsSet():
		g.rule.surcharge.Add(actual - g.cost)
		sent = g.chargeMore(actual - g.cost)
	}
	g.origin = nowhere
	return sent
}

// cancelWait sends an Unbook or a Dequeue to the record that answered a queue of waiters.
func (g *grant) cancelWait(q local.Request, fallback bool) *sentChange {
	l := g.rule.lim
	if !fallback {
		return l.send(g.Target, q, bestEffort) // at worst a booking drains unused, or a place lapses
	}
	q.Limit = g.Limit
	l.shares.GiveBack(g.Key, l.clock.Read(), &q)
	return nil
}

// afterCall sees to what no caller will, once a call for tokens has its outcome. A debt that
// did not reach its record is sent again. Tokens that were granted after their caller had left,
// or in a reply that was lost, go back. So does a slot that may have been.
func (l *Limiter) afterCall(c *remote.Call, callerLeft bool) {
	for i := range c.Steps {
		step := &c.Steps[i]
		q, granted := &step.Request, step.Ran() && step.Reply.Granted > 0
		switch booked := q.Waiters != nil && q.Waiters.BookAhead > 0 && q.Limit.Kind.IsBucket(); {
		case q.Op == local.Repay && !granted && (step.Ran() || step.Unsent()):
			l.send(local.NewTarget(step.Name, q.Limit), *q, durable)
		case q.Op == local.Take && q.Limit.Kind == local.Concurrency:
			l.releaseUnclaimed(step, callerLeft)
		case q.Hold != nil: // its hold may stand; if not, the part is refunded when it is due
		case q.Op != local.Take || !granted || step.Withheld || booked || q.Limit.Kind == local.ApproxDistinct:
		case callerLeft || step.Err != nil:
			l.send(local.NewTarget(step.Name, q.Limit), q.Undo(step.Reply.Stamp, q.Tokens(step.Reply.Granted)), durable)
		}
	}
}

// releaseUnclaimed frees the slot of a take, if Redis may have granted it and no caller has it.
func (l *Limiter) releaseUnclaimed(step *remote.Step, callerLeft bool) {
	q := &step.Request
	granted := step.Ran() && step.Reply.Granted > 0 && !step.Withheld
	unknown := !step.Ran() && !step.Unsent() && !remote.OneKey(step.Err)
	if unknown || granted && (callerLeft || step.Err != nil) {
		undo := q.Undo(0, 1)
		undo.Tentative = q.Tentative && granted
		l.releaseSlot(local.NewTarget(step.Name, q.Limit), undo)
	}
}
