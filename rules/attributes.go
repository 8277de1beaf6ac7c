package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// WithAttributeCheck has the set refuse rules that name an attribute for which check returns
// an error, at the start and on every reload. The name is as [Request.Attribute] gets it.
//
// A program that knows which attributes it supplies can thus catch a misspelt one, which would
// be missing from every request.
func WithAttributeCheck(check func(name string) error) Option {
	return func(s *Set) { s.checkAttribute = check }
}

// Attributes returns the names of all the attributes that c uses, sorted, and as
// [Request.Attribute] gets them.
func (c *Config) Attributes() []string {
	names := matchedNames(slices.Concat(c.Allow, c.Deny))
	for i := range c.Rules {
		names = append(names, c.Rules[i].attributes()...)
	}
	return canonicalSet(names)
}

func (r *Rule) attributes() []string {
	matches, terms := []Match{r.Match}, r.Terms.attributes()
	for _, o := range r.Overrides {
		matches, terms = append(matches, o.Match), append(terms, o.Terms.attributes()...)
	}
	return canonicalSet(slices.Concat(matchedNames(matches), terms, r.By, []string{r.CostFrom, r.Of}))
}

func matchedNames(matches []Match) (names []string) {
	for _, m := range matches {
		names = slices.AppendSeq(names, maps.Keys(m))
	}
	return names
}

// canonicalSet returns each name once, in order, and leaves out the empty one.
func canonicalSet(names []string) []string {
	set := map[string]bool{}
	for _, name := range names {
		set[Canonical(name)] = true
	}
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}

// checkAttributes reports each place in c that names an attribute which the program refuses.
func (s *Set) checkAttributes(c *Config) error {
	if s.checkAttribute == nil {
		return nil
	}
	var errs []error
	check := func(where string, names []string) {
		for _, name := range names {
			if err := s.checkAttribute(name); err != nil && len(errs) < maxErrors {
				errs = append(errs, fmt.Errorf("%s: %s: %w", where, name, err))
			}
		}
	}
	check("rules: allow", canonicalSet(matchedNames(c.Allow)))
	check("rules: deny", canonicalSet(matchedNames(c.Deny)))
	for i := range c.Rules {
		r := &c.Rules[i]
		check(fmt.Sprintf("%s: rule %q", cmp.Or(r.origin, "rules"), r.Name), r.attributes())
	}
	return errors.Join(errs...)
}
