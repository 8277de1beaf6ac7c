package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/waitq"
	"github.com/allot/allot/local"
)

// WaitReserve is [Limiter.Reserve] for a request that can wait: it blocks until all its checks
// pass at once, and holds no tokens or slots until then. A key of a rule can be in only one check.
//
// Waiters are served by priority, higher first, and then in the order they came, except that
// tenants take turns by their weights. A request's priority is the highest that any of its checks
// sets. A waiter holds up only those who need the key that it lacks. What it needs of that key is
// kept from later requests and lower priorities on every node, so small ones do not starve it.
//
// It fails as [Rule.WaitN] does: at once if ctx's deadline is known to be too soon, or if waiting
// would not help. While Redis is away it waits for the node's share of each limit, and returns a
// [*DeniedError] if a rule fails closed.
func (l *Limiter) WaitReserve(ctx context.Context, checks ...Check) (*Reservation, error) {
	var few [3]item
	items, err := l.readChecks(ctx, awaiting, checks, few[:])
	if err != nil {
		return nil, err
	}
	for i := range items {
		req := &items[i].request
		if slices.ContainsFunc(items[:i], func(earlier item) bool { return req.sharesTokens(&earlier.request) }) {
			return nil, fmt.Errorf("allot: WaitReserve has two checks for one key of rule %q; add up their costs", req.rule.name)
		}
	}
	if l.wouldPassNobody(items) {
		c := call{lim: l, ctx: ctx, mode: tryingAll}
		c.start()
		if err := c.decide(items); err != nil {
			return nil, err
		}
		if allAllowed(items) {
			c.count(items)
			return l.newReservation(items), nil
		}
	}
	w := &jointWait{lim: l, checks: slices.Clone(checks)}
	joint := w.describe(items)
	joint.Deadline = l.deadline(ctx)
	if slices.ContainsFunc(items, func(it item) bool { return isTooLarge(&it.request, nil) }) { // it need not queue to learn that
		if attempt := w.Take(make([]*local.Waiters, len(items))); attempt.Passed || attempt.Refusal != nil {
			return w.end(attempt.Refusal)
		}
	}
	return w.end(l.waiters.WaitAll(ctx, joint))
}

// wouldPassNobody reports whether requests that are served at once would overtake no waiter.
func (l *Limiter) wouldPassNobody(items []item) bool {
	if !l.waiters.Any() {
		return true
	}
	for i := range items {
		if key := items[i].request.target().Key; l.waiters.Short(key) || l.gates.Find(key) != nil {
			return false
		}
	}
	return true
}

// jointWait is a call of WaitReserve. It implements [waitq.Taker].
type jointWait struct {
	lim     *Limiter
	checks  []Check
	sources []*waitSource // by check
	granted *Reservation
}

// describe gives the call its sources, and returns it in the queues' terms.
func (w *jointWait) describe(items []item) waitq.Joint {
	j := waitq.Joint{Taker: w}
	var lane []byte
	for i := range items {
		check, req := &w.checks[i], &items[i].request
		source := req.waitSource()
		w.sources = append(w.sources, source)
		j.Needs = append(j.Needs, waitq.Need{Key: source.home, Source: source, Cost: req.cost})
		if check.Priority != 0 && (j.Priority == 0 || check.Priority > j.Priority) {
			j.Priority = check.Priority
		}
		if check.Tenant != "" && j.Weight == 0 {
			j.Tenant, j.Weight, j.Shared = check.Tenant, max(check.Weight, 1), i
		}
		home := source.home
		lane = fmt.Appendf(lane, "%x %x %x %x %d %q %q;", home.Group, home.Hash, home.Check, req.policy.id, check.Priority, check.Tenant, check.Value)
	}
	j.Lane = string(lane)
	return j
}

// end returns what the caller should get once its wait has ended with err.
func (w *jointWait) end(err error) (*Reservation, error) {
	if failed, ok := errors.AsType[waitq.NeedError](err); ok {
		return nil, w.sources[failed.Index].endWait(failed.Err)
	}
	if err != nil {
		return nil, err
	}
	return w.granted, nil
}

func (w *jointWait) Take(waiters []*local.Waiters) waitq.Attempt {
	l := w.lim
	items, err := l.readChecks(context.Background(), awaiting, w.checks, nil)
	if err != nil {
		return waitq.Attempt{Refusal: err}
	}
	for i := range items {
		items[i].request.waiters = waiters[i]
	}
	c := call{lim: l, ctx: context.Background(), mode: awaiting}
	c.start()
	if err := c.decide(items); err != nil {
		return waitq.Attempt{Refusal: err}
	}

	attempt := waitq.Attempt{Passed: !anyDenied(items), Findings: make([]waitq.Finding, len(items))}
	for i := range items {
		attempt.Findings[i] = w.sources[i].finding(&items[i].request, &items[i].result)
		if refusal := attempt.Findings[i].Refusal; refusal != nil {
			attempt.Refusal = cmp.Or[error](attempt.Refusal, waitq.NeedError{Index: i, Err: refusal})
		}
	}
	if attempt.Passed {
		c.count(items)
		w.granted = l.newReservation(items)
	}
	return attempt
}

func (w *jointWait) Cancel() {
	_ = w.granted.Cancel(context.Background()) // nobody is left to tell
}

// finding is what the result of a request says to a waiter who needs other keys too.
func (s *waitSource) finding(req *request, res *result) waitq.Finding {
	var d Decision
	d.setResult(req, res)
	f := waitq.Finding{Retry: d.RetryAfter, Free: d.Remaining, Answer: s.answer(req, res, &d)}
	if res.reply == nil {
		f.Grant = nil
	}
	switch kind := req.policy.spec.Kind; {
	case !res.denied():
	case res.overShare:
		f.Obstacle, f.Watch = waitq.NotThisLane, req.watchGate(res.home)
	case d.Reason != Exhausted || !kind.IsSet():
		f.Obstacle = waitq.NoTokens
	case kind == local.Concurrency:
		f.Obstacle = waitq.NoSlot
	default: // a full Distinct still admits the values that it has
		f.Obstacle = waitq.NotThisLane
	}
	return f
}
