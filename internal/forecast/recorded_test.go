package forecast

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

func TestBacktestsOfRecordedTraffic(t *testing.T) {
	for _, c := range []struct {
		name    string
		noGuard bool
		ratio   float64
	}{{nasa, false, 0.84}, {nasa, true, 0.84}, {taxi, false, 0.43}, {tweets, false, 0.88}} {
		t.Run(fmt.Sprintf("%s, guard %t", c.name, !c.noGuard), func(t *testing.T) {
			if testing.Short() && c.name != taxi {
				t.Skip("takes seconds")
			}
			r, err := Backtest(t.Context(), Config{Interval: intervals[c.name], NoGuard: c.noGuard}, recorded(t, c.name))
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%s: error ratio %.3f; refused %.3f%%; mean limit %.0f, fixed %.0f; %d anomalies in %d alarms",
				r.Model, *r.ErrorVsNaive, 100*r.RefusedShare, r.MeanLimit, r.FixedLimit, r.Anomalies, r.Alarms)
			if *r.ErrorVsNaive > c.ratio {
				t.Errorf("want an error ratio of at most %g", c.ratio)
			}
			if c.name == nasa && (r.RefusedShare > 0.001 || r.MeanLimit > r.FixedLimit/2) {
				t.Error("want at most 0.1% refused, with half of the fixed limit")
			}
			if r.Anomalies > r.Scored/100 {
				t.Error("want at most 1% of intervals flagged")
			}
		})
	}
}

func TestSecondHalfOfTheTaxiSeries(t *testing.T) {
	values := recorded(t, taxi)
	after := offer(New(Config{Interval: intervals[taxi]}), 1, values)
	var missed, naive float64
	for i := len(values) / 2; i < len(values); i++ {
		missed += math.Abs(values[i] - after[i-1].Mean)
		naive += math.Abs(values[i] - values[i-1])
	}
	t.Logf("error ratio %.3f", missed/naive)
	if missed > 0.43*naive {
		t.Error("want at most 0.43")
	}
}

// TestSurgesInRecordedTraffic adds surges to the NASA series, from starts at all hours.
func TestSurgesInRecordedTraffic(t *testing.T) {
	const every, floodLength, watched = 97, 30, 120
	values := recorded(t, nasa)
	if testing.Short() {
		values = values[:3*day]
	}
	f := trained(Config{}, values[:day])
	surge := func(factor float64, values []float64) []Prediction {
		c := f.clone()
		c.unfitted = 0 // refits would take most of the time
		return offer(c, factor, values)
	}
	flood := func(values []float64) (rise float64, held bool) {
		during := surge(20, values)
		rise = highestLimit(during)/f.Next().Limit - 1
		return rise, rise <= 0.25 && slices.ContainsFunc(during[:2], flagged)
	}
	var rises, refusals []float64
	missed := 0
	for at := day; at+watched < len(values); at += every {
		ahead := values[at : at+watched]
		rise, held := flood(slices.Repeat([]float64{stat.Mean(ahead[:floodLength], nil)}, floodLength))
		if rises = append(rises, rise); !held {
			t.Errorf("minute %d: an even flood was flagged late, or raised the limit by %.0f%%", at, 100*rise)
		}
		// Twenty times a nearly empty minute is ordinary traffic, so this flood may creep in.
		if rise, held := flood(ahead[:floodLength]); !held {
			missed++
			t.Logf("minute %d: 20 times %v... under a limit of %.0f was flagged late, or raised it by %.0f%%", at, ahead[:4], f.Next().Limit, 100*rise)
		}
		doubled := floats.ScaleTo(make([]float64, watched), 2, ahead)
		refusals = append(refusals, refusedShare(doubled[60:], surge(1, doubled)[59:]))
		offer(f, 1, values[at:at+every])
	}
	mean := stat.Mean(refusals, nil)
	t.Logf("%d starts: even floods raised the limit by at most %.0f%%; %d uneven ones were missed; in the second hour of a doubling %.2f%% was refused, at worst %.1f%%",
		len(rises), 100*slices.Max(rises), missed, 100*mean, 100*slices.Max(refusals))
	if missed > len(rises)/100 {
		t.Error("want 99% of uneven floods held")
	}
	if !(mean <= 0.005) {
		t.Error("want a doubling accepted within the hour")
	}
}

func TestReplayAgreesWithObserve(t *testing.T) {
	history := recorded(t, nasa)[:3*day]
	observed := offer(New(Config{}), 1, history)[len(history)-1]
	if replayed := trained(Config{}, history).Next(); math.Abs(replayed.Limit/observed.Limit-1) > 0.05 {
		t.Errorf("replayed %+v, observed %+v", replayed, observed)
	}
}

func BenchmarkRefit(b *testing.B) {
	f := trained(Config{}, recorded(b, nasa)[:MaxHistory])
	for b.Loop() {
		f.refit()
	}
}

func BenchmarkReplay(b *testing.B) {
	history := recorded(b, nasa)[:MaxHistory]
	for b.Loop() {
		trained(Config{}, history)
	}
}
