package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
)

// program is a checked Config, ready for requests. It never changes.
type program struct {
	rules              []*rule
	match, allow, deny *matcher
	ipv6Prefix         int
	hasAllowList       bool

	recorder summary.Recorder
	requests *summary.Requests
}

type rule struct {
	name         string
	by           []attribute
	missing      Missing
	fold         bool
	secrecy      summary.Secrecy
	cost         int64
	costFrom, of attribute // without a name if there is none

	limit     *allot.Rule
	overrides []*allot.Rule
	terms     []terms // its own, and then each override's; nil if none has any
	// The overrides' matches, compared strictly and leniently. The second is nil if no match
	// has an attribute to which that makes a difference.
	override, lenientOverride *matcher

	holds  bool    // whether it takes a slot
	shadow *shadow // nil unless it is a shadow rule
	ban    *ban
}

func (s *Set) compile(c *Config) (*program, error) {
	p := &program{ipv6Prefix: cmp.Or(c.IPv6Prefix, 64), recorder: summary.RecorderOf(s.lim)}
	p.requests = p.recorder.Requests()
	p.hasAllowList = len(c.Allow) > 0
	matches := make([]selector, len(c.Rules))
	for i := range c.Rules {
		r, err := s.compileRule(&c.Rules[i])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cmp.Or(c.Rules[i].origin, "rules"), err)
		}
		p.rules = append(p.rules, r)
		matches[i] = selector{c.Rules[i].Match, comparison{lenient: true, fold: r.fold}}
	}
	var errs [3]error
	p.match, errs[0] = newMatcher(matches)
	p.allow, errs[1] = newMatcher(selectors(c.Allow, comparison{}))
	p.deny, errs[2] = newMatcher(selectors(c.Deny, comparison{lenient: true}))
	return p, errors.Join(errs[:]...)
}

func (s *Set) compileRule(c *Rule) (r *rule, err error) {
	r = &rule{name: c.Name, missing: c.Missing, fold: c.Fold, cost: max(c.Cost, 1), holds: c.Limit.Kind() == allot.KindConcurrency}
	r.costFrom, r.of, r.terms = checked(c.CostFrom), checked(c.Of), compileTerms(c)
	r.secrecy = summary.SecrecyOf(c.By, c.Hash)
	for _, name := range c.By {
		r.by = append(r.by, checked(name))
	}
	if r.limit, err = s.under(c.Name, c.Limit, c.Options...); err != nil {
		return nil, err
	}
	matches := make([]Match, len(c.Overrides))
	for i, o := range c.Overrides {
		limit := r.limit
		if !o.keepsLimit() {
			limit = limit.With(o.Limit)
		}
		r.overrides, matches[i] = append(r.overrides, limit), o.Match
		r.holds = r.holds || o.Limit.Kind() == allot.KindConcurrency
	}
	if r.override, err = newMatcher(selectors(matches, comparison{fold: c.Fold})); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(matches, Match.hasPathOrIP) {
		if r.lenientOverride, err = newMatcher(selectors(matches, comparison{lenient: true, fold: c.Fold})); err != nil {
			return nil, err
		}
	}
	if c.Shadow {
		r.shadow = new(shadow)
	} else if c.Ban != nil {
		r.ban, err = s.newBan(c.Name, c.Ban)
	}
	return r, err
}

// under returns the counters of a name under a limit. They are added to the limiter as
// Unlimited, which any kind may take the place of.
func (s *Set) under(name string, limit allot.Limit, opts ...allot.RuleOption) (*allot.Rule, error) {
	if s.counters[name] == nil {
		r, err := s.lim.Rule(name, allot.Unlimited())
		if err != nil {
			return nil, err
		}
		s.counters[name] = r
	}
	return s.counters[name].With(limit, opts...), nil
}
