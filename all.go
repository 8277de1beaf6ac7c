package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// maxChecks is the most checks in one call.
const maxChecks = 1000

// Check is one rule's part in a request that meets several.
type Check struct {
	Rule  *Rule
	Key   string
	N     int64  // the cost; zero means 1
	Value string // for a Distinct rule
}

// AllowAll charges every check, or none. The checks may be of any kinds but
// [Concurrency], which needs [Limiter.Reserve], and there may be up to 1,000.
// Those that need Redis go out together, under one timeout; if all the keys are
// hot, none does. A denial that is known in memory spares the others their round
// trip, and so may not be the longest wait. With no checks, the request is allowed.
func (l *Limiter) AllowAll(ctx context.Context, checks ...Check) (d Decision, err error) {
	var few [4]claim
	claims, err := l.claims(ctx, few[:], checks)
	if err != nil {
		return Decision{}, err
	}
	for i := range claims {
		if c := &claims[i]; c.spec.Kind == local.Concurrency {
			return Decision{}, c.rule.wrongKind(c.plan, "AllowAll, which cannot release a slot,")
		}
	}
	err = l.decideAll(ctx, claims, &d)
	return d, err
}

// claims returns a claim for each check: in the blank ones given, if they are enough.
func (l *Limiter) claims(ctx context.Context, claims []claim, checks []Check) ([]claim, error) {
	switch {
	case len(checks) > maxChecks:
		return nil, fmt.Errorf("allot: %d checks in one call are more than %d", len(checks), maxChecks)
	case l.closed.Load():
		return nil, ErrClosed
	}
	if len(claims) < len(checks) {
		claims = make([]claim, len(checks))
	}
	for i := range checks {
		check, c := &checks[i], &claims[i]
		switch {
		case check.Rule == nil:
			return nil, errors.New("allot: a check has no rule")
		case check.Rule.lim != l:
			return nil, fmt.Errorf("allot: rule %q belongs to another limiter", check.Rule.name)
		}
		c.init(check.Rule, check.Key, cmp.Or(check.N, 1))
		if c.err != nil || c.cost < 1 {
			return nil, c.valid(ctx)
		}
		switch kind := c.spec.Kind; {
		case kind.IsSet() && c.cost > 1:
			return nil, c.rule.wrongKind(c.plan, "a cost above 1")
		case kind == local.Concurrency:
			c.member = l.newID()
		case kind.IsSet():
			c.member = remote.Digest(check.Value)
		}
	}
	return claims[:len(checks)], ctx.Err()
}

func (l *Limiter) decideAll(ctx context.Context, claims []claim, d *Decision) error {
	if l.link == nil {
		l.together.Lock()
		defer l.together.Unlock()
	}
	now := l.clock.Now()
	patience := l.newPatience(ctx, now)
	for {
		if err := l.attempt(claims, now, &patience); err != nil {
			return err
		}
		if !denied(claims) || !mayPassElsewhere(claims, &patience) {
			break
		}
		for i := range claims {
			claims[i].goHome()
		}
		now = l.clock.Now()
	}
	for i := range claims {
		if c := &claims[i]; !c.counted {
			if err := c.finish(ctx, now); err != nil {
				return err
			}
		}
	}
	d.speakFor(claims)
	return nil
}

// mayPassElsewhere reports whether every claim that was denied is worth another try.
func mayPassElsewhere(claims []claim, p *patience) bool {
	again := true
	for i := range claims {
		if c := &claims[i]; c.decision.Source != 0 && !c.decision.Allowed {
			again = c.tryElsewhere(p) && again
		}
	}
	return again
}

// attempt takes the tokens of every claim so that they can be returned, and then keeps
// them all or returns them all.
func (l *Limiter) attempt(claims []claim, now time.Duration, p *patience) (err error) {
	splitting := false
	for i := range claims {
		if c := &claims[i]; c.mayBeSplit() {
			c.askForShards() // all at once
			splitting = true
		}
	}
	for i := 0; splitting && i < len(claims); i++ {
		if c := &claims[i]; c.mayBeSplit() {
			c.findShard(p)
			now = l.clock.Now()
		}
	}
	if cold := l.recallAll(claims, now); cold > 0 && !denied(claims) {
		err = askAll(claims, cold, now, p)
	}
	for i := range claims {
		if c := &claims[i]; c.spec.Kind == local.ApproxDistinct && c.tentative && err == nil && !denied(claims) {
			c.tentative = false
			if !c.recall(now) {
				c.ask(now)
				err = c.conclude(p)
			}
		}
	}

	if err != nil || denied(claims) {
		undoAll(claims, now, p)
	} else {
		for i := range claims {
			claims[i].keep()
		}
	}
	return err
}

