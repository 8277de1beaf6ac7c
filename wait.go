package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/local"
)

// Wait is WaitN for one token.
func (r *Rule) Wait(ctx context.Context, key string) error { return r.WaitN(ctx, key, 1) }

// WaitN blocks until it has taken n tokens for key. A node's waiters are served in
// the order they came, and share their calls to Redis.
//
// If ctx's deadline cannot be met, it fails at once with an error that wraps
// [context.DeadlineExceeded]. If ctx is cancelled, tokens booked for later go to the
// next waiter, or back. If waiting would not help, it returns [ErrQueueFull] or a
// [*DeniedError].
func (r *Rule) WaitN(ctx context.Context, key string, n int64) error {
	c := r.claim(key, n)
	if err := c.valid(ctx); err != nil {
		return err
	}
	lim := r.lim
	now := lim.clock.Now()
	switch {
	case c.spec.Kind.IsSet():
		return r.wrongKind(c.plan, "Wait")
	case c.spec.Kind == local.Unlimited || n > c.maxCost:
		c.recall(now)
		c.count(now)
		return c.refusal()
	}
	left := Never - now
	if deadline, ok := ctx.Deadline(); ok {
		left = min(time.Until(deadline), left)
	}
	if line := lim.lines.find(&c); lim.link != nil && (line == nil || !line.short.Load()) { // those who lack tokens come first
		c.recallForWait(now)
		switch d := &c.decision; {
		case d.Allowed || d.RetryAfter == Never:
			c.count(now)
			return c.refusal()
		case d.Source != 0 && d.RetryAfter > left:
			c.count(now)
			return r.tooLate(d.RetryAfter)
		}
	}

	w := &waiter{rule: r, cost: n, since: now, deadline: now + left, done: make(chan error, 1)}
	line := lim.lines.join(&c, w)
	select {
	case err := <-w.done:
		c.countWait(w, err)
		return err
	case <-ctx.Done():
		return line.leave(w, ctx.Err())
	case <-lim.closing:
		return line.leave(w, ErrClosed)
	}
}

// recallForWait answers c from a lease, or from what Redis last said, if it can.
func (c *claim) recallForWait(now time.Duration) {
	if c.tryLease(now); c.hot == nil {
		c.recallCold(now)
	}
}

// countWait counts a wait that its line has ended.
func (c *claim) countWait(w *waiter, err error) {
	c.decision, c.counted = Decision{Source: cmp.Or(w.source, FromMemory)}, false
	if denied, ok := errors.AsType[*DeniedError](err); ok {
		c.decision = denied.Decision
	} else if err != nil {
		c.decision.Reason = Exhausted
	}
	c.count(c.rule.lim.clock.Now())
}

// refusal is the error for a claim that waiting will not help, or nil if it was allowed.
func (c *claim) refusal() error {
	if c.decision.Allowed {
		return nil
	}
	return &DeniedError{c.decision}
}

// waiter is a caller of WaitN. Its line's mutex guards it.
type waiter struct {
	rule     *Rule
	cost     int64
	since    time.Duration
	deadline time.Duration
	done     chan error
	over     bool   // whether it has been answered, or has left
	source   Source // of its tokens
	booked   bool   // whether it has a booking
}

func (w *waiter) finish(err error) {
	if !w.over {
		w.over = true
		w.done <- err
	}
}

// served reports whether w needs no more tokens.
func (w *waiter) served() bool { return w.over || w.booked }

func (r *Rule) tooLate(wait time.Duration) error {
	return fmt.Errorf("allot: rule %q needs a wait of at least %v: %w",
		r.name, wait.Round(time.Microsecond), context.DeadlineExceeded)
}
