// Command allot shows the library at work, measures it, and operates a fleet that
// uses it. See docs/command.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/report"
)

// Exit statuses other than success.
const (
	exitError       = 1
	exitExcess      = 3 // 2 is Go's own, for a panic
	exitInterrupted = 130
)

var errExcess = errors.New("the fleet admitted more than the limit")

func main() { os.Exit(run()) }

func run() int {
	logging.Disable() // go-redis would print every failed dial

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := &cobra.Command{
		Use:           "allot",
		Short:         "Watch, measure and operate rate limits that a fleet shares",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(demoCommand(), forecastCommand(), loadCommand(), nodeCommand(), rulesCommand(), serveCommand())
	root.AddCommand(topCommand(), inspectCommand(), resetCommand(), blockCommand(), blocksCommand())
	completeOnlyWhatFits(root)

	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		tell("interrupted")
		return exitInterrupted
	}
	for _, cause := range causes(err) {
		tell(cause.Error())
	}
	if errors.Is(err, errExcess) {
		return exitExcess
	}
	return exitError
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}

// causes splits errors that were joined, so that each gets a line.
func causes(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && strings.Contains(err.Error(), "\n") {
		return joined.Unwrap()
	}
	return []error{err}
}

// verdict is the error for a run that broke the limit.
func verdict(r report.Report) error {
	if r.Excess.Tokens > 0 {
		return errExcess
	}
	return nil
}

// onlyFlags refuses arguments without repeating them: one may be a password.
func onlyFlags(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags; see %s --help", cmd.Name(), cmd.CommandPath())
	}
	return nil
}

func redisFlag(cmd *cobra.Command, url *string) {
	cmd.Flags().StringVar(url, "redis", "", "`URL` or host:port of a Redis (default: an embedded miniredis)")
	addPasswordFile(cmd, url)
}
