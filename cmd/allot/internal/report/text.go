package report

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// String lays the report out for people.
func (r Report) String() string {
	var text strings.Builder
	line := func(label, value string) { fmt.Fprintf(&text, "%-13s%s\n", label, value) }

	limit := r.Limit
	if r.NoLease {
		limit += ", no leases"
	}
	line("Fleet", fmt.Sprintf("%s on %s", english.Plural(len(r.Nodes), "node", ""), r.Target))
	line("Limit", limit)
	line("Offered", fmt.Sprintf("%v for %s in %.4g s", r.Offered, english.Plural(r.Keys, "key", ""), r.Seconds))
	if len(r.Outage) == 2 {
		line("Outage", fmt.Sprintf("from %g s to %g s", r.Outage[0], r.Outage[1]))
	}
	if r.Unanswered > 0 {
		line("Unanswered", humanize.Comma(r.Unanswered)+" more: their node was killed or fell behind")
	}
	text.WriteString("\n")
	line("Excess", r.Excess.String())
	line("Admitted", fmt.Sprintf("%v, %.2f%% of exact", r.Admitted, 100*r.Exact.Ratio))
	line("Exact", fmt.Sprintf("%v; %s answered otherwise", r.Exact.Admitted, humanize.Comma(r.Exact.Differing)))
	line("Fairness", fmt.Sprintf("every node within %.1f%% of the fleet's admitted fraction", 100*r.Unfairness))
	line("Decided by", r.Sources.String())
	line("Redis calls", fmt.Sprintf("%.2f per 1,000 decisions (%s in %s round trips)",
		r.Redis.CallsPer1000, humanize.Comma(r.Redis.Calls), humanize.Comma(r.Redis.RoundTrips)))
	line("Latency", r.Latency.String())
	line("Lag", r.Lag.String())
	text.WriteString("\n")

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "node\toffered\tadmitted\tfraction\tof fleet's\t")
	for i, n := range r.Nodes {
		fmt.Fprintf(table, "%d\t%s\t%s\t%.1f%%\t%.3f\t", i+1, humanize.Comma(n.Offered.Tokens), humanize.Comma(n.Admitted.Tokens), 100*n.Fraction, n.OfFleet)
		if n.KilledAtSeconds > 0 {
			fmt.Fprintf(table, "  killed at %g s", n.KilledAtSeconds)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // a strings.Builder takes everything
	return text.String()
}

// String gives the requests, and the tokens where they differ.
func (a Amount) String() string {
	text := humanize.Comma(a.Requests) + " " + english.PluralWord(int(a.Requests), "request", "")
	if a.Tokens != a.Requests {
		text += " (" + humanize.Comma(a.Tokens) + " tokens)"
	}
	return text
}

// String quotes the key, which makes it inert in a terminal.
func (e Excess) String() string {
	text := humanize.Comma(e.Tokens) + " over the limit in the worst interval"
	if e.Tokens > 0 {
		text += fmt.Sprintf(", for the key %.60q", e.Key)
	}
	if e.WithFallback > e.Tokens {
		text += "; " + humanize.Comma(e.WithFallback) + " counting fallback"
	}
	return text
}

// Percent returns each source's share of the decisions.
func (s Sources) Percent() (memory, redis, fallback float64) {
	all := s.Memory + s.Redis + s.Fallback
	return 100 * ratio(s.Memory, all), 100 * ratio(s.Redis, all), 100 * ratio(s.Fallback, all)
}

// String gives fallback as a count too, since a few would round to nothing.
func (s Sources) String() string {
	memory, redis, fallback := s.Percent()
	return fmt.Sprintf("memory %.2f%%, Redis %.2f%%, fallback %.2f%% (%s)", memory, redis, fallback, humanize.Comma(s.Fallback))
}

// String gives each time in the unit that suits it.
func (p Percentiles) String() string {
	return fmt.Sprintf("p50 %s, p90 %s, p99 %s, p99.9 %s, max %s", micros(p.P50), micros(p.P90), micros(p.P99), micros(p.P999), micros(p.Max))
}

func micros(n float64) string { return humanize.SIWithDigits(n/1e6, 1, "s") }
