package soak

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// defaultFleet returns one rule on each of several nodes, with every setting of the
// library and of the client at its default.
func defaultFleet(t *testing.T, s *redistest.Server, size int, limit allot.Limit) []*allot.Rule {
	rules := make([]*allot.Rule, size)
	for i := range rules {
		lim, err := allot.New(s.Client(t))
		expect.NoError(t, err)
		t.Cleanup(func() { lim.Close() })
		expect.NoError(t, lim.Ping(ctx))
		rules[i], err = lim.Rule("r", limit)
		expect.NoError(t, err)
	}
	time.Sleep(time.Second / 2)
	return rules
}

func TestStarvationIsNoOutage(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes every core for 3 s")
	}
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		rules := defaultFleet(t, b.Server, 8, allot.TokenBucket(50_000, time.Second))
		loads := make([]testbed.Traffic, 64)
		var callers sync.WaitGroup
		end := time.Now().Add(3 * time.Second)
		for i := range loads {
			callers.Go(func() {
				for time.Now().Before(end) {
					loads[i].Call(t, rules[i%len(rules)])
				}
			})
		}
		callers.Wait()

		var admissions []audit.Admission
		var offered, fallbacks int
		for i := range loads {
			admissions = append(admissions, loads[i].Admissions...)
			offered, fallbacks = offered+loads[i].Offered, fallbacks+loads[i].Sources[allot.FromFallback]
		}
		t.Logf("%d offered, %d admitted of 200000", offered, len(admissions))
		expect.Equal(t, "fallbacks", fallbacks, 0)
		expect.Equal(t, "excess", audit.Bucket(50_000, time.Second, 50_000).Excess(admissions), 0)
	})
}

// Callers who are denied from memory never wait for anything.
func TestSpinningCallersDoNotStarveOthers(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes every core for 2 s")
	}
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		r := defaultFleet(t, b.Server, 1, allot.TokenBucket(1, time.Hour))[0]
		for range 100 {
			testbed.Take(t, r, "spent", 1)
		}
		running, stop := context.WithTimeout(ctx, 2*time.Second)
		defer stop()
		var callers sync.WaitGroup
		for range 32 * runtime.GOMAXPROCS(0) {
			callers.Go(func() {
				for running.Err() == nil {
					_, _ = r.Allow(ctx, "spent")
				}
			})
		}
		for i := 0; running.Err() == nil; i++ {
			expect.Equal(t, "source", testbed.Take(t, r, strconv.Itoa(i), 1).Source, allot.FromRedis)
		}
		callers.Wait()
	})
}

func TestFrozenRedis(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 10 s")
	}
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		rules := defaultFleet(t, b.Server, 4, allot.TokenBucket(1000, time.Second))
		var before, frozen, after testbed.Traffic
		before.OfferAll(t, rules, 750, time.Second)
		b.Server.Freeze()
		frozen.OfferAll(t, rules, 750, 5*time.Second)
		b.Server.Thaw()
		var back time.Duration
		for ; back < 3*time.Second; back += 100 * ms {
			var tr testbed.Traffic
			if tr.OfferAll(t, rules, 750, 100*ms); tr.Sources[allot.FromFallback] == 0 {
				break
			}
		}
		after.OfferAll(t, rules, 750, time.Second)

		t.Logf("slowest call %v, %d admitted of 5000, back within %v", frozen.Slowest, len(frozen.Admissions), back)
		expect.Between(t, "slowest call", frozen.Slowest, 0, time.Second) // the client by itself would take 5 s
		expect.Between(t, "admitted while frozen", len(frozen.Admissions), 4500, 6000)
		expect.Equal(t, "fallbacks afterwards", after.Sources[allot.FromFallback], 0)
	})
}
