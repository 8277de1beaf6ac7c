package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Rule is a named limit, which applies to each key by itself. A key is any
// string: a tenant, an address, a product, or "" for one global count. Nodes
// share a key's usage if their rules have the same name, kind, window length and anchor.
//
// Most callers want [Rule.Allow], which answers at once. [Rule.Wait] paces work
// that can be delayed. A [Distinct] rule takes [Rule.AllowValue], and a
// [Concurrency] rule [Rule.Acquire]. To charge several rules together, use
// [Limiter.AllowAll]. A Rule is safe for concurrent use.
type Rule struct {
	*ruleState
	policy atomic.Pointer[policy]
}

// ruleState is what a rule shares with those made from it by With.
type ruleState struct {
	lim           *Limiter
	name          string
	subjects      string // how those of its keys begin
	kind          local.Kind
	restore       *restorer
	takesPortions atomic.Bool // whether any of its policies is LocalShare
	index         int32
	secret, check hotkey.Secret                  // for two independent hashes of a key
	recent        atomic.Pointer[recentPolicies] // nil until With is called
	setFacts      atomic.Pointer[summary.Facts]  // nil unless it belongs to a rule set
	plans         atomic.Pointer[summary.Plans]  // nil if it has only its main limit
	savings       hotkey.Savings
	ruleCounters
}

// recentPolicies spares With from working out the same few plans for each request. A policy's
// place follows from its limit.
type recentPolicies [128]atomic.Pointer[policy]

// policy is a limit and a rule's options, with all that follows from them. It never changes.
type policy struct {
	Limit
	ruleConfig
	err error // why the limit cannot be used

	id           uint64 // the same for policies that decide alike
	onOutage     OutagePolicy
	capacity     int64 // the most that can be left
	maxCost      int64
	hotCost      uint64 // the largest cost that a hot key can answer
	tableCost    uint64 // the same for [local.Table.Take]
	splittable   bool
	longLeases   bool
	namer        remote.Namer // in a limiter with Redis
	recordSalt   uint64       // in one without, tells apart a key's records under different kinds and windows
	lastingSlots *local.Limit // a Concurrency limit for use in memory, where a slot needs no renewal
}

var saltSeed = maphash.MakeSeed()

// Rule adds a rule. Its name is part of its Redis keys, and can be used only once
// in a limiter.
func (l *Limiter) Rule(name string, limit Limit, opts ...RuleOption) (*Rule, error) {
	if name == "" {
		return nil, errors.New("allot: a rule needs a name")
	}
	state := &ruleState{lim: l, name: name, subjects: remote.Subject(name, ""), kind: limit.spec.Kind, secret: hotkey.NewSecret(), check: hotkey.NewSecret()}
	r := state.under(state.newPolicy(limit, ruleConfig{}, opts))
	if err := r.policy.Load().err; err != nil {
		return nil, err
	}

	state.restore = r.policy.Load().restore

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return nil, ErrClosed
	}
	state.index = int32(len(l.rules))
	if _, taken := l.bySubjects.LoadOrStore(state.subjects, r); taken {
		return nil, fmt.Errorf("allot: there is already a rule named %q", name)
	}
	l.rules = append(l.rules, r)
	return r, nil
}

// ruleOf returns the rule of a subject, or nil if the limiter does not have it.
func (l *Limiter) ruleOf(subject string) *Rule {
	subjects, _ := remote.SplitSubject(subject)
	found, _ := l.bySubjects.Load(subjects)
	r, _ := found.(*Rule)
	return r
}

func (s *ruleState) under(p *policy) *Rule {
	r := &Rule{ruleState: s}
	r.policy.Store(p)
	return r
}

// recentPolicy is newPolicy without options, but may return one that it has made before.
func (s *ruleState) recentPolicy(limit *Limit, config *ruleConfig) *policy {
	if anchor := limit.spec.Anchor; anchor != 0 { // each tenant may have its own: too many to keep
		plan := *limit
		plan.spec.Anchor = 0
		p := *s.recentPolicy(&plan, config)
		p.setAnchor(anchor)
		return &p
	}
	if s.recent.Load() == nil {
		s.recent.CompareAndSwap(nil, new(recentPolicies))
	}
	recent, spec := s.recent.Load(), &limit.spec
	const spread = 0x9e3779b97f4a7c15
	place := &recent[((uint64(spec.N)*spread+uint64(spec.Per+spec.Until))*spread+uint64(spec.Burst))*spread>>32%uint64(len(recent))]
	p := place.Load()
	if p == nil || p.Limit != *limit || p.ruleConfig != *config {
		p = s.newPolicy(*limit, *config, nil)
		place.Store(p)
		s.notePlan(p)
	}
	return p
}

