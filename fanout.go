package allot

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/allot/allot/local"
)

// This file is the operations that concern every shard of a split key.

// onShards runs a task for each shard of a split key, all at once.
func (c *claim) onShards(s *split, l *layout, p *patience, task func(shard *claim, p *patience) error) error {
	errs := make([]error, len(l.names))
	var tasks sync.WaitGroup
	for i := range l.names {
		shard, patience := *c, *p
		shard.goHome()
		shard.enter(s, l, i)
		tasks.Go(func() { errs[i] = task(&shard, &patience) })
	}
	tasks.Wait()
	return cmp.Or(errs...)
}

// layoutOf returns the layout of a key that has said that it moved, with its shards
// open. It is nil if the key is not split after all.
func (c *claim) layoutOf(p *patience) (*split, *layout, error) {
	s := c.rule.lim.splits.open(c)
	if !s.start(c.homePlan(), 1, begin).await(p) {
		return nil, nil, errUnsettled
	}
	return s, s.layout.Load(), nil
}

// changeShards makes a change that a record has sent elsewhere.
func (c *claim) changeShards(p *patience, q local.Request) error {
	s, l, err := c.layoutOf(p)
	switch {
	case err != nil:
		return err
	case l == nil && c.detours == maxDetours:
		return errUnsettled
	case l == nil:
		home := *c
		home.goHome()
		home.detours++
		q.Limit = &home.spec
		return home.changeWithin(p, q)
	}
	costs := c.divide(p, s, l, q)
	return c.onShards(s, l, p, func(shard *claim, p *patience) error {
		part := q
		if part.Limit, part.Cost = &shard.spec, costs[shard.shard]; part.Cost == 0 && q.Cost > 0 {
			return nil
		}
		reply, err := shard.changeHere(p, part)
		if err == nil && reply.Status == local.Moved && q.Cost > 0 { // home passes a block or a reset on
			return errUnsettled
		}
		if err == nil && q.Op == local.Reset {
			c.rule.lim.table.Clear(shard.id(), c.rule.lim.clock.Read(c.rule.lim.clock.Now()))
		}
		return err
	})
}

// divide shares out a change's cost. A refund stops at zero usage, and so goes to the
// shards that have used most.
func (c *claim) divide(p *patience, s *split, l *layout, q local.Request) []int64 {
	count := len(l.names)
	costs, used := make([]int64, count), make([]int64, count)
	if q.Op == local.Refund {
		_ = c.onShards(s, l, p, func(shard *claim, p *patience) error {
			shard.exchangeNews(c.rule.lim.background.Holders(shard.name()), p)
			shard.send(c.rule.lim.clock.Now(), shard.peekRequest())
			reply, err := shard.receive(p)
			if err == nil {
				used[shard.shard] = shard.spec.Burst - reply.Left - reply.Out
			}
			return err // the others take its part
		})
	}
	rest := q.Cost
	for rest > 0 && slices.Max(used) > 0 {
		i := slices.Index(used, slices.Max(used))
		costs[i], used[i] = min(rest, used[i]), 0
		rest -= costs[i]
	}
	for i, part := range spread(rest, count) {
		costs[i] += part
	}
	return costs
}

// spread divides a cost into even parts. Which of them get the remainder is random.
func spread(cost int64, count int) []int64 {
	parts, turn := make([]int64, count), rand.IntN(count)
	for i := range parts {
		parts[i] = (cost + int64((i+turn)%count)) / int64(count)
	}
	return parts
}

// peekShards adds up what the shards of a key have left.
func (c *claim) peekShards(p *patience, s *split, l *layout) error {
	parts := make([]Decision, len(l.names))
	err := c.onShards(s, l, p, func(shard *claim, p *patience) error {
		err := shard.peekHere(p)
		if parts[shard.shard] = shard.decision; shard.moved {
			return errUnsettled
		}
		return err
	})
	c.decision = parts[0]
	for _, part := range parts[1:] {
		left, reset := c.decision.Remaining+part.Remaining, max(c.decision.ResetAfter, part.ResetAfter)
		source := max(c.decision.Source, part.Source)
		if c.decision.outweighs(&part) {
			c.decision = part
		}
		c.decision.Remaining, c.decision.ResetAfter, c.decision.Source = left, reset, source
	}
	c.decision.Limit = c.capacity
	return err
}
