package rules

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot"
)

// Result is the answer to a request.
type Result struct {
	// Decision speaks for all the rules, as in [allot.Limiter.AllowAll]. Its Rule is
	// nil if none applied. A request on the deny list is Blocked for ever. In a
	// denial, Remaining is less than the request's cost.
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
	if len(r.slots) == 0 {
		return
	}
	var others sync.WaitGroup // so that their waits for Redis overlap
	for _, s := range r.slots[1:] {
		others.Go(s.free)
	}
	r.slots[0].free()
	others.Wait()
}

func (s slot) free() {
	_ = s.reservation.Settle(context.Background(), s.rule, 1) // at worst the slot expires
}

// Allow charges a request to every rule that it meets, or to none. With an error,
// Allowed is false; [ErrAttribute] is the request's own fault. Shadow rules wait on
// Redis beside the others, and a ban goes ahead even if ctx ends.
func (s *Set) Allow(ctx context.Context, req Request) (result Result, err error) {
	var fewHits [4]Hit
	p := s.current.Load()
	hits, listing, err := p.route(fewHits[:0], req)
	switch result.Listing = listing; {
	case err != nil:
		return result, err
	case listing == DenyListed:
		result.Decision = allot.Decision{Reason: allot.Blocked, Source: allot.FromMemory, RetryAfter: allot.Never}
		p.countDenyListed(req)
		return result, nil
	}

	if observer, ok := req.(Observer); ok {
		for i := range hits {
			observer.Met(hits[i])
		}
	}

	var banDeadline time.Time
	if mayBan(hits) {
		banDeadline = time.Now().Add(banWait)
	}
	shadows := s.startTrial(ctx, hits)
	err = s.enforce(ctx, &result, hits)
	switch {
	case shadows == nil:
	case result.Allowed:
		shadows.finish(&result)
	default:
		shadows.cancel()
	}
	if err != nil {
		return result, err
	}
	if result.Allowed {
		p.requests.Allowed.Add(1)
		return result, nil
	}

	p.requests.Denied.Add(1)
	for i := range hits {
		if h := &hits[i]; h.Rule == result.Rule {
			s.deny(ctx, &result, h, banDeadline)
		}
	}
	return result, nil
}

// enforce charges the hits of all but shadow rules together, and answers in r.
func (s *Set) enforce(ctx context.Context, r *Result, hits []Hit) (err error) {
	var few [4]allot.Check
	checks := few[:0]
	for i := range hits {
		h := &hits[i]
		if h.Shadow {
			continue
		}
		checks = append(checks, h.Check)
		if h.rule.holds {
			r.slots = append(r.slots, slot{rule: h.Rule})
		}
	}
	if len(r.slots) == 0 {
		r.Decision, err = s.lim.AllowAll(ctx, checks...)
		return err
	}
	var reservation *allot.Reservation
	reservation, r.Decision, err = s.lim.Reserve(ctx, checks...)
	if reservation == nil {
		r.slots = nil
	}
	for i := range r.slots {
		r.slots[i].reservation = reservation
	}
	return err
}

// deny completes the result of a request that h has denied, and counts it toward a ban.
func (s *Set) deny(ctx context.Context, r *Result, h *Hit, banDeadline time.Time) {
	// The limiter counts the tokens that other nodes have leased as left. This client could not have them.
	r.Remaining = min(r.Remaining, h.N-1)
	if h.rule.ban == nil || r.Reason != allot.Exhausted {
		return
	}
	if length := s.strike(ctx, h.rule, h.Check, banDeadline); length > 0 {
		r.Reason, r.Remaining, r.RetryAfter = allot.Blocked, 0, max(r.RetryAfter, length)
	}
}
