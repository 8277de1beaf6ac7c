package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/accesslog"
	"github.com/allot/allot/cmd/allot/internal/replay"
	"github.com/allot/allot/rules"
)

const maxReplayTop = 10_000

type replayFlags struct {
	fields       []string
	against, svg string
	top          int
}

func replayCommand() *cobra.Command {
	var flags replayFlags
	cmd := &cobra.Command{
		Use: "replay RULES LOG...", Short: "Show whom rules would refuse, on access logs",
		Long: "Run access logs through rules, on the logs' own clock and without Redis.\n" +
			"A log is in the common or combined format, or JSON lines, and may be gzipped. - is standard input.",
		Example: "  allot rules replay rules.yaml access.log access.log.1.gz\n" +
			"  allot rules replay new.yaml --against old.yaml --field user=auth.subject - < access.jsonl",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("replay needs a rules file and at least one log; - is standard input")
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return completeRulesFiles(1)(cmd, args, typed)
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringSliceVar(&flags.fields, "field", nil, "`ATTRIBUTE=FIELD`: where a line has an attribute or its time, such as user=auth.subject or ip=extra1")
	set.StringVar(&flags.against, "against", "", "show who is newly refused, compared with the rules in this `file`")
	set.IntVar(&flags.top, "top", 10, "list this many `keys` for each rule")
	set.StringVar(&flags.svg, "svg", "", "draw requests and refusals over time in this `file`")
	asJSON := jsonFlag(cmd)
	_ = cmd.MarkFlagFilename("svg", "svg")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		config, err := flags.config(args[0], set.Changed("against"))
		if err != nil {
			return err
		}
		schema, err := flags.schema(config)
		if err != nil {
			return fmt.Errorf("--field: %w", err)
		}
		if set.Changed("svg") {
			if err := checkPicture(flags.svg, append([]string{flags.against}, args...)...); err != nil {
				return fmt.Errorf("--svg: %w", err)
			}
		}
		report, err := replayLogs(cmd.Context(), config, schema, args[1:])
		if err != nil {
			return err
		}
		if set.Changed("svg") {
			if err := os.WriteFile(flags.svg, report.Chart("Replay of "+filepath.Base(args[0])).SVG(), 0o666); err != nil {
				return fmt.Errorf("--svg: %w", err)
			}
		}
		if *asJSON {
			return printJSON(report)
		}
		return report.WriteText(os.Stdout)
	}
	return cmd
}

func (f *replayFlags) config(path string, compare bool) (c replay.Config, err error) {
	if c.Top = f.top; c.Top < 0 || c.Top > maxReplayTop {
		return c, fmt.Errorf("--top is %d; want from 0 to %d", f.top, maxReplayTop)
	}
	if c.Rules, err = rules.ReadFile(path); err == nil && compare {
		c.Old, err = rules.ReadFile(f.against)
	}
	return c, err
}

func (f *replayFlags) schema(c replay.Config) (*accesslog.Schema, error) {
	fields := map[string]string{}
	for _, pair := range f.fields {
		name, field, _ := strings.Cut(pair, "=")
		name, field = rules.Canonical(name), strings.TrimPrefix(strings.TrimSpace(field), ".")
		switch {
		case name == "" || field == "":
			return nil, fmt.Errorf("%q must be ATTRIBUTE=FIELD, such as user=auth.subject", pair)
		case fields[name] != "":
			return nil, fmt.Errorf("%s is given twice", name)
		}
		fields[name] = field
	}
	return accesslog.NewSchema(c.Attributes(), fields)
}

func replayLogs(ctx context.Context, c replay.Config, schema *accesslog.Schema, paths []string) (*replay.Report, error) {
	var files logFiles
	defer files.close()
	for _, path := range paths {
		if err := files.open(path); err != nil {
			return nil, err
		}
	}
	defer showReading("replay", files.size, files.read.Load).close()

	var report *replay.Report
	done := make(chan error, 1)
	go func() { // ctx cannot end a read that waits for a pipe
		var err error
		report, err = replay.Run(ctx, c, schema, files.logs)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case err := <-done:
		switch {
		case !errors.Is(err, replay.ErrNoRequests):
			return report, err
		case report.Unreadable > 0:
			return nil, errors.New(report.DescribeUnreadable())
		}
		return nil, errors.New("the log is empty")
	}
}
