package main

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// spread sums up samples.
type spread struct{ median, least, most float64 }

func spreadOf(samples []float64) spread {
	s, n := slices.Sorted(slices.Values(samples)), len(samples)
	return spread{median: (s[(n-1)/2] + s[n/2]) / 2, least: s[0], most: s[n-1]}
}

// format leaves out a range that its digits would not show.
func (s spread) format(decimals int) string {
	if s.median >= 1000 {
		decimals = 0
	}
	digits := func(v float64) string { return fmt.Sprintf("%.*f", decimals, v) }
	if digits(s.least) == digits(s.most) {
		return digits(s.median)
	}
	return fmt.Sprintf("%s (%s-%s)", digits(s.median), digits(s.least), digits(s.most))
}

// table has a line for each result, and then one for each target.
func table(r row, results []result) string {
	timed := slices.Contains(r.columns, nanos)
	heading := ""
	for _, c := range r.columns {
		heading += "\t" + c.heading
	}
	if timed {
		heading += "\ttime over first"
	}
	lines, notes := []string{heading}, ""
	for i, res := range results {
		line := res.name
		for _, c := range r.columns {
			cell := "-"
			if values := res.values(c); len(values) > 0 {
				cell = spreadOf(values).format(c.decimals)
			}
			line += "\t" + cell
		}
		if timed {
			if line += "\t"; i > 0 {
				line += spreadOf(timeRatios(res, results[0])).format(2)
			}
		}
		lines, notes = append(lines, line), notes+flawsOf(res)
	}
	var verdicts []string
	for _, t := range r.targets {
		verdicts = append(verdicts, "> "+t.verdict(results))
	}
	return aligned(lines) + notes + aligned(verdicts)
}

// flawsOf has a line for each thing that spoiled a result's samples.
func flawsOf(r result) (lines string) {
	for _, c := range flaws {
		var sum float64
		for _, v := range r.values(c) {
			sum += v
		}
		if sum > 0 {
			lines += fmt.Sprintf("  ! %s: %.0f %s\n", r.name, sum, c.heading)
		}
	}
	return lines
}

func aligned(lines []string) string {
	var padded, text strings.Builder
	w := tabwriter.NewWriter(&padded, 0, 0, 3, ' ', 0)
	for _, line := range lines {
		fmt.Fprintln(w, "  "+line)
	}
	_ = w.Flush() // a Builder cannot fail
	for line := range strings.Lines(padded.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}
