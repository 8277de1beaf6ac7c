package rules

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/local"
)

// Terms is what a rule takes from a request beside its key and cost. A request that lacks one of
// these attributes has no anchor, no tenant, a priority of 0 or a weight of 1. One with a bad value
// fails with [ErrAttribute].
type Terms struct {
	// AnchorFrom names the attribute that starts a calendar's periods, as in [allot.Limit.From]. It
	// holds a date with or without a time, a Unix time, or for a monthly limit a day from 1 to 31.
	AnchorFrom string
	// Zone is the calendar's, for anchors that have no offset. Nil means UTC.
	Zone *time.Location

	// The rest fill in the fields of an [allot.Check].
	TenantFrom   string // the attribute that names the tenant
	Priority     int
	PriorityFrom string // or the attribute that holds it
	Weight       int64  // up to 10^12; zero means 1
	WeightFrom   string // or the attribute that holds it
}

// attributes returns the names of those that t uses, among empty ones. t may be nil.
func (t *Terms) attributes() []string {
	if t == nil {
		return nil
	}
	return []string{t.AnchorFrom, t.TenantFrom, t.PriorityFrom, t.WeightFrom}
}

// check reports what is wrong with t, which may be nil, under a limit.
func (t *Terms) check(limit allot.Limit) error {
	switch kind := limit.Kind(); {
	case t == nil:
		return nil
	case t.AnchorFrom != "" && kind != allot.KindCalendar && kind != allot.KindUnlimited:
		return errors.New("only a calendar has an anchor")
	case t.Priority != 0 && t.PriorityFrom != "":
		return errors.New("the priority must be a number, or come from an attribute")
	case t.Weight < 0 || t.Weight > local.MaxTokens || t.Weight > 0 && t.WeightFrom != "":
		return errors.New("the weight must be a number from 1 to 10^12, or come from an attribute")
	case t.TenantFrom == "" && (t.Weight > 0 || t.WeightFrom != ""):
		return errors.New(`a weight needs "tenant", the attribute that names those who share the key`)
	}
	return checkNames(t.attributes()...)
}

// terms is checked Terms, ready for requests. An attribute that is not used has no name.
type terms struct {
	Terms
	anchor, tenant, priority, weight attribute
}

// compileTerms returns those of a rule and then those of each override, or nil if none has any.
func compileTerms(c *Rule) (all []terms) {
	given, used := []Terms{c.Terms}, c.Terms != Terms{}
	for _, o := range c.Overrides {
		given = append(given, *cmp.Or(o.Terms, &c.Terms))
		used = used || o.Terms != nil
	}
	if !used {
		return nil
	}
	for _, t := range given {
		t.Zone = cmp.Or(t.Zone, time.UTC)
		all = append(all, terms{t, checked(t.AnchorFrom), checked(t.TenantFrom), checked(t.PriorityFrom), checked(t.WeightFrom)})
	}
	return all
}

// checked returns the attribute for a name that has been checked, or the zero one for no name.
func checked(name string) attribute {
	a, _ := newAttribute(name)
	return a
}

// text is the value of an attribute that a rule may not use, without spaces around it.
func (v *view) text(a attribute) string {
	if a.name == "" {
		return ""
	}
	return strings.TrimSpace(v.value(a, comparison{}))
}

// anchored returns the rule under the request's anchor, if it has one.
func (t *terms) anchored(limit *allot.Rule, v *view) (*allot.Rule, error) {
	text, plan := v.text(t.anchor), limit.Limit()
	if text == "" || plan.Kind() != allot.KindCalendar {
		return limit, nil
	}
	plan, err := withAnchor(plan, text, t.Zone)
	if err != nil {
		return nil, fmt.Errorf("%w: rule %q needs %s to be %s", ErrAttribute, limit.Name(), t.anchor.name, anchorForms)
	}
	return limit.With(plan), nil
}

