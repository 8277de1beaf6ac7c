package allot

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/allot/allot/local"
)

// Reservation is a request that has been charged, and may yet be corrected. One
// that is left alone stays charged, and keeps its [Concurrency] slots. Its methods
// go ahead even if their context has ended, and do nothing on a nil Reservation. It is
// safe for concurrent use.
//
// If Redis is away, a correction is sent when it returns. [ErrUnavailable] means that
// one may have been lost: its reply never came, or 10,000 others are waiting.
type Reservation struct {
	mu     sync.Mutex
	claims []claim // with nobody as the grantor once settled
}

// Reserve is [Limiter.AllowAll] for a request that may be cancelled, or whose true
// cost is known only later. The reservation is nil unless the request is allowed.
func (l *Limiter) Reserve(ctx context.Context, checks ...Check) (*Reservation, Decision, error) {
	claims, err := l.claims(ctx, nil, checks)
	if err != nil {
		return nil, Decision{}, err
	}
	var d Decision
	if err := l.decideAll(ctx, claims, &d); !d.Allowed {
		return nil, d, err
	}
	return &Reservation{claims: claims}, d, nil
}

// Cancel gives back all that has not been settled, to the period that it came from.
// It is safe to repeat.
func (v *Reservation) Cancel(ctx context.Context) error {
	if v == nil {
		return nil
	}
	return v.settle(ctx, nil, 0)
}

// Settle corrects the cost of the reservation's check on rule, or on any rule that
// shares its counters, to actual. That may be zero, or more than the limit has left,
// which a bucket then owes and a window forgets when it ends. It also releases a
// slot. The first Settle or Cancel of a check stands, so it is safe to repeat.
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

// settle corrects the claims on rule or, if that is nil, all.
func (v *Reservation) settle(ctx context.Context, rule *Rule, actual int64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	var open []*claim
	found := rule == nil
	for i := range v.claims {
		if c := &v.claims[i]; rule == nil || c.rule.counters == rule.counters {
			if found = true; c.grantor != nobody {
				open = append(open, c)
			}
		}
	}
	if !found {
		return fmt.Errorf("allot: rule %q is not in the reservation", rule.name)
	}

	ctx = context.WithoutCancel(ctx)
	errs := make([]error, len(open))
	var others sync.WaitGroup
	for i, c := range open {
		if i < len(open)-1 && c.grantor != byTable {
			others.Go(func() { errs[i] = c.settle(ctx, actual) })
		} else {
			errs[i] = c.settle(ctx, actual)
		}
	}
	others.Wait()
	return errors.Join(errs...)
}

// settle corrects the cost of an allowed claim, once.
func (c *claim) settle(ctx context.Context, actual int64) (err error) {
	switch {
	case c.rule.lim.closed.Load():
		return ErrClosed
	case c.spec.Kind == local.Concurrency:
		c.vacate(ctx)
	case actual < c.cost && c.returnable():
		c.rule.refunded.Add(c.cost - actual)
		err = c.giveBack(ctx, c.cost-actual)
	case actual > c.cost && !c.spec.Kind.IsSet():
		c.rule.surcharge.Add(actual - c.cost)
		err = c.chargeMore(ctx, actual-c.cost)
	}
	c.grantor = nobody
	return err
}

// refund is the request that returns n of an allowed claim's tokens.
func (c *claim) refund(n int64) local.Request {
	return local.Request{Op: local.Refund, Limit: &c.spec, Cost: n, Member: c.member, Stamp: c.stamp}
}

func (c *claim) giveBack(ctx context.Context, n int64) error {
	lim := c.rule.lim
	if c.grantor == byShare || c.grantor == byOverdraft {
		n = c.refundInMemory(lim.clock.Now(), n)
	}
	if n == 0 || c.grantor == byShare && !lim.link.Up(c.name()) { // the rest of its debt has been forgiven
		return nil
	}
	return c.deliver(c.refund(n), c.change(ctx, c.refund(n)))
}

// deliver has a change that failed with err sent later, if it never left the node.
func (c *claim) deliver(q local.Request, err error) error {
	if isUnsent(err) && c.rule.lim.background.Post(c.name(), q) {
		return nil
	}
	return err
}

// refundInMemory returns n tokens that were granted from a table, and says how many
// of them Redis has been told of since.
func (c *claim) refundInMemory(now time.Duration, n int64) (reported int64) {
	lim, q := c.rule.lim, c.refund(n)
	switch c.grantor {
	case byShare:
		_, reported = c.applyShare(now, q)
	case byOverdraft:
		reported = lim.overdrafts.Undraw(c.id(), lim.clock.Read(now), &q)
	default:
		c.apply(now, q)
	}
	return reported
}

// chargeMore adds n to the cost of an allowed claim. If Redis is away, the node's
// share is charged, and repays it later.
func (c *claim) chargeMore(ctx context.Context, n int64) error {
	q := local.Request{Op: local.Charge, Limit: &c.spec, Cost: n, Stamp: c.stamp}
	err := c.change(ctx, q)
	if isUnsent(err) && c.policy == LocalShare {
		c.applyShare(c.rule.lim.clock.Now(), q)
		return nil
	}
	return c.deliver(q, err)
}
