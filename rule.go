package allot

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

// Rule is a named limit, which applies to each key by itself. A key is any
// string: a tenant, an address, a product, or "" for one global count. Nodes
// share a key's usage if their rules have the same name, kind and window length.
//
// Most callers want [Rule.Allow], which answers at once. [Rule.Wait] paces work
// that can be delayed. A [Distinct] rule takes [Rule.AllowValue], and a
// [Concurrency] rule [Rule.Acquire]. To charge several rules together, use
// [Limiter.AllowAll]. A Rule is safe for concurrent use.
type Rule struct {
	*counters
	plan atomic.Pointer[plan]
}

// counters is what a rule shares with those made from it by With.
type counters struct {
	lim                      *Limiter
	name                     string
	kind                     local.Kind
	leased, returned, wasted atomic.Int64
	surcharge                atomic.Int64 // what allowed requests have cost, over one token each
	refunded                 atomic.Int64
	outcomes                 outcomes
	index                    int32
	secret, check            hotkey.Secret // for two independent hashes of a key
}

// plan is a limit with all that follows from it. It never changes.
type plan struct {
	Limit
	ruleConfig
	err error // why the limit cannot be used

	policy     OutagePolicy
	capacity   int64 // the most that can be left
	maxCost    int64
	splittable bool
	hotCost    uint64 // the largest cost that a hot key can answer
	// These are mixed into a key's hash: the first tells apart records, and the
	// second also the limits that one record is used under.
	recordSalt, limitSalt uint64
}

var saltSeed = maphash.MakeSeed()

// Rule adds a rule. Its name is part of its Redis keys, and can be used only once
// in a limiter.
func (l *Limiter) Rule(name string, limit Limit, opts ...RuleOption) (*Rule, error) {
	if name == "" {
		return nil, errors.New("allot: a rule needs a name")
	}
	c := &counters{lim: l, name: name, kind: limit.spec.Kind, secret: hotkey.NewSecret(), check: hotkey.NewSecret()}
	r := c.under(limit, ruleConfig{}, opts)
	if err := r.plan.Load().err; err != nil {
		return nil, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return nil, ErrClosed
	}
	if _, taken := l.names[name]; taken {
		return nil, fmt.Errorf("allot: there is already a rule named %q", name)
	}
	c.index = int32(len(l.names))
	l.names[name], l.rules = struct{}{}, append(l.rules, r)
	return r, nil
}

func (c *counters) under(limit Limit, config ruleConfig, opts []RuleOption) *Rule {
	r := &Rule{counters: c}
	r.plan.Store(c.newPlan(limit, config, opts))
	return r
}

func (c *counters) newPlan(limit Limit, config ruleConfig, opts []RuleOption) *plan {
	p := &plan{Limit: limit, ruleConfig: config}
	s := &p.spec
	err := cmp.Or(limit.check(), p.apply(opts))
	if err == nil && s.Kind != c.kind && s.Kind != local.Unlimited && c.kind != local.Unlimited {
		err = fmt.Errorf("%w: %s cannot take the place of %s", ErrKind, kindNames[s.Kind], kindNames[c.kind])
	}
	if err == nil {
		err = p.suit(s.Kind)
	}
	if err != nil {
		p.err = fmt.Errorf("allot: rule %q: %w", c.name, err)
		return p
	}

	switch {
	case p.outage != 0:
		p.policy = p.outage
	case c.lim.transient || s.Kind == local.Cooldown || s.Kind == local.Quota:
		p.policy = FailClosed
	default:
		p.policy = LocalShare
	}
	p.maxCost = s.MaxCost()
	p.capacity = min(s.Burst, p.maxCost)
	if c.lim.link != nil && !s.Kind.IsSet() && s.Kind != local.Unlimited {
		p.hotCost = uint64(p.maxCost)
	}
	p.splittable = c.lim.link != nil && (s.Kind == local.TokenBucket || s.Kind == local.FixedWindow)
	p.recordSalt = maphash.Comparable(saltSeed, [2]int64{int64(s.Kind), int64(s.Span())})
	p.limitSalt = maphash.Comparable(saltSeed, *s)
	return p
}

// same reports whether two plans of one rule decide alike.
func (p *plan) same(other *plan) bool {
	return p == other || p.spec == other.spec && p.ruleConfig == other.ruleConfig
}

// With returns a rule with the same name and counters under another limit: a
// tenant's plan, or a restock. Usage carries over, so 900 used of 1,000 leaves
// 4,100 of 5,000, unless the length of a window differs. It is cheap enough to
// call for each request, and nothing is kept for the result.
//
// The limit must be of the rule's kind, unless one of them is [Unlimited]. If it
// is not, or is out of range, the calls of the result return the error. The result
// has the rule's options, and then any that are given here.
func (r *Rule) With(limit Limit, opts ...RuleOption) *Rule {
	return r.under(limit, r.plan.Load().ruleConfig, opts)
}

// SetLimit changes the limit of r on this node, on the terms of [Rule.With]. While
// nodes disagree, the loosest of their limits holds for the fleet.
func (r *Rule) SetLimit(limit Limit) error {
	p := r.newPlan(limit, r.plan.Load().ruleConfig, nil)
	if p.err != nil {
		return p.err
	}
	r.plan.Store(p)
	r.lim.lines.wakeRule(r.counters)
	return nil
}

// Name returns the rule's name.
func (r *Rule) Name() string { return r.name }

// Limit returns the rule's current limit.
func (r *Rule) Limit() Limit { return r.plan.Load().Limit }

func (r *Rule) wrongKind(p *plan, call string) error {
	return fmt.Errorf("%w: %s does not apply to rule %q, which is %s", ErrKind, call, r.name, kindNames[p.spec.Kind])
}
