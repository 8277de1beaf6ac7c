package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/hold"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// maxHoldID is the most bytes in the id of a hold.
const maxHoldID = 1024

// ErrNoHold means that nothing is held under an id: there never was a hold, or it has ended in
// another way than the call asks for.
var ErrNoHold = errors.New("allot: there is no such hold")

// Hold takes the tokens of every check, or of none, under the caller's id for them, such as an
// order's. They are held until any node calls [Limiter.Commit] or [Limiter.Release], or until ttl
// has passed: then they come back, even if this process is gone. The checks may be of any kinds
// but [Distinct] and [Concurrency].
//
// Once an id has been allowed, repeats get that first answer and take nothing, even if the hold has
// ended: only Commit tells whether it still stood. A repeat with other checks is an error. An id
// that was denied may try again. An id has 1 to 1,024 bytes, is the same for all rules, and is
// remembered for a day after its hold has ended. A ttl is at most 30 days.
//
// Hold takes three round trips, which must fit in the timeout. While Redis is away it denies with
// the reason [Unavailable], whatever the rules' outage policies. After that, or an error of ctx,
// the tokens may be held all the same: repeat the call to find out, or release them.
func (l *Limiter) Hold(ctx context.Context, id string, ttl time.Duration, checks ...Check) (Decision, error) {
	if err := checkHoldID(id); err != nil {
		return Decision{}, err
	}
	if ttl <= 0 || ttl > local.LongestHold.Duration() {
		return Decision{}, fmt.Errorf("allot: the ttl of a hold must be above zero and at most 30 days, not %v", ttl)
	}
	items, err := l.readChecks(ctx, holding, checks, nil)
	if err != nil {
		return Decision{}, err
	}
	h := holdCall{call: call{lim: l, ctx: ctx, mode: holding}, id: id, ttl: ttl, items: items, checks: digestOf(items)}
	h.start()
	if spent := h.knownDenial(); spent != nil { // after a sell-out, all that Redis is asked is whether this is a repeat
		switch unused, err := l.holds.IsUnused(&h.budget, id); {
		case err != nil:
			return h.fail(err)
		case unused:
			return h.denyFor(spent), nil
		}
	}
	for {
		d, err := h.attempt()
		if !errors.Is(err, errOvertaken) {
			return d, err
		}
	}
}

// Commit makes a hold's tokens used for good. It returns [ErrNoHold] if the hold has run out of
// time, has been released or is unknown. It is safe to repeat.
//
// While Redis is away it returns [ErrUnavailable]. After that, or an error of ctx, the hold may
// or may not be committed: repeat the call to find out.
func (l *Limiter) Commit(ctx context.Context, id string) error {
	state, err := l.endHold(ctx, id, l.holds.Commit)
	switch {
	case err != nil || state == local.Committed:
		return err
	case state == local.Lapsed:
		return fmt.Errorf("%w: the time of %q has run out", ErrNoHold, id)
	case state == local.Released:
		return fmt.Errorf("%w: %q has been released", ErrNoHold, id)
	}
	return fmt.Errorf("%w: %q is unknown", ErrNoHold, id)
}

// Release gives a hold's tokens back, to the period that they came from. If the hold has been
// committed it gives nothing back, and returns [ErrNoHold]. Otherwise nil means that nothing is
// held under id, whether or not anything was. It is safe to repeat.
//
// While Redis is away it returns [ErrUnavailable], and the tokens come back at the end of the ttl
// unless the call is repeated.
func (l *Limiter) Release(ctx context.Context, id string) error {
	state, err := l.endHold(ctx, id, l.holds.Release)
	if state == local.Committed {
		return fmt.Errorf("%w: %q has been committed", ErrNoHold, id)
	}
	return err
}

func (l *Limiter) endHold(ctx context.Context, id string, end func(*remote.Budget, string) (local.HoldState, error)) (local.HoldState, error) {
	if err := cmp.Or(checkHoldID(id), l.usable(ctx)); err != nil {
		return local.NoHold, err
	}
	budget := remote.NewBudget(ctx, l.clock, l.clock.Now(), l.timeout)
	state, err := end(&budget, id)
	return state, changeError(ctx, err)
}

func checkHoldID(id string) error {
	if id == "" || len(id) > maxHoldID {
		return fmt.Errorf("allot: the id of a hold must have 1 to %d bytes, not %d", maxHoldID, len(id))
	}
	return nil
}

// holdCall is one call of Hold.
type holdCall struct {
	call
	id     string
	ttl    time.Duration
	items  []item
	checks string // their digest
}

// errOvertaken means that an attempt was so slow that a repeat has taken over its id.
var errOvertaken = errors.New("the attempt has lost its id")

// knownDenial returns an item that memory denies for longer than leased or held tokens would, with
// that answer, or nil.
func (h *holdCall) knownDenial() []item {
	for i := 0; h.lim.link != nil && i < len(h.items); i++ {
		req, res := &h.items[i].request, &h.items[i].result
		res.rule, res.Target, res.cost = req.rule.ruleState, req.target(), req.cost
		if req.cost <= req.policy.maxCost {
			res.tryKnownDenial(h.now)
		}
		if res.denied() && res.verdict.Retry > time.Second {
			return h.items[i : i+1]
		}
	}
	return nil
}

