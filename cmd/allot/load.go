package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/fleet"
	"github.com/allot/allot/cmd/allot/internal/report"
	"github.com/allot/allot/cmd/allot/internal/target"
)

func loadCommand() *cobra.Command {
	var flags loadFlags
	cmd := &cobra.Command{
		Use:   "load",
		Short: "Drive a fleet of processes and compare it with an exact limiter",
		Long: `Drive a fleet of processes with synthetic or recorded load, and compare what it
admits with one exact limiter. The exit status is 3 if it broke the limit.

The embedded miniredis is slow: take measurements with --redis.`,
		Example: `  allot load --limit 1000/s --rate 300 --shape spikes
  allot load --redis localhost:6379 --limit 50000/s --rate 150000 --weights 70,15,10,5
  allot load --kind sliding-window --limit 12/hour --rate 20 --in-turn
  allot load --rate 200 --shape flood --flood-at 1s --outage 2s,3s --svg run.svg
  allot load --trace requests.csv --speed 1000 --limit 50/s --json`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := flags.plan()
			if err != nil {
				return err
			}
			if flags.given("svg") {
				if err := checkWritable(flags.svg); err != nil {
					return fmt.Errorf("--svg: %w", err)
				}
			}
			result, err := runLoad(cmd.Context(), plan, flags.redis)
			if err != nil {
				return err
			}
			if flags.json {
				err = printJSON(result)
			} else {
				_, err = fmt.Print(result)
			}
			if err == nil && flags.given("svg") {
				err = os.WriteFile(flags.svg, result.Chart(plan.Config.Limit).SVG(), 0o666)
			}
			if err != nil {
				return err
			}
			return verdict(result)
		},
	}
	flags.register(cmd)
	return cmd
}

// checkWritable finds a bad path before the run and not after it. It leaves the file
// as it was.
func checkWritable(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		return errors.Join(file.Close(), os.Remove(path))
	}
	if errors.Is(err, fs.ErrExist) {
		if file, err = os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			return file.Close()
		}
	}
	return err
}

// runLoad completes the plan with a Redis and a program for the nodes, runs it
// and judges the result.
func runLoad(ctx context.Context, plan fleet.Plan, url string) (report.Report, error) {
	self, err := os.Executable()
	if err != nil {
		return report.Report{}, fmt.Errorf("finding this program, to start its nodes: %w", err)
	}
	redis, err := target.Open(ctx, url, "allot-load")
	if err != nil {
		return report.Report{}, err
	}
	defer redis.Close()

	bar := newProgress(plan.Config.Length)
	defer bar.close()
	plan.Command, plan.Started = []string{self, nodeCommandName}, bar.follow
	plan.URL, plan.Config.Prefix = redis.URL, redis.Prefix

	start, ledgers, err := plan.Run(ctx)
	if err != nil {
		return report.Report{}, err
	}
	return report.Run{
		Target: redis.Name, Skew: redis.Skew,
		Limit: plan.Config.Limit, NoLease: plan.Config.NoLease, Keys: plan.Config.Keys,
		Start: start, Length: plan.Config.Length, KilledFirstAt: plan.KillFirstAt, Outage: plan.Outage,
		Ledgers: ledgers,
	}.Judge(), nil
}
