package allot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
)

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
	n = min(n, local.MaxUsage)
	err := c.changeAll(ctx, c.refund(n))
	if err == nil {
		r.refunded.Add(min(n, c.capacity))
	}
	return err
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
	switch err := c.changeWithin(&patience, q); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		return unavailable(err)
	}
}

func (c *claim) changeWithin(p *patience, q local.Request) error {
	reply, err := c.changeHere(p, q)
	if err == nil && reply.Status == local.Moved {
		return c.changeShards(p, q)
	}
	return err
}

// changeHere changes the claim's own record.
func (c *claim) changeHere(p *patience, q local.Request) (*local.Reply, error) {
	lim := c.rule.lim
	holders := lim.background.Holders(c.name())
	if q.Op == local.Refund || q.Op == local.Reset {
		c.exchangeNews(holders, p) // Redis can only take off the usage that it knows of
		c.awaitNews(p)
	}
	c.send(lim.clock.Now(), q)
	reply, err := c.receive(p)
	if c.doubt(); err != nil {
		return nil, err
	}
	if q.Op == local.Block || q.Op == local.Reset {
		c.exchangeNews(holders, p)
	}
	if c.overdraft > 0 { // a late reply would bring back the old view of the key
		c.awaitNews(p)
	}
	return reply, nil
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
