package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// target is a figure that allot aims for.
type target struct {
	what   string
	values func([]result) []float64 // one for each round
	bound  bound
}

type bound struct {
	words string
	holds func(float64) bool
}

func atLeast(x float64) bound {
	return bound{fmt.Sprint("at least ", x), func(v float64) bool { return v >= x }}
}

func atMost(x float64) bound {
	return bound{fmt.Sprint("at most ", x), func(v float64) bool { return v <= x }}
}

func over(x float64) bound {
	return bound{fmt.Sprint("over ", x), func(v float64) bool { return v > x }}
}

func under(x float64) bound {
	return bound{fmt.Sprint("under ", x), func(v float64) bool { return v < x }}
}

// figureOf bounds a figure of one entry.
func figureOf(name string, c column, b bound) target {
	return target{name + ": " + c.heading, func(results []result) []float64 { return named(results, name).values(c) }, b}
}

// speedOver bounds the subject's throughput over that of whichever of the others
// has the best median.
func speedOver(b bound, others ...string) target { return speedOf("", b, others...) }

// speedOf is speedOver for the entry with a name, unless that is empty.
func speedOf(subject string, b bound, others ...string) target {
	what := "speed over " + others[0]
	if len(others) > 1 {
		what = "speed over the fastest peer"
	}
	if subject != "" {
		what = subject + ": " + what
	}
	return target{what, func(results []result) []float64 {
		fastest := named(results, others[0])
		for _, name := range others[1:] {
			if r := named(results, name); spreadOf(r.values(nanos)).median < spreadOf(fastest.values(nanos)).median {
				fastest = r
			}
		}
		return timeRatios(fastest, named(results, cmp.Or(subject, results[0].name)))
	}, b}
}

// timeOver bounds the subject's time per decision over another's.
func timeOver(b bound, other string) target {
	return target{"time over " + other, func(results []result) []float64 { return timeRatios(results[0], named(results, other)) }, b}
}

// timeRatios divides a's time by b's within each round.
func timeRatios(a, b result) []float64 {
	ratios := a.values(nanos)
	for round, t := range b.values(nanos) {
		ratios[round] /= t
	}
	return ratios
}

func named(results []result, name string) result {
	return results[slices.IndexFunc(results, func(r result) bool { return r.name == name })]
}

// verdict gives the figure beside the target, in cells. The median decides.
func (t target) verdict(results []result) string {
	values := t.values(results)
	if len(values) == 0 {
		return strings.Join([]string{t.what, "-", "target " + t.bound.words, "NOT MEASURED"}, "\t")
	}
	s, outcome := spreadOf(values), "MISSED"
	if t.bound.holds(s.median) {
		outcome = "met"
	}
	if slices.ContainsFunc(results, func(r result) bool { return flawsOf(r) != "" }) {
		outcome += ", on flawed samples"
	}
	return strings.Join([]string{t.what, s.format(3), "target " + t.bound.words, outcome}, "\t")
}