func (s *ruleState) newPolicy(limit Limit, config ruleConfig, opts []RuleOption) *policy {
	anchor := limit.spec.Anchor
	limit.spec.Anchor = 0
	p := s.newUnanchoredPolicy(limit, config, opts)
	p.setAnchor(anchor)
	return p
}

// setAnchor completes a policy that has none, and is not yet in use.
func (p *policy) setAnchor(anchor local.Micros) {
	if anchor == 0 {
		return
	}
	salt := maphash.Comparable(saltSeed, anchor)
	p.spec.Anchor, p.namer = anchor, p.namer.Anchored(anchor)
	p.id ^= salt
	p.recordSalt ^= salt
}

func (s *ruleState) newUnanchoredPolicy(limit Limit, config ruleConfig, opts []RuleOption) *policy {
	p := &policy{Limit: limit, ruleConfig: config}
	l, kind := s.lim, limit.spec.Kind
	err := cmp.Or(limit.check(), p.apply(opts))
	if err == nil && kind != s.kind && kind != local.Unlimited && s.kind != local.Unlimited {
		err = fmt.Errorf("%w: %s cannot take the place of %s", ErrKind, kindNames[kind], kindNames[s.kind])
	}
	if err == nil {
		err = p.suit(kind)
	}
	if err != nil {
		p.err = fmt.Errorf("allot: rule %q: %w", s.name, err)
		return p
	}

	p.id = maphash.Comparable(saltSeed, p.spec) ^ maphash.Comparable(saltSeed, p.ruleConfig)
	p.maxCost = p.spec.MaxCost()
	p.capacity = min(p.spec.Burst, p.maxCost)
	p.onOutage = LocalShare
	if l.transient || kind == local.Cooldown || kind == local.Quota || kind == local.Concurrency && p.spec.N == 1 {
		p.onOutage = FailClosed
	}
	p.onOutage = cmp.Or(p.outage, p.onOutage)
	if kind == local.Concurrency {
		p.lastingSlots = new(p.spec)
		p.lastingSlots.Per = local.Century
	}
	if l.link == nil {
		p.recordSalt = maphash.Comparable(saltSeed, [2]int64{int64(kind), int64(p.spec.Span())})
		if !kind.IsSet() && kind != local.Unlimited && p.restore == nil {
			p.tableCost = uint64(p.capacity)
		}
		return p
	}
	if p.onOutage == LocalShare && !l.transient {
		s.takesPortions.Store(true)
	}
	p.namer, p.splittable = l.link.Space.Namer(s.name, &p.spec), kind == local.TokenBucket || kind == local.FixedWindow
	if !kind.IsSet() && kind != local.Unlimited {
		p.hotCost = uint64(p.maxCost)
		p.longLeases = !p.noLease && !l.transient && p.shards == 0 && p.overdraft == 0
	}
	return p
}

// same reports whether two policies of one rule decide alike.
func (p *policy) same(other *policy) bool {
	return p == other || p.spec == other.spec && p.ruleConfig == other.ruleConfig
}

// Allow takes one token for key, if there is one. An outage is not an error: it
// shows in the decision's Source. With an error, Allowed is false.
func (r *Rule) Allow(ctx context.Context, key string) (d Decision, err error) {
	err = r.allow(ctx, key, 1, &d)
	return
}

// AllowN takes n tokens for key: all of them, or none.
func (r *Rule) AllowN(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = r.allow(ctx, key, n, &d)
	return
}

