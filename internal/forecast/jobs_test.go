package forecast

import (
	"slices"
	"testing"
	"time"
)

// withJob returns steady traffic for some periods, with a surge in the middle of each. The
// surges take turns to start an interval late.
func withJob(periods, period, length int, factor float64) []float64 {
	values := steady(1000, periods*period)
	for run := range periods {
		for i := range length {
			values[run*period+period/2+run%2+i] *= factor
		}
	}
	return values
}

func TestJobIsExpectedAfterThreeRuns(t *testing.T) {
	for name, c := range map[string]struct {
		interval       time.Duration
		period, length int
	}{
		"hourly":             {time.Minute, 60, 5},
		"hourly, in seconds": {10 * time.Second, 360, 3},
		"daily":              {5 * time.Minute, 288, 2},
		"daily, in one":      {30 * time.Minute, 48, 1},
	} {
		config, history, values := Config{Interval: c.interval}, steady(1000, 600), withJob(8, c.period, c.length, 10)
		after := offer(trained(config, history), 1, values)
		for run := range 8 {
			if got := slices.ContainsFunc(after[run*c.period:][:c.period], flagged); got != (run < jobRuns) {
				t.Errorf("%s: run %d is flagged: %t", name, run+1, got)
			}
		}
		known := jobRuns * c.period
		if refused := refusedShare(values[known:], after[known-1:]); refused > 0.001 {
			t.Errorf("%s: %.1f%% is refused", name, 100*refused)
		}
		if between := highestLimit(after[7*c.period:][:c.period/4]); between > 1300 {
			t.Errorf("%s: between runs the limit is %.0f", name, between)
		}
		if p := trained(config, slices.Concat(history, values[:known+c.period/2+1])).Next(); p.Limit < 10_000 {
			t.Errorf("%s: a node that takes over has the limit %.0f for a run", name, p.Limit)
		}
	}
}

func TestJobHidesNoFlood(t *testing.T) {
	f := trained(Config{}, steady(1000, 600))
	offer(f, 1, withJob(4, 60, 5, 3))
	during := offer(f, 1, withJob(1, 60, 5, 20))
	if limit := highestLimit(during); !during[30].Anomaly || limit > 4200 {
		t.Errorf("flagged %t, and the limit is up to %.0f", during[30].Anomaly, limit)
	}
}

func TestJobIsForgottenOnceItMissesARun(t *testing.T) {
	f := trained(Config{}, steady(1000, 600))
	offer(f, 1, slices.Concat(withJob(4, 60, 5, 10), steady(1000, 60)))
	if limit := highestLimit(offer(f, 1, steady(1000, 60))); limit > 1300 {
		t.Errorf("the limit is up to %.0f", limit)
	}
	if offer(f, 1, slices.Repeat([]float64{-1}, MaxHistory)); len(f.jobs.surges) > 0 {
		t.Errorf("%d old intervals are kept", len(f.jobs.surges))
	}
}

func TestLongFloodIsNoJob(t *testing.T) {
	during := offer(trained(Config{}, steady(1000, 2000)), 1000, steady(1000, 240))
	if limit := highestLimit(during); limit > 100_000 {
		t.Errorf("after five stages the limit is %.0f", limit)
	}
}
