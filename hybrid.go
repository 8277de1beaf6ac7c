package allot

import (
	"context"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// This file is a request's way, from top to bottom: a hot key's lease, the rest
// of memory, Redis, and the fallback.

// Allow takes one token for key, if there is one. An outage is not an error: it
// shows in the decision's Source. With an error, Allowed is false.
func (r *Rule) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = r.allow(ctx, key, 1, &d)
	return
}

// AllowN takes n tokens for key: all of them, or none.
func (r *Rule) AllowN(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = r.allow(ctx, key, n, &d)
	return
}

// allow is the whole way of nearly every request for a hot key.
func (r *Rule) allow(ctx context.Context, key string, n int64, d *Decision) error {
	p, fingerprint := r.plan.Load(), hotkey.NewPrint(key)
	hot := r.findHot(p, fingerprint, n)
	if hot != nil && ctx.Err() == nil {
		if v, move, signal := hot.Lease.Propose(r.lim.clock.Now(), n); signal == local.Answered {
			// Set before the move, which flushes these writes. The caller's copy would wait for them.
			if d.set(r, p, v, FromMemory); move.Make() {
				return nil
			}
			hot.Lease.Collided()
		}
	}
	if p.spec.Kind.IsSet() {
		d.Rule = r
		return r.wrongKind(p, "Allow")
	}
	c := claim{rule: r, plan: p, key: key, print: fingerprint, cost: n, hot: hot}
	err := c.decide(ctx)
	*d = c.decision
	return err
}

// AllowValue admits a value for key under a [Distinct] limit: if it is one of
// those already admitted, or there is room for another.
func (r *Rule) AllowValue(ctx context.Context, key, value string) (Decision, error) {
	c := r.claim(key, 1)
	if kind := c.spec.Kind; c.err == nil && kind != local.Distinct && kind != local.ApproxDistinct && kind != local.Unlimited {
		return Decision{Rule: r}, r.wrongKind(c.plan, "AllowValue")
	}
	c.member = remote.Digest(value)
	err := c.decide(ctx)
	return c.decision, err
}

// decide answers a claim by itself.
func (c *claim) decide(ctx context.Context) error {
	if err := c.valid(ctx); err != nil {
		c.decision = Decision{Rule: c.rule}
		return err
	}
	lim := c.rule.lim
	if lim.link == nil {
		lim.together.RLock()
		defer lim.together.RUnlock()
	}
	now := lim.clock.Now()
	patience := lim.newPatience(ctx, now)
	if c.hot != nil {
		c.tryLease(now)
	}
	for {
		if c.decision.Source == 0 && (c.mayBeSplit() && c.findShard(&patience) || c.tries+c.detours > 0) {
			now = lim.clock.Now()
			c.tryLease(now)
		}
		switch {
		case c.decision.Source != 0:
		case c.recall(now):
			lim.answered()
		default:
			c.ask(now)
			if err := c.conclude(&patience); err != nil {
				return err
			}
		}
		if c.decision.Allowed || !c.tryElsewhere(&patience) {
			return c.finish(ctx, now)
		}
		c.goHome()
	}
}

// finish counts a claim's last answer.
func (c *claim) finish(ctx context.Context, now time.Duration) error {
	if c.moved { // the caller left while it was being followed
		c.decision = Decision{Rule: c.rule}
		return ctx.Err()
	}
	c.count(now)
	return nil
}

// tryLease answers c from a hot key, if it has one that can.
func (c *claim) tryLease(now time.Duration) {
	if c.hot = c.rule.findHot(c.plan, c.print, c.cost); c.hot == nil {
		return
	}
	if v, signal := c.hot.Lease.Take(now, c.cost); c.hot.heed(signal) {
		c.counted = c.home == nil
		c.answer(v, FromMemory, byLease)
	}
}

// recall answers c without waiting, if it can. The lease of c.hot has been tried.
func (c *claim) recall(now time.Duration) bool {
	lim := c.rule.lim
	switch {
	case c.spec.Kind == local.Unlimited:
		c.answer(local.Verdict{Ruling: local.Ruling{Allowed: true}, Left: c.capacity}, FromMemory, nobody)
		return true
	case c.cost > c.maxCost:
		c.answer(local.Verdict{Retry: Never}, FromMemory, nobody)
		c.decision.Reason = TooLarge
		return true
	case lim.link == nil:
		reply := c.apply(now, c.request())
		c.granted(&reply, FromMemory, byTable)
		return true
	}
	if c.hot == nil && c.recallCold(now) {
		return true
	}
	if c.stranded || lim.link.troubled() && !c.server().open(c.plan, now) {
		c.fallBack(now)
		return true
	}
	return c.overdraft >= c.cost && c.overdraw(now)
}

// recallCold counts a request for a cold key, and denies it if it is known not to pass yet.
func (c *claim) recallCold(now time.Duration) bool {
	c.observe(now)
	v, denied := c.rule.lim.memo.deny(c, now)
	if denied {
		c.answer(v, FromMemory, nobody)
	}
	return denied
}

// overdraw answers c ahead of Redis, unless Redis has too much to catch up on, or
// the key is split.
func (c *claim) overdraw(now time.Duration) bool {
	lim := c.rule.lim
	if lim.background.Behind() || lim.splits.takeHint(c) {
		return false
	}
	q, clock := c.request(), lim.clock.Read(now)
	q.Op = local.Take
	v, report := lim.overdrafts.Overdraw(c.id(), clock, &q, c.overdraft, c.name)
	if report {
		lim.background.Wake()
	}
	lim.remembered()
	c.stamp = clock.Date
	c.answer(v, FromMemory, byOverdraft)
	return true
}

// ask sends c to Redis: with the next renewal of its lease, or else by itself.
func (c *claim) ask(now time.Duration) {
	if c.hot != nil {
		c.waiter = &leasesync.Waiter{Cost: c.cost, Pin: c.tentative}
		c.session = c.server().session.Load()
		if c.hot.Join(c.waiter) {
			return
		}
		c.waiter = nil
	}
	c.send(now, c.request())
}

// conclude waits for the answer to ask, and falls back if there is none. Its only
// errors are ErrClosed and those of the caller's context.
func (c *claim) conclude(p *patience) error {
	var err error
	if w := c.waiter; w != nil {
		p.rule = c.rule.name
		if err = p.await(w.Done, c.session); err == nil || !c.hot.Leave(w) {
			err = w.Err
		}
		if err == nil {
			c.stamp = w.Stamp
			c.answer(w.Verdict, FromRedis, byLease)
		}
	} else {
		var reply *local.Reply
		if reply, err = c.receive(p); err == nil {
			c.granted(reply, FromRedis, byRedis)
		}
	}
	if err == nil {
		return nil
	}
	if err = c.valid(p.ctx); err != nil {
		c.decision = Decision{Rule: c.rule}
		return err
	}
	if c.tries > 0 && c.server().session.Load() != nil { // another shard's denial stands
		c.answer(local.Verdict{Retry: c.retry}, FromRedis, nobody)
	} else {
		c.fallBack(c.rule.lim.clock.Now())
	}
	return nil
}
