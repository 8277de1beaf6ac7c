package forecast

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const week = 7 * 48 // half hours

var halfHourly = Config{Interval: 30 * time.Minute}

// repeating returns n counts around 10,000, with a ragged pattern of the given period.
func repeating(period, n int) []float64 {
	random, pattern := rand.New(rand.NewPCG(5, 6)), make([]float64, period)
	for i := range pattern {
		pattern[i] = 0.8 + 0.4*random.Float64()
	}
	values := steady(10_000, n)
	for i := range values {
		values[i] *= pattern[i%period]
	}
	return values
}

func TestLagsAreChosenWhereTheyHelp(t *testing.T) {
	for name, c := range map[string]struct {
		interval time.Duration
		values   []float64
		want     string
	}{
		"noise":                    {30 * time.Minute, steady(10_000, 4*week), ""},
		"weekly":                   {30 * time.Minute, repeating(week, 4*week), "a week"},
		"weekly, seen once":        {30 * time.Minute, repeating(week, week), ""},
		"daily, finer than a wave": {5 * time.Minute, repeating(288, 4*288), "a lag of a day"},
		"weekly, in days":          {24 * time.Hour, repeating(7, 200), "a lag of a week"},
	} {
		model := trained(Config{Interval: c.interval}, c.values).Next().Model
		if strings.Contains(model, "lag") != (c.want != "") || !strings.HasSuffix(model, c.want) {
			t.Errorf("%s: the model is %s, want %q", name, model, c.want)
		}
	}
}

func TestLagsKeepTheirPlaceAcrossAGap(t *testing.T) {
	values := repeating(week, 8*week)
	history, ahead := values[:7*week], values[7*week:]
	copy(history[5*week+10:], slices.Repeat([]float64{math.NaN()}, 101))
	var missed, naive float64
	for i, p := range offer(trained(halfHourly, history), 1, ahead[:week-1]) {
		missed += math.Abs(ahead[i+1] - p.Mean)
		naive += math.Abs(ahead[i+1] - ahead[i])
	}
	if missed > naive/4 {
		t.Errorf("the error is %.2f of naive", missed/naive)
	}
}

func TestAnOddHourDoesNotComeBackAWeekLater(t *testing.T) {
	for name, factor := range map[string]float64{"outage": 0, "partial outage": 0.3, "dip": 0.8, "flood": 20} {
		values := repeating(week, 10*week)
		f := trained(halfHourly, values[:8*week])
		odd, rest := values[8*week:][:2], values[8*week+2:]
		offer(f, factor, odd)
		after := offer(f, 1, rest)
		echo, limits := rest[week-2:][:10], after[week-3:][:10]
		if refused := refusedShare(echo, limits); refused > 0.005 || highestLimit(limits) > 1.5*slices.Max(echo) {
			t.Errorf("%s: a week later %.1f%% is refused, and the limit is up to %.0f", name, 100*refused, highestLimit(limits))
		}
	}
}

func TestAnOddResidualIsCapped(t *testing.T) {
	l := lags{terms: []lag{{intervals: 10, weight: 1}}, sigma: 2, past: make([]residual, 10)}
	for at, value := range []float64{0, 0, 0, 1, 1000, -1000} {
		l.record(at, value)
	}
	for at, want := range map[int]float64{13: 1, 14: 2 * limitSigmas, 15: -2 * limitSigmas} {
		if got, _ := l.predict(at); got != want {
			t.Errorf("interval %d: got %g, want %g", at, got, want)
		}
	}
}
