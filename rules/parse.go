package rules

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
)

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// Parse reads and checks the text of a rules file. Each error gives the file's name,
// the line and the rule.
func Parse(name string, text []byte) (*Config, error) {
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: the file is larger than %d MiB", name, maxFileBytes>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if line, err := surveyText(text); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", name, line, err)
	}
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); len(documents) < 2; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, syntaxError(name, err)
		}
		if root := document.Content[0]; root.Tag != "!!null" {
			documents = append(documents, root)
		}
	}
	switch len(documents) {
	case 0:
		return nil, fmt.Errorf(`%s: the file is empty; for no rules at all, write "rules: []"`, name)
	case 2:
		return nil, fmt.Errorf("%s:%d: a second YAML document starts here; keep all the rules in one", name, documents[1].Line)
	}

	r := &reader{file: name, budget: maxValues}
	c := r.config(documents[0])
	if err := errors.Join(r.errs...); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, nil
}

func syntaxError(name string, err error) error {
	text := err.Error()
	if parts := yamlLine.FindStringSubmatch(text); parts != nil {
		name, text = strings.TrimSuffix(name+":"+parts[1], ":"), text[len(parts[0]):]
	}
	if strings.Contains(text, "cannot start any token") {
		text += "; indent with spaces, not tabs, and quote a value that starts with a symbol"
	}
	if strings.Contains(text, "unknown anchor") || strings.Contains(text, "alphabetic or numeric") {
		text += "; quote a value that starts with * or &"
	}
	return fmt.Errorf("%s: not valid YAML: %s", name, text)
}

func (r *reader) config(root *yaml.Node) *Config {
	f := r.fields(root, "the file", "rules", "allow", "deny", "ipv6-prefix")
	c := &Config{Allow: r.listed(f["allow"], "allow"), Deny: r.listed(f["deny"], "deny")}
	c.IPv6Prefix = scalar(r, f["ipv6-prefix"], "ipv6-prefix", func(s string) (int, error) {
		bits, err := rate.ParseCount(strings.TrimPrefix(s, "/"))
		if err != nil || bits < 1 || bits > 128 {
			return 0, fmt.Errorf("%q must be from 1 to 128", s)
		}
		return int(bits), nil
	})
	switch list := f["rules"]; {
	case list == nil && len(r.errs) == 0:
		r.fail(root, errors.New(`the file has no "rules"`))
	case list != nil && list.Tag == "!!null":
		r.fail(list, errors.New(`"rules" is empty; for no rules at all, write "rules: []"`))
	default:
		for n := range r.items(list) {
			if len(c.Rules) == maxRules {
				r.fail(n, fmt.Errorf("the file has more than %d rules", maxRules))
				break
			}
			c.Rules = append(c.Rules, r.readRule(n))
		}
	}
	return c
}

func (r *reader) listed(n *yaml.Node, name string) (matches []Match) {
	for item := range r.items(n) {
		errs := len(r.errs)
		m := r.match(item, "an entry of "+name)
		if len(m) == 0 && len(r.errs) == errs {
			r.fail(item, fmt.Errorf("an empty entry of %s would select every request", name))
		}
		matches = append(matches, m)
	}
	return matches
}

func (r *reader) match(n *yaml.Node, what string) Match {
	if n == nil {
		return nil
	}
	m := Match{}
	for _, e := range r.entries(n, what, Canonical) {
		a, err := newAttribute(e.name)
		if err != nil {
			r.fail(e.key, err)
			continue
		}
		m[a.name] = r.values(e, a)
	}
	return m
}

// values reads the value, or the list of them, that a match gives for an attribute.
func (r *reader) values(e entry, a attribute) (values []string) {
	errs := len(r.errs)
	for item := range r.items(e.node) {
		if item.Tag == "!!null" && item.Value == "" { // as POST is in {method: GET, POST}
			r.fail(item, fmt.Errorf(`%s has no value; write several as a list, such as [a, b], or "" for a missing one`, e.name))
			continue
		}
		values = append(values, scalar(r, item, e.name, func(text string) (string, error) {
			if item.Kind == yaml.ScalarNode && item.Style == 0 { // it has no quotes
				if err := checkUnquoted(a, text); err != nil {
					return "", withoutSecret(err, a.name, text)
				}
			}
			return text, (&index{attribute: a}).addValue(0, text)
		}))
	}
	if len(values) == 0 && len(r.errs) == errs {
		r.fail(e.key, fmt.Errorf("%s: an empty list would select nothing", e.name))
	}
	return values
}

var (
	ruleFields = []string{
		"name", "match", "by", "missing", "fold", "hash", "kind", "limit", "burst", "zone", "until", "of", "approximate",
		"from", "tenant", "priority", "weight", "overrides", "cost", "outage", "lease", "overdraft", "shadow", "ban", "adapt",
	}
	asMissing = oneOf(map[string]Missing{"share": Share, "skip": Skip, "reject": Reject})
	asOutage  = oneOf(map[string]allot.OutagePolicy{
		"local-share": allot.LocalShare, "equal-share": allot.EqualShare, "fail-closed": allot.FailClosed, "fail-open": allot.FailOpen,
	})
)

