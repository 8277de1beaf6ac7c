package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/remote"
	"github.com/allot/allot/rules"
)

// mostLimits is how many limits of one rule a command looks under.
const mostLimits = 250

// ruleFacts is what a command knows of a rule.
type ruleFacts struct {
	rule    string
	limits  []allot.Limit    // that a key may be under; the main one first
	zones   []*time.Location // of its calendars
	from    string           // "fleet", "file" or "flags"; empty until a limit is known
	form    *summary.KeyForm // nil if the rule is set in code
	secrecy summary.Secrecy

	file *rules.Config // with this rule only; nil without --rules

	// unblockable is why a block would refuse nobody, or nil.
	unblockable error
}

// readFile takes the facts from a rules file.
func (f *ruleFacts) readFile(path string) error {
	c, err := rules.ReadFile(path)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.Rules, func(r rules.Rule) bool { return r.Name == f.rule })
	if i < 0 {
		return fmt.Errorf("%s has no rule named %q", path, f.rule)
	}
	r := c.Rules[i]
	c.Rules = []rules.Rule{r}
	f.file, f.from, f.secrecy = c, "file", summary.SecrecyOf(r.By, r.Hash)
	f.form = &summary.KeyForm{Fold: r.Fold, IPv6Prefix: cmp.Or(c.IPv6Prefix, 64), Shadow: r.Shadow, HasAllowList: len(c.Allow) > 0}
	for _, name := range r.By {
		f.form.By = append(f.form.By, rules.Canonical(name))
	}
	f.addLimits(r.Limit)
	f.addZone(r.Terms.Zone)
	for _, o := range r.Overrides {
		if o.Limit != (allot.Limit{}) {
			f.addLimits(o.Limit)
		}
		if o.Terms != nil {
			f.addZone(o.Terms.Zone)
		}
	}
	return nil
}

// consult takes what the fleet has published, where the user has not given it. If the user has
// given a limit that the fleet does not use, it warns: a record is found by its kind and window.
func (f *ruleFacts) consult(ctx context.Context, v *visit) error {
	const remedy = "give the limit with --rules or --limit"
	if f.rule == summary.DenyList {
		return errors.New(`the deny list is part of the rules, and has no state; change it with "allot rules push"`)
	}
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	main, err := publishedLimit(ctx, v.store, f.rule)
	if err != nil {
		return err
	}
	if main == nil {
		unknown := fmt.Sprintf("no node of the fleet %q has published a rule named %q in the last hour", v.prefix, f.rule)
		if f.from == "" {
			return fmt.Errorf("%s; check the name and --prefix, or %s", unknown, remedy)
		}
		tell("note: " + unknown)
		return nil
	}
	texts, err := v.store.Plans(ctx, f.rule)
	if err != nil {
		return fmt.Errorf("cannot read Redis: %w", err)
	}
	plans := summary.MergePlans(texts)
	if f.form != nil && plans.Form != nil {
		f.compareFile(plans.Form, main.Keys)
	}
	f.form, f.secrecy = cmp.Or(f.form, plans.Form), cmp.Or(main.Keys, f.secrecy)

	var fleet ruleFacts
	for _, published := range append([]summary.Limit{*main}, plans.Limits...) {
		limit, err := limitspec.Published(published)
		if err != nil && f.from == "" {
			return fmt.Errorf("cannot use a published limit of rule %q: %w; %s", f.rule, err, remedy)
		}
		if err == nil {
			fleet.addLimits(limit)
			zone, _ := time.LoadLocation(published.Zone) // Published has loaded it too
			f.addZone(zone)
		}
	}
	switch {
	case f.from == "":
		f.limits, f.from = fleet.limits, "fleet"
	case len(fleet.limits) > 0 && !fleet.hasLimit(f.limits[0]):
		tell("note: the fleet's main limit for this rule is " + describe(fleet.limits[0]) + "; another kind or window has other records")
	}
	return nil
}

// compareFile heeds what the fleet does with the rule, which a push or a deploy may have changed.
func (f *ruleFacts) compareFile(fleet *summary.KeyForm, secrecy summary.Secrecy) {
	f.form.Shadow, f.form.Removed = fleet.Shadow, fleet.Removed
	hasSameKeys := slices.Equal(f.form.By, fleet.By) && f.form.Fold == fleet.Fold && f.secrecy == secrecy &&
		(f.form.IPv6Prefix == fleet.IPv6Prefix || !slices.Contains(fleet.By, "ip"))
	if !fleet.Removed && !hasSameKeys {
		tell("note: the file forms this rule's keys in another way than the fleet does")
		f.unblockable = errors.New("the fleet would not know that key; leave out --rules")
	}
}

// publishedLimit returns a rule's main limit, or nil if no node has published it.
func publishedLimit(ctx context.Context, store *remote.Store, rule string) (limit *summary.Limit, err error) {
	text, err := store.Limit(ctx, rule)
	if err != nil {
		return nil, fmt.Errorf("cannot read Redis: %w", err)
	}
	if text != nil && json.Unmarshal(text, &limit) != nil {
		return nil, fmt.Errorf("the published limit of rule %q is damaged; nodes renew it within 5 minutes", rule)
	}
	return limit, nil
}

func (f *ruleFacts) addLimits(limits ...allot.Limit) {
	for _, limit := range limits {
		if len(f.limits) < mostLimits && !f.hasLimit(limit) {
			f.limits = append(f.limits, limit)
		}
	}
}

func (f *ruleFacts) hasLimit(limit allot.Limit) bool {
	text := describe(limit)
	return slices.ContainsFunc(f.limits, func(known allot.Limit) bool { return describe(known) == text })
}

func (f *ruleFacts) addZone(zone *time.Location) {
	if zone != nil && !slices.ContainsFunc(f.zones, func(known *time.Location) bool { return known.String() == zone.String() }) {
		f.zones = append(f.zones, zone)
	}
}

func (f *ruleFacts) hasCalendar() bool { return slices.ContainsFunc(f.limits, isCalendar) }

func isCalendar(limit allot.Limit) bool { return limit.Kind() == allot.KindCalendar }
