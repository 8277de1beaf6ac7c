package local_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

var depth = flag.Int("depth", 1, "multiplies the number of seeds in property tests")

const (
	ms     = time.Millisecond
	second = time.Second

	// epoch is the date at which tests start: two seconds before a midnight, UTC.
	epoch = 20_834*local.Day - 2*local.Second
)

func date(now time.Duration) local.Micros { return epoch + local.Ceil(now) }

func clock(now time.Duration) local.Instant {
	return local.Instant{Steady: local.Second + local.Ceil(now), Date: date(now)}
}

func limit(kind local.Kind, n int64, per time.Duration) *local.Limit {
	return &local.Limit{Kind: kind, N: n, Per: local.Ceil(per), Burst: n, Zone: time.UTC}
}

func bucket(n int64, per time.Duration, burst int64) *local.Limit {
	return &local.Limit{Kind: local.TokenBucket, N: n, Per: local.Ceil(per), Burst: burst}
}

func take(l *local.Limit, cost int64) *local.Request {
	return &local.Request{Op: local.Take, Limit: l, Cost: cost}
}

// takeMany takes as many as it can of count tokens, one by one.
func takeMany(l *local.Limit, count int64) *local.Request {
	return &local.Request{Op: local.Take, Limit: l, Cost: 1, Waiters: &local.Waiters{Runs: []local.Run{{Cost: 1, Count: count}}}}
}

func judge(l *local.Limit) audit.Limit {
	switch per := l.Per.Duration(); l.Kind {
	case local.FixedWindow:
		return audit.FixedWindow(l.N, per)
	case local.Calendar:
		return audit.Calendar(l.N, audit.Day, l.Zone)
	case local.Quota:
		return audit.Quota(l.N, time.UnixMicro(int64(l.Until)))
	case local.SlidingWindow:
		return audit.SlidingWindow(l.N, per)
	default:
		return audit.Bucket(l.N, per, l.Burst)
	}
}

// nanos is a time as the judge takes it.
func nanos(now time.Duration) int64 { return int64(date(now)) * 1000 }

// eachSeed runs test for n seeds, until one fails. The seed is in the subtest's name.
func eachSeed(t *testing.T, n int, test func(*testing.T, dice)) {
	t.Helper()
	for seed := range uint64(n * *depth) {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, newDice(seed)) }) {
			return
		}
	}
}

type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) chance(p float64) bool { return p > 0 && d.Float64() < p }

func (d dice) upTo(most time.Duration) time.Duration { return time.Duration(d.Int64N(int64(most))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
