package allot_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestNeverOver(t *testing.T) {
	for name, tc := range map[string]struct {
		limit allot.Limit
		judge audit.Limit
	}{
		"bucket":  {allot.TokenBucket(2000, time.Second), audit.Bucket(2000, time.Second, 2000)},
		"window":  {allot.FixedWindow(1000, 500*ms), audit.FixedWindow(1000, 500*ms)},
		"sliding": {allot.SlidingWindow(2000, time.Second), audit.SlidingWindow(2000, time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(4)
				rules, each := testbed.Rules(nodes, "r", tc.limit), 2000/float64(len(nodes))
				var tr testbed.Traffic
				start := time.Now()
				tr.OfferAll(t, rules, 0.9*each, time.Second) // leases fill while the limit is full too
				tr.OfferAll(t, rules, 30*each, time.Second)
				expect.Equal(t, "excess", tc.judge.Excess(tr.Admissions), 0)
				expect.Equal(t, "fallbacks", tr.Sources[allot.FromFallback], 0)
				most := 2000 + int(2000*time.Since(start).Seconds()) // a busy machine takes over 2 s to make the calls
				expect.Between(t, "admitted", len(tr.Admissions), 3000, most)
				expect.Between(t, "decisions from memory", tr.Sources[allot.FromMemory], tr.Offered*8/10, tr.Offered)
			})
		})
	}
}

func TestHardlyUnder(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(4)
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(5000, time.Second).WithBurst(2500))
		loads := make([]testbed.Traffic, len(nodes))
		var running sync.WaitGroup
		for i, weight := range []float64{0.70, 0.15, 0.10, 0.05} {
			nodes[i].Delay(ms / 2)
			running.Go(func() { loads[i].Offer(t, rules[i], uint64(i), 15_000*weight, 10*time.Second) })
		}
		running.Wait()
		var offered, admitted int
		for i := range loads {
			offered, admitted = offered+loads[i].Offered, admitted+len(loads[i].Admissions)
		}
		expect.Between(t, "admitted", admitted, 52_500*99/100, 52_500)
		for i := range loads {
			own, all := float64(len(loads[i].Admissions))/float64(loads[i].Offered), float64(admitted)/float64(offered)
			expect.Between(t, "node's part, over the fleet's", own/all, 0.9, 1.1)
		}
	})
}

func TestSmallLimitsAreExact(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(4), "r", allot.TokenBucket(12, time.Hour))
		for i := range 200 {
			d := take(t, rules[i%len(rules)], "k", 1)
			expect.Equal(t, "allowed", d.Allowed, i < 12)
			expect.Equal(t, "remaining", d.Remaining, max(11-int64(i), 0))
			expect.Equal(t, "limit", d.Limit, 12)
		}
	})
}

func TestLocalSpeed(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		open := node.MustRule("open", allot.TokenBucket(1e9, time.Second))
		shut := node.MustRule("shut", allot.TokenBucket(1, time.Hour))
		var tr testbed.Traffic
		tr.Offer(t, open, 1, 50_000, time.Second)
		passes(t, 100, "k", shut)
		expect.Between(t, "calls for 50,000 decisions", node.Calls(), 1, 100)

		for r, allowed := range map[*allot.Rule]bool{open: true, shut: false} {
			expect.Equal(t, "allocations", testing.AllocsPerRun(100, func() {
				if d, _ := r.Allow(ctx, "k"); d.Allowed != allowed || d.Source != allot.FromMemory {
					t.Errorf("got %+v", d)
				}
			}), 0)
		}
	})
}

func TestCallersShareRoundTrips(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(1e6, time.Second))
		together := func(key func(int) string) (calls, trips int64) {
			calls, trips = node.Calls(), node.Trips()
			var callers sync.WaitGroup
			for i := range 200 {
				callers.Go(func() { expect.Equal(t, "allowed", take(t, r, key(i), 1).Allowed, true) })
			}
			callers.Wait()
			return node.Calls() - calls, node.Trips() - trips
		}
		node.Delay(ms)
		_, trips := together(strconv.Itoa)
		expect.Between(t, "round trips for cold keys", trips, 1, 4)
		heat(t, r)
		calls, _ := together(func(int) string { return "k" })
		expect.Between(t, "calls for a dry lease", calls, 1, 4)
	})
}

