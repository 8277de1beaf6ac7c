package allot_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// Promise 2: a refusal is true, and so are RetryAfter, Remaining and stored usage.

// periodicKinds returns a limit of n per period, of each kind that refills by a period.
func periodicKinds(n int64, per time.Duration) map[string]allot.Limit {
	return map[string]allot.Limit{
		"bucket": allot.TokenBucket(n, per), "window": allot.FixedWindow(n, per), "sliding": allot.SlidingWindow(n, per),
	}
}

func TestARushWithinTheLimitIsNeverRefused(t *testing.T) {
	limits := tokenKinds(2000)
	limits["bucket of a minute"], limits["sliding minute"] = allot.TokenBucket(2000, time.Minute), allot.SlidingWindow(2000, time.Minute)
	limits["bucket of a second"], limits["sliding second"] = allot.TokenBucket(2000, time.Second), allot.SlidingWindow(2000, time.Second)
	for name, limit := range limits {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
				r := b.Node().MustRule("r", limit)
				for _, each := range []int{50, 100} {
					var passed atomic.Int64
					var callers sync.WaitGroup
					for range 20 {
						callers.Go(func() { passed.Add(int64(passes(t, each, strconv.Itoa(each), r))) })
					}
					callers.Wait()
					expect.Equal(t, "passed", passed.Load(), int64(20*each))
				}
			})
		})
	}
}

func TestAWaitThatLeasesCauseIsShort(t *testing.T) {
	eachKind(t, testbed.Mini, 1000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules(b.Fleet(7), "r", limit)
		for i := range 1000 {
			r := rules[i/100%len(rules)]
			if d := take(t, r, "k", 1); !d.Allowed {
				expect.Between(t, "wait", d.RetryAfter, 1, 2*time.Second)
				time.Sleep(min(d.RetryAfter, 2*time.Second))
				expect.Equal(t, fmt.Sprint("request ", i, " passes after its wait"), take(t, r, "k", 1).Allowed, true)
			}
			time.Sleep(ms / 10)
		}
	})
}

// A limiter counts in whole microseconds, but starts and is called between them.
func TestRetryAfterIsEnoughAtAnyNanosecond(t *testing.T) {
	const per = 15 * time.Millisecond
	for _, limit := range []allot.Limit{allot.TokenBucket(1, per), allot.FixedWindow(1, per), allot.SlidingWindow(1, per), allot.Cooldown(per)} {
		for _, start := range []time.Duration{0, 1, 400, 999} {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(start)
				lim, _ := allot.NewLocal()
				defer lim.Close()
				r, _ := lim.Rule("r", limit)
				take(t, r, "k", 1)
				for range 1000 {
					time.Sleep(time.Nanosecond)
					refusal, _ := r.Allow(ctx, "k")
					time.Sleep(refusal.RetryAfter)
					if d, _ := r.Allow(ctx, "k"); !d.Allowed && !refusal.Allowed {
						t.Fatalf("%v, started at %v, still refuses after %v: %+v", limit, start, refusal.RetryAfter, d)
					}
					time.Sleep(333 * time.Nanosecond)
				}
			})
		}
	}
}

func TestALoweredLimitLocksNobodyOut(t *testing.T) {
	loose, tight := allot.TokenBucket(10_000, time.Minute), allot.TokenBucket(10, time.Minute)
	for name, opts := range map[string][]allot.RuleOption{"plain": nil, "shards": {allot.Shards(3)}, "overdraft": {allot.Overdraft(100)}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				r := b.Node().MustRule("r", loose, opts...)
				for range 100 {
					take(t, r, "k", 100)
					time.Sleep(ms / 10)
				}
				time.Sleep(time.Second)
				lowered := r.With(tight)
				expect.Between(t, "wait", take(t, lowered, "k", 1).RetryAfter, 50*time.Second, 66*time.Second)
				for range 30 {
					time.Sleep(time.Second)
					expect.Equal(t, "passed under the tight limit", passes(t, 1, "k", lowered), 0)
				}
				expect.Between(t, "left under the loose limit", left(t, r, "k"), 5100, 5400)

				expect.NoError(t, r.SetLimit(tight))
				time.Sleep(take(t, r, "k", 1).RetryAfter)
				expect.Equal(t, "passed after the wait", passes(t, 1, "k", r), 1)
				if name == "overdraft" {
					return
				}
				passed := 0
				for range 600 {
					time.Sleep(100 * ms)
					passed += passes(t, 1, "k", r)
				}
				expect.Between(t, "passed in the next minute", passed, 9, 19)
			})
		})
	}
}

