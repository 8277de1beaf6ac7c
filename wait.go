package allot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/internal/waitq"
	"github.com/allot/allot/local"
)

// Wait is WaitN for one token.
func (r *Rule) Wait(ctx context.Context, key string) error { return r.WaitN(ctx, key, 1) }

// WaitN blocks until it has taken n tokens for key. A node's waiters are served in
// the order they came, and share their calls to Redis. What the first of them needs is kept
// from later requests, on every node.
//
// If ctx's deadline cannot be met, it fails at once with an error that wraps
// [context.DeadlineExceeded]. If ctx is cancelled, tokens booked for later go to the
// next waiter, or back. If waiting would not help, it returns [ErrQueueFull] or a
// [*DeniedError].
func (r *Rule) WaitN(ctx context.Context, key string, n int64) error {
	l, items := r.lim, [1]item{{request: r.request(key, n)}}
	req, res := &items[0].request, &items[0].result
	if err := req.validate(ctx); err != nil {
		return err
	}
	if req.policy.spec.Kind.IsSet() {
		return r.wrongKind(req.policy, "Wait")
	}
	if n > req.policy.maxCost || !l.waiters.Any() || !l.waiters.Short(req.target().Key) {
		var d Decision
		switch err := l.decideOne(ctx, trying, &items, &d); {
		case err != nil || d.Allowed:
			return err
		case res.tooLarge:
			return &DeniedError{d}
		}
	}
	return req.wait(ctx, res.denied())
}

// wait joins the queue for the request's key. refused tells whether its tokens are known not
// to be there yet.
func (req *request) wait(ctx context.Context, refused bool) error {
	l, source := req.rule.lim, req.waitSource()
	waiter := waitq.Waiter{Source: source, Cost: req.cost, Deadline: l.deadline(ctx), Refused: refused}
	return source.endWait(l.waiters.Wait(ctx, source.home, waiter))
}

// deadline is that of ctx on the node's clock, or Never.
func (l *Limiter) deadline(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return Never
	}
	now := l.clock.Now()
	return now + min(time.Until(deadline), Never-now)
}

// endWait returns what the caller should get for the error of a wait, and counts it if it is a denial.
func (s *waitSource) endWait(err error) error {
	r := s.rule
	denial := Decision{Source: FromMemory, Reason: Exhausted}
	if denied, ok := errors.AsType[*DeniedError](err); ok {
		denial = denied.Decision
	} else if late, ok := errors.AsType[waitq.LateError](err); ok {
		err = fmt.Errorf("allot: rule %q %w", r.name, late)
	} else if !errors.Is(err, ErrQueueFull) {
		return err // it has passed, or has left
	}
	r.count(s.home, s.key, r.lim.clock.Now(), denial.Source, denial.Reason, 1)
	return err
}

// waitSource is where a waiter's tokens come from. It implements [waitq.Source].
type waitSource struct {
	rule *Rule
	key  string
	home local.Key
}

func (req *request) waitSource() *waitSource {
	return &waitSource{rule: req.rule, key: req.key, home: req.target().Key}
}

func (s *waitSource) Policy() (*local.Limit, uint64) {
	p := s.rule.policy.Load()
	return &p.spec, p.id
}

func (s *waitSource) Take(waiters *local.Waiters) waitq.Answer {
	l, items := s.rule.lim, [1]item{{request: s.rule.request(s.key, waiters.Runs[0].Cost)}}
	req, res := &items[0].request, &items[0].result
	if runs := waiters.Runs; req.cost <= req.policy.maxCost { // the limit may just have been lowered
		waiters.Runs = local.RunsWithin(runs, req.policy.maxCost)
	}
	req.waiters = waiters
	var d Decision
	err := l.decideOne(context.Background(), queueing, &items, &d)
	answer := s.answer(req, res, &d)
	if err != nil {
		answer.Refusal = err
	}
	return answer
}

// answer puts the result of a request for waiters, whose decision is d, in the queue's terms.
func (s *waitSource) answer(req *request, res *result, d *Decision) waitq.Answer {
	answer := waitq.Answer{Limit: res.Limit, Weight: local.FullWeight, Grant: &waitGrant{s, res.grant, d.Source}}
	switch {
	case res.reply != nil:
		answer.Reply = *res.reply
	case d.Allowed: // it is unlimited
		answer.Reply.Granted = (&local.Request{Waiters: req.waiters}).Count()
	}
	if reply := &answer.Reply; d.Source == FromRedis && res.trail.Place == shard.AtHome {
		answer.Announced = reply.TTL.Duration()
		if reply.Status == local.Blocked {
			answer.Announced = reply.Retry.Duration()
		}
	}
	if res.origin == fromShare {
		answer.Weight = res.shareWeight()
	}
	if d.isFinal() {
		answer.Refusal = &DeniedError{*d}
	}
	return answer
}

// isFinal reports whether d is a denial that waiting would not help. A quota that is being restored
// is unavailable too, but only for seconds.
func (d *Decision) isFinal() bool {
	return d.RetryAfter == Never || d.Reason == Unavailable && d.Source == FromFallback
}

// waitGrant is the tokens of a batch of waiters. It implements [waitq.Grant].
type waitGrant struct {
	source *waitSource
	grant
	from Source
}

func (g *waitGrant) Served(cost int64) {
	s := g.source
	s.rule.countOne(s.home, s.key, s.rule.lim.clock.Now(), g.from, 0, cost)
}

func (g *waitGrant) Refund(n int64) {
	part := g.grant
	part.cost = n
	part.giveBack(n)
}

func (g *waitGrant) Unbook(n int64, due local.Micros, last bool) {
	sent := g.cancelWait(local.Request{Op: local.Unbook, Cost: n, Stamp: due}, g.from == FromFallback)
	if last {
		_ = g.rule.lim.awaitAll(context.Background(), sent) // at worst the bookings drain unused
	}
}

func (g *waitGrant) Dequeue(id string) {
	if g.Limit != nil { // the request got as far as a record
		sent := g.cancelWait(local.Request{Op: local.Dequeue, Waiters: &local.Waiters{ID: id}}, g.from == FromFallback)
		_ = g.rule.lim.awaitAll(context.Background(), sent) // at worst the place lapses
	}
}
