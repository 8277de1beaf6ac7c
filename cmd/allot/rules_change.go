package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/rollout"
	"github.com/allot/allot/internal/pushed"
	"github.com/allot/allot/rules"
)

// maxNamed is how many nodes a message names.
const maxNamed = 10

// changeFlags are those of the commands that change a fleet's rules.
type changeFlags struct {
	fleet  fleetFlags
	wait   time.Duration
	by     string
	asJSON *bool
}

func (f *changeFlags) add(cmd *cobra.Command) {
	f.fleet.add(cmd)
	cmd.Flags().DurationVar(&f.wait, "wait", 10*time.Second, "the longest to wait for the nodes; with 0, store the change and check nothing")
	cmd.Flags().StringVar(&f.by, "by", "", "the `NAME` to record in the history (default: user@host)")
	f.asJSON = jsonFlag(cmd)
}

func pushCommand() *cobra.Command {
	var f changeFlags
	cmd := &cobra.Command{
		Use: "push FILE", Short: "Check a rules file, and give it to every node that follows Redis", Args: cobra.ExactArgs(1),
		ValidArgsFunction: completeRulesFiles(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			text, c, err := readRulesFile(args[0])
			if err != nil {
				return err
			}
			noteAttributes(args[0], c)
			return f.change(cmd.Context(), pushed.PlanPush(text))
		},
	}
	f.add(cmd)
	return cmd
}

func rollbackCommand() *cobra.Command {
	var f changeFlags
	cmd := &cobra.Command{
		Use: "rollback [VERSION]", Short: "Go back to the rules before these, or to a version in the history", Args: cobra.MaximumNArgs(1),
		Long: "Go back to the rules before these, or to a version in the history.\n" +
			"Each rollback goes one step further back, and the last returns the nodes to their own files.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return f.change(cmd.Context(), pushed.PlanRollbackTo(args[0]))
			}
			return f.change(cmd.Context(), pushed.PlanRollback)
		},
	}
	f.add(cmd)
	return cmd
}

func unpushCommand() *cobra.Command {
	var f changeFlags
	cmd := &cobra.Command{
		Use: "unpush", Short: "Withdraw the pushed rules, and return every node to its own file", Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.change(cmd.Context(), pushed.PlanUnpush) },
	}
	f.add(cmd)
	return cmd
}

// readRulesFile reads a file once, so that it may be a pipe, and checks it.
func readRulesFile(path string) (text string, c *rules.Config, err error) {
	const enough = 8 << 20 // for Parse to refuse a file that is too large
	file, err := os.Open(path)
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, enough))
	if err != nil {
		return "", nil, err
	}
	c, err = rules.Parse(path, content)
	return string(content), c, err
}

// onRules runs do on the fleet's rules. It may take extra time beyond redisPatience.
func onRules(ctx context.Context, flags *fleetFlags, extra time.Duration, do func(context.Context, *rollout.Fleet) error) error {
	client, err := flags.client()
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, redisPatience+extra)
	defer cancel()
	return hint(do(ctx, rollout.NewFleet(client, flags.prefix)))
}

// changeOutcome is a change, and what became of it.
type changeOutcome struct {
	historyRow
	Changed bool          `json:"changed"` // false if those rules were in force already
	Nodes   rollout.Nodes `json:"nodes"`
}

// change stores the change that plan picks, and waits for the nodes to follow it.
func (f *changeFlags) change(ctx context.Context, plan pushed.Plan) error {
	if f.wait < 0 || f.wait > time.Hour {
		return fmt.Errorf("--wait is %v; want 0 to 1h", f.wait)
	}
	if f.by == "" {
		f.by = pushed.Author()
	}
	return onRules(ctx, &f.fleet, rollout.LongestSettle+f.wait, func(ctx context.Context, fleet *rollout.Fleet) error {
		change, changed, err := f.store(ctx, fleet, plan)
		if err != nil {
			return fmt.Errorf("the fleet %q: %w", fleet.Prefix, err)
		}
		outcome := changeOutcome{newHistoryRow(change), changed, rollout.Nodes{}}
		if f.wait == 0 {
			return f.print(outcome)
		}
		if outcome.Nodes, err = fleet.Await(ctx, change, f.wait); err != nil {
			return fmt.Errorf("the change is stored, but its effect is not known: %w", err)
		}
		if err := f.print(outcome); err != nil {
			return err
		}
		noteStrays(outcome.Nodes)
		if history, err := fleet.History(ctx); err == nil && len(history) > 0 && history.Latest().Sum != change.Sum {
			return fmt.Errorf("another change has since replaced this one: %s", newHistoryRow(history.Latest()))
		}
		return shortfall(fleet.Prefix, outcome.Nodes)
	})
}

