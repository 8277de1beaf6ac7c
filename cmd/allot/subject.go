package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/remote"
	"github.com/allot/allot/rules"
)

// subject is the key that a command is about, and the limit that finds its record.
type subject struct {
	rule, key string
	limit     allot.Limit
	from      string // "fleet", "file" or "flags"; empty until the limit is known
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

// subject works out what it can without Redis.
func (f *subjectFlags) subject(args []string) (s subject, err error) {
	if s.rule = args[0]; len(args) > 1 {
		s.key = args[1]
	}
	if f.given("rules") {
		return s, s.readFile(f.rules, f.request)
	}
	if ip, err := netip.ParseAddr(strings.Trim(s.key, "[]")); err == nil && ip.Is6() {
		formed := address.Key(ip.WithZone("").Unmap(), 64)
		tell(fmt.Sprintf("note: the key is taken as typed; a rule from a rules file keys this address as %s by default", formed))
	}
	if f.given("limit") {
		s.from = "flags"
		s.limit, err = f.typedLimit()
	}
	return s, err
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

// applyAnchor starts the subject's calendar at the time of --from, if that is given.
func (f *subjectFlags) applyAnchor(s *subject) error {
	anchor, err := time.Parse(time.RFC3339, f.anchor)
	switch {
	case !f.given("from"):
		return nil
	case err != nil:
		return errors.New("--from needs a time with its offset, such as 2030-01-15T09:30:00Z or 2030-01-15T00:00:00+01:00")
	case s.limit.Kind() != allot.KindCalendar:
		return fmt.Errorf("--from applies only to a calendar, and rule %q is %s", s.rule, describe(s.limit))
	}
	s.limit = s.limit.From(anchor)
	return nil
}

// readFile takes the limit from a rules file, and forms the key as the rule does.
func (s *subject) readFile(path string, request []string) error {
	c, err := rules.ReadFile(path)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(c.Rules, func(r rules.Rule) bool { return r.Name == s.rule })
	if i < 0 {
		return fmt.Errorf("%s has no rule named %q", path, s.rule)
	}
	r := c.Rules[i]
	s.limit, s.from = r.Limit, "file"
	if request != nil {
		hit, err := meet(r, c.IPv6Prefix, request)
		if err == nil {
			s.key, s.limit = hit.Key, hit.Rule.Limit()
		}
		return err
	}

	if len(r.Overrides) > 0 {
		tell("note: the rule has overrides, and this uses its main limit; --request picks the one that applies")
	}
	switch {
	case len(r.By) == 0 && s.key != "":
		return fmt.Errorf(`rule %q has one global key; write "" for KEY`, r.Name)
	case strings.Count(s.key, "|") < len(r.By)-1:
		return fmt.Errorf("rule %q has keys of the form %s; or use --request", r.Name, strings.Join(r.By, "|"))
	case len(r.By) == 1 && (r.Fold || rules.Canonical(r.By[0]) == "ip"):
		hit, err := meet(r, c.IPv6Prefix, []string{r.By[0] + "=" + s.key})
		s.key = hit.Key
		return err
	}
	return nil
}

// meet applies a rule to a request, whether or not the rule would select it.
func meet(r rules.Rule, ipv6Prefix int, pairs []string) (rules.Hit, error) {
	request, err := attributes(pairs)
	if err != nil {
		return rules.Hit{}, err
	}
	for _, name := range r.By {
		if _, ok := request[rules.Canonical(name)]; !ok {
			return rules.Hit{}, fmt.Errorf("rule %q is keyed by %s; add --request %[2]s=VALUE", r.Name, name)
		}
	}
	r.Match, r.Missing, r.CostFrom = nil, rules.Share, ""
	hits, _, err := explainUnder(&rules.Config{Rules: []rules.Rule{r}, IPv6Prefix: ipv6Prefix}, request)
	if err != nil {
		return rules.Hit{}, err
	}
	if len(hits) == 0 {
		return rules.Hit{}, fmt.Errorf("rule %q does not limit this request", r.Name)
	}
	return hits[0], nil
}

// consult takes the limit that the fleet has published. If the user has given one, it
// warns of a difference: a record is found by its kind and window.
func (s *subject) consult(ctx context.Context, store *remote.Store, prefix string) error {
	const remedy = "give the limit with --rules or --limit"
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	text, err := store.Limit(ctx, s.rule)
	if err != nil {
		return fmt.Errorf("cannot read Redis: %w", err)
	}
	unknown := fmt.Sprintf("no node of the fleet %q has published a rule named %q in the last hour", prefix, s.rule)
	switch published, err := limitspec.Published(text); {
	case s.from == "" && text == nil:
		return fmt.Errorf("%s; check the name and --prefix, or %s", unknown, remedy)
	case s.from == "" && err != nil:
		return fmt.Errorf("cannot use the published limit of rule %q: %w; %s", s.rule, err, remedy)
	case s.from == "":
		s.limit, s.from = published, "fleet"
	case text == nil:
		tell("note: " + unknown)
	case err == nil && describe(published) != describe(s.limit):
		tell("note: the fleet's main limit for this rule is " + describe(published) + "; another kind or window has other records")
	}
	if s.limit.Kind() == allot.KindUnlimited {
		return fmt.Errorf("rule %q is unlimited here, and keeps no record; if this key has another limit, %s", s.rule, remedy)
	}
	return nil
}