func (r *reader) readRule(n *yaml.Node) Rule {
	entries := r.entries(n, "a rule", word)
	if entries == nil {
		return Rule{origin: r.origin(n)}
	}
	for _, e := range entries {
		if word(e.name) == "name" {
			r.rule = scalar(r, e.node, "name", asText)
		}
	}
	defer func() { r.rule = "" }()
	f := r.knownFields(entries, ruleFields)

	rule := Rule{Name: r.rule, origin: r.origin(n), Match: r.match(f["match"], "match")}
	for item := range r.items(f["by"]) {
		rule.By = append(rule.By, scalar(r, item, "by", asAttribute))
	}
	rule.Missing, rule.Of = scalar(r, f["missing"], "missing", asMissing), scalar(r, f["of"], "of", asAttribute)
	rule.Fold = scalar(r, f["fold"], "fold", asBool)
	rule.Hash = scalar(r, f["hash"], "hash", asBool)
	rule.Shadow = scalar(r, f["shadow"], "shadow", asBool)
	rule.Cost, rule.CostFrom = numberOrAttribute(r, f["cost"], "cost", asPositive, asAttribute)

	shape := r.shape(n, f)
	rule.Limit, rule.Terms = r.anchor(r.limit(n, f, shape), f["from"], shape), r.terms(f, Terms{}, shape)
	for item := range r.items(f["overrides"]) {
		rule.Overrides = append(rule.Overrides, r.override(item, &rule, f["from"], shape))
	}

	if f["outage"] != nil {
		rule.Options = append(rule.Options, allot.OnOutage(scalar(r, f["outage"], "outage", asOutage)))
	}
	if f["lease"] != nil && !scalar(r, f["lease"], "lease", asBool) {
		rule.Options = append(rule.Options, allot.NoLease())
	}
	if f["overdraft"] != nil {
		rule.Options = append(rule.Options, allot.Overdraft(scalar(r, f["overdraft"], "overdraft", asPositive)))
	}
	if f["adapt"] != nil {
		rule.Adapt = r.adapt(f["adapt"])
	}
	if f["ban"] != nil {
		rule.Ban = r.ban(f["ban"])
	}
	return rule
}

// override reads one of a rule's. from is the rule's field of that name, or nil.
func (r *reader) override(n *yaml.Node, rule *Rule, from *yaml.Node, s shape) Override {
	f := r.fields(n, "an override", "match", "limit", "burst", "from", "priority", "weight")
	o := Override{Match: r.match(f["match"], "match")}
	if f["from"] != nil || f["priority"] != nil || f["weight"] != nil {
		o.Terms = new(r.terms(f, rule.Terms, s))
	}
	switch {
	case o.Terms == nil || f["limit"] != nil || f["burst"] != nil:
		o.Limit = r.anchor(r.limit(n, f, s), cmp.Or(f["from"], from), s)
	case f["from"] != nil:
		o.Limit = r.anchor(rule.Limit.From(time.Time{}), f["from"], s)
	}
	return o
}

// numberOrAttribute reads a field that holds a number, or the name of the attribute that does.
func numberOrAttribute[N int | int64](r *reader, n *yaml.Node, field string, asNumber func(string) (N, error), asName func(string) (string, error)) (number N, name string) {
	number = scalar(r, n, field, func(text string) (none N, err error) {
		if startsAsNumber(text) {
			return asNumber(text)
		}
		name, err = asName(text)
		return none, err
	})
	return number, name
}

func startsAsNumber(text string) bool {
	return text != "" && strings.ContainsRune("+-.0123456789", rune(text[0]))
}

func (r *reader) ban(n *yaml.Node) *Ban {
	f := r.fields(n, "ban", "after", "for", "forget")
	if f["after"] == nil || f["for"] == nil {
		r.fail(n, errors.New(`a ban needs "after", such as 10/min, and "for", such as [1m, 1h]`))
	}
	after := scalar(r, f["after"], "after", rate.Parse)
	b := &Ban{After: after.N, Within: after.Per, Forget: scalar(r, f["forget"], "forget", asSpan)}
	for item := range r.items(f["for"]) {
		b.For = append(b.For, scalar(r, item, "for", asSpan))
	}
	return b
}

func asAttribute(s string) (string, error) {
	a, err := newAttribute(s)
	return a.name, err
}

func asPositive(s string) (int64, error) {
	n, err := rate.ParseCount(s)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q must be a whole number above 0", s)
	}
	return n, nil
}

// asSpan reads a time as the period of a rate is read.
func asSpan(s string) (time.Duration, error) {
	r, err := rate.Parse("1/" + s)
	if err != nil || r.Monthly {
		return 0, fmt.Errorf("%q must be a time, such as 30s, 15m, 2 hours or 7d", s)
	}
	return r.Per, nil
}
