package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/rate"
	"github.com/allot/allot/remote"
)

const keyHelp = `

The rule's limit is the one that running nodes have published, unless --rules or --limit
gives it. KEY is as the rule forms it: "" for a rule with one global key, the /64 of an
IPv6 address, and several attributes joined with |. "allot rules explain" shows keys, and
with --rules, --request forms the key and picks the override for you. A key with a billing
day of its own has its own count, which --from finds.`

// change is what a command does to a key, before it reports on it.
type change func(ctx context.Context, rule *allot.Rule, key string) error

func inspectCommand() *cobra.Command {
	cmd := keyCommand("inspect", "Show what is left of a key's limit, and take nothing", nil)
	cmd.Example = `  allot inspect api tenant-7
  allot inspect login --rules rules.yaml --request ip=2001:db8::1`
	return cmd
}

func resetCommand() *cobra.Command {
	cmd := keyCommand("reset", "Clear a key's usage and lift its block, across the fleet",
		func(ctx context.Context, rule *allot.Rule, key string) error { return rule.Reset(ctx, key) })
	cmd.Example = "  allot reset login 192.0.2.7"
	return cmd
}

func blockCommand() *cobra.Command {
	var length time.Duration
	cmd := keyCommand("block", "Deny a key for a time, across the fleet",
		func(ctx context.Context, rule *allot.Rule, key string) error { return rule.Block(ctx, key, length) })
	cmd.Use += " --for DURATION"
	cmd.Example = "  allot block api tenant-7 --for 15m"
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

func keyCommand(name, short string, do change) *cobra.Command {
	var flags subjectFlags
	cmd := &cobra.Command{
		Use: name + " RULE KEY", Short: short, Long: short + "." + keyHelp,
		Args: flags.checkArgs, ValidArgsFunction: flags.complete,
	}
	flags.add(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		state, err := operate(cmd.Context(), &flags, args, do)
		if err != nil {
			return hint(err)
		}
		if do != nil {
			state.Done = name
		}
		if *asJSON {
			return printJSON(state)
		}
		_, err = fmt.Print(state)
		return err
	}
	return cmd
}

// operate makes a change, if there is one, and reads the key's state from Redis.
func operate(ctx context.Context, flags *subjectFlags, args []string, do change) (keyState, error) {
	s, err := flags.subject(args)
	if err != nil {
		return keyState{}, err
	}
	client, err := flags.fleet.client()
	if err != nil {
		return keyState{}, err
	}
	defer client.Close()
	if err := s.consult(ctx, remote.NewStore(client, remote.NewSpace(flags.fleet.prefix)), flags.fleet.prefix); err != nil {
		return keyState{}, err
	}
	if err := flags.applyAnchor(&s); err != nil {
		return keyState{}, err
	}

	lim, err := allot.New(client, allot.Transient(), allot.WithPrefix(flags.fleet.prefix),
		allot.WithTimeout(redisPatience), allot.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return keyState{}, err
	}
	defer lim.Close()
	rule, err := lim.Rule(s.rule, s.limit)
	if err != nil {
		return keyState{}, err
	}
	if !flags.given("from") {
		noteUnusedCalendar(ctx, lim, rule, s.key)
	}
	if do != nil {
		if err := do(ctx, rule, s.key); err != nil {
			return keyState{}, fmt.Errorf("the change is not confirmed: %s", strings.TrimPrefix(err.Error(), "allot: "))
		}
	}
	d, err := peek(ctx, lim, rule, s.key)
	if err != nil && do != nil {
		err = fmt.Errorf("the change was made, but the key cannot be read back: %s", strings.TrimPrefix(err.Error(), "allot: "))
	}
	return newKeyState(s, d), err
}

// noteUnusedCalendar warns that the key's usage may be under another anchor, which nodes do not publish.
func noteUnusedCalendar(ctx context.Context, lim *allot.Limiter, rule *allot.Rule, key string) {
	if rule.Limit().Kind() != allot.KindCalendar {
		return
	}
	if usage, err := lim.Usage(ctx, allot.Check{Rule: rule, Key: key}); err == nil && usage[0].Used == 0 {
		tell("note: the key has used nothing under this limit; if it has a billing day of its own, give that with --from")
	}
}

// peek refuses the answer that an outage policy would give.
func peek(ctx context.Context, lim *allot.Limiter, rule *allot.Rule, key string) (allot.Decision, error) {
	d, err := rule.Peek(ctx, key)
	if err != nil || d.Source != allot.FromFallback {
		return d, err
	}
	if err := lim.Ping(ctx); err != nil && !errors.Is(err, allot.ErrEvicts) {
		return d, err
	}
	return d, errors.New(`the server answers, but not about this key; if that lasts, its record is damaged, and "allot reset" clears it`)
}