func TestWhatIsLeftOverFromALooserLimitRefillsNothing(t *testing.T) {
	loose, tight := allot.TokenBucket(5000, time.Second), allot.TokenBucket(500, time.Hour)
	for name, c := range map[string]struct {
		calls    int
		setLimit bool
	}{"a lease, With": {100, false}, "a lease, SetLimit": {100, true}, "a reservation": {0, true}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				node := b.Node()
				r := node.MustRule("r", loose)
				reservation := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 2})
				for range c.calls {
					take(t, r, "k", 1)
					time.Sleep(5 * ms)
				}
				lowered := r.With(tight)
				if c.setLimit {
					expect.NoError(t, r.SetLimit(tight))
				}
				passed := 0
				for second := range 8 {
					passed += passes(t, 800, "k", lowered)
					time.Sleep(time.Second)
					if second == 4 {
						expect.NoError(t, reservation.Settle(ctx, r, 3))
					}
				}
				expect.Between(t, "passed", passed, 400, 502)
			})
		})
	}
}

func TestADebtIsPaidUnderTheLimitThatAdmittedIt(t *testing.T) {
	for name, opts := range map[string][]allot.RuleOption{"outage": nil, "overdraft": {allot.Overdraft(5000)}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				node := b.Fleet(1)[0]
				r := node.MustRule("r", allot.TokenBucket(10_000, time.Minute), opts...)
				if opts == nil {
					node.Refuse()
				}
				expect.Equal(t, "allowed", take(t, r, "k", 4000).Allowed, true)
				expect.NoError(t, r.SetLimit(allot.TokenBucket(10, time.Minute)))
				take(t, r, "k", 1)
				node.Heal()
				time.Sleep(3 * time.Second)
				expect.Between(t, "wait", take(t, r, "k", 1).RetryAfter, 15*time.Second, 30*time.Second)
			})
		})
	}
}

func TestALateSettleIsCharged(t *testing.T) {
	for name, limit := range periodicKinds(1000, time.Second) {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				node := b.Node()
				r := node.MustRule("r", limit)
				reservation := reserve(t, node, allot.Check{Rule: r, Key: "once", N: 100})
				time.Sleep(1100 * ms)
				expect.NoError(t, reservation.Settle(ctx, r, 500))
				expect.Equal(t, "left", left(t, r, "once"), 600)

				used := 0
				var settlers sync.WaitGroup
				for range 3000 {
					if reservation, d, _ := node.Reserve(ctx, allot.Check{Rule: r, N: 100}); d.Allowed {
						used += 500
						settlers.Go(func() {
							time.Sleep(1100 * ms)
							expect.NoError(t, reservation.Settle(ctx, r, 500))
						})
					}
					time.Sleep(10 * ms)
				}
				settlers.Wait()
				expect.Between(t, "tokens used in 30 s", used, 25_000, 45_000)
			})
		})
	}
}

func TestARefundReturnsOnlyWhatHasNotComeBack(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.TokenBucket(1000, time.Second))
		var reservations []*allot.Reservation
		for range 5 {
			reservations = append(reservations, reserve(t, node, allot.Check{Rule: r, Key: "k", N: 1000}))
			time.Sleep(time.Second)
		}
		take(t, r, "k", 1000)
		for _, reservation := range reservations {
			expect.NoError(t, reservation.Settle(ctx, r, 10))
			expect.Equal(t, "left after the bucket refilled", left(t, r, "k"), 0)
		}

		half := reserve(t, node, allot.Check{Rule: r, Key: "half", N: 1000})
		time.Sleep(400 * ms)
		take(t, r, "half", 400)
		expect.NoError(t, half.Cancel(ctx))
		expect.Equal(t, "left after 400 had come back", left(t, r, "half"), 600)

		// A bucket that others keep nearly empty has not had these tokens back.
		take(t, r, "busy", 800)
		busy := reserve(t, node, allot.Check{Rule: r, Key: "busy", N: 200})
		for range 20 {
			time.Sleep(100 * ms)
			take(t, r, "busy", 100)
		}
		expect.NoError(t, busy.Cancel(ctx))
		expect.Equal(t, "left in a busy bucket", left(t, r, "busy"), 200)
	})
}

