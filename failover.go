package allot

import (
	"time"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
)

// This file is what a node decides without Redis. remote/server.go judges when that must be,
// local/shares.go has the arithmetic of a share, and sync/debts.go tells Redis afterwards.

// failover answers each request that Redis could not by its rule's outage policy.
func (c *call) failover(items []item) {
	for i := range items {
		req, res := &items[i].request, &items[i].result
		switch {
		case res.progress != unreachable:
		case res.trail.Denied() && res.source == FromRedis && res.verdict.Status == local.Open && c.lim.link.Up(res.Name):
			res.progress = answered // one shard's denial stands if the next is merely slow
		default:
			q := c.message(req, res, len(items) > 1)
			reply, from := res.withoutRedis(&q, c.now)
			res.take(&q, &reply, FromFallback, from)
			res.stamp, res.shareTime = c.lim.clock.Instant(c.now).Date, reply.Stamp
			if c.mode != peeking {
				res.deferPeeked(&q)
			}
		}
	}
}

// withoutRedis answers a Take or a Peek by the rule's policy, and says where its tokens are from.
func (res *result) withoutRedis(q *local.Request, now time.Duration) (local.Reply, origin) {
	l, limit := res.rule.lim, res.Limit
	instant := l.clock.Instant(now)
	if limit.Kind == local.Quota && instant.Date >= limit.Until {
		return local.Reply{Status: local.Ended, Retry: local.Century}, nowhere
	}

	policy := res.policy.onOutage
	switch {
	case policy != LocalShare:
	case res.trail.Place == shard.TooLarge: // the node's share is in shards that cannot hold the cost
		policy = FailClosed
	case limit.Kind == local.Distinct && l.cache.HasValue(res.Key, q.Member, now): // it keeps its place
		policy = FailOpen
	default:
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
		return local.Reply{Status: local.Restoring, Retry: local.OutageRetry}, nowhere
	}
	return local.Reply{Granted: q.Count(), Left: left, QueueRoom: local.MaxTokens}, nowhere
}

// applyShare runs q on the node's share of the limit, which starts from last unless that is nil.
// What it admits becomes a debt.
func (g *grant) applyShare(q *local.Request, now local.Instant, last *local.Snapshot) local.Reply {
	l, target := g.rule.lim, g.Target
	target.Limit = g.tableLimit()
	q.Limit = target.Limit
	reply := l.shares.Apply(target, now, q, l.link.FleetSize(), last)
	if !q.Limit.Kind.IsSet() {
		l.background.Debts.Incurred()
	}
	l.sweeper.Schedule()
	return reply
}

// lastSnapshot is what Redis last said about the record, or nil.
func (g *grant) lastSnapshot() *local.Snapshot {
	last := g.rule.lim.cache.Get(g.Key)
	if g.hot != nil {
		if leased := g.hot.Lease.Snapshot(); leased.Sent > 0 && (last == nil || leased.Sent >= last.Sent) {
			return leased
		}
	}
	return last
}

// saveShards keeps what the shards of a key last said as the usage of the whole key, because
// the node is about to forget that it is split.
func (l *Limiter) saveShards(home local.Target, shards []local.Target) {
	now := l.clock.Now()
	sum := local.Snapshot{Limit: home.Limit, Sent: now}
	for _, shard := range shards {
		if last := l.cache.Get(shard.Key); last != nil {
			u := &sum.Usage
			u.Used, u.Until, u.Blocked = u.Used+last.Usage.Used, max(u.Until, last.Usage.Until), max(u.Blocked, last.Usage.Blocked)
		}
	}
	l.cache.SaveUsage(home.Key, &sum, l.clock.Instant(now))
	l.sweeper.Schedule()
}
