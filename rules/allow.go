package rules

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allot/allot"
)

// Result is the answer to a request.
type Result struct {
	// Decision speaks for all the rules, as in [allot.Limiter.AllowAll]. Its Rule is
	// nil if none applied. A request on the deny list is Blocked for ever.
	allot.Decision
	Listing Listing
	// Shadowed is the denials of shadow rules, for a request that was allowed.
	Shadowed []allot.Decision

	slots []slot
}

type slot struct {
	reservation *allot.Reservation
	rule        *allot.Rule
}

// Done frees the request's slots under concurrency rules. Call it when the work is
// over, whatever the rules are now: they may change. It is safe to repeat.
func (r Result) Done() {
	for _, s := range r.slots {
		_ = s.reservation.Settle(context.Background(), s.rule, 1) // at worst the slot expires
	}
}

// Allow charges a request to every rule that it meets, or to none. With an error,
// Allowed is false; [ErrAttribute] is the request's own fault.
func (s *Set) Allow(ctx context.Context, req Request) (result Result, err error) {
	var fewHits [4]Hit
	hits, listing, err := s.current.Load().route(fewHits[:0], req)
	switch result.Listing = listing; {
	case err != nil:
		return result, err
	case listing == DenyListed:
		result.Decision = allot.Decision{Reason: allot.Blocked, Source: allot.FromMemory, RetryAfter: allot.Never}
		return result, nil
	}

	if err = s.charge(ctx, &result, &result.Decision, hits, false); err != nil {
		return result, err
	}
	for i := range hits {
		switch h := &hits[i]; {
		case h.Shadow && result.Allowed:
			var d allot.Decision
			if err := s.charge(ctx, &result, &d, hits[i:i+1], true); err == nil && !d.Allowed {
				result.Shadowed = append(result.Shadowed, d)
				s.report(h.rule, d)
			}
		case h.rule.ban != nil && h.Rule == result.Rule && result.Reason == allot.Exhausted:
			if length := s.strike(ctx, h.rule, h.Check); length > 0 {
				result.Reason, result.RetryAfter = allot.Blocked, max(result.RetryAfter, length)
			}
		}
	}
	return result, nil
}

// charge charges the hits of shadow rules, or those of the others, together, and
// answers in d. It adds any slots that it takes to r.
func (s *Set) charge(ctx context.Context, r *Result, d *allot.Decision, hits []Hit, shadow bool) (err error) {
	var few [4]allot.Check
	checks, first := few[:0], len(r.slots)
	for i := range hits {
		if h := &hits[i]; h.Shadow == shadow {
			if checks = append(checks, h.Check); h.rule.holds {
				r.slots = append(r.slots, slot{rule: h.Rule})
			}
		}
	}
	if len(r.slots) == first {
		*d, err = s.lim.AllowAll(ctx, checks...)
		return err
	}
	var reservation *allot.Reservation
	reservation, *d, err = s.lim.Reserve(ctx, checks...)
	for i := range r.slots[first:] {
		r.slots[first+i].reservation = reservation
	}
	return err
}

const shadowLogEvery = time.Minute

// shadow is what a shadow rule has not yet logged.
type shadow struct {
	denials atomic.Int64
	logged  atomic.Int64 // in Unix seconds
}

func (s *Set) report(r *rule, d allot.Decision) {
	r.shadow.denials.Add(1)
	now, last := time.Now().Unix(), r.shadow.logged.Load()
	if now-last >= int64(shadowLogEvery/time.Second) && r.shadow.logged.CompareAndSwap(last, now) {
		s.log.Info("allot: a shadow rule would have denied requests",
			"rule", r.name, "requests", r.shadow.denials.Swap(0), "reason", d.Reason.String())
	}
}
