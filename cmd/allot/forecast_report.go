package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/allot/allot/cmd/allot/internal/chart"
	"github.com/allot/allot/cmd/allot/internal/series"
	"github.com/allot/allot/internal/forecast"
)

// backtest is the report of "allot forecast".
type backtest struct {
	Start           time.Time   `json:"start,omitzero"`
	IntervalSeconds float64     `json:"interval_seconds"`
	Intervals       int         `json:"intervals"`
	Gaps            int         `json:"gaps"`
	Values          series.Kind `json:"values"`
	Guard           bool        `json:"guard"`
	forecast.Result

	interval time.Duration
}

func newBacktest(s series.Series, kind series.Kind, c forecast.Config, r forecast.Result) backtest {
	b := backtest{Start: s.Start, IntervalSeconds: s.Interval.Seconds(), Intervals: len(s.Values), Values: cmp.Or(kind, series.Counts), Guard: !c.NoGuard, Result: r, interval: s.Interval}
	for _, v := range s.Values {
		if math.IsNaN(v) {
			b.Gaps++
		}
	}
	return b
}

// readings say how each kind of values was read. Whole rates look like counts, so the
// reader must be able to see a wrong reading.
var readings = map[series.Kind]string{
	series.Counts:  "read as requests per interval; if they are per second, give --values rate",
	series.Counter: "read as a cumulative counter; an interval with a reset is missing",
	series.Rate:    "read as requests per second",
}

func (b backtest) print() error {
	from, ratio, anomalies := "", "", "not looked for"
	if !b.Start.IsZero() {
		from = " from " + b.Start.Format(time.DateTime)
	}
	if b.ErrorVsNaive != nil {
		ratio = fmt.Sprintf("; ratio %.3f", *b.ErrorVsNaive)
	}
	if b.Guard {
		anomalies = english.Plural(b.Anomalies, "interval", "") + " in " + english.Plural(b.Alarms, "alarm", "")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Series\t%s of %v%s; %s missing, %s predicted\n", english.Plural(b.Intervals, "interval", ""), b.interval, from,
		humanize.Comma(int64(b.Gaps)), humanize.Comma(int64(b.Scored)))
	fmt.Fprintf(table, "Values\t%s\n", readings[b.Values])
	fmt.Fprintf(table, "Model\t%s\n", b.Model)
	fmt.Fprintf(table, "Error\t%s an interval, against %s for \"same as the last\"%s\n", amount(b.Error), amount(b.NaiveError), ratio)
	fmt.Fprintf(table, "Refused\t%s of %s requests (%.3f%%)\n", amount(b.Refused), amount(b.Offered), 100*b.RefusedShare)
	fmt.Fprintf(table, "Limit\t%s an interval on average, and %s next\n", amount(b.MeanLimit), amount(b.NextLimit))
	fmt.Fprintf(table, "Fixed limit\t%s is the lowest that refuses at most %g%%\n", amount(b.FixedLimit), 100*forecast.FixedShare)
	fmt.Fprintf(table, "Anomalies\t%s\n", anomalies)
	return table.Flush()
}

// amount keeps two decimals of a small number, and none of a large one.
func amount(v float64) string {
	if v >= 100 {
		return humanize.Commaf(math.Round(v))
	}
	return humanize.Commaf(math.Round(100*v) / 100)
}

func (b backtest) chart(name string) chart.Chart {
	offered, limit := chart.Line{Name: "offered", Color: chart.Orange}, chart.Line{Name: "limit", Color: chart.Blue}
	c := chart.Chart{
		Title:    name + ": " + b.Model,
		Subtitle: fmt.Sprintf("Refused %.3f%% with a mean limit of %s. A fixed limit needs %s to refuse %g%%.", 100*b.RefusedShare, amount(b.MeanLimit), amount(b.FixedLimit), 100*forecast.FixedShare),
		Unit:     fmt.Sprintf("requests in %v", b.interval),
		Origin:   b.Start,
	}
	if b.Anomalies > 0 {
		c.Subtitle += " Red dots are anomalies."
	}
	// Anomalies too close to tell apart get one dot, on the highest.
	apart := b.interval * time.Duration(b.Intervals/400)
	var since time.Duration
	for i, s := range b.Steps {
		p := chart.Point{At: time.Duration(i) * b.interval, Value: s.Offered}
		offered.Points = append(offered.Points, p)
		limit.Points = append(limit.Points, chart.Point{At: p.At, Value: s.Limit})
		switch last := len(c.Marks) - 1; {
		case !s.Anomaly:
		case last < 0 || p.At-since > apart:
			c.Marks, since = append(c.Marks, chart.Mark{Color: chart.Red, Point: p}), p.At
		case p.Value > c.Marks[last].Value:
			c.Marks[last].Point = p
		}
	}
	c.Lines = []chart.Line{limit, offered}
	return c
}