// fill gives a check of the rule r its tenant, priority and weight.
func (t *terms) fill(c *allot.Check, r *rule, v *view) (err error) {
	c.Priority, c.Weight = t.Priority, t.Weight
	if t.tenant.name != "" {
		c.Tenant = v.key(t.tenant, r.fold)
	}
	if text := v.text(t.priority); text != "" {
		if c.Priority, err = asPriority(text); err != nil {
			return fmt.Errorf("%w: rule %q needs %s to be a whole number", ErrAttribute, r.name, t.priority.name)
		}
	}
	if text := v.text(t.weight); text != "" {
		if c.Weight, err = strconv.ParseInt(text, 10, 64); err != nil || c.Weight < 1 || c.Weight > local.MaxTokens {
			return fmt.Errorf("%w: rule %q needs %s to be a whole number from 1 to 10^12", ErrAttribute, r.name, t.weight.name)
		}
	}
	return nil
}

const anchorForms = "a date such as 2030-01-15 or 2030-01-15T09:30:00Z, a Unix time in seconds, or for a monthly limit a day from 1 to 31"

// withAnchor returns a calendar from the anchor in a text.
func withAnchor(limit allot.Limit, text string, zone *time.Location) (allot.Limit, error) {
	const firstUnix, lastUnix = 1e8, 1e10 // so neither 20300115 nor milliseconds pass for one
	_, per := limit.Rate()
	if strings.ContainsAny(text, "-/") {
		if anchor, err := asInstant(text, zone); err == nil {
			return limit.From(anchor), nil
		}
	} else if n, _ := strconv.ParseInt(text, 10, 64); n >= firstUnix && n < lastUnix {
		return limit.From(time.Unix(n, 0)), nil
	} else if n >= 1 && n <= 31 && per > 7*24*time.Hour {
		return limit.From(time.Date(2024, time.January, int(n), 0, 0, 0, 0, zone)), nil
	}
	return limit, fmt.Errorf("%q must be %s", text, anchorForms)
}

func asPriority(text string) (int, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%q must be a whole number, such as 10 or -1", text)
	}
	return int(n), nil
}

func asWeight(text string) (int64, error) {
	n, err := asPositive(text)
	if err != nil || n > local.MaxTokens {
		return 0, fmt.Errorf("%q must be a whole number from 1 to 10^12", text)
	}
	return n, nil
}

// Words that would pass for the name of an attribute, and are meant as values.
var (
	dayWord      = regexp.MustCompile(`(?i)^((mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun|now|today|midnight|noon)$`)
	priorityWord = regexp.MustCompile(`(?i)^(highest|high|medium|normal|low|lowest|critical)$`)
)

// terms reads the fields of a rule or an override, in place of those of t.
func (r *reader) terms(f fields, t Terms, s shape) Terms {
	if f["from"] != nil && s.kind == allot.KindCalendar { // anchor reads a date, and reports another kind
		noDate := func(string) (int, error) { return 0, nil }
		_, t.AnchorFrom = numberOrAttribute(r, f["from"], "from", noDate, attributeUnlike(dayWord, anchorForms))
	}
	if t.AnchorFrom != "" {
		t.Zone = s.zone
	}
	if f["tenant"] != nil {
		t.TenantFrom = scalar(r, f["tenant"], "tenant", asAttribute)
	}
	if f["priority"] != nil {
		t.Priority, t.PriorityFrom = numberOrAttribute(r, f["priority"], "priority", asPriority, attributeUnlike(priorityWord, "a whole number, such as 10 or -1"))
	}
	if f["weight"] != nil {
		t.Weight, t.WeightFrom = numberOrAttribute(r, f["weight"], "weight", asWeight, asAttribute)
	}
	return t
}

// attributeUnlike reads the name of an attribute, unless it looks like one of some values.
func attributeUnlike(values *regexp.Regexp, want string) func(string) (string, error) {
	return func(text string) (string, error) {
		if values.MatchString(text) {
			return "", fmt.Errorf("%q must be %s; or the attribute that holds one", text, want)
		}
		return asAttribute(text)
	}
}
