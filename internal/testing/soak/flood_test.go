package soak

import (
	"flag"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

var floodRate = flag.Int("flood", 80_000, "new keys a second in BenchmarkFlood")

// On this link a node gets about 64,000 requests a second to Redis. Without leases one key can
// make a flood, whose takes share steps, so that miniredis has little to do.
func TestAFloodedRuleKeepsToTheOutageBound(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		const limit, timeout = 15_000, 100 * ms
		var log testbed.Journal
		n := b.Node(allot.WithFleetSize(1), allot.WithLogger(log.Logger()))
		flooded := n.MustRule("flooded", allot.TokenBucket(limit, 1000*time.Hour), allot.NoLease())
		stock := n.MustRule("stock", allot.Quota(1000, future), allot.NoLease())
		testbed.Take(t, stock, "k", 1)
		n.Delay(12 * ms)
		time.Sleep(time.Second)

		var admitted atomic.Int64
		var flood, sales openLoop
		var loops sync.WaitGroup
		loops.Go(func() {
			flood.run(120_000, 400*ms, func(int) allot.Decision {
				d := allowKey(t, flooded, 0)
				if d.Allowed {
					admitted.Add(1)
				}
				return d
			})
		})
		loops.Go(func() { sales.run(100, 400*ms, func(int) allot.Decision { return allowKey(t, stock, 0) }) })
		loops.Wait()

		expect.Equal(t, "the quota's fallbacks", sales.fallbacks, 0)
		expect.Between(t, "the longest call", slices.Max(flood.took), 0, timeout)
		expect.Between(t, "admitted", admitted.Load(), limit, 2*limit)
		expect.Equal(t, "logged", strings.Count(log.String(), "rule=flooded"), 1)
	})
}

// openLoop is calls that start on schedule, each in its own goroutine, however slow the
// earlier ones are.
type openLoop struct {
	mu        sync.Mutex
	took      []time.Duration
	fallbacks int
	behind    time.Duration // the most that a call started after it was due
}

// run makes so many calls a second for span, and waits for them.
func (o *openLoop) run(rate int, span time.Duration, call func(i int) allot.Decision) {
	var calls sync.WaitGroup
	defer calls.Wait()
	total := int(span.Seconds() * float64(rate))
	o.took = make([]time.Duration, 0, total)
	start := time.Now()
	for i := 0; i < total && time.Since(start) < 2*span; i++ {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		calls.Go(func() {
			began := time.Now()
			d := call(i)
			o.note(d, began.Sub(due), time.Since(began))
		})
	}
}

func (o *openLoop) note(d allot.Decision, behind, took time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.took = append(o.took, took)
	o.behind = max(o.behind, behind)
	if d.Source == allot.FromFallback {
		o.fallbacks++
	}
}

func (o *openLoop) report(b *testing.B, name string) {
	slices.Sort(o.took)
	calls := len(o.took)
	b.Logf("%s: %d calls, %.1f%% fell back; median %v, 99%% %v, longest %v; started up to %v late",
		name, calls, 100*float64(o.fallbacks)/float64(calls), o.took[calls/2].Round(time.Microsecond),
		o.took[calls*99/100].Round(time.Millisecond), o.took[calls-1].Round(time.Millisecond), o.behind.Round(time.Millisecond))
}

// BenchmarkFlood floods one rule with new keys for 4 s, under the default timeout, while a
// quota on the same node sells 200 a second. Run it with -benchtime 1x.
func BenchmarkFlood(b *testing.B) {
	const span = 4 * time.Second
	lim, err := allot.New(redistest.Start(b).Client(b), allot.WithLogger(slog.New(slog.NewTextHandler(b.Output(), nil))))
	expect.NoError(b, err)
	defer lim.Close()
	perIP, err := lim.Rule("per-ip", allot.TokenBucket(100, time.Minute))
	expect.NoError(b, err)
	stock, err := lim.Rule("stock", allot.Quota(1e6, time.Now().Add(time.Hour)))
	expect.NoError(b, err)
	expect.NoError(b, lim.Ping(ctx))

	var flood, sales openLoop
	var loops sync.WaitGroup
	loops.Go(func() { flood.run(*floodRate, span, func(i int) allot.Decision { return allowKey(b, perIP, i) }) })
	loops.Go(func() { sales.run(200, span, func(i int) allot.Decision { return allowKey(b, stock, i) }) })
	loops.Wait()
	flood.report(b, "flood")
	sales.report(b, "quota")
	b.Logf("Redis ran %d requests", lim.Stats().RedisCalls)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkCrowd has many callers ask for new keys for 2 s, each as soon as its last call has
// returned. That is no flood while Redis answers them all within the timeout.
func BenchmarkCrowd(b *testing.B) {
	for _, callers := range []int{2000, 4000} {
		b.Run(strconv.Itoa(callers), func(b *testing.B) {
			lim, err := allot.New(redistest.Start(b).Client(b))
			expect.NoError(b, err)
			defer lim.Close()
			r, err := lim.Rule("per-ip", allot.TokenBucket(100, time.Minute))
			expect.NoError(b, err)
			expect.NoError(b, lim.Ping(ctx))

			var calls, fallbacks atomic.Int64
			var crowd sync.WaitGroup
			end := time.Now().Add(2 * time.Second)
			for range callers {
				crowd.Go(func() {
					for time.Now().Before(end) {
						if allowKey(b, r, int(calls.Add(1))).Source == allot.FromFallback {
							fallbacks.Add(1)
						}
					}
				})
			}
			crowd.Wait()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(calls.Load()), "calls")
			b.ReportMetric(float64(fallbacks.Load()), "fallbacks")
		})
	}
}

func allowKey(tb testing.TB, r *allot.Rule, key int) allot.Decision {
	d, err := r.Allow(ctx, strconv.Itoa(key))
	if err != nil {
		tb.Error(err)
	}
	return d
}
