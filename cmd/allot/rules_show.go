package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/allot/allot/cmd/allot/internal/rollout"
	"github.com/allot/allot/cmd/allot/internal/terminal"
	"github.com/allot/allot/internal/pushed"
)

var versionForm = regexp.MustCompile(`^[0-9a-fA-F]+$`)

// historyRow is a change as the commands print it. A return to the nodes' own rules has no version.
type historyRow struct {
	Version string        `json:"version"`
	Time    time.Time     `json:"time"`
	Action  pushed.Action `json:"action"`
	By      string        `json:"by"`
	Bytes   int           `json:"bytes"`
}

func newHistoryRow(c pushed.Change) historyRow {
	return historyRow{c.Version(), c.Time().Truncate(time.Second), c.Action, c.By, len(c.Text)}
}

func (r historyRow) String() string {
	rules := "the nodes' own rules"
	if r.Version != "" {
		rules = "version " + r.Version
	}
	return inert(fmt.Sprintf("%s (%s by %s at %s)", rules, r.Action, cmp.Or(r.By, "unknown"), r.Time.Format(time.RFC3339)))
}

func historyCommand() *cobra.Command {
	var flags fleetFlags
	cmd := &cobra.Command{Use: "history", Short: "List the latest pushes and rollbacks, the newest first", Args: onlyFlags}
	flags.add(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return onRules(cmd.Context(), &flags, 0, func(ctx context.Context, fleet *rollout.Fleet) error {
			history, err := fleet.History(ctx)
			if err != nil {
				return err
			}
			rows := []historyRow{}
			for _, c := range slices.Backward(history) {
				rows = append(rows, newHistoryRow(c))
			}
			if *asJSON {
				return printJSON(rows)
			}
			return printHistory(fleet.Prefix, rows)
		})
	}
	return cmd
}

func printHistory(prefix string, rows []historyRow) error {
	if len(rows) == 0 {
		_, err := fmt.Printf("Nothing has been pushed to the fleet %q.\n", prefix)
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "VERSION\tTIME\tACTION\tBY\tSIZE")
	for _, r := range rows {
		size := "-"
		if r.Version != "" {
			size = humanize.IBytes(uint64(r.Bytes))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n",
			cmp.Or(r.Version, "(own)"), r.Time.Format(time.RFC3339), inert(string(r.Action)), inert(cmp.Or(r.By, "unknown")), size)
	}
	return table.Flush()
}

// fleetRules is what is in force, and where.
type fleetRules struct {
	Prefix string        `json:"prefix"`
	Latest *historyRow   `json:"latest"` // null if nothing has been pushed
	Nodes  rollout.Nodes `json:"nodes"`
}

func showCommand() *cobra.Command {
	var flags fleetFlags
	cmd := &cobra.Command{
		Use: "show [VERSION]", Short: "Show which rules are in force, and on which nodes; or print a version", Args: cobra.MaximumNArgs(1),
	}
	flags.add(cmd)
	asText, asJSON := cmd.Flags().Bool("text", false, "print the rules that are in force"), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return onRules(cmd.Context(), &flags, 0, func(ctx context.Context, fleet *rollout.Fleet) error {
			if len(args) == 0 && !*asText {
				return showNodes(ctx, fleet, *asJSON)
			}
			text, err := versionOrInForce(ctx, fleet, args)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(text)
			}
			_, err = fmt.Print(terminal.EscapeLines(decodeRules(text.Text)))
			return err
		})
	}
	return cmd
}

func versionOrInForce(ctx context.Context, fleet *rollout.Fleet, args []string) (rollout.Text, error) {
	if len(args) > 0 {
		return fleet.Find(ctx, args[0])
	}
	return fleet.InForce(ctx)
}

func showNodes(ctx context.Context, fleet *rollout.Fleet, asJSON bool) error {
	history, err := fleet.History(ctx)
	if err != nil {
		return err
	}
	shown := fleetRules{Prefix: fleet.Prefix}
	if len(history) > 0 {
		shown.Latest = new(newHistoryRow(history.Latest()))
	}
	if shown.Nodes, err = fleet.Nodes(ctx, history.Latest()); err != nil {
		return err
	}
	if asJSON {
		return printJSON(shown)
	}
	return shown.print()
}

func (r fleetRules) print() error {
	if r.Latest == nil {
		fmt.Println("The nodes have their own rules; nothing has been pushed.")
	} else {
		fmt.Printf("Latest change: to %s.\n", r.Latest)
	}
	if len(r.Nodes) == 0 {
		_, err := fmt.Printf("No node runs with the prefix %q.\n", r.Prefix)
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nNODE\tVERSION\tSOURCE\tOWN\tSTATE")
	cell := func(text string) string { return inert(cmp.Or(text, "-")) }
	for _, n := range r.Nodes {
		state := string(n.State)
		if n.State == rollout.Refused {
			state += ": " + n.Refusal
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", cell(n.Name()), cell(n.Version), cell(string(n.Source)), cell(n.Own), cell(state))
	}
	return table.Flush()
}

// rulesDiff is how two rules files differ.
type rulesDiff struct {
	From string `json:"from"` // a version
	To   string `json:"to"`
	Diff string `json:"diff"` // unified; empty if they are the same
}

func diffCommand() *cobra.Command {
	var flags fleetFlags
	cmd := &cobra.Command{
		Use: "diff FILE|VERSION [BASE]", Short: "Show what a file or a version would change in the rules in force",
		Long: "Show what a file or a version would change in the rules in force, or in the version BASE.",
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: completeRulesFiles(1),
	}
	flags.add(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return onRules(cmd.Context(), &flags, 0, func(ctx context.Context, fleet *rollout.Fleet) error {
			d, err := diffRules(ctx, fleet, args[0], args[1:])
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printJSON(d)
			}
			_, err = fmt.Print(cmp.Or(terminal.EscapeLines(d.Diff), "No difference from version "+inert(d.From)+".\n"))
			return err
		})
	}
	return cmd
}

// diffRules compares a file or a version with base, if that names a version, or with the rules in force.
func diffRules(ctx context.Context, fleet *rollout.Fleet, name string, base []string) (rulesDiff, error) {
	text, _, err := readRulesFile(name)
	if errors.Is(err, fs.ErrNotExist) && versionForm.MatchString(name) {
		var found rollout.Text
		found, err = fleet.Find(ctx, name)
		text = found.Text
	}
	if err != nil {
		return rulesDiff{}, err
	}
	from, err := versionOrInForce(ctx, fleet, base)
	if err != nil {
		return rulesDiff{}, err
	}
	diff := udiff.Unified(from.Version, inert(name), decodeRules(from.Text), decodeRules(text))
	return rulesDiff{from.Version, pushed.Version(text), diff}, nil
}

// decodeRules returns a rules file as UTF-8 with plain line ends, as YAML reads it.
func decodeRules(text string) string {
	if decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), text); err == nil {
		text = decoded
	}
	return strings.ReplaceAll(text, "\r\n", "\n")
}
