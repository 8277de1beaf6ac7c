package allot

import (
	"math/rand/v2"
	"time"

	"github.com/allot/allot/hotkey"
)

// A claim on a split key is routed to a shard, which is then a key like any other: it
// has its own plan, lease, remembered denials and fallback.

const (
	// Before it denies, a claim tries this many shards, and asks Redis at this many.
	shardTries, shardAsks = 8, 2
	// maxDetours is how often a claim may find that its key has been split or merged.
	maxDetours = 3
)

// route is how far a claim has got among the shards of its key.
type route struct {
	home     *plan // the claim's own, while it has a shard's
	split    *split
	layout   *layout
	retry    time.Duration // of the last shard's denial
	shard    uint8
	tries    uint8
	asks     uint8
	detours  uint8
	keeps    bool // whether shard is the node's own
	moved    bool // whether the answer was to ask elsewhere
	stranded bool // whether it could not find out where, and must fall back
	tooLarge bool // whether that is because no shard holds its cost
}

func (c *claim) homePlan() *plan {
	if c.home != nil {
		return c.home
	}
	return c.plan
}

// mayBeSplit is false for nearly every claim, and spares it the rest of this file.
func (c *claim) mayBeSplit() bool {
	return c.splittable && (c.shards > 0 || c.rule.lim.splits.size.Load() > 0)
}

// goHome undoes the routing of a claim, and any answer that it has had.
func (c *claim) goHome() {
	p, r := c.homePlan(), c.route
	r.home, r.layout, r.moved = nil, nil, false
	*c = claim{rule: c.rule, plan: p, key: c.key, print: c.print, cost: c.cost, route: r, member: c.member}
}

// enter routes a claim at home to one shard.
func (c *claim) enter(s *split, l *layout, shard int) {
	c.home, c.split, c.layout, c.shard = c.plan, s, l, uint8(shard)
	c.plan, c.record, c.hot = l.plan(c.home, shard), l.names[shard], nil
}

// askForShards returns what is known of the claim's key, and has it split if its rule
// says so.
func (c *claim) askForShards() (*split, *job) {
	lim := c.rule.lim
	s := lim.splits.find(c.homeID())
	if c.shards > 0 && (s == nil || s.layout.Load() == nil && s.mayTry(lim.clock.Now())) && c.shardCount() > 1 {
		s = lim.splits.open(c)
		return s, s.start(c.plan, c.cost, divide)
	}
	return s, nil
}

// findShard routes a claim to a shard, if its key is split, and reports whether it did.
// It waits for Redis only if the key must first be split or merged.
func (c *claim) findShard(p *patience) bool {
	s, asked := c.askForShards()
	if s == nil {
		return false
	}
	if asked != nil {
		asked.await(p)
	}
	lim, now := c.rule.lim, c.rule.lim.clock.Now()
	l := s.layout.Load()
	if l != nil && !hotkey.Fits(l.plan(c.plan, 0).maxCost, c.cost) && c.cost <= c.maxCost && lim.link.away.Load() == 0 {
		s.start(c.plan, c.cost, merge).await(p)
		l = s.layout.Load()
	}
	if l == nil {
		return false
	}
	if now-time.Duration(s.used.Load()) > time.Second {
		s.used.Store(int64(now))
	}

	count, shard := len(l.names), 0
	if c.tries == 0 {
		shard, c.keeps = hotkey.Pick(count, lim.link.fleet.Size(), lim.lot, rand.Uint64())
	} else { // any other
		shard, c.keeps = (int(c.shard)+1+int(stride(count)))%count, false
	}
	if c.cost > l.plan(c.plan, 0).maxCost && c.cost <= c.maxCost {
		c.stranded, c.tooLarge = true, true // the key could not be merged
		return false
	}
	c.enter(s, l, shard)
	return true
}

// stride keeps the tries of a claim apart, and spread over the shards.
func stride(count int) uint64 {
	if count <= shardTries {
		return 0
	}
	return rand.Uint64() % uint64(count/shardTries)
}

func (c *claim) shardCount() int {
	link := c.rule.lim.link
	return hotkey.Shards(c.shards, len(link.tags()), link.fleet.Size(), c.capacity, c.cost)
}

// tryElsewhere reports whether a claim that was denied should be made again, on another
// shard or because the key has been split or merged.
func (c *claim) tryElsewhere(p *patience) bool {
	if c.stranded {
		return false
	}
	if c.moved {
		c.stranded = !c.followMove(p)
		return p.ctx.Err() == nil
	}
	if c.layout == nil || c.decision.Reason != Exhausted && c.decision.Reason != Unavailable {
		return false
	}
	c.retry = c.decision.RetryAfter
	if c.tries++; c.decision.Source == FromRedis {
		c.asks++
	}
	crowded := c.keeps && c.hot != nil && c.hot.Lease.Crowded() // the others are as full, and a lease there is one more
	return int(c.tries) < min(shardTries, len(c.layout.names)) && c.asks < shardAsks && !crowded && !p.spent
}

// followMove finds out where a claim's key is now, and reports whether it could.
func (c *claim) followMove(p *patience) bool {
	s, why := c.rule.lim.splits.open(c), look
	if c.layout != nil {
		why = begin
	}
	if c.detours++; c.detours == 1 && s.layout.Load() != c.layout { // another caller has found out
		return true
	}
	return c.detours <= maxDetours && s.start(c.homePlan(), c.cost, why).await(p)
}

// speakForAll turns a shard's decision into an estimate for its key.
func (c *claim) speakForAll() {
	d := &c.decision
	d.Limit, d.Remaining = c.home.capacity, min(d.Remaining*int64(len(c.layout.names)), c.home.capacity)
}