func TestAResetVoidsEarlierReservations(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		before := reserve(t, node, allot.Check{Rule: r, Key: "k"})
		expect.NoError(t, r.Reset(ctx, "k"))
		after := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 2})
		expect.Equal(t, "passed", passes(t, 20, "k", r), 8)
		expect.NoError(t, before.Cancel(ctx))
		expect.Equal(t, "passed after the earlier one is cancelled", passes(t, 20, "k", r), 0)
		expect.NoError(t, after.Cancel(ctx))
		expect.Equal(t, "passed after the later one is", passes(t, 20, "k", r), 2)
	})
}

func TestARaceForTheLastUnitIsNotLostByBoth(t *testing.T) {
	eachKind(t, testbed.Local|testbed.Real, 1, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		nodes := b.Fleet(2)
		stock, perBuyer := testbed.Rules(nodes, "stock", limit), testbed.Rules(nodes, "cap", allot.Quota(1, future))
		last := len(nodes) - 1
		for i := range 200 {
			sku := strconv.Itoa(i)
			take(t, perBuyer[last], "capped"+sku, 1)
			var race sync.WaitGroup
			race.Go(func() {
				allowAll(t, nodes[0], allot.Check{Rule: stock[0], Key: sku}, allot.Check{Rule: perBuyer[0], Key: "capped" + sku})
			})
			d := allowAll(t, nodes[last], allot.Check{Rule: stock[last], Key: sku}, allot.Check{Rule: perBuyer[last], Key: "fresh" + sku})
			race.Wait()
			expect.Between(t, "the fresh buyer's wait", d.RetryAfter, 0, 2*time.Second)
		}
	})
}

func TestCancelledWaitersLeaveTheKeyFree(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(3), "r", allot.LeakyBucket(3600, time.Hour))
		impatient, cancel := context.WithCancel(ctx)
		var c crowd
		for i := range 300 {
			c.join(impatient, rules[i%len(rules)], i)
			time.Sleep(ms)
		}
		cancel()
		c.Wait()
		time.Sleep(2 * time.Second)
		expect.Equal(t, "passed", passes(t, 1, "k", rules[0]), 1)
	})
}

func TestALargeWaiterIsServedUnderOverload(t *testing.T) {
	for name, limit := range periodicKinds(100, time.Second) {
		for _, c := range []struct {
			cost int64
			opts []allot.RuleOption
		}{{10, nil}, {100, nil}, {50, []allot.RuleOption{allot.Overdraft(2)}}} {
			t.Run(fmt.Sprint(name, c.cost), func(t *testing.T) {
				testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
					rules := testbed.Rules(b.Fleet(2), "r", limit, c.opts...)
					var tr testbed.Traffic
					var load sync.WaitGroup
					load.Go(func() { tr.OfferAll(t, rules, 200/float64(len(rules)), 8*time.Second) })
					time.Sleep(3700 * ms)
					soon, cancel := context.WithTimeout(ctx, 3*time.Second)
					defer cancel()
					expect.Equal(t, "error", rules[0].WaitN(soon, "k", c.cost), nil)
					load.Wait()
				})
			})
		}
	}
}

func TestWaitersKeepTheirOrderThroughARaise(t *testing.T) {
	for _, limit := range []allot.Limit{allot.TokenBucket(5, time.Second), allot.LeakyBucket(5, time.Second)} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			r := b.Node().MustRule("r", limit)
			passes(t, 5, "k", r)
			var c crowd
			for i := range 6 {
				if i == 3 {
					expect.NoError(t, r.SetLimit(limit.WithCount(20)))
				}
				c.join(ctx, r, i)
				synctest.Wait()
			}
			c.Wait()
			expect.Equal(t, fmt.Sprint(limit, ": ", c.order, " is in order"), len(c.order) == 6 && slices.IsSorted(c.order), true)
		})
	}
}

func TestAMillionKeysEachGetTheirFirstRequest(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		before, node := testbed.Heap(), b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(1, time.Hour))
		node.Refuse()
		for round, want := range [][2]int{{999_000, 1_000_000}, {0, 0}} {
			passed := 0
			for i := range 1_000_000 {
				passed += passes(t, 1, strconv.Itoa(i), r)
			}
			expect.Between(t, fmt.Sprint("passed in round ", round), passed, want[0], want[1])
		}
		expect.Between(t, "bytes of heap", testbed.Heap()-before, 0, 64_000_000)
		runtime.KeepAlive(r)
	})
}

