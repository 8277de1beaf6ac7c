package allot

import (
	"context"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
)

// maxTakes is how often AllowUpTo asks. Others may take what it has just been told is left, and a
// bucket goes on refilling.
const maxTakes = 16

// AllowUpTo takes n tokens for key or, if there are fewer, as many as there are. It is allowed if
// that is one or more. Otherwise RetryAfter is the wait for one. While Redis is away it follows the
// rule's [OutagePolicy], and so as a rule takes up to what is left of the node's share.
func (r *Rule) AllowUpTo(ctx context.Context, key string, n int64) (granted int64, d Decision, err error) {
	items := [1]item{{request: r.request(key, n)}}
	req, res := &items[0].request, &items[0].result
	if err := req.validate(ctx); err != nil {
		return 0, Decision{Rule: r}, err
	}
	if req.policy.spec.Kind.IsSet() {
		return 0, Decision{Rule: r}, r.wrongKind(req.policy, "AllowUpTo")
	}
	c := call{lim: r.lim, ctx: ctx, mode: gathering}
	c.start()
	g := gatherer{wanted: max(min(n, req.policy.maxCost), 1)}
	req.cost = g.wanted
	if c.isKnownEmpty(req) {
		req.cost = 1
	}
	for takes := 1; ; takes++ {
		if err = c.decide(items[:]); err != nil {
			break
		}
		next := g.add(req, res)
		if isLate := takes >= maxTakes || takes > 1 && c.budget.HalfSpent(); isLate && g.granted > 0 {
			next = 0
		} else if isLate {
			next = min(next, 1)
		}
		if next == 0 {
			break
		}
		req.cost, *res = next, result{}
	}
	if err != nil && g.granted == 0 {
		return 0, Decision{Rule: r}, err
	}
	g.count(req, &c)
	return g.granted, g.decision, nil
}

// isKnownEmpty reports whether the node knows that not one token is left of a cold key.
func (c *call) isKnownEmpty(req *request) bool {
	if c.lim.link == nil || req.cost == 1 || req.rule.findHot(req.policy, req.fingerprint, 1) != nil {
		return false
	}
	_, denied := c.lim.cache.Deny(req.target(), 1, "", c.now)
	return denied
}

// gatherer adds up the takes of one AllowUpTo.
type gatherer struct {
	wanted, granted int64
	decision        Decision
	home            local.Key
	counted         int64 // of the tokens, by leases
}

// add takes in the result of a take, and returns the cost of the next, or zero.
func (g *gatherer) add(req *request, res *result) (next int64) {
	var d Decision
	d.setResult(req, res)
	g.home = res.home
	if d.Allowed || g.granted == 0 {
		d.Source = d.Source.further(g.decision.Source)
		g.decision = d
	}

	switch {
	case d.Allowed:
		g.granted += res.cost
		if res.counted {
			g.counted += res.cost
		}
		if res.source == FromFallback {
			return 0
		}
		// Tokens that are leased are not said to be left. A take of one has them recalled.
		if res.hot != nil || res.hasLeases || res.trail.Place == shard.AtShard {
			return min(g.wanted-g.granted, max(d.Remaining, 1))
		}
		return min(g.wanted-g.granted, d.Remaining)
	case d.Reason != Exhausted || res.cost == 1:
		return 0
	case d.Remaining < res.cost:
		return max(d.Remaining, 1)
	}
	return res.cost / 2 // what is left is spread over leases or shards
}

// count counts the call as one decision, unless leases have counted its takes.
func (g *gatherer) count(req *request, c *call) {
	if g.counted > 0 {
		req.rule.surcharge.Add(g.granted - g.counted)
		return
	}
	req.rule.countOne(g.home, req.key, c.now, g.decision.Source, g.decision.Reason, g.granted)
}