// denyFor ends the call with the denial of one item, which has not been through the pipeline.
func (h *holdCall) denyFor(one []item) (d Decision) {
	one[0].result.home = one[0].request.target().Key
	h.count(one)
	d.combine(one)
	return d
}

// attempt goes through the first three steps in local/hold.go.
func (h *holdCall) attempt() (d Decision, err error) {
	a := h.lim.holds.NewAttempt(h.id)
	switch first, err := a.Open(&h.budget); {
	case err != nil:
		return h.fail(err)
	case first != nil:
		return h.repeat(first)
	}

	for i := range h.items {
		h.items[i].result = result{grant: grant{part: a.PartArgs(i)}}
	}
	h.now = h.lim.clock.Now()
	if err := h.decide(h.items); err != nil {
		a.Refuse(nil)
		return Decision{}, err
	}
	d.combine(h.items)

	if !d.Allowed {
		a.Refuse(h.answer(&d))
	} else if err := h.grant(&a, &d); errors.Is(err, errOvertaken) {
		return Decision{}, err
	} else if err != nil {
		return h.fail(err)
	}
	h.count(h.items)
	return d, nil
}

// grant makes a hold of the tokens that an attempt has taken. If it is not known whether that has
// worked, they stay until they are due.
func (h *holdCall) grant(a *hold.Attempt, d *Decision) error {
	var parts []hold.Part
	var matters local.Micros
	for i := range h.items {
		if res := &h.items[i].result; res.origin != nowhere {
			parts = append(parts, hold.Part{Target: res.Target, HoldPart: local.HoldPart{Ticket: res.part.Ticket, Cost: res.cost, Stamp: res.stamp}})
			matters = max(matters, res.lifeOfTokens())
		}
	}
	granted, err := a.Grant(&h.budget, h.ttl, h.answer(d), parts, matters)
	if err != nil || granted {
		return err
	}
	for i := range h.items {
		res := &h.items[i].result
		res.giveBack(res.cost)
	}
	return errOvertaken
}

// lifeOfTokens is for how long the tokens that a request has been granted count.
func (res *result) lifeOfTokens() local.Micros {
	if res.Limit.Kind == local.Quota {
		return res.Limit.Until + local.QuotaGrace - res.stamp
	}
	return min(local.Ceil(res.verdict.Reset), local.Century)
}

// fail ends a call that could not learn or store the state of its id.
func (h *holdCall) fail(cause error) (d Decision, err error) {
	if errors.Is(cause, local.ErrTooManyHolds) {
		return d, fmt.Errorf("allot: %w; WithMaxKeys makes room for twice its number", cause)
	}
	if err := h.lim.usable(h.ctx); err != nil {
		return d, err
	}
	if len(h.items) == 0 {
		return Decision{Reason: Unavailable, Source: FromFallback, RetryAfter: local.OutageRetry.Duration()}, nil
	}
	res := &h.items[0].result
	*res = result{}
	res.answer(local.Verdict{Ruling: local.Ruling{Status: local.Unavailable}, Retry: local.OutageRetry.Duration()}, FromFallback, nowhere)
	return h.denyFor(h.items[:1]), nil
}

func (h *holdCall) answer(d *Decision) *hold.Answer {
	a := &hold.Answer{
		Checks: h.checks, Reason: uint8(d.Reason), Source: uint8(d.Source),
		Limit: d.Limit, Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter,
	}
	if d.Rule != nil {
		a.Rule = remote.Text(d.Rule.name)
	}
	return a
}

// repeat returns the answer that an earlier call with the same id got.
func (h *holdCall) repeat(first *hold.Answer) (Decision, error) {
	if first.Checks != h.checks {
		return Decision{}, fmt.Errorf("allot: the id %q has been used for a hold of other rules, keys or costs", h.id)
	}
	d := Decision{
		Allowed: first.Reason == 0, Reason: Reason(first.Reason), Source: Source(first.Source),
		Limit: first.Limit, Remaining: first.Remaining, RetryAfter: first.RetryAfter, ResetAfter: first.ResetAfter,
	}
	for i := range h.items {
		if r := h.items[i].request.rule; remote.Text(r.name) == first.Rule {
			d.Rule = r
		}
	}
	return d, nil
}

// digestOf is the same for calls that ask for the same tokens, in any order and under any limits.
func digestOf(items []item) string {
	asked := make([]string, len(items))
	for i := range items {
		req := &items[i].request
		asked[i] = req.subject() + " " + strconv.FormatInt(req.cost, 10)
	}
	slices.Sort(asked)
	return remote.Digest(strings.Join(asked, "\n"))
}

// settleDue waits for the end of holds whose time is up, if the requests' records have such and
// there is time. It reports whether they should be asked again.
func (c *call) settleDue(items []item) bool {
	var records []local.Target
	for i := range items {
		if res := &items[i].result; res.hasDueParts {
			records = append(records, res.Target)
		}
	}
	if records == nil {
		return false
	}
	isLate := c.budget.HalfSpent()
	if c.mode == holding { // it may have spent half in waiting for the very attempt that has left them
		isLate = c.budget.IsOver()
	}
	return !isLate && c.lim.holds.SettleDue(&c.budget, records...)
}