func TestACostAboveTheBurstTellsWhatIsLeft(t *testing.T) {
	eachKind(t, testbed.Virtual, 1000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		for key, calls := range map[string]int{"cold": 3, "hot": 100} {
			passes(t, calls, key, r)
			want, err := r.Peek(ctx, key)
			expect.NoError(t, err)
			for _, d := range []allot.Decision{take(t, r, key, 1001), allowAll(t, node, allot.Check{Rule: r, Key: key, N: 1001})} {
				expect.Equal(t, "reason", d.Reason, allot.TooLarge)
				expect.Equal(t, "wait", d.RetryAfter, allot.Never)
				expect.Equal(t, "remaining", d.Remaining, int64(1000-calls))
				expect.Between(t, "reset", d.ResetAfter, want.ResetAfter/2, want.ResetAfter)
			}
		}
	})
}

func TestCostsOnOneKeyThatAddUpToMoreThanTheBurstAreTooLarge(t *testing.T) {
	eachKind(t, testbed.Virtual, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		d := allowAll(t, node, allot.Check{Rule: r, Key: "k", N: 6}, allot.Check{Rule: r, Key: "other", N: 6}, allot.Check{Rule: r, Key: "k", N: 5})
		expect.Equal(t, "reason", d.Reason, allot.TooLarge)
		expect.Equal(t, "wait", d.RetryAfter, allot.Never)
		expect.Equal(t, "remaining", d.Remaining, 10)
		d = allowAll(t, node, allot.Check{Rule: r, Key: "k", N: 6}, allot.Check{Rule: r, Key: "other", N: 6}, allot.Check{Rule: r, Key: "k", N: 4})
		expect.Equal(t, "costs that fit are allowed", d.Allowed, true)
	})
}

func TestWaitsThatPassAreNotCountedAsDenials(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.TokenBucket(1000, time.Second).WithBurst(200))
		expect.Equal(t, "passed at first", passes(t, 50, "k", r), 50)
		for range 1000 {
			expect.NoError(t, r.Wait(ctx, "k"))
			time.Sleep(ms / 2)
		}
		stats := node.Stats().Rules[0]
		expect.Equal(t, "allowed", stats.Allowed, 1050)
		expect.Equal(t, "denied", stats.Denied, 0)
	})
}

func TestWaitUsesTheOverdraft(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(10, time.Second), allot.Overdraft(3))
		node.Delay(20 * ms)
		start := time.Now()
		expect.NoError(t, r.Wait(ctx, "k"))
		expect.Equal(t, "time taken", time.Since(start), 0)
	})
}

func TestASlotIsFreedByAResetOrWithItsReservation(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.Concurrency(1))
		kept, reset := reserve(t, node, allot.Check{Rule: r, Key: "kept"}), reserve(t, node, allot.Check{Rule: r, Key: "reset"})
		reserve(t, node, allot.Check{Rule: r, Key: "dropped"})
		expect.NoError(t, r.Reset(ctx, "reset"))
		runtime.GC()
		for range 3 {
			time.Sleep(3 * time.Second)
			for key, free := range map[string]int64{"kept": 0, "reset": 1, "dropped": 1} {
				expect.Equal(t, "free slots of "+key, left(t, r, key), free)
			}
		}
		runtime.KeepAlive([]*allot.Reservation{kept, reset})
	})
}

// Concurrent takes of one key share a step in Redis. Each must get the answer that it would alone.
func TestACrowdAtOneExactKeyIsAnsweredOneByOne(t *testing.T) {
	eachKind(t, testbed.Shared, 300, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit, allot.NoLease())
		node.Delay(5 * ms)
		decisions := make([]allot.Decision, 200)
		var crowd sync.WaitGroup
		for i := range decisions {
			crowd.Go(func() { decisions[i] = take(t, r, "k", 2) })
		}
		crowd.Wait()
		remainders := map[int64]bool{}
		for _, d := range decisions {
			expect.Equal(t, "it has a wait", d.RetryAfter > 0, !d.Allowed)
			if d.Allowed {
				remainders[d.Remaining] = true
			}
		}
		expect.Equal(t, "different remainders", len(remainders), 150)
		expect.Equal(t, "left", left(t, r, "k"), 0)
		expect.Between(t, "requests to Redis", node.Calls(), 1, 100)
	})
}
