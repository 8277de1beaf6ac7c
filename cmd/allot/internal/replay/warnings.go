package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/accesslog"
	"github.com/allot/allot/rules"
)

// coverage is which attributes a log has.
type coverage struct {
	schema  *accesslog.Schema
	present []int64
}

// lacking returns those of some attributes that no request had.
func (c coverage) lacking(attributes []string) []string {
	return slices.DeleteFunc(slices.Clone(attributes), func(name string) bool {
		i, _ := c.schema.Index(name)
		return c.present[i] > 0
	})
}

func attributesOf(r *rules.Rule) []string {
	return (&rules.Config{Rules: []rules.Rule{*r}}).Attributes()
}

// keyAttributes returns those to which a rule's choice for a missing attribute applies.
func keyAttributes(r *rules.Rule) []string { return attributesOf(&rules.Rule{By: r.By, Of: r.Of}) }

// warnings returns all that could make the report's figures mislead.
func (r *run) warnings(stats accesslog.Stats, seen coverage) (all []string) {
	if stats.Late > 0 {
		all = append(all, fmt.Sprintf("%s came over %s lines out of order and had to be replayed too late, which can overstate the refusals; "+
			"if logs were joined, name each by itself, or else sort the log, oldest first",
			counted(stats.Late, "request"), humanize.Comma(accesslog.Lookahead)))
	}
	all = append(all, blindSpots(r.Rules, seen)...)
	if r.Old != nil {
		for _, warning := range blindSpots(r.Old, seen) {
			if !slices.Contains(all, warning) {
				all = append(all, "in the old rules, "+warning)
			}
		}
	}
	if r.firstBadRequest != nil {
		cause := strings.TrimPrefix(r.firstBadRequest.Error(), rules.ErrAttribute.Error()+": ")
		all = append(all, fmt.Sprintf("the total has %s, refused before any rule; the first because %s", counted(r.badRequests.refused, "bad request"), cause))
	}
	for i := range r.Rules.Rules {
		rule := &r.Rules.Rules[i]
		for _, warning := range r.tallies[rule.Name].warnings(rule, stats, len(seen.lacking(attributesOf(rule))) > 0) {
			all = append(all, fmt.Sprintf("rule %q %s", rule.Name, warning))
		}
	}
	return all
}

// blindSpots returns what rules need that the log does not show.
func blindSpots(c *rules.Config, seen coverage) (all []string) {
	lack := func(subject string, attributes []string, effect string) {
		if len(attributes) > 0 {
			all = append(all, fmt.Sprintf("%s needs %s, which no line has, so %s; if the log has it, name its field with --field %s=FIELD",
				subject, strings.Join(attributes, " and "), effect, attributes[0]))
		}
	}
	const unmatched = "it matched as if that were empty"
	lack("the allow list", seen.lacking((&rules.Config{Allow: c.Allow}).Attributes()), unmatched)
	lack("the deny list", seen.lacking((&rules.Config{Deny: c.Deny}).Attributes()), unmatched)
	for i := range c.Rules {
		r := &c.Rules[i]
		subject := fmt.Sprintf("rule %q", r.Name)
		lack(subject, seen.lacking(attributesOf(r)), effectOfLack(r, seen))
		if needsDurations(r.Limit) || slices.ContainsFunc(r.Overrides, func(o rules.Override) bool { return needsDurations(o.Limit) }) {
			all = append(all, subject+" limits concurrency, which a log does not show, so that limit was not replayed")
		}
		if r.Adapt != nil {
			all = append(all, subject+" adapts its limit, but was replayed at a fixed "+describe(r.Limit))
		}
	}
	return all
}

// effectOfLack says what has become of a rule, of which the log lacks some attribute.
func effectOfLack(r *rules.Rule, seen coverage) string {
	lacks := func(part rules.Rule) bool { return len(seen.lacking(attributesOf(&part))) > 0 }
	lacksKey, lacksCost := len(seen.lacking(keyAttributes(r))) > 0, lacks(rules.Rule{CostFrom: r.CostFrom})
	switch {
	case lacks(rules.Rule{Match: r.Match}):
		return "it may have missed its requests"
	case !lacksKey && !lacksCost:
		return "its overrides, anchors and shares took that as missing"
	case r.Missing == rules.Skip, r.Shadow && (lacksCost || r.Missing == rules.Reject):
		return "it was skipped"
	case lacksCost || r.Missing == rules.Reject:
		return "its requests were all refused as bad"
	case lacks(rules.Rule{By: r.By}):
		return "different clients shared one key"
	}
	return "all its values counted as one"
}

// warnings returns the rest of sentences that start with a rule's name.
func (t *ruleTally) warnings(r *rules.Rule, stats accesslog.Stats, lacksAttribute bool) (all []string) {
	if t.requests == 0 && !lacksAttribute {
		all = append(all, "met no request")
	}
	if ended := t.reasons[allot.Ended]; ended > 0 {
		all = append(all, fmt.Sprintf("refused %s after its quota's end", counted(ended, "request")))
	}
	if t.refused == 0 && t.needs.exceedLimit() {
		all = append(all, "would refuse requests by itself, but other rules refused them or earlier ones")
	}
	if !stats.HasFractions && t.refused > 0 && isFinerThanSeconds(r.Limit) {
		all = append(all, "may refuse fewer than shown: the log has whole seconds, so each second's requests arrived at once")
	}
	if t.mostRefused.forgotten > 0 {
		all = append(all, "refused too many keys to follow them all, so a key's own count may be too low")
	}
	return all
}

// isFinerThanSeconds reports whether a limit tells a second's requests in one instant from the same
// requests spread evenly.
func isFinerThanSeconds(limit allot.Limit) bool {
	n, per := limit.Rate()
	switch limit.Kind() {
	case allot.KindTokenBucket, allot.KindLeakyBucket, allot.KindCooldown:
		return n > 0 && float64(limit.Burst())*per.Seconds() <= float64(n) // it refills within a second
	default:
		return per > 0 && per < time.Second
	}
}
