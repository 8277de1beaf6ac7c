package allot

import (
	"context"
	"sync"

	"github.com/allot/allot/local"
)

// Acquire takes one of key's slots under a [Concurrency] limit, if one is free. The
// slot is renewed in the background until release is called. release is never nil,
// and is safe to repeat; it waits for Redis, no longer than the timeout.
func (r *Rule) Acquire(ctx context.Context, key string) (release func(), d Decision, err error) {
	c := r.claim(key, 1)
	if kind := c.spec.Kind; c.err == nil && kind != local.Concurrency && kind != local.Unlimited {
		return func() {}, Decision{Rule: r}, r.wrongKind(c.plan, "Acquire")
	}
	c.member = r.lim.newID()
	if err := c.decide(ctx); c.grantor == nobody {
		return func() {}, c.decision, err
	}
	c.keep()
	return sync.OnceFunc(func() { c.vacate(context.WithoutCancel(ctx)) }), c.decision, nil
}

// occupy keeps a slot that has been granted: alive in Redis, and counted against
// the node's share should Redis go away.
func (c *claim) occupy() {
	lim := c.rule.lim
	if c.grantor == byRedis {
		c.applyShare(lim.clock.Now(), local.Request{Op: local.Charge, Cost: 1, Member: c.member})
	}
	if c.grantor == byRedis || c.grantor == byShare {
		c.slot = lim.background.Hold(c.name(), &c.spec, c.member, c.grantor == byRedis)
	}
}

// vacate frees a slot. If Redis does not hear of that, the slot expires.
func (c *claim) vacate(ctx context.Context) {
	lim := c.rule.lim
	q := local.Request{Op: local.Refund, Limit: &c.spec, Cost: 1, Member: c.member}
	if c.slot != nil {
		lim.background.Free(c.slot)
		c.applyShare(lim.clock.Now(), q)
	}
	_ = c.deliver(q, c.change(ctx, q))
}
