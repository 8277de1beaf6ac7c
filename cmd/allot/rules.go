package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/gateway"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/rules"
)

func rulesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rules", Short: "Check, try, distribute and roll back rules", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("rules needs one of check, explain, replay, show, diff, history, push, rollback and unpush")
		},
	}
	cmd.AddCommand(checkCommand(), explainCommand(), replayCommand())
	cmd.AddCommand(showCommand(), diffCommand(), historyCommand(), pushCommand(), rollbackCommand(), unpushCommand())
	return cmd
}

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use: "check FILE...", Short: "Report all that is wrong with rules files, and exit with 1 if anything is",
		Args: cobra.MinimumNArgs(1), ValidArgsFunction: completeRulesFiles(math.MaxInt),
		RunE: func(_ *cobra.Command, paths []string) error {
			var errs []error
			for _, path := range paths {
				if c, err := rules.ReadFile(path); err != nil {
					errs = append(errs, causes(err)...)
				} else {
					fmt.Printf("%s: ok; rules: %d, allow: %d, deny: %d\n", inert(path), len(c.Rules), len(c.Allow), len(c.Deny))
					noteAttributes(path, c)
				}
			}
			return errors.Join(errs...)
		},
	}
}

// noteAttributes names the attributes of a file that are not built in, or that a gateway lacks.
// They are no error, since a Go program may supply them.
func noteAttributes(path string, c *rules.Config) {
	var unknown []string
	for _, name := range c.Attributes() {
		switch err := gateway.CheckAttribute(name); {
		case errors.Is(err, gateway.ErrUnknownAttribute):
			unknown = append(unknown, name)
		case err != nil:
			tell(fmt.Sprintf("note: %s: a gateway will refuse this file: %s: %v", path, name, err))
		}
	}
	if len(unknown) > 0 {
		tell(fmt.Sprintf("note: %s: unknown attributes: %s; unless your program supplies them, they are always missing, "+
			"and a gateway will refuse this file; built in are ip, path, method, host, header:NAME and query:NAME",
			path, strings.Join(unknown, ", ")))
	}
}

// explanation is what a request meets.
type explanation struct {
	List  string    `json:"list,omitempty"`
	Rules []metRule `json:"rules"`
}

type metRule struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	Cost     int64  `json:"cost"`
	Value    string `json:"value,omitempty"`
	Tenant   string `json:"tenant,omitempty"`
	Priority int    `json:"priority,omitempty"`
	Weight   int64  `json:"weight,omitempty"`
	Limit    string `json:"limit"`
	Override int    `json:"override,omitempty"`
	Shadow   bool   `json:"shadow,omitempty"`
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain FILE [NAME=VALUE]...", Short: "Show the rules and keys that a request meets",
		Example: "  allot rules explain rules.yaml ip=192.0.2.7 path=/login header:X-Plan=pro",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: completeRulesFiles(1, attributeNames...),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		e, err := explain(args[0], args[1:])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(e)
		}
		return e.print()
	}
	return cmd
}

func attributes(pairs []string) (rules.Attributes, error) {
	request := rules.Attributes{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not an attribute; write NAME=VALUE, such as ip=192.0.2.7", pair)
		}
		request[rules.Canonical(name)] = value
	}
	return request, nil
}

func explainUnder(c *rules.Config, request rules.Attributes) ([]rules.Hit, rules.Listing, error) {
	lim, err := allot.NewLocal()
	if err != nil {
		return nil, rules.Unlisted, err
	}
	defer lim.Close()
	for i := range c.Rules {
		c.Rules[i].Adapt = nil // it shows the configured limit
	}
	set, err := rules.New(lim, c, rules.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, rules.Unlisted, err
	}
	return set.Explain(request)
}

func explain(path string, pairs []string) (explanation, error) {
	e := explanation{Rules: []metRule{}}
	request, err := attributes(pairs)
	if err != nil {
		return e, err
	}
	c, err := rules.ReadFile(path)
	if err != nil {
		return e, err
	}
	hits, listing, err := explainUnder(c, request)
	e.List = map[rules.Listing]string{rules.AllowListed: "allow", rules.DenyListed: "deny"}[listing]
	for _, h := range hits {
		rule := c.Rules[slices.IndexFunc(c.Rules, func(r rules.Rule) bool { return r.Name == h.Rule.Name() })]
		key := summary.SecrecyOf(rule.By, rule.Hash).Show(h.Key)
		value, tenant := showAttribute(rule.Of, h.Value), showAttribute(rule.Terms.TenantFrom, h.Tenant)
		e.Rules = append(e.Rules, metRule{rule.Name, key, h.N, value, tenant, h.Priority, h.Weight, h.Rule.Limit().String(), h.Override, h.Shadow})
	}
	return e, err
}

// showAttribute masks the value of a credential.
func showAttribute(name, value string) string {
	return summary.SecrecyOf([]string{name}, false).Show(value)
}

func (e explanation) print() error {
	switch {
	case e.List == "deny":
		fmt.Println("The request is on the deny list, and is refused.")
	case e.List == "allow":
		fmt.Println("The request is on the allow list, and meets no rule.")
	case len(e.Rules) == 0:
		fmt.Println("The request meets no rule, and is allowed.")
	default:
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "RULE\tKEY\tCOST\tLIMIT")
		for _, r := range e.Rules {
			if r.Override > 0 {
				r.Limit += " (override " + strconv.Itoa(r.Override) + ")"
			}
			if r.Value != "" {
				r.Limit += " (value " + strconv.Quote(r.Value) + ")"
			}
			if r.Tenant != "" {
				r.Limit += fmt.Sprintf(" (tenant %q, weight %d)", r.Tenant, max(r.Weight, 1))
			}
			if r.Priority != 0 {
				r.Limit += fmt.Sprintf(" (priority %d)", r.Priority)
			}
			if r.Shadow {
				r.Limit += " (shadow)"
			}
			fmt.Fprintf(table, "%s\t%q\t%d\t%s\n", r.Name, r.Key, r.Cost, r.Limit)
		}
		return table.Flush()
	}
	return nil
}
