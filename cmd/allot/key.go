package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
	"github.com/allot/allot/internal/summary"
)

const keyHelp = `

The rule's limits are those that running nodes have published, overrides and plans included,
unless --rules or --limit gives them. KEY is "" for a rule with one global key, and several
attributes are joined with |. Under a rule that is keyed by address, it is an address or a
network such as 198.51.100.0/24. With --rules, --request forms the key and picks its override.`

// keyAction is what a command does. With an error it returns a state only if that is worth showing.
type keyAction func(*operator, context.Context) (*keyState, error)

func inspectCommand() *cobra.Command {
	cmd := keyCommand("inspect", "Show what is left of a key's limit, and take nothing", (*operator).inspect)
	cmd.Example = `  allot inspect api tenant-7
  allot inspect login --rules rules.yaml --request ip=2001:db8::1`
	return cmd
}

func resetCommand() *cobra.Command {
	cmd := keyCommand("reset", "Clear a key's usage and lift its block, or a network's, across the fleet", (*operator).reset)
	cmd.Example = `  allot reset login 192.0.2.7
  allot reset login 198.51.100.0/24`
	return cmd
}

func blockCommand() *cobra.Command {
	var length time.Duration
	cmd := keyCommand("block", "Deny a key or a network for a time, across the fleet",
		func(o *operator, ctx context.Context) (*keyState, error) { return o.block(ctx, length) })
	cmd.Use += " --for DURATION"
	cmd.Example = `  allot block api tenant-7 --for 15m
  allot block login 198.51.100.0/24 --for 1d`
	text := cmd.Flags().String("for", "", "how long, a `duration` such as 90s, 15m or 7d; replaces any earlier block")
	completeWords(cmd, "for", "1m", "15m", "1h", "1d", "7d")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		length, err = blockLength(*text)
		return err
	}
	return cmd
}

func blockLength(text string) (time.Duration, error) {
	if r, err := rate.Parse("1/" + text); err == nil && !r.Monthly {
		return r.Per, nil
	}
	return 0, errors.New(`block needs --for with a time above zero, such as 90s, 15m or 7d; "allot reset" lifts a block`)
}

func keyCommand(name, short string, act keyAction) *cobra.Command {
	var flags subjectFlags
	cmd := &cobra.Command{
		Use: name + " RULE KEY", Short: short, Long: short + "." + keyHelp,
		Args: flags.checkArgs, ValidArgsFunction: flags.complete,
	}
	flags.add(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		state, err := operate(cmd.Context(), &flags, args, act)
		var printErr error
		switch {
		case state == nil:
		case *asJSON:
			printErr = printJSON(state)
		default:
			_, printErr = fmt.Print(state)
		}
		return cmp.Or(hint(err), printErr)
	}
	return cmd
}

// operate finds the subject that the arguments name, and acts on it.
func operate(ctx context.Context, flags *subjectFlags, args []string, act keyAction) (*keyState, error) {
	v, err := flags.fleet.visit()
	if err != nil {
		return nil, err
	}
	defer v.close()
	s, err := flags.subject(ctx, v, args)
	if err != nil {
		return nil, err
	}
	counters, err := v.lim.Rule(s.rule, allot.Unlimited()) // any kind may take its place
	if err != nil {
		return nil, err
	}
	summary.RecorderOf(v.lim).Describe(s.rule, summary.Facts{Keys: s.secrecy}) // so that a block is marked as secret
	return act(&operator{subject: s, visit: v, counters: counters, hasAnchor: flags.given("from")}, ctx)
}
