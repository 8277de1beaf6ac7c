package main

import (
	"fmt"
	"slices"
	"strings"
)

const rowFormat = "%-24s%-13s%-30s%s"

var heading = "Medians, with the least and the most; a ratio above 1 means that allot is faster.\n\n" +
	fmt.Sprintf(rowFormat, "workload", "contender", "ns per decision", "ratio\n")

// spread sums up samples.
type spread struct{ median, least, most float64 }

func spreadOf(samples []float64) spread {
	s, n := slices.Sorted(slices.Values(samples)), len(samples)
	return spread{median: (s[(n-1)/2] + s[n/2]) / 2, least: s[0], most: s[n-1]}
}

func (s spread) format(decimals int) string {
	return fmt.Sprintf("%.*f (%.*f-%.*f)", decimals, s.median, decimals, s.least, decimals, s.most)
}

// table has a row for each result. Ratios are taken within a round, against the
// first result.
func table(workload string, results []result) string {
	var text strings.Builder
	for i, r := range results {
		var remarks string
		if i > 0 {
			ratios := make([]float64, len(r.nanos))
			for round, nanos := range r.nanos {
				ratios[round] = nanos / results[0].nanos[round]
			}
			workload, remarks = "", spreadOf(ratios).format(2)
		}
		if r.wrong > 0 {
			remarks += fmt.Sprintf("  [%d of %d answers were not the expected one]", r.wrong, r.calls)
		}
		nanos, decimals := spreadOf(r.nanos), 1
		if nanos.median >= 1000 {
			decimals = 0
		}
		text.WriteString(strings.TrimRight(fmt.Sprintf(rowFormat, workload, r.name, nanos.format(decimals), remarks), " ") + "\n")
	}
	return text.String()
}
