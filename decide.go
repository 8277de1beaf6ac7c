package allot

import "context"

// Decide is [Limiter.AllowAll] with a decision for each check, in their order. If all are allowed,
// all are charged. Otherwise none is, and each says whether it would have passed by itself and what
// is left of its key. After a denial that may take a round trip more than AllowAll, within the same timeout.
func (l *Limiter) Decide(ctx context.Context, checks ...Check) ([]Decision, error) {
	var few [3]item
	items, err := l.readChecks(ctx, taking, checks, few[:])
	if err != nil {
		return nil, err
	}
	c := call{lim: l, ctx: ctx, mode: taking}
	c.start()
	if err := c.decide(items); err != nil {
		return nil, err
	}
	decisions := make([]Decision, len(items))
	for i := range items {
		decisions[i].setResult(&items[i].request, &items[i].result)
	}
	if anyDenied(items) {
		return decisions, c.answerUncharged(items, decisions)
	}
	return decisions, nil
}

// answerUncharged completes the decisions of a call that was denied. Those that passed have their
// tokens back, and those that were never asked are looked at, all together.
func (c *call) answerUncharged(items []item, decisions []Decision) error {
	var looks []item
	ends := make([]int, len(items)) // of each item's records, in looks
	for i := range items {
		req, d := &items[i].request, &decisions[i]
		if d.Allowed {
			d.Remaining = min(d.Remaining+req.cost, d.Limit)
		} else if d.Source == 0 {
			look := *req
			look.cost = max(min(req.cost, req.policy.maxCost), 1)
			looks = c.lim.appendRecords(looks, look)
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
			decisions[i], _ = addUp(looks[start:end])
		}
		if d := &decisions[i]; end > start && items[i].request.cost > items[i].request.policy.maxCost {
			d.Allowed, d.Reason, d.RetryAfter = false, TooLarge, Never
		}
		start = end
	}
	return nil
}
