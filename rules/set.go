package rules

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/allot/allot"
)

// Set is the rules that are in force on a limiter. It is safe for concurrent use.
type Set struct {
	lim     *allot.Limiter
	log     *slog.Logger
	adapter Adapter
	// checkAttribute is nil unless [WithAttributeCheck] has set it.
	checkAttribute func(name string) error
	current        atomic.Pointer[program]
	fullLog        rate.Sometimes // that there is no room for a ban

	watching context.Context // ends with Close
	stop     context.CancelFunc

	mu       sync.Mutex
	counters map[string]*allot.Rule // by name; they outlive each load, and with them the usage
}

// Option changes how a [Set] works.
type Option func(*Set)

// WithLogger sets where reloads, bans and shadow rules are logged. The default is
// [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(s *Set) { s.log = cmp.Or(log, s.log) }
}

// New puts the rules of c in force on lim, which must have no others of their names.
func New(lim *allot.Limiter, c *Config, opts ...Option) (*Set, error) {
	if lim == nil {
		return nil, errors.New("rules: the limiter is nil")
	}
	s := &Set{lim: lim, log: slog.Default(), counters: map[string]*allot.Rule{}, fullLog: rate.Sometimes{Interval: time.Minute}}
	s.watching, s.stop = context.WithCancel(context.Background())
	for _, opt := range opts {
		opt(s)
	}
	if err := s.Load(c); err != nil {
		return nil, err
	}
	return s, nil
}

// Load replaces all the rules at once or, if there is an error, none. A rule keeps its
// usage unless its name, kind, key or window length changes.
func (s *Set) Load(c *Config) error {
	if err := c.check(); err != nil {
		return err
	}
	if err := s.checkAttributes(c); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.compile(c)
	if err != nil {
		return err
	}
	if err := s.adapt(c, p); err != nil {
		return err
	}
	s.current.Store(p)
	for i, r := range p.rules {
		if c.Rules[i].Adapt == nil {
			_ = s.counters[r.name].SetLimit(r.limit.Limit()) // for Stats; it has been checked
		}
	}
	return nil
}

// Close stops watching for changes. The rules stay in force, and the limiter open.
func (s *Set) Close() error {
	s.stop()
	return nil
}

// program is a checked Config, ready for requests. It never changes.
type program struct {
	rules              []*rule
	match, allow, deny *matcher
	ipv6Prefix         int
}

type rule struct {
	name         string
	by           []attribute
	missing      Missing
	fold         bool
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
	p := &program{ipv6Prefix: cmp.Or(c.IPv6Prefix, 64)}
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
