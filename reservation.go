package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"weak"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// maxChecks is the most checks in one call.
const maxChecks = 1000

// Check is one rule's part in a request that meets several.
type Check struct {
	Rule  *Rule
	Key   string
	N     int64  // the cost; zero means 1
	Value string // for a Distinct rule

	// Priority decides who is served while the key is short: a request gets only what those with a
	// higher one leave, across the fleet. It may be negative. [Rule.Allow] has priority 0.
	Priority int
	// Tenant is who the request is for. While the key is short, the tenants of one priority share
	// it max-min fairly: those that ask for little get all of it, and the others split the rest.
	// Requests without a tenant count as one. A request that is refused for the sake of others has
	// the reason [OverShare].
	//
	// Neither field has an effect under a [Quota], [Cooldown], [Distinct] or [Unlimited].
	Tenant string
	// Weight is the size of the tenant's share beside those of others, up to 10^12. Zero means 1.
	Weight int64
}

// AllowAll charges every check, or none. The checks may be of any kinds but
// [Concurrency], which needs [Limiter.Reserve], and there may be up to 1,000.
// Those that need Redis go out together, under one timeout; if all the keys are
// hot, none does. A denial that is known in memory spares the others their round
// trip, and so may not be the longest wait. With no checks, the request is allowed.
func (l *Limiter) AllowAll(ctx context.Context, checks ...Check) (d Decision, err error) {
	if len(checks) == 1 {
		if c := &checks[0]; c.Rule != nil && c.Rule.lim == l && c.party().IsPlain() && !c.Rule.policy.Load().spec.Kind.IsSet() {
			err = c.Rule.allow(ctx, c.Key, cmp.Or(c.N, 1), &d)
			return d, err
		}
	}
	return l.allowSeveral(ctx, checks)
}

// allowSeveral stands apart so that a single check does not pay for clearing its items.
func (l *Limiter) allowSeveral(ctx context.Context, checks []Check) (d Decision, err error) {
	var few [3]item
	c := call{lim: l, ctx: ctx, mode: taking}
	items, err := c.decideChecks(checks, few[:])
	if err == nil {
		d.combine(items)
	}
	return d, err
}

// decideChecks answers checks, and returns their items: in the blank ones given, if they
// are enough.
func (c *call) decideChecks(checks []Check, items []item) ([]item, error) {
	items, err := c.lim.readChecks(c.ctx, c.mode, checks, items)
	if err != nil {
		return nil, err
	}
	c.start()
	return items, c.decide(items)
}

// readChecks is the first half of decideChecks: the items have their requests, which are valid.
func (l *Limiter) readChecks(ctx context.Context, m mode, checks []Check, items []item) ([]item, error) {
	if len(checks) > maxChecks {
		return nil, fmt.Errorf("allot: %d checks in one call are more than %d", len(checks), maxChecks)
	}
	if len(checks) > len(items) {
		items = make([]item, len(checks))
	}
	items = items[:len(checks)]
	for i := range checks {
		if err := l.readCheck(&checks[i], m, &items[i].request); err != nil {
			return nil, err
		}
	}
	return items, l.usable(ctx)
}

// readCheck fills in the request for a check, or says what is wrong with it.
func (l *Limiter) readCheck(check *Check, m mode, req *request) error {
	r := check.Rule
	switch {
	case r == nil:
		return errors.New("allot: a check has no rule")
	case r.lim != l:
		return fmt.Errorf("allot: rule %q belongs to another limiter", r.name)
	case check.Weight < 0 || check.Weight > local.MaxTokens:
		return check.badWeight()
	}
	req.rule, req.policy, req.cost = r, r.policy.Load(), cmp.Or(check.N, 1) // in place: a copy would take a tenth of a hot call
	req.key, req.fingerprint, req.party = check.Key, hotkey.NewFingerprint(check.Key), check.party()
	switch kind := req.policy.spec.Kind; {
	case req.policy.err != nil || req.cost < 1:
		return req.validate(context.Background())
	case !kind.IsSet():
	case m == holding:
		return r.wrongKind(req.policy, "Hold")
	case req.cost > 1:
		return r.wrongKind(req.policy, "a cost above 1")
	case kind != local.Concurrency:
		req.member = remote.Digest(check.Value)
	case !m.reserves():
		return r.wrongKind(req.policy, "AllowAll, which cannot release a slot,")
	default:
		req.member = l.newID()
	}
	return nil
}

// Reservation is a request that has been charged, and may yet be corrected. One that is
// left alone stays charged. It keeps its [Concurrency] slots until it is settled or cancelled,
// or the garbage collector finds it unreachable. Its methods do nothing on a nil Reservation. It
// is safe for concurrent use.
//
// A correction is made whatever becomes of its context. The call waits for it no longer than the
// timeout, and returns early if the context ends meanwhile.
//
// If Redis is away, a correction is made when it returns. [ErrUnavailable] means that one may
// have been lost, as when 10,000 others are waiting.
type Reservation struct {
	mu     sync.Mutex
	grants []grant
	one    [1]grant // spares the usual reservation an allocation
}