func TestOutagesAreBounded(t *testing.T) {
	for name, cut := range map[string]func(*testbed.Wire){"frozen": (*testbed.Wire).Freeze, "refused": (*testbed.Wire).Refuse} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(4)
				rules := testbed.Rules(nodes, "r", allot.TokenBucket(1000, time.Second))
				var before, during, returning, after testbed.Traffic
				before.OfferAll(t, rules, 750, 2*time.Second)
				for _, n := range nodes {
					cut(n.Wire)
				}
				during.OfferAll(t, rules, 750, 5*time.Second)
				for _, n := range nodes {
					n.Heal()
				}
				returning.OfferAll(t, rules, 750, 3*time.Second)
				after.OfferAll(t, rules, 750, time.Second)

				expect.Between(t, "slowest call", during.Slowest, 0, 100*ms)
				expect.Between(t, "admitted in the outage", len(during.Admissions), 4500, 5100)
				expect.Between(t, "admitted while returning", len(returning.Admissions), 2700, 4000)
				expect.Equal(t, "fallbacks afterwards", after.Sources[allot.FromFallback], 0)
			})
		})
	}
}

func TestOutagePolicies(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		wire := b.Wire()
		wire.Refuse()
		node := b.NodeOn(wire, allot.WithFleetSize(4))
		limit := allot.TokenBucket(20, time.Hour)
		for policy, want := range map[allot.OutagePolicy]int{allot.LocalShare: 5, allot.FailClosed: 0, allot.FailOpen: 50} {
			r := node.MustRule(strconv.Itoa(int(policy)), limit, allot.OnOutage(policy))
			expect.Equal(t, "passed", passes(t, 50, "k", r), want)
			d := take(t, r, "k", 1)
			expect.Equal(t, "source", d.Source, allot.FromFallback)
			expect.Equal(t, "unavailable", d.Reason == allot.Unavailable, policy == allot.FailClosed)
			expect.Equal(t, "reason for a cost of 21", take(t, r, "k", 21).Reason, allot.TooLarge)
		}
	})
}

func TestFallbackStartsFromWhatWasLeft(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(2)[0]
		r := node.MustRule("r", allot.TokenBucket(100, 24*time.Hour))
		take(t, r, "k", 80)
		time.Sleep(ms)
		for range 3 { // and flapping earns nothing
			node.Refuse()
			time.Sleep(2 * time.Second)
			passes(t, 15, "k", r)
			node.Heal()
			time.Sleep(3 * time.Second)
		}
		d := take(t, r, "k", 1)
		expect.Equal(t, "source", d.Source, allot.FromRedis)
		expect.Between(t, "left after three outages", d.Remaining, 1, 9)
	})
}

func TestNoWaitPastTheContext(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(100, time.Second))
		node.Freeze()
		short, cancel := context.WithTimeout(ctx, 10*ms)
		defer cancel()
		start := time.Now()
		if d, err := r.Allow(short, "k"); d.Allowed || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %+v, %v", d, err)
		}
		expect.Equal(t, "time taken", time.Since(start), 10*ms)
	})
}

func TestMemoryIsBounded(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1, allot.WithMaxKeys(100))[0]
		r := node.MustRule("r", allot.TokenBucket(5, time.Hour))
		node.Refuse()
		for i := range 5000 {
			passes(t, 6, strconv.Itoa(i), r)
		}
		for i := range 5000 {
			expect.Equal(t, "passed again", passes(t, 1, strconv.Itoa(i), r), 0)
		}
	})
}

func TestAnOutageIsFoundWhenNobodyWaitsItOut(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(100, time.Second), allot.Overdraft(1))
		node.Freeze()
		expect.Equal(t, "source at first", take(t, r, "k", 1).Source, allot.FromMemory)
		time.Sleep(101 * ms)
		expect.Equal(t, "source after the timeout", take(t, r, "k", 1).Source, allot.FromFallback)
	})
}

func TestACallThatTimesOutIsChargedOnce(t *testing.T) {
	eachKind(t, testbed.Mini, 100, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Fleet(1)[0]
		r, want := node.MustRule("r", limit), int64(90)
		take(t, r, "k", 10)
		time.Sleep(time.Hour / 4) // and what Redis said is kept for as long as it holds
		node.Freeze()
		if d := take(t, r, "k", 10); d.Allowed {
			want -= 10
			expect.Equal(t, "left in the outage", d.Remaining, want)
		}
		node.Heal()
		time.Sleep(3 * time.Second)
		expect.Equal(t, "left", left(t, r, "k"), want)
	})
}
