package allot

import (
	"context"

	"github.com/allot/allot/local"
)

// Peek answers as [Rule.Allow] would, and takes nothing. For a [Distinct] or
// [Concurrency] rule, it tells whether there is room for one more. It asks Redis,
// and counts the tokens that other nodes have leased as used.
func (r *Rule) Peek(ctx context.Context, key string) (Decision, error) {
	c := r.claim(key, 1)
	if err := c.valid(ctx); err != nil {
		return Decision{Rule: r}, err
	}
	lim := r.lim
	now := lim.clock.Now()
	switch {
	case c.spec.Kind == local.Unlimited || c.maxCost == 0:
		c.recall(now)
		return c.decision, nil
	case lim.link == nil:
		reply := c.applyAlone(now, c.peekRequest())
		c.granted(&reply, FromMemory, nobody)
		return c.decision, nil
	}

	patience := lim.newPatience(ctx, now)
	err := c.peek(&patience)
	if ctx.Err() != nil && err != nil {
		return Decision{Rule: r}, ctx.Err()
	}
	if err != nil {
		c.peekWithoutRedis()
	}
	return c.decision, nil
}

// peekRequest asks what one token would meet in the claim's own record.
func (c *claim) peekRequest() local.Request {
	return local.Request{Op: local.Peek, Limit: &c.spec, Cost: 1}
}

func (c *claim) peek(p *patience) error {
	if s := c.rule.lim.splits.find(c.id()); s != nil {
		if l := s.layout.Load(); l != nil && c.peekShards(p, s, l) == nil {
			return nil
		}
	}
	if err := c.peekHere(p); err != nil || !c.moved {
		return err
	}
	s, l, err := c.layoutOf(p)
	if err != nil {
		return err
	}
	if l != nil {
		return c.peekShards(p, s, l)
	}
	if err = c.peekHere(p); err == nil && c.moved {
		return errUnsettled
	}
	return err
}

// peekHere looks at the claim's own record.
func (c *claim) peekHere(p *patience) error {
	now := c.rule.lim.clock.Now()
	c.hot, c.home = c.rule.findHot(c.plan, c.print, 1), nil // the answer is about this record alone
	if c.server().open(c.plan, now) {
		c.send(now, c.peekRequest())
		if reply, err := c.receive(p); err == nil {
			c.answer(c.withOwnLease(reply.Verdict()), FromRedis, nobody)
			return nil
		}
	}
	c.peekWithoutRedis()
	return p.ctx.Err()
}

func (c *claim) peekWithoutRedis() {
	reply, _ := c.withoutRedis(c.rule.lim.clock.Now(), c.peekRequest())
	c.granted(&reply, FromFallback, nobody)
}

// withOwnLease adds the tokens that this node could spend without asking.
func (c *claim) withOwnLease(v local.Verdict) local.Verdict {
	if c.hot == nil || v.Status != local.Open {
		return v
	}
	if inHand := c.hot.Lease.InHand(c.rule.lim.clock.Now()); inHand > 0 {
		v.Allowed, v.Retry, v.Left = true, 0, v.Left+inHand
	}
	return v
}
