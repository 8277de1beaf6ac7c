package allot

import (
	"context"
	"slices"
)

// Decide is [Limiter.AllowAll] with a decision for each check, in their order. If all are allowed,
// all are charged. Otherwise none is, and each says whether it would have passed by itself and what
// is left of its key. After a denial that may take a round trip more than AllowAll, within the same timeout.
func (l *Limiter) Decide(ctx context.Context, checks ...Check) ([]Decision, error) {
	var few [3]item
	c := call{lim: l, ctx: ctx, mode: taking}
	items, err := c.decideChecks(checks, few[:])
	if err != nil {
		return nil, err
	}
	decisions := make([]Decision, len(items))
	for i := range items {
		decisions[i].setResult(&items[i].request, &items[i].result)
	}
	if anyDenied(items) {
		err = c.answerUncharged(items, decisions)
	}
	return decisions, err
}

// answerUncharged completes the decisions of a call that was denied. Those that passed have their
// tokens back, and those that were never asked are looked at, all together.
func (c *call) answerUncharged(items []item, decisions []Decision) error {
	// Once one denial is sure, no tokens are recalled for the others.
	isSure := slices.ContainsFunc(items, func(it item) bool { return it.result.denied() && !it.result.verdict.Recall })
	var looks []item
	ends := make([]int, len(items)) // of each item's records, in looks
	for i := range items {
		req, d := &items[i].request, &decisions[i]
		switch {
		case d.Allowed:
			d.Remaining = min(d.Remaining+req.cost, d.Limit)
		case req.policy.maxCost == 0:
			*d = Decision{Rule: req.rule, Reason: TooLarge, Source: FromMemory, RetryAfter: Never}
		case d.Source == 0 || isSure && items[i].result.verdict.Recall:
			looks = c.lim.appendRecords(looks, req.withinLimit())
		}
		ends[i] = len(looks)
	}
	c.mode = peeking
	if err := c.decide(looks); err != nil {
		return err
	}
	start := 0
	for i, end := range ends {
		if end > start {
			decisions[i] = c.readLook(&items[i].request, looks[start:end])
		}
		start = end
	}
	return nil
}

// withinLimit returns the request with a cost that is not too large to ask about.
func (req *request) withinLimit() request {
	within := *req
	within.cost = min(req.cost, req.policy.maxCost)
	return within
}

// readLook returns the decision for a request from a look at its records. If long leases were in the
// way, it looks again once they are back.
func (c *call) readLook(req *request, records []item) Decision {
	d, _ := addUp(records)
	if !d.Allowed && records[0].result.unreported {
		if again, err := c.peek(req.withinLimit()); err == nil && again.Source != FromFallback {
			d = again
		}
	}
	if req.cost > req.policy.maxCost {
		d.Allowed, d.Reason, d.RetryAfter = false, TooLarge, Never
	}
	return d
}
