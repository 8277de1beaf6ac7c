package allot_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func allowAll(t *testing.T, node *testbed.Node, checks ...allot.Check) allot.Decision {
	t.Helper()
	d, err := node.AllowAll(ctx, checks...)
	if err != nil {
		t.Error(err)
	}
	return d
}

func reserve(t *testing.T, node *testbed.Node, checks ...allot.Check) *allot.Reservation {
	t.Helper()
	reservation, d, err := node.Reserve(ctx, checks...)
	if !d.Allowed {
		t.Fatalf("got %+v, %v", d, err)
	}
	return reservation
}

func TestOneRuleDoesNotChargeAnother(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		group, route := node.MustRule("group", limit), node.MustRule("route", allot.TokenBucket(3, time.Hour))
		for i := range 5 {
			d := allowAll(t, node, allot.Check{Rule: group}, allot.Check{Rule: route})
			expect.Equal(t, "allowed", d.Allowed, i < 3)
			expect.Equal(t, "rule", d.Rule, route)
		}
		expect.Equal(t, "left in the group", passes(t, 10, "", group), 7)
	})
}

func TestADenialLeavesNoValueOrSlot(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		gate := node.MustRule("gate", allot.TokenBucket(1, time.Hour))
		for i, limit := range []allot.Limit{allot.Distinct(5, long), allot.Distinct(5, long).Approximate(), allot.Concurrency(5)} {
			key := strconv.Itoa(i)
			r := node.MustRule(key, limit)
			for _, value := range []string{"first", "first", "second"} {
				_, _, err := node.Reserve(ctx, allot.Check{Rule: r, Value: value}, allot.Check{Rule: gate, Key: key})
				expect.NoError(t, err)
				expect.Equal(t, limit.String()+": left", left(t, r, ""), 4)
			}
		}
	})
}

func TestTheLongestWaitSpeaks(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		minute := allot.Check{Rule: node.MustRule("minute", allot.FixedWindow(5, time.Minute))}
		year := allot.Check{Rule: node.MustRule("year", allot.FixedWindow(100_000, 365*24*time.Hour))}
		hour := allot.Check{Rule: node.MustRule("hour", allot.FixedWindow(5, time.Hour))}
		for range 5 {
			allowAll(t, node, year, minute, hour)
		}
		expect.Equal(t, "wait for all three", allowAll(t, node, minute, hour, year).RetryAfter, time.Hour)
		expect.Equal(t, "wait without the hour", allowAll(t, node, year, minute).RetryAfter, time.Minute)
		expect.Equal(t, "no checks", allowAll(t, node).Allowed, true)
	})
}

func TestAllowAllRoundTrips(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		checks := make([]allot.Check, 3)
		for i := range checks {
			checks[i] = allot.Check{Rule: node.MustRule(strconv.Itoa(i), allot.TokenBucket(1e6, time.Second)), Key: "k"}
		}
		timed := func(checks ...allot.Check) (allot.Source, time.Duration) {
			start := time.Now()
			return allowAll(t, node, checks...).Source, time.Since(start)
		}
		allowAll(t, node, checks...)
		time.Sleep(ms)
		node.Delay(10 * ms)
		_, took := timed(checks...)
		expect.Between(t, "time when cold", took, 10*ms, 29*ms) // a new connection takes a round trip too

		node.Delay(0)
		for range 1000 {
			allowAll(t, node, checks...)
			time.Sleep(ms / 10)
		}
		source, _ := timed(checks...)
		expect.Equal(t, "source when hot", source, allot.FromMemory)
		expect.Equal(t, "allocations when hot", testing.AllocsPerRun(10, func() { _, _ = node.AllowAll(ctx, checks...) }), 0)

		node.Freeze()
		for i := range checks {
			checks[i].Key = "cold"
		}
		source, took = timed(checks...)
		expect.Equal(t, "source when frozen", source, allot.FromFallback)
		expect.Equal(t, "time when frozen", took, 100*ms)
	})
}

// Every rule must end up charged for just the requests that passed, whether its
// key was leased or not.
func TestAllOrNoneUnderContention(t *testing.T) {
	eachKind(t, testbed.Local|testbed.Real, 100_000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		nodes := b.Fleet(3)
		global, users := testbed.Rules(nodes, "global", limit), testbed.Rules(nodes, "user", allot.TokenBucket(3, time.Hour))
		var passed atomic.Int64
		var callers sync.WaitGroup
		for i := range 12 {
			callers.Go(func() {
				random, n := rand.New(rand.NewPCG(uint64(i), 0)), i%len(nodes)
				for range 200 {
					user := allot.Check{Rule: users[n], Key: strconv.Itoa(random.IntN(200))}
					if allowAll(t, nodes[n], allot.Check{Rule: global[n], N: 2}, user).Allowed {
						passed.Add(1)
					}
				}
			})
		}
		callers.Wait()
		expect.Between(t, "passed", passed.Load(), 590, 600)
		if b.Place == testbed.Real {
			for _, n := range nodes {
				n.Close()
			}
			global[0] = b.Node().MustRule("global", limit)
		}
		expect.Equal(t, "left", left(t, global[0], ""), 100_000-2*passed.Load())
	})
}

