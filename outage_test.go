package allot_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// What is answered and charged around an outage.

func TestADistantRedisIsNoOutage(t *testing.T) {
	for _, distance := range []time.Duration{60 * ms, 80 * ms} {
		for name, keys := range map[string]int{"cold": 1e6, "hot": 1} {
			t.Run(fmt.Sprint(name, distance), func(t *testing.T) {
				testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
					wire := b.Wire()
					wire.Delay(distance)
					r := b.NodeOn(wire).MustRule("r", allot.TokenBucket(10_000, time.Second))
					time.Sleep(2 * time.Second)
					var fallbacks atomic.Int64
					var callers sync.WaitGroup
					for i := range 1500 {
						callers.Go(func() {
							if take(t, r, strconv.Itoa(i%keys), 1).Source == allot.FromFallback {
								fallbacks.Add(1)
							}
						})
						time.Sleep(2 * ms)
					}
					callers.Wait()
					expect.Between(t, "fallbacks", fallbacks.Load(), 0, 14)
				})
			})
		}
	}
}

func TestASpentShareMeansAShortWait(t *testing.T) {
	eachKind(t, testbed.Mini, 900, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Fleet(3)[0]
		r := node.MustRule("r", limit)
		take(t, r, "spent", 900)
		time.Sleep(ms)
		node.Refuse()
		passes(t, 400, "k", r)
		expect.Between(t, "wait", take(t, r, "k", 1).RetryAfter, time.Second, 3*time.Second)
		if limit.Kind() != allot.KindQuota {
			expect.Between(t, "wait for a key that Redis said is spent", take(t, r, "spent", 1).RetryAfter, time.Hour, allot.Never)
		}
	})
}

func TestAnOutageChargesOnlyTheLivePeriod(t *testing.T) {
	for _, limit := range []allot.Limit{allot.FixedWindow(900, time.Minute), allot.SlidingWindow(900, time.Minute)} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			nodes := b.Fleet(3)
			rules := testbed.Rules(nodes, "r", limit)
			nodes[0].Refuse()
			expect.Equal(t, "passed offline", passes(t, 400, "k", rules[0]), 300)
			take(t, rules[1], "k", 900)
			time.Sleep(30 * time.Second)
			nodes[0].Heal()
			time.Sleep(31 * time.Second)
			expect.Equal(t, limit.String()+": left in the next period", left(t, rules[1], "k"), 900)
		})
	}
}

func TestACutChargesOnlyWhatWasUsed(t *testing.T) {
	for name, cut := range map[string]func(*testbed.Wire){"frozen": (*testbed.Wire).Freeze, "refused": (*testbed.Wire).Refuse} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, testbed.Mini, 10_000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
				nodes := b.Fleet(2)
				rules := testbed.Rules(nodes, "r", limit)
				passed := passes(t, 300, "k", rules[0])
				cut(nodes[0].Wire)
				for range 4 {
					time.Sleep(time.Second / 2)
					passed += passes(t, 5, "k", rules[0], rules[1])
				}
				nodes[0].Heal()
				time.Sleep(5 * time.Second)
				expect.Equal(t, "left", left(t, rules[1], "k"), int64(10_000-passed))
			})
		})
	}
}

func TestALostReplyIsAccountedFor(t *testing.T) {
	eachKind(t, testbed.Mini, 1000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Fleet(1)[0]
		r, other := node.MustRule("r", limit), node.MustRule("other", limit)
		var used atomic.Int64
		for range 5 {
			reservation := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 7})
			node.ResetAfterNextCall()
			expect.NoError(t, reservation.Settle(ctx, r, 3))
			used.Add(3)
			time.Sleep(time.Second)

			node.ResetAfterNextCall()
			var buyers sync.WaitGroup
			for range 8 {
				buyers.Go(func() {
					if allowAll(t, node, allot.Check{Rule: r, Key: "k", N: 2}, allot.Check{Rule: other}).Allowed {
						used.Add(2)
					}
				})
			}
			buyers.Wait()
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Second)
		expect.Equal(t, "left", left(t, r, "k"), 1000-used.Load())
	})
}

func TestABusyNodeRepaysASplitKey(t *testing.T) {
	eachShardedKind(t, 600, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		nodes := b.Fleet(2)
		split, other := nodes[0].MustRule("r", limit, allot.NoLease(), allot.Shards(3)), nodes[1].MustRule("r", limit, allot.NoLease())
		passed := passes(t, 1, "k", split)
		nodes[1].Refuse()
		passed += passes(t, 400, "k", other)
		nodes[1].Heal()
		for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(ms) {
			passed += passes(t, 1, "k", other)
		}
		expect.Between(t, "passed", passed+passes(t, 600, "k", split), 590, 600)
	})
}

func TestAFullConcurrencyKeyStaysFullInAnOutage(t *testing.T) {
	for _, slots := range []int64{1, 3} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			nodes := b.Fleet(4)
			rules := testbed.Rules(nodes, "r", allot.Concurrency(slots))
			var release func()
			for range slots {
				release = acquire(t, rules[0], true)
			}
			if slots > 1 { // a limit of 1 needs no news
				acquire(t, rules[1], false)
			}
			time.Sleep(ms)
			for _, n := range nodes {
				n.Freeze()
			}
			for range 3 {
				acquire(t, rules[0], false)
				acquire(t, rules[1], false)
				time.Sleep(4 * time.Second)
			}
			release()
		})
	}
}