// recallAll answers the claims that memory can, and returns how many are left.
func (l *Limiter) recallAll(claims []claim, now time.Duration) (cold int) {
	for i := range claims {
		c := &claims[i]
		c.tentative = len(claims) > 1
		if c.hot = c.rule.findHot(c.plan, c.print, c.cost); c.hot != nil {
			c.tentative = true // so that it is pinned, and stamped
			v, signal, stamp := c.hot.TakePinned(now, c.cost)
			if c.hot.heed(signal) {
				c.stamp, c.counted = stamp, c.home == nil
				c.answer(v, FromMemory, byLease)
				continue
			}
		}
		if c.recall(now) {
			l.answered()
		} else {
			cold++
		}
	}
	return cold
}

// askAll has Redis answer the cold claims, all at once.
func askAll(claims []claim, cold int, now time.Duration, p *patience) (err error) {
	for i := range claims {
		if c := &claims[i]; c.decision.Source == 0 {
			// If the others have passed, the answer to the only cold one is final.
			c.tentative = cold > 1 || peeked(claims)
			c.ask(now)
		}
	}
	for i := range claims {
		if c := &claims[i]; c.decision.Source == 0 {
			if failed := c.conclude(p); failed != nil {
				err = failed
			}
		}
	}
	return err
}

// peeked reports whether any claim has passed that could yet be denied.
func peeked(claims []claim) bool {
	for i := range claims {
		if c := &claims[i]; c.spec.Kind == local.ApproxDistinct && c.decision.Allowed {
			return true
		}
	}
	return false
}

func denied(claims []claim) bool {
	for i := range claims {
		if d := &claims[i].decision; d.Source != 0 && !d.Allowed {
			return true
		}
	}
	return false
}

// speakFor makes d the answer of all the claims that have one. If they pass, its source
// is the furthest that any had to go.
func (d *Decision) speakFor(claims []claim) {
	chosen, source := &Decision{Allowed: true}, FromMemory
	for i := range claims {
		if c := &claims[i].decision; c.Source != 0 {
			if source = max(source, c.Source); chosen.Rule == nil || c.outweighs(chosen) {
				chosen = c
			}
		}
	}
	if *d = *chosen; d.Allowed {
		d.Source = source
	}
}

// held reports whether the claim's tokens are in escrow under a name of their own.
func (c *claim) held() bool { return c.grantor == byRedis && c.question.Request.Op == local.Hold }

// keep makes an allowed claim final.
func (c *claim) keep() {
	switch {
	case c.grantor == byLease && c.tentative:
		c.hot.Unpin(c.cost, true)
	case c.held(): // were this lost, the hold would count as spent when it expires
		q := endHold(&c.spec, c.member, 0)
		c.rule.lim.background.Tell(c.name(), &q, func(*local.Reply, error) {})
	case c.spec.Kind == local.Concurrency:
		c.occupy()
	}
}

// undoAll returns the tokens of the claims that were allowed. It waits for Redis
// to have them, while patience lasts, so that the next request finds them there.
func undoAll(claims []claim, now time.Duration, p *patience) {
	for i := range claims {
		claims[i].undo(now)
	}
	for i := range claims {
		c := &claims[i]
		if c.grantor != byRedis {
			continue
		}
		if _, err := c.receive(p); isUnsent(err) {
			c.rule.lim.background.Post(c.name(), c.question.Request)
		}
		c.doubt()
	}
}

// undo returns an allowed claim's tokens. Its grantor is still byRedis afterwards
// if there is a reply to wait for.
func (c *claim) undo(now time.Duration) {
	if c.grantor == nobody || !c.returnable() {
		c.grantor = nobody
		return
	}
	c.rule.refunded.Add(c.cost)
	switch {
	case c.grantor == byLease:
		c.hot.Unpin(c.cost, false)
	case c.held():
		c.send(now, endHold(&c.spec, c.member, c.cost))
	case c.grantor == byRedis:
		c.send(now, c.refund(c.cost))
	default:
		if reported := c.refundInMemory(now, c.cost); reported > 0 {
			c.rule.lim.background.Post(c.name(), c.refund(reported))
		}
	}
}

// returnable is false for a value that this claim did not add, or that cannot be removed.
func (c *claim) returnable() bool {
	return c.spec.Kind != local.ApproxDistinct && (c.spec.Kind != local.Distinct || c.stamp != 0)
}
