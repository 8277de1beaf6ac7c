package local_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot/local"
)

// load is requests per second over time.
type load func(time.Duration) float64

func steady(rate float64) load { return func(time.Duration) float64 { return rate } }

// spikes is twenty times the base rate for 300 ms in every 2 s.
func spikes(base float64) load {
	return func(now time.Duration) float64 {
		if now%(2*second) >= 1700*ms {
			return 20 * base
		}
		return base
	}
}

var (
	skewed = []float64{0.70, 0.15, 0.10, 0.05}
	even   = func(nodes int) []float64 { return slices.Repeat([]float64{1 / float64(nodes)}, nodes) }
)

type outcome struct {
	ofExact  float64 // tokens admitted, against an exact limiter
	unfair   float64 // the most by which a node's admitted fraction differs from the fleet's
	calls    int
	perMille float64 // calls per 1,000 decisions
}

func (o outcome) String() string {
	return fmt.Sprintf("%.2f%% of exact, fair within %.1f%%, %.2f calls per 1,000", 100*o.ofExact, 100*o.unfair, o.perMille)
}

// offer sends Poisson arrivals to a fleet without faults.
func offer(d dice, l *local.Limit, weights []float64, rate load, span time.Duration, noLease bool) outcome {
	f, exact := newFleet(d, l, len(weights)), judge(l).Exact()
	f.noLease = noLease
	var asked, possible float64
	for now := time.Duration(0); now < span; now += time.Duration(d.ExpFloat64() / rate(now) * 1e9) {
		f.runUntil(now.Truncate(time.Microsecond))
		i := 0
		for x := d.Float64(); x >= weights[i] && i < len(weights)-1; i++ {
			x -= weights[i]
		}
		f.nodes[i].request(1)
		f.admitted = f.admitted[:0]
		if asked++; exact.Allow(nanos(f.now), 1) {
			possible++
		}
	}
	f.runUntil(span + ms)
	o := outcome{ofExact: float64(f.tokens) / possible, calls: f.calls, perMille: 1000 * float64(f.calls) / asked}
	for _, n := range f.nodes {
		o.unfair = max(o.unfair, math.Abs(float64(n.served)/float64(n.asked)/(float64(f.tokens)/asked)-1))
	}
	return o
}

// Promise 2, and the part of promise 3 that counts calls.
func TestHardlyUnder(t *testing.T) {
	const unbounded = math.MaxFloat64
	for _, c := range []struct {
		name    string
		limit   *local.Limit
		weights []float64
		load    load

		ofExact, unfair, perMille float64
	}{
		{"bucket, threefold overload", bucket(50_000, second, 50_000), skewed, steady(150_000), 0.99, 0.1, 2},
		{"bucket, small burst", bucket(10_000, second, 1000), skewed, steady(30_000), 0.99, 0.1, unbounded},
		{"bucket, at the rate", bucket(10_000, second, 10_000), skewed, steady(10_000), 0.99, 0.1, unbounded},
		{"bucket, slow", bucket(200, second, 200), skewed, steady(2000), 0.99, 0.1, unbounded},
		{"bucket, many nodes", bucket(10_000, second, 10_000), even(50), steady(20_000), 0.99, 0.1, unbounded},
		{"bucket, spikes", bucket(5000, second, 5000), skewed, spikes(2500), 0.97, unbounded, unbounded},
		{"bucket, spikes that fit", bucket(5000, second, 5000), even(8), spikes(800), 0.97, unbounded, unbounded},
		{"fixed window, overload", limit(local.FixedWindow, 50_000, second), skewed, steady(150_000), 0.99, 0.1, 2},
		{"fixed window, at the rate", limit(local.FixedWindow, 10_000, second), skewed, steady(10_000), 0.99, 0.1, unbounded},
		{"fixed window, spikes", limit(local.FixedWindow, 5000, second), skewed, spikes(2500), 0.97, unbounded, unbounded},
		{"fixed window, gone at once", limit(local.FixedWindow, 1000, second), skewed, steady(100_000), 0.99, 0.1, 2},
		{"calendar, overload", limit(local.Calendar, 20_000, 24*time.Hour), skewed, steady(15_000), 0.99, 0.1, unbounded},
		{"sliding window, overload", limit(local.SlidingWindow, 10_000, second), skewed, steady(30_000), 0.97, 0.1, unbounded},
		{"sliding window, gone at once", limit(local.SlidingWindow, 1000, second), skewed, steady(100_000), 0.97, 0.1, 2},
		{"sliding window, long", limit(local.SlidingWindow, 10_000, 4*second), skewed, steady(7500), 0.97, 0.1, unbounded},
		{"sliding window, spikes", limit(local.SlidingWindow, 5000, second), skewed, spikes(2500), 0.97, unbounded, unbounded},
	} {
		t.Run(c.name, func(t *testing.T) {
			eachSeed(t, 1, func(t *testing.T, d dice) {
				o := offer(d, c.limit, c.weights, c.load, 10*second, false)
				if t.Log(o); o.ofExact < c.ofExact || o.unfair > c.unfair || o.perMille > c.perMille {
					t.Errorf("want %v", outcome{ofExact: c.ofExact, unfair: c.unfair, perMille: min(c.perMille, 1000)})
				}
			})
		})
	}
}

func TestLeasingNeverCostsMoreCalls(t *testing.T) {
	limits := []*local.Limit{
		bucket(1000, second, 1000), bucket(100, second, 100), bucket(1000, second, 50), bucket(100, time.Minute, 100),
		limit(local.FixedWindow, 100, second), limit(local.FixedWindow, 1000, time.Minute),
		limit(local.Calendar, 100, 24*time.Hour), limit(local.SlidingWindow, 100, second), limit(local.SlidingWindow, 1000, 10*second),
	}
	for _, l := range limits {
		for _, perNode := range []float64{5, 12, 20, 50, 300} {
			t.Run(fmt.Sprintf("kind %d, %d per %v, burst %d, %v a second", l.Kind, l.N, l.Per.Duration(), l.Burst, perNode), func(t *testing.T) {
				eachSeed(t, 1, func(t *testing.T, d dice) {
					seed := d.Uint64()
					with := offer(newDice(seed), l, even(4), steady(4*perNode), 30*second, false)
					without := offer(newDice(seed), l, even(4), steady(4*perNode), 30*second, true)
					if t.Log(with, "; without: ", without); with.calls > without.calls || with.ofExact < 0.97 {
						t.Errorf("%d calls with leases, %d without", with.calls, without.calls)
					}
				})
			})
		}
	}
}
