package counter

import (
	"cmp"

	"github.com/allot/allot"
)

// AddUnlessDenied counts all the hits of a request or, if it is denied, only those that are over their
// limits or in shadow. That is one step, so a request that is denied takes nothing from others even for
// a moment. denies is given the counts so far, and tells whether they deny the request. All windows
// must be in one limiter.
func (c *Counters) AddUnlessDenied(hits []Hit, denies func([]Count) bool) ([]Count, error) {
	r := c.newRequest(hits)
	var takes, others []int
	mayDeny := false // whether any of the others can
	for i, hit := range hits {
		if hit.takes() && !hit.InShadow && !r.excess.isOver(r.record(i), &hit) {
			takes = append(takes, i)
		} else {
			others, mayDeny = append(others, i), mayDeny || !hit.InShadow
		}
	}
	var alone *step
	if len(others) > 0 {
		alone = start(func() error { return r.each(others, r.add) })
	}
	if len(takes) == 0 || mayDeny && alone.waitUntil(r.startBy) && denies(r.counts) {
		return r.counts, cmp.Or(alone.wait(), r.each(takes, r.addIfOver))
	}
	for {
		passed, err := r.takeAll(takes)
		if err = cmp.Or(err, alone.wait()); err != nil || len(passed) == len(takes) || len(passed) == 0 || denies(r.counts) {
			return r.counts, err
		}
		takes = passed // a quota has just run out, and does not deny by itself
	}
}

// takeAll counts some hits or, if any is over its limit, only those that are. It returns those that are not.
func (r *request) takeAll(indexes []int) (passed []int, err error) {
	checks := make([]allot.Check, len(indexes))
	for n, i := range indexes {
		hit, rec := &r.hits[i], r.record(i)
		r.catchUp(i)
		checks[n] = allot.Check{Rule: rec.window.under(hit.limit()), Key: hit.Key, N: hit.cost()}
	}
	decisions, err := checks[0].Rule.Limiter().Decide(ctx, checks...)
	if err != nil {
		return nil, err
	}
	for n, i := range indexes {
		r.note(i, &decisions[n])
		r.settle(i, &decisions[n])
		if decisions[n].Allowed {
			passed = append(passed, i)
		}
	}
	return passed, nil
}

// addIfOver counts a hit of a request that is denied already, if it would take its key over.
func (r *request) addIfOver(i int) error {
	hit, count := &r.hits[i], &r.counts[i]
	r.catchUp(i)
	if err := r.look(i); err != nil {
		return err
	}
	if hit.cost() > int64(count.Room) {
		count.Over = true
		r.chargeDenied(i)
	}
	return nil
}
