package forecast

import (
	"math"
	"slices"
	"testing"
	"time"
)

func TestFloodIsNotLearned(t *testing.T) {
	for _, interval := range []time.Duration{time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute} {
		for _, level := range []float64{5, 1000, 1e6} {
			f := trained(Config{Interval: interval}, steady(level, 600))
			before := f.Next().Limit
			during := offer(f, 20, steady(level, int(30*time.Minute/interval)))
			after := offer(f, 1, steady(level, 400))
			if highest := highestLimit(slices.Concat(during, after[:5])); !during[0].Anomaly || highest > 1.25*before {
				t.Errorf("%g in %v: flagged %t; the limit went from %.0f to %.0f", level, interval, during[0].Anomaly, before, highest)
			}
			if len(f.guard.episode) > 0 {
				t.Errorf("%g in %v: the episode outlasts the flood", level, interval)
			}
		}
	}
}

func TestFloodIsLearnedWithoutTheGuard(t *testing.T) {
	f := trained(Config{NoGuard: true}, steady(1000, 600))
	during := offer(f, 20, steady(1000, 30))
	if limit := f.Next().Limit; limit < 20_000 || slices.ContainsFunc(during, flagged) {
		t.Errorf("the limit is %.0f, and flagged is %t", limit, slices.ContainsFunc(during, flagged))
	}
}

// refusing offers a lasting surge, and returns for how many intervals over 1% is refused.
func refusing(f *Forecaster, factor float64, values []float64) (intervals int) {
	for i, v := range values {
		if factor*v*0.99 > f.Next().Limit {
			intervals = i + 1
		}
		f.Observe(factor * v)
	}
	return intervals
}

func TestLastingDoublingIsAccepted(t *testing.T) {
	for _, interval := range []time.Duration{10 * time.Second, time.Minute, 5 * time.Minute} {
		for _, level := range []float64{200, 1e6} {
			f := trained(Config{Interval: interval}, steady(level, 2000))
			values := steady(2*level, int(4*time.Hour/interval))
			after := offer(f, 1, values)
			n := 1 + slices.IndexFunc(after, func(p Prediction) bool { return p.Limit > 2*level })
			took, refused := interval*time.Duration(n), refusedShare(values[n+1:], after[n:])
			t.Logf("%g in %v: accepted after %v, and then %.3f%% refused", level, interval, took, 100*refused)
			if p := f.Next(); n == 0 || took > Patience || refused > 0.001 || math.Abs(p.Mean/(2*level)-1) > 0.1 {
				t.Errorf("want it accepted within %v, admitted and predicted: %+v", Patience, p)
			}
		}
	}
}

func TestLongFloodIsLetInByStages(t *testing.T) {
	took := time.Minute * time.Duration(refusing(trained(Config{}, steady(1000, 2000)), 20, steady(1000, 300)))
	t.Logf("20 times the traffic was accepted after %v", took)
	if took < 2*Patience || took > 4*Patience {
		t.Errorf("want from %v to %v", 2*Patience, 4*Patience)
	}
}

func TestTrafficUnderTheFloorIsNoAnomaly(t *testing.T) {
	if after := offer(trained(Config{Floor: 500}, steady(10, 200)), 20, steady(10, 10)); slices.ContainsFunc(after, flagged) {
		t.Errorf("got %+v", after)
	}
}

func TestGapsInAFloodTeachNothing(t *testing.T) {
	f := trained(Config{}, steady(1000, 600))
	before := f.Next().Limit
	if highest := highestLimit(offer(f, 20, slices.Repeat([]float64{1000, math.NaN(), 0}, 10))); highest > 1.25*before {
		t.Errorf("the limit went from %.0f to %.0f", before, highest)
	}
}
