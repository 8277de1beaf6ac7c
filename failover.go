package allot

import (
	"time"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file is what a node decides without Redis. remote/server.go judges when that must be,
// local/shares.go has the arithmetic of a share, and sync/debts.go tells Redis afterwards.

// failover answers each request that Redis could not by its rule's outage policy.
func (c *call) failover(items []item) {
	for i := range items {
		req, res := &items[i].request, &items[i].result
		switch {
		case res.progress != unreachable:
		case res.deniedEarlier() && c.lim.link.Up(res.Name) && c.tie == nil: // a tied hold may yet be made
			res.progress = answered // that denial stands, since Redis is merely slow
		default:
			q := c.message(req, res, len(items) > 1)
			if res.Limit.Kind == local.Concurrency { // should Redis grant the first name after all, that is released
				res.member = c.lim.newID()
				q.Member = res.member
			}
			if c.mode == gathering {
				res.fitToShare(&q, c.now)
			}
			reply, from := res.withoutRedis(&q, c.now)
			res.readReply(&q, &reply, FromFallback, from)
			// A refund may go to the share, which has its own clock, and to Redis once the debt is paid.
			res.shareTime, res.sharedAt, res.stamp = reply.Stamp, c.now, c.lim.clock.Instant(c.now).Date
			if c.mode != peeking {
				res.deferPeeked(&q)
			}
		}
	}
}

// deniedEarlier reports whether the request still holds a denial that Redis gave on an earlier
// pass through the stages: at another shard, before a recall, or before holds were ended.
func (res *result) deniedEarlier() bool {
	return (res.trail.Denied() || res.recalledAt > 0 || res.overdue > 0) && res.source == FromRedis && res.verdict.Status == local.Open
}

// outagePolicy is the rule's policy, unless that is a share which is no judge of q.
func (res *result) outagePolicy(q *local.Request, now time.Duration) OutagePolicy {
	switch policy := res.policy.onOutage; {
	case res.part != nil: // only Redis can keep a hold
		return FailClosed
	case !policy.isShare():
		return policy
	case res.trail.Place == shard.TooLarge: // the node's share is in shards that cannot hold the cost
		return FailClosed
	case res.Limit.Kind == local.Distinct && res.rule.lim.cache.HasValue(res.Key, q.Member, now): // it keeps its place
		return FailOpen
	}
	return res.policy.onOutage
}

// withoutRedis answers a Take or a Peek by the rule's policy, and says where its tokens are from.
func (res *result) withoutRedis(q *local.Request, now time.Duration) (local.Reply, origin) {
	l, limit := res.rule.lim, res.Limit
	instant := l.clock.Instant(now)
	if limit.HasEnded(instant.Date) {
		return local.Reply{Status: local.Ended, Retry: local.Century}, nowhere
	}

	policy := res.outagePolicy(q, now)
	if policy.isShare() {
		return res.applyShare(q, instant, res.lastSnapshot()), fromShare
	}

	at, left := instant.For(limit), res.policy.capacity
	if last := res.lastSnapshot(); last != nil {
		if at < last.Usage.Blocked {
			return local.Reply{Status: local.Blocked, Retry: last.Usage.Blocked - at}, nowhere
		}
		if at < last.Usage.Until {
			left = limit.Burst - last.Usage.Used
		}
	}
	if policy == FailClosed {
		return local.Reply{Status: local.Unavailable, Retry: local.OutageRetry}, nowhere
	}
	return local.Reply{Granted: q.Count(), Left: left, QueueRoom: local.MaxTokens}, nowhere
}

// fitToShare lowers the cost of a take to what is left of the node's share, if that will answer it.
// A larger cost may pass there too, and leave the share in debt.
func (res *result) fitToShare(q *local.Request, now time.Duration) {
	if res.outagePolicy(q, now).isShare() {
		reply := res.applyShare(&local.Request{Op: local.Peek, Cost: 1}, res.rule.lim.clock.Instant(now), res.lastSnapshot())
		q.Cost = min(q.Cost, max(res.shareWeight().TokensIn(max(reply.Free(), 0)), 1))
		res.cost = q.Cost
	}
}

// applyShare runs q on the node's share of the limit, which starts from last unless that is nil.
// What it admits becomes a debt.
func (g *grant) applyShare(q *local.Request, now local.Instant, last *local.Snapshot) local.Reply {
	l, target := g.rule.lim, g.Target
	target.Limit = g.tableLimit()
	q.Limit = target.Limit
	reply := l.shares.Apply(target, now, q, g.shareWeight(), last)
	if !q.Limit.Kind.IsSet() {
		l.background.Debts.Incurred()
	}
	l.sweeper.Schedule()
	return reply
}

// shareWeight is the size of the node's share of the record.
func (g *grant) shareWeight() local.Weight {
	l := g.rule.lim
	if g.policy.onOutage != LocalShare {
		return local.EqualWeight(l.link.FleetSize())
	}
	return l.portions.Weight(g.Name, l.link.LastUp(g.Name, l.clock.Now()), l.link.FleetSize())
}

// lastSnapshot is what the node last heard about the record, or nil. It has a block only if the
// fleet list has no word on that, as with one that an older node has set.
func (g *grant) lastSnapshot() *local.Snapshot {
	l := g.rule.lim
	last := l.cache.Get(g.Key)
	if g.hot != nil {
		if leased := g.hot.Lease.Snapshot(); leased.Sent > 0 && (last == nil || leased.Sent >= last.Sent) {
			last = leased
		}
	}
	if last != nil && last.Usage.Blocked > 0 {
		if _, listed := l.blocks.Left(remote.SubjectOf(g.Name), 0); listed {
			last = last.Unblocked()
		}
	}
	switch g.Limit.Kind {
	case local.Calendar:
		return l.ledger.Snapshot(g.Name, g.Limit, last)
	case local.SlidingWindow:
		return l.portions.Shaped(g.Name, last)
	default:
		return last
	}
}