func TestGivingBackInAnOutageCancelsTheDebt(t *testing.T) {
	for name, giveBack := range map[string]func(*allot.Rule) error{
		"refund": func(r *allot.Rule) error { return r.Refund(ctx, "k", 1) },
		"reset": func(r *allot.Rule) error {
			if err := r.Reset(ctx, "k"); !errors.Is(err, allot.ErrUnavailable) { // Redis's own count is not reset
				return fmt.Errorf("Reset returns %w", err)
			}
			return nil
		},
	} {
		for kind, limit := range periodicKinds(3, long) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				node := b.Fleet(2)[0]
				r := node.MustRule("r", limit)
				node.Refuse()
				for range 12 {
					expect.Equal(t, kind+": passed before a "+name, passes(t, 1, "k", r), 1)
					expect.NoError(t, giveBack(r))
				}
				node.Heal()
				time.Sleep(3 * time.Second)
				expect.Equal(t, kind+": left", left(t, r, "k"), 3)
			})
		}
	}
}

func TestABlockHoldsInAnOutageOnTheNodeThatSetIt(t *testing.T) {
	for _, n := range []int64{10, 1000} {
		for name, limit := range periodicKinds(n, time.Second) {
			for _, gap := range []time.Duration{50 * ms, 4 * time.Second} {
				testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
					node := b.Fleet(1)[0]
					r := node.MustRule("r", limit)
					passes(t, 60, "k", r)
					time.Sleep(ms)
					expect.NoError(t, r.Block(ctx, "k", time.Hour))
					time.Sleep(gap)
					node.Refuse()
					for range 3 {
						time.Sleep(1500 * ms)
						expect.Equal(t, fmt.Sprint(name, " of ", n, " after ", gap), take(t, r, "k", 1).Reason, allot.Blocked)
					}
				})
			}
		}
	}
}

func TestAnOutageBringsBackNothingThatRedisHasCleared(t *testing.T) {
	for name, limit := range periodicKinds(900, long) {
		for _, earlierOutage := range []bool{false, true} {
			t.Run(fmt.Sprint(name, earlierOutage), func(t *testing.T) {
				testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
					nodes := b.Fleet(2)
					rules := testbed.Rules(nodes, "r", limit)
					take(t, rules[0], "spent", 900)
					expect.NoError(t, rules[0].Block(ctx, "blocked", time.Hour))
					time.Sleep(ms)
					if earlierOutage {
						nodes[0].Refuse()
						expect.Equal(t, "passed", passes(t, 1, "spent", rules[0])+passes(t, 1, "blocked", rules[0]), 0)
						nodes[0].Heal()
					}
					for _, key := range []string{"spent", "blocked"} {
						expect.NoError(t, rules[1].Reset(ctx, key))
						time.Sleep(3 * time.Second)
						expect.Equal(t, key+" passes once it is reset", passes(t, 1, key, rules[0]), 1)
					}
					time.Sleep(ms)
					nodes[0].Refuse()
					for _, key := range []string{"spent", "blocked"} {
						expect.Equal(t, key+" passes in an outage", passes(t, 10, key, rules[0]), 10)
					}
				})
			})
		}
	}
}

func TestALookAtASplitKeyKeepsToTheTimeout(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(3, allot.WithTimeout(100*ms))
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(10_000, time.Minute), allot.Shards(4))
		take(t, rules[0], "k", 1)
		for i, look := range []func(*allot.Rule){func(r *allot.Rule) { left(t, r, "k") }, func(r *allot.Rule) { take(t, r, "k", 20_000) }} {
			nodes[i+1].Delay(45 * ms)
			began := time.Now()
			look(rules[i+1])
			expect.Between(t, "time", time.Since(began), 0, 101*ms)
		}
	})
}

func TestACorrectionGoesOnWhenItsCallerLeaves(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1, allot.WithTimeout(2*time.Second))[0]
		r := node.MustRule("r", allot.Quota(10, future))
		reservation := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 4})
		node.Delay(300 * ms)
		soon, cancel := context.WithTimeout(ctx, 20*ms)
		defer cancel()
		began := time.Now()
		expect.NoError(t, reservation.Cancel(soon))
		expect.Equal(t, "time", time.Since(began), 20*ms)
		time.Sleep(time.Second)
		expect.Equal(t, "left", left(t, r, "k"), 10)
	})
}

func TestCancelsInAnOutageDoNotPileUpItsDebt(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(10, time.Second))
		var held []*allot.Reservation
		for range 10 {
			reservation, _, err := node.Reserve(ctx, allot.Check{Rule: r, Key: "k"})
			expect.NoError(t, err)
			held = append(held, reservation)
		}
		node.Refuse()
		for _, reservation := range held {
			time.Sleep(time.Second)
			expect.Equal(t, "passed", passes(t, 10, "k", r), 10)
			expect.NoError(t, reservation.Cancel(ctx))
		}
		node.Heal()
		time.Sleep(3 * time.Second)
		d := take(t, r, "k", 10)
		expect.Equal(t, "allowed by Redis", d.Allowed && d.Source == allot.FromRedis, true)
	})
}