func TestSettleAndCancel(t *testing.T) {
	for _, hot := range []bool{false, true} {
		t.Run(fmt.Sprint("hot=", hot), func(t *testing.T) {
			eachKind(t, testbed.Virtual, 10_000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
				node := b.Node()
				r, want := node.MustRule("r", limit), int64(10_000)
				if hot {
					want -= int64(passes(t, 100, "k", r))
				}
				check := allot.Check{Rule: r, Key: "k", N: 10}
				ended, cancel := context.WithCancel(ctx)
				cancel()
				for _, actual := range []int64{4, 10, 0, 25} {
					reservation := reserve(t, node, check)
					expect.NoError(t, reservation.Settle(ended, r, actual))
					expect.NoError(t, reservation.Settle(ctx, r, 1))
					expect.NoError(t, reservation.Cancel(ctx))
					want -= actual
					expect.Equal(t, fmt.Sprint("left after settling at ", actual), left(t, r, "k"), want)
				}
				reservation := reserve(t, node, check)
				expect.NoError(t, reservation.Cancel(ended))
				expect.NoError(t, reservation.Cancel(ctx))
				expect.Equal(t, "left after a cancellation", left(t, r, "k"), want)

				expect.NoError(t, reserve(t, node, check).Settle(ctx, r, 1<<62))
				time.Sleep(time.Second)
				expect.Equal(t, "passed in debt", passes(t, 10, "k", r), 0)
			})
		})
	}
}

func TestGivingBackKeepsToItsPeriod(t *testing.T) {
	for _, limit := range []allot.Limit{allot.FixedWindow(10, time.Minute), allot.SlidingWindow(10, time.Minute)} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			node := b.Node()
			r := node.MustRule("r", limit)
			first, second := reserve(t, node, allot.Check{Rule: r, N: 5}), reserve(t, node, allot.Check{Rule: r, N: 5})
			time.Sleep(time.Minute)
			take(t, r, "", 6)
			expect.NoError(t, first.Cancel(ctx))
			expect.NoError(t, second.Settle(ctx, r, 2))
			expect.Equal(t, "left", left(t, r, ""), 4)
		})
	}
}

func TestCancelOutlastsAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		stock := node.MustRule("stock", allot.Quota(10, future))
		reserve(t, node, allot.Check{Rule: stock, N: 3})
		reservation := reserve(t, node, allot.Check{Rule: stock, N: 3})
		node.Refuse()
		time.Sleep(3 * time.Second)
		expect.NoError(t, reservation.Settle(ctx, stock, 1))
		node.Heal()
		time.Sleep(3 * time.Second)
		expect.NoError(t, reservation.Cancel(ctx))
		expect.Equal(t, "left", left(t, stock, ""), 6)
	})
}

func TestStockGrantedTooLateGoesBack(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		stock := node.MustRule("stock", allot.Quota(10, future))
		take(t, stock, "k", 1)
		node.Freeze()
		expect.Equal(t, "reason", take(t, stock, "k", 5).Reason, allot.Unavailable)
		time.Sleep(time.Second)
		node.Heal()
		time.Sleep(3 * time.Second)
		expect.Equal(t, "left", left(t, stock, "k"), 9)
	})
}

func TestBadChecks(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r, foreign := node.MustRule("r", allot.TokenBucket(5, time.Hour)), b.Node().MustRule("foreign", allot.Unlimited())
		for cause, checks := range map[string][]allot.Check{
			"no rule": {{Rule: r}, {}}, "another limiter": {{Rule: r}, {Rule: foreign}},
			"at least 1": {{Rule: r}, {Rule: r, N: -1}}, "more than 1000": make([]allot.Check, 1001),
		} {
			reservation, _, err := node.Reserve(ctx, checks...)
			names(t, err, cause)
			expect.NoError(t, reservation.Cancel(ctx))
		}
		names(t, reserve(t, node, allot.Check{Rule: r}).Settle(ctx, foreign, 1), "not in the reservation")
		expect.Equal(t, "left", left(t, r, ""), 4)
	})
}

// A refund that overtook the news of the usage would find nothing to take off.
func TestGivingBackAtOnce(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		node, limit := b.Node(), allot.TokenBucket(10, long)
		held, other := node.MustRule("held", limit), node.MustRule("other", limit)
		ahead := node.MustRule("ahead", limit, allot.Overdraft(5))
		for i := range 100 {
			key := strconv.Itoa(i)
			expect.NoError(t, reserve(t, node, allot.Check{Rule: held, Key: key}, allot.Check{Rule: other, Key: key}).Cancel(ctx))
			take(t, ahead, key, 2)
			take(t, ahead, key, 2)
			expect.NoError(t, ahead.Refund(ctx, key, 4))

			take(t, ahead, "blocked"+key, 1)
			expect.NoError(t, ahead.Block(ctx, "blocked"+key, time.Hour))
			expect.Equal(t, "reason", take(t, ahead, "blocked"+key, 1).Reason, allot.Blocked)
		}
		for i := range 100 {
			expect.Equal(t, "left after a hold", left(t, held, strconv.Itoa(i)), 10)
			expect.Equal(t, "left after an overdraft", left(t, ahead, strconv.Itoa(i)), 10)
		}
	})
}
