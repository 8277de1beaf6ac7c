// Package rules turns the attributes of a request into checks on a limiter, by rules
// from Go or from a YAML file that can change while the program runs.
//
//	rules:
//	  - name: login
//	    match: {path: /login}
//	    by: [ip]
//	    limit: 2/hour
//
// [Watch] loads such a file, and the httplimit and grpclimit packages apply it.
// docs/rules.md describes the format.
package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/allot/allot"
)

// Limits on a configuration, all far above real use.
const (
	maxFileBytes = 4 << 20
	maxRules     = 10_000
	maxValues    = 200_000 // in all of its matches
	maxErrors    = 20      // that are reported at once
)

// Config is a whole set of rules.
type Config struct {
	// Rules that match a request apply together: all are charged, or none.
	Rules []Rule
	// A request that matches any of Deny is refused. Otherwise, one that matches any of
	// Allow meets no rule.
	Allow, Deny []Match
	// IPv6Prefix is how many bits of an IPv6 address make one key. Zero means 64.
	IPv6Prefix int
}

// Match selects the requests in which each named attribute has one of the listed
// values. For "ip" those are addresses or networks, and for "path" patterns. In
// headers, query parameters and attributes of your own, * stands for any text. The
// value "" selects a missing attribute. An empty Match selects every request.
type Match map[string][]string

// Rule is one limit, and the requests that it applies to.
type Rule struct {
	Name  string
	Match Match
	// By names the attributes that form the key. Without any, there is one global key.
	By      []string
	Missing Missing
	// Fold ignores case, and spaces around and between words, in all the rule's attributes:
	// "Kim@example.com" and " kim@example.com" are then one key. A path loses its
	// ;parameters too.
	Fold bool
	// Hash replaces each key by its SHA-256 before it reaches the limiter, so that Redis never
	// holds it. Turning it on or off starts the rule's usage and blocks afresh. Without it, a key
	// made from a credential, such as header:Authorization, is masked only where it is shown.
	Hash bool

	Limit     allot.Limit
	Overrides []Override // the first that matches takes the place of Limit
	Options   []allot.RuleOption

	Cost     int64  // of a request; zero means 1
	CostFrom string // or the attribute that holds it
	Of       string // the attribute whose values a Distinct limit counts
	Terms    Terms

	// Shadow counts and reports, and refuses nothing.
	Shadow bool
	Ban    *Ban
	Adapt  *Adapt // moves Limit, and not the overrides

	origin string // the file and line
}

// Missing is what a rule does with a request that lacks an attribute of its key.
type Missing uint8

// The choices for a missing attribute.
const (
	// Share gives all such requests one key, so that leaving the attribute out
	// gains nothing.
	Share Missing = iota
	// Skip does not apply the rule.
	Skip
	// Reject fails the request with [ErrAttribute].
	Reject
)

// Override is another limit for some requests, such as those of a plan. It is of the
// rule's kind, or unlimited, and shares the rule's counters.
type Override struct {
	Match Match
	Limit allot.Limit // if it has Terms, the zero Limit means the rule's
	Terms *Terms      // nil means the rule's
}

// Ban blocks a key that a rule denies too often, for longer each time.
type Ban struct {
	After  int64 // denials,
	Within time.Duration
	// For is the length of the first ban, the second, and so on. The last one repeats.
	For []time.Duration
	// Forget is how long a ban counts toward the next. Zero means a day more than the last of For.
	Forget time.Duration
}