// Reserve is [Limiter.AllowAll] for a request that may be cancelled, or whose true
// cost is known only later. The reservation is nil unless the request is allowed.
func (l *Limiter) Reserve(ctx context.Context, checks ...Check) (*Reservation, Decision, error) {
	var few [3]item
	var d Decision
	c := call{lim: l, ctx: ctx, mode: reserving}
	items, err := c.decideChecks(checks, few[:])
	if err != nil {
		return nil, d, err
	}
	d.combine(items)
	if !d.Allowed {
		return nil, d, nil
	}
	return l.newReservation(items), d, nil
}

// newReservation keeps the grants of items that have all passed.
func (l *Limiter) newReservation(items []item) *Reservation {
	v := new(Reservation)
	v.grants = v.one[:0]
	for i := range items {
		g := &items[i].result.grant
		g.key = items[i].request.key
		if g.origin != nowhere && g.Limit.Kind == local.Concurrency {
			l.freeWhenDropped(v, g)
		}
		v.grants = append(v.grants, *g)
	}
	return v
}

// freeWhenDropped frees a reservation's slot once nobody has the reservation any more. It looks
// once a second: runtime.AddCleanup would run outside a testing/synctest bubble.
func (l *Limiter) freeWhenDropped(v *Reservation, g *grant) {
	if g.slot == nil {
		g.slot = new(leasesync.Slot)
		l.slots.Hold(g.slot, nil)
	}
	owner, orphan := weak.Make(v), *g
	l.slots.SetCleanup(g.slot, func() {
		if owner.Value() == nil {
			orphan.settle(0)
		}
	})
}

// Cancel gives back all that has not been settled, to the period that it came from.
// It is safe to repeat.
func (v *Reservation) Cancel(ctx context.Context) error {
	if v == nil {
		return nil
	}
	return v.settle(ctx, nil, 0)
}

// Settle corrects the cost of the reservation's check on rule, or on any rule that shares its
// counters, to actual. It also releases a slot. The first Settle or Cancel of a check stands,
// so it is safe to repeat.
//
// A lower cost gives back the tokens that have not come back by themselves. A higher one is
// charged now, even if that is more than is left. A bucket then refills from below zero, and a
// window denies until it ends; if the request's own window has ended already, the next ones
// owe what does not fit.
func (v *Reservation) Settle(ctx context.Context, rule *Rule, actual int64) error {
	switch {
	case v == nil:
		return nil
	case rule == nil:
		return errors.New("allot: Settle needs a rule")
	case actual < 0:
		return fmt.Errorf("%w: Settle takes 0 or more, not %d", ErrCost, actual)
	}
	return v.settle(ctx, rule, min(actual, local.MaxUsage))
}

// settle corrects the grants under rule or, if that is nil, all.
func (v *Reservation) settle(ctx context.Context, rule *Rule, actual int64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	var sent []*sentChange
	found := rule == nil
	for i := range v.grants {
		g := &v.grants[i]
		if rule != nil && g.rule != rule.ruleState {
			continue
		}
		found = true
		if g.origin != nowhere && g.rule.lim.closed.Load() {
			return ErrClosed
		}
		if change := g.settle(actual); change != nil {
			sent = append(sent, change)
		}
	}
	switch {
	case !found:
		return rule.notReserved()
	case sent == nil:
		return nil
	}
	return v.grants[0].rule.lim.awaitAll(ctx, sent...)
}

func (r *Rule) notReserved() error {
	return fmt.Errorf("allot: rule %q is not in the reservation", r.name)
}

// Acquire takes one of key's slots under a [Concurrency] limit, if one is free. The
// slot is renewed in the background until release is called. release is never nil,
// and is safe to repeat; it waits for Redis, no longer than the timeout.
func (r *Rule) Acquire(ctx context.Context, key string) (release func(), d Decision, err error) {
	l, items := r.lim, [1]item{{request: r.request(key, 1)}}
	req := &items[0].request
	if kind := req.policy.spec.Kind; req.policy.err == nil && kind != local.Concurrency && kind != local.Unlimited {
		return func() {}, Decision{Rule: r}, r.wrongKind(req.policy, "Acquire")
	}
	req.member = l.newID()
	if err := l.decideOne(ctx, taking, &items, &d); !d.Allowed {
		return func() {}, d, err
	}
	held := items[0].result.grant
	return sync.OnceFunc(func() { _ = l.awaitAll(context.Background(), held.settle(0)) }), d, nil // one that fails is repeated
}
