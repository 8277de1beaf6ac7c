package allot

import (
	"context"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
)

const (
	// maxTakes is how often AllowUpTo asks. Others may take what it has just been told is left.
	maxTakes = 16

	// maxRests is how often it takes all that is left of a leased key, as the leases come back. Of
	// another key it does so once, or it would chase a bucket's refill.
	maxRests = 4
)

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
	takesRest       bool  // whether the next cost is what the record has just said is left
	rests           int   // the takes of that kind which have passed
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

	if d.Allowed {
		next = g.addGrant(res, d.Remaining)
	} else {
		next = smallerCost(res.cost, &d)
	}
	isRemembered := res.source == FromMemory && req.rule.lim.link != nil
	g.takesRest = next >= d.Remaining && !isRemembered
	return next
}

// addGrant is add for a take that has passed.
func (g *gatherer) addGrant(res *result, remaining int64) (next int64) {
	g.granted += res.cost
	if res.counted {
		g.counted += res.cost
	}
	if g.takesRest {
		g.rests++
	}
	// Tokens that are leased are not said to be left. A take of one has them recalled.
	mayHaveMore := res.trail.Place == shard.AtShard || (res.hot != nil || res.hasLeases) && g.rests < maxRests
	switch {
	case res.source == FromFallback:
		return 0
	case mayHaveMore:
		return min(g.wanted-g.granted, max(remaining, 1))
	case g.rests > 0 && res.cost > 1: // one may have passed through a recall, which brought more
		return 0
	case g.rests >= maxRests:
		return 0
	}
	return min(g.wanted-g.granted, remaining)
}

// smallerCost returns the cost to try after a denial, or zero.
func smallerCost(denied int64, d *Decision) int64 {
	switch {
	case d.Reason == Blocked || d.Reason == Ended || d.Reason == Unavailable || denied == 1:
		return 0
	case d.Remaining < denied:
		return max(d.Remaining, 1)
	}
	return denied / 2 // what is left is spread over leases or shards
}

// count counts the call as one decision, unless leases have counted its takes.
func (g *gatherer) count(req *request, c *call) {
	if g.counted > 0 {
		req.rule.surcharge.Add(g.granted - g.counted)
		return
	}
	req.rule.countOne(g.home, req.key, c.now, g.decision.Source, g.decision.Reason, g.granted)
}
