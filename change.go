package allot

import (
	"cmp"
	"context"
	"math"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// This file is the way of every change to a key: refunds, charges, blocks and resets go out
// through send. They come back through delivered, as do the repayments that sync/ sends by
// itself. Only this file knows what must reach Redis before a change, where a change goes when
// its key is split, and what the node must forget once it has been made.

// delivery is what becomes of a change whose server is away.
type delivery bool

const (
	durable    delivery = true  // it is sent on the server's return
	bestEffort delivery = false // it fails
)

// redirectPause is how long a durable change waits before it looks for its key's shards again.
const redirectPause = 100 * time.Millisecond

// These tell sendAfter that a change concerns all that the node's leases have spent, or none of it.
const allPeriods, noPeriod = math.MaxInt64, -1

// sentChange is a change that is on its way to Redis.
type sentChange struct {
	leasesync.Change
	done chan struct{} // closed when it has its outcome
}

func newSentChange(target local.Target, q local.Request, d delivery) *sentChange {
	sent := &sentChange{Change: leasesync.Change{Target: target, Request: q, Durable: bool(d)}, done: make(chan struct{})}
	sent.Done = func(*leasesync.Change) { close(sent.done) }
	return sent
}

// send makes a change to a record. It returns nil if that is done, in a limiter without Redis.
func (l *Limiter) send(target local.Target, q local.Request, d delivery) *sentChange {
	if q.Stamp == 0 {
		return l.sendAfter(allPeriods, target, q, d)
	}
	return l.sendAfter(noPeriod, target, q, d) // no lease granted the tokens with that stamp
}

// sendAfter is send for a change that concerns what the node's leases spent up to some period.
func (l *Limiter) sendAfter(period int64, target local.Target, q local.Request, d delivery) *sentChange {
	if l.link == nil {
		l.changeTable(target, q)
		return nil
	}
	sent := newSentChange(target, q, d)
	l.enqueue(period, &sent.Change)
	return sent
}

// changeTable makes a change in a limiter without Redis.
func (l *Limiter) changeTable(target local.Target, q local.Request) (reply local.Reply) {
	q.Limit = cmp.Or(q.Limit, target.Limit)
	l.table.Apply(target.Key, l.clock.Read(), &q, &reply)
	l.sweeper.Schedule()
	l.waiters.Invalidate(target.Key)
	return reply
}

// enqueue puts a change in the outbox. Redis can only take off usage that it knows of, so what
// the node has yet to report of the record goes first.
func (l *Limiter) enqueue(period int64, change *leasesync.Change) {
	var changes []*leasesync.Change
	if op := change.Request.Op; op == local.Refund || op == local.Reset {
		l.background.Overdrafts.Flush(change.Key)
		l.background.Debts.Flush(change.Target)
		for holder := range l.background.Leases.Of(change.Name) {
			if report := holder.Report(period); report != nil {
				changes = append(changes, report)
			}
		}
	}
	if err := l.background.Outbox.Enqueue(append(changes, change)...); err != nil {
		change.Err = err
		change.Finish()
	}
}

// awaitChange waits for a change to be made, which may be nil. A durable one has not failed
// for being late. Another is withdrawn then, unless it is the caller who has left.
func (l *Limiter) awaitChange(b *remote.Budget, sent *sentChange) error {
	if sent == nil {
		return nil
	}
	late := l.link.Await(b, sent.Name, sent.done)
	switch {
	case late == nil:
		return sent.Err
	case sent.Durable:
		return nil
	case b.Context().Err() == nil:
		l.background.Outbox.Withdraw(&sent.Change)
	}
	return late
}

// awaitAll waits for durable changes, under one timeout, or until ctx ends. A ctx that has
// ended already is a deferred cleanup's, whose caller's next request should find them made.
func (l *Limiter) awaitAll(ctx context.Context, changes ...*sentChange) (err error) {
	if ctx.Err() != nil {
		ctx = context.Background()
	}
	var budget remote.Budget
	for _, sent := range changes {
		if sent == nil {
			continue
		}
		if budget.Context() == nil {
			budget = l.link.Budget(ctx, l.clock.Now())
		}
		err = cmp.Or(err, l.awaitChange(&budget, sent))
	}
	if err != nil {
		return unavailable(err)
	}
	return nil
}

// delivered follows every change that has been to Redis, whoever sent it.
func (l *Limiter) delivered(c *leasesync.Change) {
	op := c.Request.Op
	if c.Err != nil && !c.ReplyLost() || c.Reply.Unreported && op != local.Block {
		c.Finish()
		return
	}
	if c.Err == nil {
		l.invalidate(c)
	}
	l.announce(c)
	refused := op.MovesTokens() && c.Reply.Granted == 0 && c.Request.Cost > 0
	concernsShards := (op == local.Block || op == local.Unblock || op == local.Reset) && c.Reply.Layout.Epoch != 0
	if refused || concernsShards {
		earlier, end := l.detours.Begin(c)
		go func() {
			defer end()
			for _, done := range earlier {
				<-done
			}
			l.redirect(c)
		}()
		return
	}
	if c.Durable {
		c.Err = nil // it has been made, even if the reply was lost
	}
	c.Finish()
}

// invalidate sees to it that the node's next decision knows of a change.
func (l *Limiter) invalidate(c *leasesync.Change) {
	op, now := c.Request.Op, l.clock.Now()
	switch op {
	case local.Refund, local.Unbook, local.Dequeue, local.Block, local.Reset, local.Charge, local.Repay, local.Seed:
	case local.Unblock: // its limit only names the record
		l.forget(c.Name)
		return
	default: // its sender has what it needs of the reply
		return
	}
	instant := l.clock.Instant(now)
	l.cache.Invalidate(c.Key, now)
	l.cache.Remember(c.Key, &c.Request, &c.Reply, l.clock.Exchange(c.Sent))
	l.overdrafts.Observe(c.Target, instant, &c.Reply)
	l.sweeper.Schedule()
	for holder := range l.background.Leases.Of(c.Name) {
		holder.Invalidate(now, op == local.Block || c.Reply.Left < 0)
	}
	if op == local.Reset && c.Limit.Kind != local.Concurrency { // the share counts slots until they are released
		l.shares.Clear(c.Key, instant)
	}
	if op != local.Dequeue && l.waiters.Any() {
		l.waiters.Invalidate(shard.Home(c.Target).Key)
	}
}

// announce tells the other nodes of a change that may overturn what they answer from memory.
func (l *Limiter) announce(c *leasesync.Change) {
	if concernsOthers(&c.Request, &c.Reply) {
		l.link.Notify(remote.Notice{Kind: remote.Changed, Record: c.Name})
	}
}

// concernsOthers leaves out a small refund to a key with plenty left, and most corrections of
// reservations, of which a busy key has too many.
func concernsOthers(q *local.Request, reply *local.Reply) bool {
	switch q.Op {
	case local.Block, local.Unblock, local.Reset:
		return true
	case local.Refund:
		wasShort := reply.Left-q.Cost < q.Limit.Burst/2
		outdatesLeases := reply.Out > 0 && q.Cost > q.Limit.Burst/8
		surprisesWaiters := reply.Waiting > 0 && !q.Tentative // those who saw a tentative take ask again anyway
		return surprisesWaiters || q.Limit.Kind != local.Concurrency && q.Stamp == 0 && (wasShort || outdatesLeases)
	case local.Unbook, local.Dequeue:
		return reply.Waiting > 0
	case local.Charge, local.Repay: // it has used up even the tokens that are leased
		unused := reply.Left + reply.Out
		return reply.Out > 0 && unused < 0 && unused+q.Cost >= 0
	default:
		return false
	}
}

// noticed acts on another node's notice.
func (l *Limiter) noticed(notice remote.Notice) {
	if notice.Kind == remote.Report {
		l.answerRoll(notice)
		return
	}
	holders := l.background.Leases.Of(notice.Record)
	switch notice.Kind {
	case remote.Recall, remote.RecallLong:
		for holder := range holders {
			holder.Recall(notice.Kind)
		}
	case remote.Outdated:
		for holder := range holders {
			holder.RefreshIfLong()
		}
	case remote.Changed:
		l.forget(notice.Record)
	case remote.Listed:
		l.mirror.Hurry()
	case remote.Missed:
		l.background.Leases.Distrust()
		l.waiters.Distrust()
	}
}

// forget has the node ask Redis again about a record, which has changed in some unknown way.
func (l *Limiter) forget(name string) {
	key, now := local.KeyOf(name), l.clock.Now()
	l.cache.Invalidate(key, now)
	l.cache.Unblock(key)
	if l.overdrafts.AskForNews(name, key) {
		l.background.Overdrafts.Incurred()
	}
	for holder := range l.background.Leases.Of(name) {
		holder.Invalidate(now, false)
		holder.Refresh()
	}
	l.waiters.Invalidate(key)
}

// redirect sends a change on to where its key is now, and finishes it when that is done.
func (l *Limiter) redirect(c *leasesync.Change) {
	defer c.Finish()
	if c.Hops == 2*shard.MaxDetours {
		c.Err = shard.ErrUnsettled
		return
	}
	c.Request.NeedsReports = false // a key that is split has no long leases
	c.Request.Hold = nil           // the record that refused a part's refund has ended the part
	parts, err := l.shards.Redirect(c.Target, c.Request)
	for err != nil && (c.Durable || c.Request.Op == local.Overdraw) && !l.closed.Load() {
		time.Sleep(redirectPause)
		parts, err = l.shards.Redirect(c.Target, c.Request)
	}
	var sending errgroup.Group
	for _, part := range parts {
		sending.Go(func() error {
			next := newSentChange(part.Target, part.Request, delivery(c.Durable))
			next.Hops = c.Hops + 1
			l.enqueue(allPeriods, &next.Change)
			select {
			case <-next.done:
				return next.Err
			case <-l.closing:
				return ErrClosed
			}
		})
	}
	c.Err = cmp.Or(err, sending.Wait())
}
