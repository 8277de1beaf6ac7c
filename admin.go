package allot

import (
	"context"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Peek answers as [Rule.Allow] would, and takes nothing. For a [Distinct] or
// [Concurrency] rule, it tells whether there is room for one more. It asks Redis,
// and has the key's long leases handed back. The short leases of other nodes, on which the key
// is busy, count as used: for a figure to show to a customer, see [Limiter.Usage].
func (r *Rule) Peek(ctx context.Context, key string) (Decision, error) {
	req := r.request(key, 1)
	if err := req.validate(ctx); err != nil {
		return Decision{Rule: r}, err
	}
	c := call{lim: r.lim, ctx: ctx, mode: peeking}
	c.start()
	if r.lim.link != nil && r.blockedFor(key, c.now) > 0 { // another node may just have changed that
		r.lim.lookUp(&c, append(req.networkIDs(), req.subject())...)
	}
	d, err := c.peek(req)
	if err == nil {
		d.addBlock(r.blockedFor(key, c.now))
	}
	return d, err
}

// peek looks at a key and, if it has long leases out, again once those are back.
func (c *call) peek(req request) (d Decision, err error) {
	if c.lim.link == nil {
		d, _, err = c.look(req)
		return d, err
	}
	c.lim.background.Recalls.Collect(&c.budget, req.target().Name, func(bool) bool {
		latest, unreported, failure := c.look(req)
		if d.Rule == nil || failure == nil && latest.Source != FromFallback { // or else the earlier answer stands
			d, err = latest, failure
		}
		return unreported
	})
	return d, err
}

// look asks the key's record or, if the key is split, all of its shards. It also reports whether
// it has counted the tokens of long leases as used.
func (c *call) look(req request) (d Decision, unreported bool, err error) {
	l, p := c.lim, req.policy
	for detours := 0; ; detours++ {
		items := l.appendRecords(nil, req)
		if err := c.decide(items); err != nil {
			return Decision{Rule: req.rule}, false, err
		}
		d, moved := addUp(items)
		if !moved || detours == shard.MaxDetours {
			return d, items[0].result.unreported, nil
		}
		_ = l.shards.Refresh(&c.budget, shard.Key{Target: req.target(), Shards: p.shards}) // out of time, the next look falls back
	}
}

// appendRecords appends an item for the request's record or, if its key is split, for each shard.
func (l *Limiter) appendRecords(items []item, req request) []item {
	var shards []local.Target
	if req.policy.splittable && l.shards.Any() {
		shards = l.shards.Shards(shard.Key{Target: req.target()})
	}
	if shards == nil {
		return append(items, item{request: req})
	}
	for _, target := range shards {
		items = append(items, item{req, result{grant: grant{Target: target}, trail: shard.Trail{Place: shard.Pinned}}})
	}
	return items
}

// addUp returns the decision of a key from those of its shards: the most hopeful, with all
// that they have left. It also reports whether any said that the key has moved.
func addUp(items []item) (sum Decision, moved bool) {
	for i := range items {
		var d Decision
		d.setResult(&items[i].request, &items[i].result)
		moved = moved || items[i].result.verdict.Status == local.Moved
		left, reset, source := sum.Remaining+d.Remaining, max(sum.ResetAfter, d.ResetAfter), sum.Source.further(d.Source)
		if i == 0 || sum.outweighs(&d) {
			sum = d
		}
		sum.Remaining, sum.ResetAfter, sum.Source = left, reset, source
	}
	return sum, moved
}

// Refund gives n tokens back to key, in the current period. It stops at zero usage.
// To give back what one request took, [Limiter.Reserve] is safer.
//
// While Redis is away it can only give back tokens that this node has admitted meanwhile,
// and otherwise returns [ErrUnavailable].
func (r *Rule) Refund(ctx context.Context, key string, n int64) error {
	l, req := r.lim, r.request(key, n)
	switch err := req.validate(ctx); {
	case err != nil || req.policy.spec.Kind == local.Unlimited:
		return err
	case req.policy.spec.Kind.IsSet():
		return r.wrongKind(req.policy, "Refund")
	}
	n = min(n, local.MaxUsage)
	if l.link == nil || !l.shares.Cancel(req.target().Key, l.clock.Read(), n) {
		budget := remote.NewBudget(ctx, l.clock, l.clock.Now(), l.timeout)
		if err := req.change(&budget, local.Request{Op: local.Refund, Cost: n}); err != nil {
			return changeError(ctx, err)
		}
	}
	r.refunded.Add(min(n, req.policy.capacity))
	return nil
}

// Reset clears key's usage, frees its slots, and lifts any block, whichever limit it was set under.
// It holds on this node when Reset returns, and on the others within a second. Reservations from
// before it have nothing left to give back.
//
// While Redis is away it clears only what this node has admitted meanwhile, and returns
// [ErrUnavailable].
func (r *Rule) Reset(ctx context.Context, key string) error {
	l, req := r.lim, r.request(key, 1)
	if err := req.validate(ctx); err != nil {
		return err
	}
	if l.link != nil {
		l.shares.Cancel(req.target().Key, l.clock.Read(), local.AllOwed)
	}
	return req.reset(ctx)
}

// change makes a change to the record of the request's key, and waits for it.
func (req *request) change(b *remote.Budget, q local.Request) (err error) {
	l, target := req.rule.lim, req.target()
	q.Limit, q.Seedable = req.policy.lastingSlots, req.isSeedable()
	if l.link == nil {
		l.send(target, q, bestEffort)
		return nil
	}
	began, span := l.clock.Now(), q.BlockFor
	l.background.Recalls.Collect(b, target.Name, func(patient bool) (unreported bool) {
		q.NeedsReports = patient
		if span < local.Century { // a block that is sent again ends no later
			q.BlockFor = max(span-local.Micros((l.clock.Now()-began).Microseconds()), 0)
		}
		sent := l.send(target, q, bestEffort)
		err = l.awaitChange(b, sent)
		return err == nil && sent.Reply.Unreported
	})
	return err
}

// changeError is what a caller is told of a change's failure, if there was one.
func changeError(ctx context.Context, cause error) error {
	switch {
	case cause == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return unavailable(cause)
}
