package forecast

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestReadyAfterEnoughTraffic(t *testing.T) {
	history := slices.Concat(make([]float64, 100), []float64{math.NaN(), -1, math.Inf(1)}, steady(100, MinHistory))
	ready := slices.IndexFunc(offer(New(Config{}), 1, history), func(p Prediction) bool { return p.Ready })
	if ready != len(history)-1 {
		t.Errorf("ready after interval %d of %d", ready+1, len(history))
	}
}

func TestFloorAndCeiling(t *testing.T) {
	for want, c := range map[float64]Config{500: {Floor: 500}, 80: {Floor: 10, Ceiling: 80}} {
		if p := trained(c, steady(100, 200)).Next(); p.Limit != want || math.Abs(p.Mean-100) > 5 {
			t.Errorf("%+v: got %+v", c, p)
		}
	}
}

func TestOutageKeepsTheLimit(t *testing.T) {
	for _, missing := range []float64{0, math.NaN()} {
		f := trained(Config{}, steady(1000, 600))
		offer(f, 1, slices.Repeat([]float64{missing}, 500))
		if n := refusing(f, 1, steady(1000, 20)); n > 0 {
			t.Errorf("after a run of %g, traffic was refused for %d intervals", missing, n)
		}
	}
}

func TestSeasonNeedsTwoDays(t *testing.T) {
	const interval = 7 * time.Minute // does not divide a day
	values := steady(1000, 3*day/7)
	for i := range values {
		values[i] *= 2 + math.Sin(2*math.Pi*float64(7*i)/day)
	}
	for n, want := range map[int]bool{2*day/7 - 1: false, len(values): true} {
		if p := trained(Config{Interval: interval}, values[:n]).Next(); strings.Contains(p.Model, "daily season") != want {
			t.Errorf("after %d intervals the model is %s", n, p.Model)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	f := trained(Config{Interval: time.Second}, slices.Repeat([]float64{100}, 2*MaxHistory+10))
	if len(f.roots) > 2*MaxHistory || f.model.length != MaxHistory {
		t.Errorf("%d intervals are kept, and %d fitted", len(f.roots), f.model.length)
	}
}

func TestOddSeriesGiveFiniteLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	odd := []float64{0, 0, 1, 1e-300, 50, 1e300, math.NaN(), math.Inf(1), -1}
	for name, value := range map[string]func(i int) float64{
		"ramp":        func(i int) float64 { return float64(i) },
		"square":      func(i int) float64 { return float64(i * i) },
		"alternating": func(i int) float64 { return float64(i % 2 * 100) },
		"sparse":      func(i int) float64 { return float64(i % 5 / 4) },
		"ending":      func(i int) float64 { return float64(max(100-i, 0)) },
		"tiny":        func(int) float64 { return 1e-300 },
		"wild":        func(int) float64 { return odd[random.IntN(len(odd))] },
	} {
		for _, interval := range []time.Duration{1, time.Hour, 12 * time.Hour, 1000 * time.Hour} {
			f := New(Config{Interval: interval})
			for i := range 400 {
				f.Observe(value(i))
				if p := f.Next(); p.Ready && !(p.Mean >= 0 && p.Limit > 0 && p.Mean+p.Limit < math.MaxFloat64) || i == 399 && !p.Ready {
					t.Fatalf("%s in %v, interval %d: %+v", name, interval, i, p)
				}
			}
		}
	}
}

func TestBacktestUsesOnlyThePast(t *testing.T) {
	values := steady(100, 400)
	a, errA := Backtest(t.Context(), Config{}, values)
	b, errB := Backtest(t.Context(), Config{}, slices.Concat(values[:300], steady(130, 100)))
	if err := errors.Join(errA, errB); err != nil {
		t.Fatal(err)
	}
	for i := MinHistory; i <= 301; i++ {
		if same := a.Steps[i].Limit == b.Steps[i].Limit; same != (i <= 300) {
			t.Errorf("interval %d has the limits %g and %g", i, a.Steps[i].Limit, b.Steps[i].Limit)
		}
	}
}

func TestBacktestCounts(t *testing.T) {
	values := append(slices.Repeat([]float64{100}, MinHistory), 100, math.NaN(), 900, 800, 100)
	r, err := Backtest(t.Context(), Config{Floor: 200, Ceiling: 200}, values)
	if err != nil {
		t.Fatal(err)
	}
	got := []float64{float64(r.Scored), r.Offered, r.Refused, r.MeanLimit, r.Error, r.NaiveError, r.FixedLimit, float64(r.Anomalies), float64(r.Alarms)}
	want := []float64{4, 1900, 1300, 200, 375, 400, 898.1, 2, 1}
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBacktestCanBeInterrupted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Backtest(ctx, Config{}, steady(100, 100)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