// store returns the change that is then in force, and whether that is new.
func (f *changeFlags) store(ctx context.Context, fleet *rollout.Fleet, plan pushed.Plan) (latest pushed.Change, changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, rollout.LongestSettle+redisPatience)
	defer cancel()
	if err := fleet.Settle(ctx, f.wait); err != nil {
		return pushed.Change{}, false, err
	}
	return fleet.Apply(ctx, plan, f.by)
}

func (f *changeFlags) print(o changeOutcome) error {
	if *f.asJSON {
		return printJSON(o)
	}
	var line string
	switch {
	case o.Version == "":
		line = fmt.Sprintf("Returned the fleet %q to its own rules", f.fleet.prefix)
	case o.Action == pushed.Rollback && o.Changed:
		line = fmt.Sprintf("Rolled the fleet %q back to version %s", f.fleet.prefix, o.Version)
	case o.Changed:
		line = fmt.Sprintf("Version %s: pushed to the fleet %q", o.Version, f.fleet.prefix)
	default:
		line = fmt.Sprintf("Version %s: already pushed to the fleet %q", o.Version, f.fleet.prefix)
	}
	if f.wait > 0 {
		line += fmt.Sprintf("; in force on %d of %d following nodes", len(o.Nodes.In(rollout.Current)), len(o.Nodes.Followers()))
	} else {
		line += "; the nodes were not checked"
	}
	_, err := fmt.Println(line + ".")
	return err
}

// noteStrays tells of the nodes that may differ from the rest, though no change has failed.
func noteStrays(nodes rollout.Nodes) {
	if versions := nodes.In(rollout.Current).Versions(); len(versions) > 1 {
		tell(fmt.Sprintf("note: the nodes' own rules differ: %s; see allot rules show", inert(strings.Join(versions, ", "))))
	}
	if gone := nodes.In(rollout.Gone); len(gone) > 0 {
		tell("note: these nodes have ended or lost touch with Redis, and have their old rules until they are back: " + nameNodes(gone))
	}
	if strays := nodes.In(rollout.NotFollowing); len(strays) > 0 {
		tell("note: these nodes do not follow Redis, and keep their own rules: " + nameNodes(strays))
	}
	if silent := nodes.In(rollout.Unknown); len(silent) > 0 {
		tell("note: these nodes have no rules, or are of a release that does not report them: " + nameNodes(silent))
	}
}

// shortfall says why a change is not in force on all the nodes that follow Redis, if it is not.
func shortfall(prefix string, nodes rollout.Nodes) error {
	if len(nodes.Followers()) == 0 && len(nodes.In(rollout.Unknown)) > 0 {
		return fmt.Errorf("the change is stored, but no node with the prefix %q reports that it follows Redis; "+
			"for nodes of an earlier release, pass --wait 0", prefix)
	}
	if len(nodes.Followers()) == 0 {
		return fmt.Errorf("no node follows the prefix %q, so the change is only stored; check --prefix and --redis, "+
			"or pass --wait 0 before the first node starts", prefix)
	}
	var errs []error
	for refused := nodes.In(rollout.Refused); len(refused) > 0 && len(errs) < maxNamed; {
		reason := refused[0].Refusal
		alike := slices.DeleteFunc(slices.Clone(refused), func(n rollout.Node) bool { return n.Refusal != reason })
		errs = append(errs, fmt.Errorf("refused by %s: %s", nameNodes(alike), reason))
		refused = slices.DeleteFunc(refused, func(n rollout.Node) bool { return n.Refusal == reason })
	}
	if pending := nodes.In(rollout.Pending); len(pending) > 0 {
		errs = append(errs, fmt.Errorf("not confirmed in time by %s; see allot rules show", nameNodes(pending)))
	}
	return errors.Join(errs...)
}

func nameNodes(nodes rollout.Nodes) string {
	var names []string
	for _, n := range nodes[:min(len(nodes), maxNamed)] {
		names = append(names, n.Name())
	}
	if rest := len(nodes) - len(names); rest > 0 {
		names = append(names, fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(names, ", ")
}