// AllowValue admits a value for key under a [Distinct] limit: if it is one of
// those already admitted, or there is room for another.
func (r *Rule) AllowValue(ctx context.Context, key, value string) (d Decision, err error) {
	items := [1]item{{request: r.request(key, 1)}}
	req := &items[0].request
	if kind := req.policy.spec.Kind; req.policy.err == nil && kind != local.Distinct && kind != local.ApproxDistinct && kind != local.Unlimited {
		return Decision{Rule: r}, r.wrongKind(req.policy, "AllowValue")
	}
	req.member = remote.Digest(value)
	err = r.lim.decideOne(ctx, taking, &items, &d)
	return d, err
}

// With returns a rule with the same name and counters under another limit: a
// tenant's plan, or a restock. Usage carries over, so 900 used of 1,000 leaves
// 4,100 of 5,000, unless the length of a window or its anchor differs. It is cheap enough to
// call for each request, and any number of limits take no more memory than a hundred.
//
// The limit must be of the rule's kind, unless one of them is [Unlimited]. If it
// is not, or is out of range, the calls of the result return the error. The result
// has the rule's options, and then any that are given here.
func (r *Rule) With(limit Limit, opts ...RuleOption) *Rule {
	config := &r.policy.Load().ruleConfig
	if len(opts) == 0 {
		return r.under(r.recentPolicy(&limit, config))
	}
	p := r.newPolicy(limit, *config, opts)
	if p.err == nil && p.restore != r.restore {
		p.err = fmt.Errorf("allot: rule %q: Restore can only be given to Limiter.Rule", r.name)
	}
	r.notePlan(p)
	return r.under(p)
}

// SetLimit changes the limit of r on this node, on the terms of [Rule.With]. While
// nodes disagree, the loosest of their limits holds for the fleet.
func (r *Rule) SetLimit(limit Limit) error {
	p := r.newPolicy(limit, r.policy.Load().ruleConfig, nil)
	if p.err != nil {
		return p.err
	}
	r.policy.Store(p)
	r.lim.waiters.WakeChanged()
	return nil
}

// Name returns the rule's name.
func (r *Rule) Name() string { return r.name }

// Limiter returns the limiter that the rule belongs to.
func (r *Rule) Limiter() *Limiter { return r.lim }

// Limit returns the rule's current limit.
func (r *Rule) Limit() Limit { return r.policy.Load().Limit }

func (r *Rule) wrongKind(p *policy, call string) error {
	return fmt.Errorf("%w: %s does not apply to rule %q, which is %s", ErrKind, call, r.name, kindNames[p.spec.Kind])
}

func (r *Rule) request(key string, cost int64) request {
	return request{rule: r, policy: r.policy.Load(), key: key, fingerprint: hotkey.NewFingerprint(key), cost: cost}
}

// validate returns why a request cannot be decided, or nil.
func (req *request) validate(ctx context.Context) error {
	switch {
	case req.policy.err != nil:
		return req.policy.err
	case req.cost < 1:
		return fmt.Errorf("%w, not %d", ErrCost, req.cost)
	}
	return req.rule.lim.usable(ctx)
}

// sharesTokens reports whether two requests draw on the same tokens or slots.
func (req *request) sharesTokens(other *request) bool {
	if req.rule.ruleState != other.rule.ruleState || req.fingerprint != other.fingerprint {
		return false
	}
	a, b := &req.policy.spec, &other.policy.spec
	countsValues := a.Kind == local.Distinct || a.Kind == local.ApproxDistinct // and a value may repeat
	return a.Kind == b.Kind && a.Span() == b.Span() && a.Anchor == b.Anchor && a.Kind != local.Unlimited && !countsValues
}

// target is the record of the request's key as a whole.
func (req *request) target() local.Target {
	r, p := req.rule, req.policy
	if r.lim.link != nil {
		return local.NewTarget(p.namer.Key(req.key), &p.spec)
	}
	return local.Target{Limit: &p.spec, Key: r.tableKey(p, req.fingerprint)}
}

// kindBits is how much of a table key's group the kind takes. The rest is the rule's index.
const kindBits = 4

// tableKey names a key's record in a limiter without Redis.
func (s *ruleState) tableKey(p *policy, key hotkey.Fingerprint) local.Key {
	return local.Key{Group: s.index<<kindBits | int32(p.spec.Kind), Hash: s.secret.Hash(key) ^ p.recordSalt, Check: s.check.Hash(key) ^ p.recordSalt}
}
