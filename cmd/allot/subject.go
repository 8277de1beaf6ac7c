package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	"github.com/allot/allot/rules"
)

// subject is what a command is about: a key, a network or both, and the limits that find its records.
type subject struct {
	ruleFacts

	// keys is the key as the limiter has it. For an address under a rule that is set in code, which
	// may key it in several ways, it is each of those. A network may have none.
	keys []string
	// If KEY is an address or a network, network is all the addresses that it stands for. That is
	// more than typedNetwork if the rule keys them together.
	network, typedNetwork netip.Prefix
	// isNetwork means that a block is of the network, and not of the first key.
	isNetwork bool
	// request is the attributes that have formed the key, if a rule set's form has.
	request rules.Attributes
}

// subjectFlags name a subject, together with the arguments RULE and KEY.
type subjectFlags struct {
	given func(flag string) bool
	fleet fleetFlags

	rules   string
	request []string

	anchor string

	kind, limit, until string
	burst              int64
}

func (f *subjectFlags) add(cmd *cobra.Command) {
	set := cmd.Flags()
	set.SortFlags, f.given = false, set.Changed
	f.fleet.add(cmd)
	set.StringVar(&f.rules, "rules", "", "take the rule from this rules `file`")
	set.StringArrayVar(&f.request, "request", nil, "with --rules, in place of KEY: an attribute, `NAME=VALUE`; may be repeated")
	set.StringVar(&f.limit, "limit", "", "the rule's limit, such as 100/s; for a quota, a count")
	set.StringVar(&f.kind, "kind", string(limitspec.TokenBucket), "with --limit: "+limitspec.Kinds)
	set.Int64Var(&f.burst, "burst", 0, "with --limit: a token bucket's capacity")
	set.StringVar(&f.until, "until", "", "with --limit: a quota's end, a `time` such as 2030-11-29T18:00:00Z")
	set.StringVar(&f.anchor, "from", "", "the key's own anchor under a calendar, a `time` such as 2030-01-15T09:30:00Z")

	completeWords(cmd, "kind", kindNames()...)
	_ = cmd.RegisterFlagCompletionFunc("request", completeRulesFiles(0, attributeNames...))
	_ = cmd.MarkFlagFilename("rules", rulesExtensions...)
}

func (f *subjectFlags) checkArgs(cmd *cobra.Command, args []string) error {
	switch {
	case f.given("request") && (!f.given("rules") || len(args) != 1):
		return errors.New("--request takes the place of KEY, and needs RULE and --rules")
	case !f.given("request") && len(args) != 2:
		return fmt.Errorf(`%s takes RULE and KEY, which is "" for a rule with one global key; see %s --help`, cmd.Name(), cmd.CommandPath())
	case f.given("rules") && f.given("limit"):
		return errors.New("give --rules or --limit, not both")
	case !f.given("limit") && slices.ContainsFunc([]string{"kind", "burst", "until"}, f.given):
		return errors.New("--kind, --burst and --until need --limit")
	}
	return nil
}

// subject works out what the arguments name, from the flags and from what the fleet has published.
func (f *subjectFlags) subject(ctx context.Context, v *visit, args []string) (s subject, err error) {
	s.rule = args[0]
	switch {
	case f.given("rules"):
		err = s.readFile(f.rules)
	case f.given("limit"):
		var limit allot.Limit
		limit, err = f.typedLimit()
		s.limits, s.from = []allot.Limit{limit}, "flags"
	}
	if err != nil {
		return s, err
	}
	if err := s.consult(ctx, v); err != nil {
		return s, err
	}
	switch {
	case f.given("request"):
		err = s.readRequest(f.request)
	case summary.IsMask(args[1]):
		err = s.readMask(ctx, v, args[1])
	default:
		err = s.readKey(args[1])
	}
	switch {
	case err != nil:
		return s, err
	case f.given("from"):
		return s, s.applyAnchor(f.anchor)
	}
	return s, s.findAnchors(ctx, v.store)
}

func (f *subjectFlags) typedLimit() (allot.Limit, error) {
	kind := limitspec.Kind(f.kind)
	until, err := time.Parse(time.RFC3339, f.until)
	switch {
	case kind == limitspec.Quota && err != nil:
		return allot.Limit{}, errors.New("a quota needs its end, such as --until 2030-11-29T18:00:00Z")
	case kind != limitspec.Quota && f.given("until"):
		return allot.Limit{}, errors.New("--until applies only to a quota")
	}
	spec, err := limitspec.Parse(kind, f.limit, until)
	if err != nil {
		return allot.Limit{}, err
	}
	if f.given("burst") {
		return spec.Limit().WithBurst(f.burst), nil // the library checks it
	}
	return spec.Limit(), nil
}

// applyAnchor starts the subject's calendars at a time.
func (s *subject) applyAnchor(text string) error {
	anchor, err := time.Parse(time.RFC3339, text)
	switch {
	case err != nil:
		return errors.New("--from needs a time with its offset, such as 2030-01-15T09:30:00Z or 2030-01-15T00:00:00+01:00")
	case !s.hasCalendar():
		return fmt.Errorf("--from applies only to a calendar, and rule %q is %s", s.rule, describe(s.limits[0]))
	}
	s.limits = anchored(s.limits, anchor)
	return nil
}

// findAnchors adds the subject's calendars under the key's own billing day, if the fleet list has that.
func (s *subject) findAnchors(ctx context.Context, store *remote.Store) error {
	if !s.hasCalendar() || len(s.keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	anchors, err := store.Anchors(ctx, s.rule, s.keys[0])
	if err != nil {
		return fmt.Errorf("cannot read Redis: %w", err)
	}
	plans := slices.Clone(s.limits)
	for _, anchor := range anchors {
		for _, zone := range s.zones {
			s.addLimits(anchored(plans, (&local.Limit{Anchor: anchor, Zone: zone}).AnchorTime())...)
		}
	}
	return nil
}

// anchored returns the calendars among some limits, started at an anchor.
func anchored(limits []allot.Limit, anchor time.Time) (calendars []allot.Limit) {
	for _, limit := range limits {
		if isCalendar(limit) {
			calendars = append(calendars, limit.From(anchor))
		}
	}
	return calendars
}

// show returns what may be printed of a key.
func (s *subject) show(key string) string { return s.secrecy.Show(key) }
