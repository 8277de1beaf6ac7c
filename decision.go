package allot

import (
	"time"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
)

// Never is the RetryAfter of a request that waiting will not help, and the
// ResetAfter of a limit that does not refill.
const Never = local.Never

// Decision is the answer to a request.
type Decision struct {
	Allowed bool
	Reason  Reason // of a denial
	Source  Source

	// Rule is the rule that the other fields are about. Of several, it is the
	// denial with the longest wait, or else the rule with least left.
	Rule *Rule

	Limit      int64         // the most that Remaining can be
	Remaining  int64         // across the fleet: an estimate if the key is leased; 0 if the key is blocked, ended or unavailable, or kept for others
	RetryAfter time.Duration // until this request could pass; zero if it did
	ResetAfter time.Duration // until Remaining is back at Limit
}

// Reason is why a request was denied. It is zero for one that was allowed.
type Reason uint8

// The reasons for a denial.
const (
	Exhausted   Reason = iota + 1 // too little is left
	TooLarge                      // the limit could never hold the cost
	Blocked                       // by [Rule.Block]
	Ended                         // the [Quota] is past its end
	Unavailable                   // Redis is away, and the rule fails closed
	OverShare                     // the key is short, and what is left is kept for a higher priority or other tenants: see [Check]
)

var reasonNames = [...]string{"none", "exhausted", "too_large", "blocked", "ended", "unavailable", "over_share"}

// String returns a name such as "too_large", fit for a log or a label.
func (r Reason) String() string { return nameOf(reasonNames[:], int(r)) }

// Source is where a decision came from. It is zero if there was an error.
type Source uint8

// The sources of a decision.
const (
	FromMemory   Source = iota + 1 // without waiting: a lease, a known denial, or a local limiter
	FromRedis                      // after a round trip
	FromFallback                   // by the rule's [OutagePolicy]
)

var sourceNames = [...]string{"none", "memory", "redis", "fallback"}

// String returns a name such as "memory", fit for a log or a label.
func (s Source) String() string { return nameOf(sourceNames[:], int(s)) }

// further returns whichever of two sources a request had to go further for.
func (s Source) further(other Source) Source {
	if other == FromFallback || other == FromRedis && s != FromFallback || s == 0 {
		return other
	}
	return s
}

func nameOf(names []string, i int) string {
	if i >= len(names) {
		return "unknown"
	}
	return names[i]
}

var reasons = [...]Reason{
	local.Open: Exhausted, local.Blocked: Blocked, local.Ended: Ended,
	local.Unavailable: Unavailable, local.Moved: Unavailable, local.Stale: Unavailable, local.Expired: Unavailable, local.OffDate: Unavailable,
	local.Unseeded: Unavailable,
}

// set puts a verdict under p in the caller's terms. It fills d in place, because
// copying a Decision costs as much as finding a hot key.
func (d *Decision) set(r *Rule, p *policy, v local.Verdict, source Source) {
	d.Allowed, d.Reason, d.Source, d.Rule = v.Allowed, 0, source, r
	d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = p.capacity, min(v.Left, p.capacity), v.Retry, v.Reset
	if !v.Allowed {
		d.Reason = reasons[v.Status]
	}
}

// outweighs reports whether d, and not other, should be the answer to a request that met both.
func (d *Decision) outweighs(other *Decision) bool {
	switch {
	case d.Allowed != other.Allowed:
		return !d.Allowed
	case d.Allowed:
		return d.Remaining < other.Remaining
	}
	return d.RetryAfter > other.RetryAfter
}

// slotRetry is the RetryAfter of a full Concurrency limit. Nobody knows when a
// slot will be released.
const slotRetry = 100 * time.Millisecond

// setResult puts the result of a request in the caller's terms. It leaves d without a source if
// the request has no answer.
func (d *Decision) setResult(req *request, res *result) {
	if !res.hasAnswer() {
		*d = Decision{Rule: req.rule}
		return
	}
	v := res.verdict
	if req.policy.spec.Kind == local.Concurrency && v.Status == local.Open && !res.tooLarge {
		v.Retry, v.Reset = min(v.Retry, slotRetry), min(v.Reset, slotRetry)
	}
	if res.trail.Place == shard.AtShard { // the others are taken to have as much left
		v.Left *= res.trail.Shards()
		if !v.Allowed && v.Status == local.Open && res.trail.Denied() && !res.overShare {
			v.Retry = res.trail.Retry()
		}
	}
	d.set(req.rule, req.policy, v, res.source)
	d.Reason = res.reason()
}

// reason is why a request with an answer was denied, or zero.
func (res *result) reason() Reason {
	switch {
	case res.verdict.Allowed:
		return 0
	case res.tooLarge:
		return TooLarge
	case res.overShare:
		return OverShare
	}
	return reasons[res.verdict.Status]
}

// combine makes d the answer to all the requests of a call. If they pass, its source is the
// furthest that any had to go.
func (d *Decision) combine(items []item) {
	*d = Decision{Allowed: true}
	furthest := FromMemory
	for i := range items {
		var part Decision
		part.setResult(&items[i].request, &items[i].result)
		furthest = furthest.further(part.Source)
		if part.Source != 0 && (d.Rule == nil || part.outweighs(d)) {
			*d = part
		}
	}
	if d.Allowed {
		d.Source = furthest
	}
}
