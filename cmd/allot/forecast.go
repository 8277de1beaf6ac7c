package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/series"
	"github.com/allot/allot/internal/forecast"
)

func forecastCommand() *cobra.Command {
	var (
		config  forecast.Config
		options series.Options
		svg     string
	)
	cmd := &cobra.Command{
		Use: "forecast FILE", Short: "Backtest a forecast limit on a timestamp,value CSV of traffic",
		Example: "  allot forecast requests.csv --floor 100 --svg backtest.svg\n  allot forecast grafana.csv --column 200 --values rate",
		Args:    cobra.ExactArgs(1),
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.Float64Var(&config.Floor, "floor", 0, "the lowest limit, in `requests` per interval")
	set.Float64Var(&config.Ceiling, "ceiling", 0, "the highest limit, in `requests` per interval (default: none)")
	set.BoolVar(&config.NoGuard, "no-guard", false, "learn from anomalies as from any traffic")
	set.StringVar(&options.Column, "column", "", "`name` of the column of values, if there are several")
	set.StringVar((*string)(&options.Values), "values", "", "the `kind` of values: counts (per interval), counter (cumulative) or rate (per second)")
	set.StringVar(&options.Dates, "dates", "", "the `order` in a date such as 01/02/2024: dmy or mdy")
	set.StringVar(&options.Decimal, "decimal", "", "the decimal `mark` in a number such as 1,234: point or comma")
	set.StringVar(&svg, "svg", "", "draw traffic, limit and anomalies in this `file`")
	asJSON := jsonFlag(cmd)
	completeWords(cmd, "values", string(series.Counts), string(series.Counter), string(series.Rate))
	completeWords(cmd, "dates", "dmy", "mdy")
	completeWords(cmd, "decimal", "point", "comma")
	_ = cmd.MarkFlagFilename("svg", "svg")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkBounds(config); err != nil {
			return err
		}
		if set.Changed("svg") {
			if err := checkPicture(svg, args[0]); err != nil {
				return fmt.Errorf("--svg: %w", err)
			}
		}
		s, err := options.ReadFile(args[0])
		if err != nil {
			return err
		}
		config.Interval = s.Interval
		result, err := forecast.Backtest(cmd.Context(), config, s.Values)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		b := newBacktest(s, options.Values, config, result)
		if set.Changed("svg") {
			if err := os.WriteFile(svg, b.chart(filepath.Base(args[0])).SVG(), 0o666); err != nil {
				return fmt.Errorf("--svg: %w", err)
			}
		}
		if *asJSON {
			return printJSON(b)
		}
		return b.print()
	}
	return cmd
}

func checkBounds(c forecast.Config) error {
	switch {
	case !(c.Floor >= 0 && c.Floor <= forecast.MaxOffered):
		return fmt.Errorf("--floor is %g; want from 0 to %g", c.Floor, forecast.MaxOffered)
	case !(c.Ceiling >= 0 && c.Ceiling <= forecast.MaxOffered):
		return fmt.Errorf("--ceiling is %g; want from 0 to %g", c.Ceiling, forecast.MaxOffered)
	case c.Ceiling > 0 && c.Ceiling < c.Floor:
		return fmt.Errorf("--ceiling is %g, below the --floor of %g", c.Ceiling, c.Floor)
	}
	return nil
}
