package remote

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const crowd = 4096 // calls in a flow

// flow is the calls of one rule, or one set of rules, that wait for their turn. It lasts until
// it is empty.
type flow struct {
	id      flowID
	calls   []waitingCall // the oldest first
	pace    pace
	flooded atomic.Bool // whether calls for its rules are being shed
}

type waitingCall struct {
	*Call
	queued time.Time
}

// flowID says which calls share a flow. A rule's renewals have their own, since each stands for
// many requests.
type flowID struct {
	rules    ruleSet
	renewals bool
}

func (f *flow) add(c *Call) {
	f.calls = append(f.calls, waitingCall{c, time.Now()})
	c.flow.Store(f)
}

// take removes the oldest call.
func (f *flow) take(now time.Time) *Call {
	c := f.calls[0].Call
	f.calls[0] = waitingCall{}
	f.calls = f.calls[1:]
	f.pace.count(now)
	return c
}

// expectedWait is how long a call that joined now would wait. A handful of calls are no backlog.
func (f *flow) expectedWait() time.Duration {
	if len(f.calls) < fairBatch {
		return 0
	}
	return f.pace.timeFor(len(f.calls))
}

// isLate reports whether a call that joined now would wait for longer than patience. A forecast
// is enough for a crowd that has waited a while, since it may soon starve the process. Fewer
// calls do no harm by waiting, and so one of them must first have timed out.
func (f *flow) isLate(patience time.Duration) bool {
	oldest := f.calls[0]
	waited := min(time.Since(oldest.queued), time.Since(f.pace.began))
	if len(f.calls) > crowd {
		return waited > patience || waited > patience/3 && f.expectedWait() > patience
	}
	return waited > patience && f.expectedWait() > patience && oldest.state.Load() == withdrawn
}

// pace measures how fast calls have left a flow, over the last one or two timeouts.
type pace struct {
	timeout time.Duration
	began   time.Time
	calls   int
	took    time.Duration
	last    time.Time
}

func newPace(timeout time.Duration) pace { return pace{timeout: timeout, began: time.Now()} }

// count notes a call that leaves. A long pause, of Redis or of the process, counts only in part:
// it says little of the pace after it.
func (p *pace) count(now time.Time) {
	if p.calls > 0 {
		p.took += min(now.Sub(p.last), p.timeout/2)
	}
	if p.took/2 > p.timeout {
		p.calls, p.took = p.calls/2, p.took/2
	}
	p.calls++
	p.last = now
}

// timeFor returns how long so many calls would take to leave, or zero if that is not known yet.
func (p *pace) timeFor(calls int) time.Duration {
	return p.took / time.Duration(max(p.calls, 1)) * time.Duration(calls)
}

// ruleSet is the names of some rules as they stand in the names of records, with colons between.
type ruleSet string

func rulesOf(records []string) (rules ruleSet) {
	for _, record := range records {
		rules = rules.with(record)
	}
	return rules
}

// with adds the rule of a record.
func (s ruleSet) with(record string) ruleSet {
	rule := ruleSet(ruleOf(record))
	switch {
	case s == "" || s == rule:
		return rule
	case slices.Contains(strings.Split(string(s), ":"), string(rule)):
		return s
	}
	return s + ":" + rule
}

// ruleOf returns the rule in the name of a record or of a shard.
func ruleOf(record string) string {
	rule, _, _ := strings.Cut(SubjectOf(record), ":")
	return rule
}
