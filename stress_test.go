package allot_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// defaultFleet returns one rule on each of several nodes, with every setting of the
// library and of the client at its default.
func defaultFleet(t *testing.T, s *redistest.Server, size int, limit allot.Limit) []*allot.Rule {
	rules := make([]*allot.Rule, size)
	for i := range rules {
		lim, err := allot.New(s.Client(t))
		must(t, err)
		t.Cleanup(func() { lim.Close() })
		must(t, lim.Ping(ctx))
		rules[i], err = lim.Rule("r", limit)
		must(t, err)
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
		loads := make([]traffic, 64)
		var callers sync.WaitGroup
		end := time.Now().Add(3 * time.Second)
		for i := range loads {
			callers.Go(func() {
				for time.Now().Before(end) {
					loads[i].call(t, rules[i%len(rules)])
				}
			})
		}
		callers.Wait()

		var admissions []audit.Admission
		var offered, fallbacks int
		for i := range loads {
			admissions = append(admissions, loads[i].admissions...)
			offered, fallbacks = offered+loads[i].offered, fallbacks+loads[i].sources[allot.FromFallback]
		}
		t.Logf("%d offered, %d admitted of 200000", offered, len(admissions))
		equal(t, "fallbacks", fallbacks, 0)
		equal(t, "excess", audit.Bucket(50_000, time.Second, 50_000).Excess(admissions), 0)
	})
}

// Callers who are denied from memory never wait for anything.
func TestSpinningCallersDoNotStarveOthers(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes every core for 2 s")
	}
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		r := defaultFleet(t, b.Server, 1, allot.TokenBucket(1, time.Hour))[0]
		passes(t, 100, "spent", r)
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
			equal(t, "source", take(t, r, strconv.Itoa(i), 1).Source, allot.FromRedis)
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
		var before, frozen, after traffic
		before.offerAll(t, rules, 750, time.Second)
		b.Server.Freeze()
		frozen.offerAll(t, rules, 750, 5*time.Second)
		b.Server.Thaw()
		var back time.Duration
		for ; back < 3*time.Second; back += 100 * ms {
			var tr traffic
			if tr.offerAll(t, rules, 750, 100*ms); tr.sources[allot.FromFallback] == 0 {
				break
			}
		}
		after.offerAll(t, rules, 750, time.Second)

		t.Logf("slowest call %v, %d admitted of 5000, back within %v", frozen.slowest, len(frozen.admissions), back)
		between(t, "slowest call", frozen.slowest, 0, time.Second) // the client by itself would take 5 s
		between(t, "admitted while frozen", len(frozen.admissions), 4500, 6000)
		equal(t, "fallbacks afterwards", after.sources[allot.FromFallback], 0)
	})
}