// check reports all that is wrong with c.
func (c *Config) check() error {
	if c == nil {
		return errors.New("rules: the configuration is nil")
	}
	if len(c.Rules) > maxRules {
		return fmt.Errorf("rules: %d rules are more than %d", len(c.Rules), maxRules)
	}
	trial, err := allot.NewLocal(allot.WithMeterProvider(noop.NewMeterProvider()))
	if err != nil {
		return err
	}
	defer trial.Close()

	var errs []error
	if c.IPv6Prefix < 0 || c.IPv6Prefix > 128 {
		errs = append(errs, fmt.Errorf("rules: the IPv6 prefix, %d, must be from 1 to 128", c.IPv6Prefix))
	}
	for name, list := range map[string][]Match{"allow": c.Allow, "deny": c.Deny} {
		for _, m := range list {
			if err := m.checkListed(); err != nil {
				errs = append(errs, fmt.Errorf("rules: %s: %w", name, err))
			}
		}
	}
	first := map[string]string{}
	for i := range c.Rules {
		r := &c.Rules[i]
		origin := r.origin
		if origin == "" {
			origin = fmt.Sprintf("Rules[%d]", i)
		}
		if earlier, taken := first[r.Name]; taken && r.Name != "" {
			err = fmt.Errorf("the name is also used at %s", earlier)
		} else {
			first[r.Name], err = origin, r.check(trial)
		}
		if err != nil && len(errs) < maxErrors {
			errs = append(errs, fmt.Errorf("%s: rule %q: %w", origin, r.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (r *Rule) check(trial *allot.Limiter) error {
	kind := r.Limit.Kind()
	counts := kind == allot.KindDistinct || kind == allot.KindConcurrency
	switch {
	case r.Name == "":
		return errors.New("it needs a name")
	case len(r.Name) > 128 || strings.ContainsFunc(r.Name, func(c rune) bool { return c == '#' || !unicode.IsPrint(c) }):
		return errors.New("a name must be up to 128 bytes of printable text, without #")
	case r.Ban != nil && len(r.By) == 0:
		return errors.New(`a ban needs "by", or it would lock everyone out`)
	case r.Missing > Reject:
		return errors.New("the choice for a missing attribute must be Share, Skip or Reject")
	case r.Cost < 0 || r.Cost > 0 && r.CostFrom != "":
		return errors.New("the cost must be a number above 0, or come from an attribute")
	case counts && (r.Cost > 1 || r.CostFrom != ""):
		return fmt.Errorf("a %v limit has no cost", kind)
	case kind == allot.KindDistinct && r.Of == "":
		return errors.New(`a distinct limit needs "of", the attribute whose values it counts`)
	case kind != allot.KindDistinct && kind != allot.KindUnlimited && r.Of != "":
		return errors.New(`"of" is only for a distinct limit`)
	}
	for _, name := range r.By {
		if _, err := newAttribute(name); err != nil {
			return err
		}
	}
	if err := errors.Join(checkNames(r.CostFrom, r.Of), r.Terms.check(r.Limit), r.Match.check(), r.Ban.check()); err != nil {
		return err
	}

	tried, err := trial.Rule(r.Name, r.Limit, r.Options...)
	if err != nil {
		return errors.Unwrap(err) // without the rule's name
	}
	if err := r.checkAdapt(); err != nil {
		return err
	}
	if n, _ := r.Limit.Rate(); r.Cost > 1 && n > 0 && tooLarge(tried, r.Cost) {
		return fmt.Errorf("a cost of %d can never pass %v", r.Cost, r.Limit)
	}
	for i, o := range r.Overrides {
		if o.keepsLimit() {
			o.Limit = r.Limit
		}
		if err := errors.Join(o.Match.checkListed(), errors.Unwrap(tried.SetLimit(o.Limit)), o.Terms.check(o.Limit)); err != nil {
			return fmt.Errorf("override %d: %w", i+1, err)
		}
	}
	return nil
}

// keepsLimit reports whether the override changes only the rule's terms.
func (o *Override) keepsLimit() bool { return o.Terms != nil && o.Limit == allot.Limit{} }

// checkNames checks those names of attributes that are not empty.
func checkNames(names ...string) error {
	for _, name := range names {
		if _, err := newAttribute(name); err != nil && name != "" {
			return err
		}
	}
	return nil
}

func tooLarge(r *allot.Rule, cost int64) bool {
	d, _ := r.AllowN(context.Background(), "", cost)
	return d.Reason == allot.TooLarge
}

func (m Match) check() error {
	_, err := newMatcher([]selector{{match: m}})
	return err
}

func (m Match) hasPathOrIP() bool {
	for name := range m {
		if f := forms[Canonical(name)]; f == pathForm || f == ipForm {
			return true
		}
	}
	return false
}

// checkListed is check for a place where selecting everything must be a mistake.
func (m Match) checkListed() error {
	if len(m) == 0 {
		return errors.New("an empty match would select every request")
	}
	return m.check()
}

func (b *Ban) check() error {
	switch {
	case b == nil:
		return nil
	case b.After < 1 || b.After > 1e9 || b.Within < time.Millisecond || b.Within > maxSpan:
		return errors.New("a ban must come after 1 to 10^9 denials, within 1 ms to 10 years")
	case len(b.For) == 0:
		return errors.New("a ban needs a length")
	case slices.Min(b.For) <= 0 || slices.Max(b.For) > maxSpan || b.Forget < 0 || b.Forget > maxSpan:
		return errors.New("the times of a ban must be above zero, and at most 10 years")
	case b.Forget > 0 && len(b.For) > 1 && b.Forget <= b.For[0]:
		return errors.New("a ban is forgotten before it ends, so it would never lengthen")
	}
	return nil
}

const maxSpan = 10 * 366 * 24 * time.Hour
