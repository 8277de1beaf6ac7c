package allot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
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
	now, q := lim.clock.Now(), local.Request{Op: local.Peek, Limit: &c.spec, Cost: 1}
	switch {
	case c.spec.Kind == local.Unlimited || c.maxCost == 0:
		c.recall(now)
		return c.decision, nil
	case lim.link == nil:
		reply := c.applyAlone(now, q)
		c.granted(&reply, FromMemory, nobody)
		return c.decision, nil
	}

	c.hot = r.findHot(c.plan, c.print, 1)
	if c.server().open(c.plan, now) {
		patience := lim.newPatience(ctx, now)
		c.send(now, q)
		if reply, err := c.receive(&patience); err == nil {
			c.answer(c.withOwnLease(reply.Verdict()), FromRedis, nobody)
			return c.decision, nil
		}
		if err := ctx.Err(); err != nil {
			return Decision{Rule: r}, err
		}
	}
	reply, _ := c.withoutRedis(lim.clock.Now(), q)
	c.granted(&reply, FromFallback, nobody)
	return c.decision, nil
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

// Refund gives n tokens back to key, in the current period. It stops at zero usage.
// To give back what one request took, [Limiter.Reserve] is safer.
func (r *Rule) Refund(ctx context.Context, key string, n int64) error {
	c := r.claim(key, n)
	switch err := c.valid(ctx); {
	case err != nil || c.spec.Kind == local.Unlimited:
		return err
	case c.spec.Kind.IsSet():
		return r.wrongKind(c.plan, "Refund")
	}
	return c.changeAll(ctx, c.refund(min(n, local.MaxUsage)))
}

// Block denies key for d, with the reason [Blocked], in place of any earlier block.
// It holds on this node when Block returns, and on the others within a second. It does
// not stop waiters whose tokens are booked, another node's [Overdraft], or calls under
// [Unlimited] or a window of another length.
func (r *Rule) Block(ctx context.Context, key string, d time.Duration) error {
	c := r.claim(key, 1)
	switch err := c.valid(ctx); {
	case err != nil:
		return err
	case c.spec.Kind == local.Unlimited:
		return r.wrongKind(c.plan, "Block")
	case d <= 0:
		return fmt.Errorf("allot: Block needs a duration above zero, not %v; Reset lifts a block", d)
	}
	return c.changeAll(ctx, local.Request{Op: local.Block, Limit: &c.spec, Patience: min(local.Ceil(d), local.Century)})
}

// Reset clears key's usage, and lifts any block. It holds on this node when Reset
// returns, and on the others within a second.
func (r *Rule) Reset(ctx context.Context, key string) error {
	c := r.claim(key, 1)
	if err := c.valid(ctx); err != nil || c.spec.Kind == local.Unlimited {
		return err
	}
	return c.changeAll(ctx, local.Request{Op: local.Reset, Limit: &c.spec})
}

// changeAll is change, followed by the same change to the node's tables.
func (c *claim) changeAll(ctx context.Context, q local.Request) error {
	lim := c.rule.lim
	if err := c.change(ctx, q); err != nil || lim.link == nil {
		return err
	}
	now := lim.clock.Now()
	clock := lim.clock.Read(now)
	switch {
	case q.Op == local.Reset && c.spec.Kind != local.Concurrency: // the node's own slots are still held
		lim.table.Clear(c.id(), clock)
		lim.overdrafts.Clear(c.id(), clock)
	case c.overdraft > 0:
		lim.overdrafts.Apply(c.id(), clock, &q)
	}
	return nil
}

// change makes a change to the claim's record, and sees to it that this node's next
// decision knows of it.
func (c *claim) change(ctx context.Context, q local.Request) error {
	lim := c.rule.lim
	now := lim.clock.Now()
	defer lim.lines.wakeKey(c)
	if lim.link == nil {
		c.applyAlone(now, q)
		return nil
	}

	patience := lim.newPatience(ctx, now)
	holders := lim.background.Holders(c.name())
	if q.Op == local.Refund || q.Op == local.Reset {
		c.exchangeNews(holders, &patience) // Redis can only take off the usage that it knows of
		c.awaitNews(&patience)
	}
	c.send(now, q)
	_, err := c.receive(&patience)
	c.doubt()
	if err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return unavailable(err)
	}
	if q.Op == local.Block || q.Op == local.Reset {
		c.exchangeNews(holders, &patience)
	}
	if c.overdraft > 0 { // a late reply would bring back the old view of the key
		c.awaitNews(&patience)
	}
	return nil
}

// applyAlone is apply for a request that is not a part of several.
func (c *claim) applyAlone(now time.Duration, q local.Request) local.Reply {
	c.rule.lim.together.RLock()
	defer c.rule.lim.together.RUnlock()
	return c.apply(now, q)
}

// exchangeNews renews the node's leases on a record. One that fails to is renewed
// or expires within a second anyway.
func (c *claim) exchangeNews(holders []*leasesync.Holder, p *patience) {
	for _, h := range holders {
		w, session := new(leasesync.Waiter), c.server().session.Load()
		if h.Join(w) && p.await(w.Done, session) != nil {
			h.Leave(w)
		}
	}
}

// awaitNews waits until Redis knows of the overdrafts and holds that this node has
// spent. An overdraft may have one report under way, and another to follow it.
func (c *claim) awaitNews(p *patience) {
	background := c.rule.lim.background
	for range 2 {
		background.Report(c.id())
		if told := background.Told(c.name()); told == nil || p.await(told, c.server().session.Load()) != nil || c.overdraft == 0 {
			return
		}
	}
}

// doubt stops this node from denying the claim's key on the strength of old news.
func (c *claim) doubt() {
	lim := c.rule.lim
	now := lim.clock.Now()
	lim.memo.doubt(c.id(), now)
	for _, h := range lim.background.Holders(c.name()) {
		h.Doubt(now)
	}
}

func isUnsent(err error) bool { return errors.Is(err, leasesync.ErrUnsent) }
