package allot

import (
	"cmp"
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

// This file is the way of one Hold: the first three steps in local/hold.go, around the pipeline.

// These end the pipeline early, or a try at a hold. No caller sees them.
var (
	errNotAtOnce = errors.New("the hold cannot be made in one step")
	errRepeat    = errors.New("the id has had its answer")
	errOvertaken = errors.New("the attempt was so slow that a repeat has taken over its id")
)

// holdCall is one call of Hold.
type holdCall struct {
	call
	id    string
	ttl   time.Duration
	items []item

	digest string // the same for calls that ask for the same tokens, in any order and under any limits
	sorted []int  // the indexes of the items, in the digest's order
}

func newHoldCall(c call, id string, ttl time.Duration, items []item) *holdCall {
	h := &holdCall{call: c, id: id, ttl: ttl, items: items, sorted: make([]int, len(items))}
	asked := make([]string, len(items))
	for i := range items {
		req := &items[i].request
		asked[i], h.sorted[i] = req.subject()+" "+strconv.FormatInt(req.cost, 10), i
	}
	slices.SortFunc(h.sorted, func(a, b int) int { return cmp.Compare(asked[a], asked[b]) })
	slices.Sort(asked)
	h.digest = remote.Digest(strings.Join(asked, "\n"))
	return h
}

func (h *holdCall) run() (d Decision, err error) {
	h.start()
	if h.lim.link == nil {
		return h.inSteps()
	}
	if h.isKnownToBeSpent() {
		d, err = h.denyUnlessRepeated()
	} else {
		d, err = h.atOnce()
	}
	if !errors.Is(err, errNotAtOnce) {
		return d, err
	}
	done, err := h.lim.holds.AwaitTurn(&h.budget)
	if err != nil {
		return h.fail(err)
	}
	defer done()
	return h.inSteps()
}

// isKnownToBeSpent answers an item that memory denies for longer than leased or held tokens would,
// and reports whether there is one.
func (h *holdCall) isKnownToBeSpent() bool {
	for i := range h.items {
		req, res := &h.items[i].request, &h.items[i].result
		res.rule, res.Target, res.cost = req.rule.ruleState, req.target(), req.cost
		res.home = res.Key
		if req.cost <= req.policy.maxCost {
			res.tryKnownDenial(h.now)
		}
		if res.denied() && res.verdict.Retry > time.Second {
			return true
		}
		res.progress = unrouted
	}
	return false
}

// denyUnlessRepeated ends a call that has been denied before its id was looked at.
func (h *holdCall) denyUnlessRepeated() (Decision, error) {
	switch unused, err := h.lim.holds.IsUnused(&h.budget, h.id); {
	case err != nil:
		return h.fail(err)
	case !unused:
		return Decision{}, errNotAtOnce
	}
	return h.conclude(), nil
}

// conclude counts the answers of the items, and returns the call's.
func (h *holdCall) conclude() (d Decision) {
	h.count(h.items)
	d.combine(h.items)
	return d
}

// atOnce makes the hold in one script call, if its id and its records are on one server.
func (h *holdCall) atOnce() (Decision, error) {
	tie := &tiedHold{call: h, attempt: h.lim.holds.NewAttempt(h.id, h.ttl)}
	if len(h.items) == 0 || !h.lim.link.Together(tie.attempt.Record(), h.items[0].request.target().Name) {
		return Decision{}, errNotAtOnce
	}
	h.tie = tie
	err := h.take(tie.attempt.TiedPartArgs)
	h.tie = nil
	switch {
	case errors.Is(err, errRepeat):
		return h.repeat(tie.first)
	case err != nil:
		return Decision{}, err
	case tie.sent == nil && !slices.ContainsFunc(h.items, func(it item) bool { return it.result.source == FromFallback }):
		return h.denyUnlessRepeated()
	}
	return h.conclude(), nil
}

// tiedHold is the TakeHold that follows a call's takes.
type tiedHold struct {
	call    *holdCall
	attempt hold.Attempt
	sent    *remote.Step // the latest
	first   *hold.Answer // if the id has had one
}

// fits reports whether it can be tied to the takes with some indexes, which fit in one call.
func (t *tiedHold) fits(items []item, indexes []int) bool {
	return len(indexes) == len(items) && t.call.lim.link.Together(t.attempt.Record(), items[0].result.Name)
}

// addTo ends a call to Redis with t, unless that is nil.
func (t *tiedHold) addTo(pending *remote.Pending) {
	if t != nil {
		pending.Add(t.attempt.Record(), t.attempt.TakeHold(t.call.blankAnswer(), t.call.parts()))
		t.sent = &pending.Steps[len(pending.Steps)-1]
	}
}

// outcome follows a reply to each take. It returns why the pipeline must stop, or nil.
func (t *tiedHold) outcome() error {
	if t == nil || t.sent == nil || t.sent.Err == nil && t.sent.Reply.Granted > 0 {
		return nil
	}
	for i := range t.call.items { // nothing was taken
		t.call.items[i].result.progress = unrouted
	}
	if t.sent.Err == nil {
		t.first, _ = hold.FirstAnswer(&t.sent.Reply) // the steps know what to do about whatever else it is
	}
	if t.first == nil {
		return errNotAtOnce
	}
	return errRepeat
}

// inSteps makes the hold step by step.
func (h *holdCall) inSteps() (Decision, error) {
	for {
		if d, err := h.attempt(); !errors.Is(err, errOvertaken) {
			return d, err
		}
	}
}

func (h *holdCall) attempt() (Decision, error) {
	a := h.lim.holds.NewAttempt(h.id, h.ttl)
	switch first, err := a.Open(&h.budget); {
	case err != nil:
		return h.fail(err)
	case first != nil:
		return h.repeat(first)
	}
	if err := h.take(a.PartArgs); err != nil {
		a.Refuse(nil)
		return Decision{}, err
	}
	if anyDenied(h.items) {
		a.Refuse(h.answer())
		return h.conclude(), nil
	}

	switch granted, err := a.Grant(&h.budget, h.answer(), h.parts()); {
	case err != nil: // it may have worked; if not, the parts are refunded when they are due
		return h.fail(err)
	case granted:
		return h.conclude(), nil
	}
	for i := range h.items {
		res := &h.items[i].result
		res.giveBack(res.cost)
	}
	return Decision{}, errOvertaken
}

// take has the pipeline take the tokens of each check, as the part that has the given arguments.
func (h *holdCall) take(partArgs func(check int) *local.HoldArgs) error {
	for i := range h.items {
		h.items[i].result = result{grant: grant{part: partArgs(i)}}
	}
	h.now = h.lim.clock.Now()
	return h.decide(h.items)
}

// parts returns those that the items have been granted or, without stamps, are asking for.
func (h *holdCall) parts() (parts []hold.Part) {
	for i := range h.items {
		res := &h.items[i].result
		part := hold.Part{Target: res.Target, HoldPart: local.HoldPart{Ticket: res.part.Ticket, Cost: res.cost}}
		if res.origin != nowhere {
			part.Stamp = res.stamp
		}
		if res.account != nil {
			part.Tenant = h.items[i].request.party.ID()
		}
		if res.Limit.Kind != local.Unlimited {
			parts = append(parts, part)
		}
	}
	return parts
}

// fail ends a call that could not learn or store the state of its id.
func (h *holdCall) fail(cause error) (d Decision, err error) {
	if errors.Is(cause, local.ErrTooManyHolds) {
		return d, fmt.Errorf("allot: %w; a limiter without Redis keeps ten times WithMaxKeys, each for a day", cause)
	}
	if err := h.lim.usable(h.ctx); err != nil {
		return d, err
	}
	if len(h.items) == 0 {
		return Decision{Reason: Unavailable, Source: FromFallback, RetryAfter: local.OutageRetry.Duration()}, nil
	}
	h.items = h.items[:1]
	res := &h.items[0].result
	*res = result{home: h.items[0].request.target().Key}
	res.answer(local.Verdict{Ruling: local.Ruling{Status: local.Unavailable}, Retry: local.OutageRetry.Duration()}, FromFallback, nowhere)
	return h.conclude(), nil
}

// blankAnswer is the call's answer without its results.
func (h *holdCall) blankAnswer() *hold.Answer {
	a := &hold.Answer{Checks: h.digest, Ranks: make([]int, len(h.sorted))}
	for rank, i := range h.sorted {
		a.Ranks[i] = rank
	}
	return a
}

// answer is what the call's repeats are to be told. It is nil if Redis could not decide: they may
// have more luck.
func (h *holdCall) answer() *hold.Answer {
	a := h.blankAnswer()
	for i := range h.items {
		var d Decision
		d.setResult(&h.items[i].request, &h.items[i].result)
		if d.Source == FromFallback {
			return nil
		}
		a.Results = append(a.Results, hold.Result{Left: d.Remaining, Reset: local.Ceil(d.ResetAfter), Retry: local.Ceil(d.RetryAfter), Reason: uint8(d.Reason)})
	}
	return a
}

// repeat returns the answer that an earlier call with the same id got.
func (h *holdCall) repeat(first *hold.Answer) (Decision, error) {
	if first.Checks != h.digest || len(first.Results) != len(h.items) {
		return Decision{}, fmt.Errorf("allot: the id %q has been used for a hold of other rules, keys or costs", h.id)
	}
	d := Decision{Allowed: true, Source: FromMemory}
	for i, r := range first.Results {
		req := &h.items[h.sorted[first.Ranks[i]]].request
		part := Decision{
			Allowed: r.Reason == 0, Reason: Reason(r.Reason), Source: FromMemory, Rule: req.rule, Limit: req.policy.capacity,
			Remaining: min(r.Left, req.policy.capacity), RetryAfter: r.Retry.Duration(), ResetAfter: r.Reset.Duration(),
		}
		if i == 0 || part.outweighs(&d) {
			d = part
		}
	}
	if h.lim.link != nil {
		d.Source = FromRedis
	}
	return d, nil
}

// awaitLapses waits for the end of some holds whose time is up, if the requests' records have such
// and there is time. It reports whether they should be asked again.
func (c *call) awaitLapses(items []item) bool {
	var records []local.Target
	for i := range items {
		// On a busy key some fall due all the time. A Peek waits only for those that were before it began.
		res := &items[i].result
		if res.overdue > 0 && (c.mode != peeking || res.overdue.Duration() > c.lim.timeout-c.budget.Left()) {
			records = append(records, res.Target)
		}
	}
	if records == nil {
		return false
	}
	hasTime := !c.budget.HalfSpent()
	if c.mode == holding { // it may have spent half in waiting for the very attempt that has left them
		hasTime = c.budget.Left() > 0
	}
	return hasTime && c.lim.holds.SettleDue(&c.budget, records...)
}
