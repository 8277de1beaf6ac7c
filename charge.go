package allot

import (
	"context"
	"errors"

	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
)

// Charge counts n tokens against key for work that is already done, such as those of a reply as it
// streams. It is never refused, even if the key is blocked or has less left. A bucket then refills
// from below zero, and a window denies until it ends; no later window pays. It does not apply to [Distinct] or
// [Concurrency] rules.
//
// A key that is charged often and has room is leased, as for [Rule.Allow], and its charges stay in
// memory. Any other waits for Redis, no longer than the timeout. The charge is made even if ctx has
// ended, as when the client has hung up.
//
// While Redis is away, whatever the rule's [OutagePolicy], the node counts the charge against its
// share, and tells Redis once on its return, unless the tokens would have come back by then.
// [ErrUnavailable] means that it may have been lost, as when 10,000 others are waiting.
//
// Where tenants share the key, the charge is put down to all of them, by how much each has lately been
// admitted. [Reservation.Charge] puts it down to one.
func (r *Rule) Charge(ctx context.Context, key string, n int64) error {
	req := r.request(key, n)
	return req.charge(ctx, nil)
}

// Charge is [Rule.Charge] for the key of the reservation's check on rule, and counts against the
// share of that check's tenant. It comes on top of the check's own cost: [Reservation.Settle] and
// [Reservation.Cancel] do not change it.
func (v *Reservation) Charge(ctx context.Context, rule *Rule, n int64) error {
	switch {
	case v == nil:
		return nil
	case rule == nil:
		return errors.New("allot: Charge needs a rule")
	}
	var errs []error
	for i := range v.grants {
		if g := &v.grants[i]; g.rule == rule.ruleState {
			req := rule.request(g.key, n)
			req.policy = g.policy
			errs = append(errs, req.charge(ctx, g.account))
		}
	}
	if errs == nil {
		return rule.notReserved()
	}
	return errors.Join(errs...)
}

// charge counts a request's cost against its key, and against a tenant's account unless that is nil.
func (req *request) charge(ctx context.Context, account *fair.Account) error {
	r := req.rule
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	req.cost = min(req.cost, local.MaxUsage)
	switch err := req.validate(context.Background()); {
	case err != nil:
		return err
	case req.policy.spec.Kind.IsSet():
		return r.wrongKind(req.policy, "Charge")
	}
	r.surcharge.Add(req.cost)
	if req.policy.spec.Kind == local.Unlimited {
		return nil
	}
	if account != nil {
		account.Correct(req.cost)
	} else if gates := &r.lim.gates; gates.Any() {
		gates.Find(req.target().Key).Charge(req.cost)
	}
	c := call{lim: r.lim, ctx: ctx, mode: taking}
	c.start()
	return c.charge(req)
}

// charge makes a charge in the first way that can: from a lease, to the node's share, or to the record.
func (c *call) charge(req *request) error {
	l, items := c.lim, [1]item{{request: *req}}
	items[0].request.cost = 1 // a charge need not fit in a shard
	c.route(items[:])
	res := &items[0].result
	res.cost = req.cost
	if l.link != nil && c.chargeLease(req, res) {
		return nil
	}
	if req.isSeedable() { // its usage from the program comes first, or would take the charge's place
		look, one := *c, []item{{request: req.rule.request(req.key, 1)}}
		look.mode, one[0].request.policy = peeking, req.policy
		_ = look.decide(one) // the charge goes ahead either way
	}

	q := local.Request{Op: local.Charge, Cost: req.cost, Seedable: req.isSeedable()}
	if l.link != nil && !l.link.Up(res.Name) {
		res.applyShare(&q, l.clock.Read(), res.lastSnapshot())
		return nil
	}
	if kind := req.policy.spec.Kind; l.link != nil && l.clock.HasDate() && (kind == local.FixedWindow || kind == local.Calendar) {
		// Should Redis stall, the charge must not fall in a later window. The node's date lags Redis's a little.
		q.Op, q.Stamp = local.Repay, l.clock.Instant(c.now+l.timeout/4).Date
	}
	sent := l.send(shard.Home(res.Target), q, durable) // from there it is spread over any shards
	if err := l.awaitChange(&c.budget, sent); err != nil {
		return unavailable(err)
	}
	return nil
}

// chargeLease counts a charge toward its key's heat, and reports whether a lease has paid for it.
func (c *call) chargeLease(req *request, res *result) bool {
	if uint64(req.cost) > req.policy.hotCost {
		return false
	}
	if res.hot == nil {
		res.hot = c.lim.observe(req, res.Target, c.now)
	}
	hot := res.hot
	if hot == nil {
		return false
	}
	hot.Lease.NoteCharge(req.cost)
	taken := hot.TakeMore(req.cost)
	if hot.Lease.IsDue(c.now) {
		hot.Nudge()
	}
	if taken {
		c.lim.yielder.answered()
		return true
	}
	c.joinRenewal(res)
	return res.progress == asking && c.await(req, res) == nil && res.verdict.Allowed
}
