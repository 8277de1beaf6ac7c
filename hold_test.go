package allot_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func holdOf(t *testing.T, n *testbed.Node, id string, ttl time.Duration, checks ...allot.Check) allot.Decision {
	t.Helper()
	d, err := n.Hold(ctx, id, ttl, checks...)
	if err != nil {
		t.Errorf("holding %s: %v", id, err)
	}
	return d
}

func units(r *allot.Rule, n int64) allot.Check { return allot.Check{Rule: r, Key: "k", N: n} }

// shop is a place to sell in.
type shop struct {
	*testbed.Bed
	inSteps bool // whether its holds are made step by step, as on a cluster
}

// eachWay runs a test in each of the places, and on Redis with both ways of making a hold.
func eachWay(t *testing.T, places testbed.Place, test func(*testing.T, shop)) {
	t.Run("at once", func(t *testing.T) {
		testbed.Run(t, places&testbed.Shared, func(t *testing.T, b *testbed.Bed) { test(t, shop{b, false}) })
	})
	t.Run("in steps", func(t *testing.T) {
		testbed.Run(t, places, func(t *testing.T, b *testbed.Bed) { test(t, shop{b, true}) })
	})
}

// till is a node of a shop, with its rules.
type till struct {
	*testbed.Node
	stock, perUser *allot.Rule
	extra          []allot.Check
}

func (b shop) till(n *testbed.Node, stock, perUser int64) till {
	s := till{Node: n, stock: n.MustRule("stock", allot.Quota(stock, future)), perUser: n.MustRule("user", allot.Quota(perUser, future))}
	if b.inSteps { // a check without a record cannot be tied to the others
		s.extra = []allot.Check{{Rule: n.MustRule("free", allot.Unlimited())}}
	}
	return s
}

func (b shop) tills(stock, perUser int64) (tills []till) {
	for _, n := range b.Fleet(3) {
		tills = append(tills, b.till(n, stock, perUser))
	}
	return tills
}

func (s till) order(user string) []allot.Check {
	return append([]allot.Check{{Rule: s.stock, Key: "k"}, {Rule: s.perUser, Key: user}}, s.extra...)
}

func TestAnIDTakesOnce(t *testing.T) {
	eachWay(t, testbed.Everywhere, func(t *testing.T, b shop) {
		tills := b.tills(10, 1)
		together := func(id string) (answers map[allot.Decision]int) {
			var all sync.WaitGroup
			var mu sync.Mutex
			answers = map[allot.Decision]int{}
			for i := range 30 {
				all.Go(func() {
					s := tills[i%len(tills)]
					d := holdOf(t, s.Node, id, time.Hour, s.order("ann")...)
					expect.Equal(t, "the rule", d.Rule, s.perUser)
					d.Rule = nil
					mu.Lock()
					defer mu.Unlock()
					answers[d]++
				})
			}
			all.Wait()
			return answers
		}
		answers := together("first")
		for d, n := range answers {
			if !d.Allowed || n != 30 {
				t.Errorf("%d of 30 got %+v", n, d)
			}
		}
		for d := range together("second") {
			expect.Equal(t, "the reason of a second order", d.Reason, allot.Exhausted)
		}
		expect.Equal(t, "left", left(t, tills[0].stock, "k"), 9)
	})
}

func TestAnyNodeEndsAHoldOnce(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		nodes := b.Fleet(2)
		holder, other := nodes[0], nodes[len(nodes)-1] // which does not have the rule
		r := holder.MustRule("stock", limit)
		first := holdOf(t, holder, "kept", time.Hour, units(r, 3))
		holdOf(t, holder, "freed", time.Hour, units(r, 2), units(r, 2))
		expect.Equal(t, "left while held", left(t, r, "k"), 3)

		for range 2 {
			expect.NoError(t, other.Commit(ctx, "kept"))
			expect.NoError(t, other.Release(ctx, "freed"))
			expect.ErrorIs(t, other.Release(ctx, "kept"), allot.ErrNoHold)
			expect.ErrorIs(t, other.Commit(ctx, "freed"), allot.ErrNoHold)
			expect.Equal(t, "a repeat", holdOf(t, holder, "kept", time.Hour, units(r, 3)), first)
			holdOf(t, holder, "freed", time.Hour, units(r, 2), units(r, 2))
			expect.Equal(t, "left", left(t, r, "k"), 7)
		}
		expect.ErrorIs(t, other.Commit(ctx, "unknown"), allot.ErrNoHold)
		expect.NoError(t, other.Release(ctx, "unknown"))
		expect.Equal(t, "an id that was only released", holdOf(t, holder, "unknown", time.Hour, units(r, 7)).Allowed, true)
	})
}

func TestAnAbandonedHoldIsOnSaleAgain(t *testing.T) {
	eachKind(t, testbed.Virtual, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		holder := b.Node()
		r := holder.MustRule("stock", limit)
		for _, id := range []string{"a", "b", "c"} {
			holdOf(t, holder, id, time.Minute, units(r, 3))
		}
		expect.NoError(t, holder.Commit(ctx, "c"))
		if b.Place != testbed.Local {
			holder.Refuse()
			holder = b.Node(allot.Transient())
			r = holder.MustRule("stock", limit)
		}
		time.Sleep(time.Minute - 30*ms)
		expect.Between(t, "the wait while they are held", take(t, r, "k", 7).RetryAfter, ms, time.Second)
		time.Sleep(30 * ms)
		expect.Equal(t, "at the ttl", take(t, r, "k", 7).Allowed, true)
		expect.Equal(t, "left", left(t, r, "k"), 0)
		expect.ErrorIs(t, holder.Commit(ctx, "a"), allot.ErrNoHold)
	})
}

func TestPeekAndWaitersSeeAHoldEnd(t *testing.T) {
	eachWay(t, testbed.Everywhere, func(t *testing.T, b shop) {
		tills := b.tills(2, 1)
		holder, other := tills[0], tills[len(tills)-1]
		holdOf(t, holder.Node, "a", 100*ms, holder.order("ann")...)
		holdOf(t, holder.Node, "b", 400*ms, holder.order("bob")...)
		time.Sleep(120 * ms)
		if b.Place != testbed.Local {
			holder.Close()
		}
		expect.Equal(t, "ann's cap", left(t, other.perUser, "ann"), 1)
		if b.Place != testbed.Real { // where the second may have ended too
			expect.Equal(t, "the stock's usage", must(other.Usage(ctx, units(other.stock, 1)))[0].Used, 1)
		}
		expect.NoError(t, other.stock.WaitN(ctx, "k", 2))
		expect.Equal(t, "the wait once nothing is held", take(t, other.stock, "k", 1).RetryAfter, allot.Never)
	})
}

func TestADeniedHoldTakesNothingAndMayTryAgain(t *testing.T) {
	eachWay(t, testbed.Everywhere, func(t *testing.T, b shop) {
		tills := b.tills(1, 1)
		s, other := tills[0], tills[len(tills)-1]
		holdOf(t, s.Node, "a", time.Hour, s.order("ann")...)
		d := holdOf(t, s.Node, "b", time.Hour, s.order("bob")...)
		expect.Equal(t, "the rule that denied", d.Rule, s.stock)
		expect.Equal(t, "bob's cap", left(t, s.perUser, "bob"), 1)
		expect.ErrorIs(t, s.Commit(ctx, "b"), allot.ErrNoHold)
		expect.NoError(t, other.Release(ctx, "a"))
		expect.Equal(t, "again", holdOf(t, s.Node, "b", time.Hour, s.order("bob")...).Allowed, true)

		stats := s.Stats().Rules[0]
		expect.Equal(t, "allowed and denied", [2]int64{stats.Allowed, stats.Denied}, [2]int64{2, 1})
		expect.Equal(t, "refunded", other.Stats().Rules[0].Refunded, 1)
	})
}

func TestASoldOutKeyStillAnswersRepeats(t *testing.T) {
	eachWay(t, testbed.Mini, func(t *testing.T, b shop) {
		s := b.till(b.Node(), 1, 1)
		holdOf(t, s.Node, "a", time.Hour, s.order("ann")...)
		expect.NoError(t, s.Commit(ctx, "a"))
		holdOf(t, s.Node, "b", time.Hour, s.order("bob")...)
		time.Sleep(ms)
		before := s.Stats().RedisCalls
		d := holdOf(t, s.Node, "c", time.Hour, s.order("cat")...)
		expect.Equal(t, "the denial", fmt.Sprint(d.Rule.Name(), " ", d.Reason, d.RetryAfter == allot.Never), "stock exhausted true")
		expect.Equal(t, "its requests to Redis", s.Stats().RedisCalls-before, 1)
		expect.Equal(t, "a repeat", holdOf(t, s.Node, "a", time.Hour, s.order("ann")...).Allowed, true)
	})
}

func TestACommitThatRacesTheTTLHasOneOutcome(t *testing.T) {
	eachWay(t, testbed.Everywhere, func(t *testing.T, b shop) {
		const orders, ttl = 60, 40 * ms
		tills := b.tills(orders, 1)
		var committed atomic.Int64
		var all sync.WaitGroup
		for i := range orders {
			all.Go(func() {
				id, s, other := fmt.Sprint(i), tills[i%len(tills)], tills[(i+1)%len(tills)]
				holdOf(t, s.Node, id, ttl, s.order(id)...)
				time.Sleep(time.Duration(i) * 2 * ttl / orders)
				all.Go(func() { _, _ = s.stock.Peek(ctx, "k") })
				err, want := other.Commit(ctx, id), int64(1)
				if err == nil {
					committed.Add(1)
					want = 0
				} else {
					expect.ErrorIs(t, err, allot.ErrNoHold)
				}
				expect.Equal(t, "a repeat's success", s.Commit(ctx, id) == nil, err == nil)
				time.Sleep(ttl)
				expect.Equal(t, "the user's cap", left(t, s.perUser, id), want)
			})
		}
		all.Wait()
		expect.Equal(t, "sold and left", committed.Load()+left(t, tills[0].stock, "k"), orders)
		if b.Place != testbed.Real {
			expect.Equal(t, "sold", committed.Load(), orders/2)
		}
	})
}

// Each of the round trips of a Hold and a Commit takes 2 ms, and the node dies in each in turn.
func TestANodeMayDieAtAnyStepOfAHold(t *testing.T) {
	for death := ms / 2; death < 14*ms; death += ms {
		t.Run(death.String(), func(t *testing.T) {
			eachWay(t, testbed.Mini, func(t *testing.T, b shop) {
				tills := b.tills(5, 1)
				doomed, other := tills[0], tills[1]
				left(t, doomed.stock, "k") // the script is loaded
				doomed.Delay(2 * ms)
				time.AfterFunc(death, doomed.Freeze)
				go func() {
					if d, _ := doomed.Hold(ctx, "a", time.Minute, doomed.order("ann")...); d.Allowed {
						_ = doomed.Commit(ctx, "a")
					}
				}()
				time.Sleep(death + 60*ms) // the attempt has some 40 ms left
				expect.Equal(t, "the retry", holdOf(t, other.Node, "a", time.Minute, other.order("ann")...).Allowed, true)
				if death%(2*ms) < ms {
					expect.NoError(t, other.Commit(ctx, "a"))
				}

				time.Sleep(61 * time.Second)
				var sold int64
				if other.Commit(ctx, "a") == nil {
					sold = 1
				}
				expect.Equal(t, "sold and left", sold+left(t, tills[2].stock, "k"), 5)
				doomed.Heal() // what it had sent arrives after all
				time.Sleep(5 * time.Second)
				expect.Equal(t, "sold and left in the end", sold+left(t, tills[2].stock, "k"), 5)
				expect.Equal(t, "ann's cap", sold+left(t, tills[2].perUser, "ann"), 1)
			})
		})
	}
}

func TestALateAttemptCannotHoldTokensThatHaveBeenFreed(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		slow, other := shop{b, true}.till(b.Node(allot.WithTimeout(time.Minute)), 1, 1), shop{b, true}.till(b.Node(), 1, 1)
		left(t, slow.stock, "k")
		time.Sleep(time.Second)
		slow.Delay(2 * ms)
		time.AfterFunc(5*ms, slow.Freeze) // it has taken the unit, and not yet said so
		answer := make(chan allot.Decision)
		go func() { answer <- holdOf(t, slow.Node, "a", time.Hour, slow.order("ann")...) }()
		time.Sleep(800 * ms)
		expect.Equal(t, "another's order", holdOf(t, other.Node, "b", time.Hour, other.order("bob")...).Allowed, true)
		slow.Heal()
		expect.Equal(t, "the late one", (<-answer).Reason, allot.Exhausted)
		expect.ErrorIs(t, other.Commit(ctx, "a"), allot.ErrNoHold)
		expect.Equal(t, "ann's cap", left(t, other.perUser, "ann"), 1)
	})
}

func TestACommitOutlivesItsNodeAndTheMemoryOfItsID(t *testing.T) {
	eachWay(t, testbed.Mini, func(t *testing.T, b shop) {
		doomed := b.till(b.Node(), 5, 1)
		holdOf(t, doomed.Node, "a", time.Minute, doomed.order("ann")...)
		time.Sleep(ms)
		doomed.Delay(2 * ms)
		time.AfterFunc(3*ms, doomed.Refuse) // after the hold's record has heard, and before the others have
		expect.NoError(t, doomed.Commit(ctx, "a"))
		doomed.Close()
		time.Sleep(72 * time.Hour)
		expect.Equal(t, "left", left(t, b.till(b.Node(), 5, 1).stock, "k"), 4)
	})
}

func TestHoldsAddUpUnderFaults(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			eachWay(t, testbed.Mini, func(t *testing.T, b shop) {
				const stock, orders, users = 25, 40, 15
				tills, dice := b.tills(stock, 2), rand.New(rand.NewPCG(seed, 1))
				var all sync.WaitGroup
				for range 200 {
					order, s := dice.IntN(orders), tills[dice.IntN(len(tills))]
					id, ttl := fmt.Sprint(order), time.Duration(1+dice.IntN(3000))*ms
					s.Delay(time.Duration(dice.IntN(15)) * ms)
					switch n := dice.IntN(40); {
					case n < 18:
						all.Go(func() { _, _ = s.Hold(ctx, id, ttl, s.order(fmt.Sprint(order%users))...) })
					case n < 27:
						all.Go(func() { _ = s.Commit(ctx, id) })
					case n < 30:
						all.Go(func() { _ = s.Release(ctx, id) })
					case n < 33:
						s.ResetAfterNextCall()
					case n < 34:
						s.Freeze()
					case n < 35:
						s.Refuse()
					default:
						s.Heal()
					}
					time.Sleep(time.Duration(dice.IntN(40)) * ms)
				}
				all.Wait()
				for _, s := range tills {
					s.Heal()
				}
				time.Sleep(8 * time.Second)

				judge, sold, bought := b.till(b.Node(), stock, 2), int64(0), [users]int64{}
				remains := left(t, judge.stock, "k")
				for order := range orders {
					if judge.Commit(ctx, fmt.Sprint(order)) == nil {
						sold++
						bought[order%users]++
					}
				}
				expect.Between(t, "sold", sold, 1, stock)
				expect.Equal(t, "sold and left", sold+remains, stock)
				for user, n := range bought {
					expect.Equal(t, "a user's cap", n+left(t, judge.perUser, fmt.Sprint(user)), 2)
				}
			})
		})
	}
}

func TestAHoldGoesBackOnlyToItsOwnPeriod(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("plan", allot.FixedWindow(5, time.Minute))
		holdOf(t, n, "old", time.Hour, units(r, 3))
		holdOf(t, n, "reset", time.Hour, allot.Check{Rule: r, Key: "other", N: 3})
		expect.NoError(t, r.Reset(ctx, "other"))
		take(t, r, "other", 4)
		expect.NoError(t, n.Release(ctx, "reset"))
		expect.Equal(t, "left after a reset", left(t, r, "other"), 1)

		time.Sleep(time.Minute)
		take(t, r, "k", 5)
		expect.Between(t, "the wait in the next window", take(t, r, "k", 1).RetryAfter, 50*time.Second, time.Minute)
		expect.NoError(t, n.Release(ctx, "old"))
		expect.Equal(t, "left", left(t, r, "k"), 0)
	})
}

func TestAHoldThatHasLeftASlidingWindowShortensNoWait(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("plan", allot.SlidingWindow(5, time.Hour), allot.NoLease())
		holdOf(t, n, "old", 24*time.Hour, units(r, 1))
		time.Sleep(30 * time.Minute)
		take(t, r, "k", 4)
		time.Sleep(40 * time.Minute)
		expect.Equal(t, "the wait", take(t, r, "k", 2).RetryAfter, 20*time.Minute)
	})
}

func TestAHoldOnOneServerIsOneRoundTrip(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		s := shop{Bed: b}.tills(5, 1)[0]
		left(t, s.stock, "k") // the script is loaded
		s.Delay(40 * ms)
		for range 2 {
			began := time.Now()
			expect.Equal(t, "allowed", holdOf(t, s.Node, "a", time.Hour, s.order("ann")...).Allowed, true)
			expect.Equal(t, "the wait", time.Since(began), 40*ms)
		}
		expect.Equal(t, "refunded", s.Stats().Rules[0].Refunded, 0)
	})
}

func TestAHoldGetsLeasedAndShardedTokens(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "leased", allot.TokenBucket(1000, long))
		rest := 1000 - heat(t, rules[0]) - heat(t, rules[1])
		expect.Equal(t, "all the rest", holdOf(t, nodes[0], "rest", time.Hour, units(rules[0], rest)).Allowed, true)
		expect.NoError(t, nodes[1].Release(ctx, "rest"))
		expect.Equal(t, "left", left(t, rules[1], "k"), rest)

		sharded := nodes[0].MustRule("sharded", allot.FixedWindow(10_000, long), allot.Shards(4))
		for i := range 8 {
			holdOf(t, nodes[0], fmt.Sprint(i), time.Second, units(sharded, 10))
		}
		expect.NoError(t, nodes[1].Commit(ctx, "0"))
		expect.NoError(t, nodes[1].Release(ctx, "1"))
		expect.Equal(t, "left of the shards", left(t, sharded, "k"), 10_000-70)
		take(t, sharded, "k", 5000) // which merges them
		time.Sleep(2 * time.Second)
		expect.Equal(t, "left after the ttl", left(t, sharded, "k"), 5000-10)
	})
}

func TestHoldsInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("api", allot.TokenBucket(100, long), allot.OnOutage(allot.FailOpen))
		holdOf(t, n, "a", time.Hour, units(r, 1))
		n.Freeze()
		began := time.Now()
		d := holdOf(t, n, "b", time.Hour, units(r, 1))
		expect.Equal(t, "the answer", fmt.Sprint(d.Allowed, d.Reason, d.Source), "false unavailable fallback")
		expect.ErrorIs(t, n.Commit(ctx, "a"), allot.ErrUnavailable)
		expect.ErrorIs(t, n.Release(ctx, "b"), allot.ErrUnavailable)
		expect.Between(t, "the wait", time.Since(began), 0, 200*ms)
		n.Heal()
		time.Sleep(3 * time.Second)
		expect.NoError(t, n.Commit(ctx, "a"))
		expect.NoError(t, n.Release(ctx, "b")) // the server may have made that hold as it thawed
		expect.Equal(t, "left", left(t, r, "k"), 99)
	})
}

func TestBadHolds(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r, slots := n.MustRule("stock", allot.Quota(5, future)), n.MustRule("slots", allot.Concurrency(5))
		const odd = "a b:{c}\n\xff\"%"
		holdOf(t, n, odd, time.Hour, units(r, 1), allot.Check{Rule: r, Key: odd})
		for _, c := range []struct {
			id    string
			ttl   time.Duration
			check allot.Check
			want  string
		}{
			{"", time.Hour, units(r, 1), "1 to 1024 bytes"},
			{strings.Repeat("x", 1025), time.Hour, units(r, 1), "1 to 1024 bytes"},
			{"a", 0, units(r, 1), "above zero"},
			{"a", 31 * 24 * time.Hour, units(r, 1), "30 days"},
			{"a", time.Hour, units(slots, 1), "Hold does not apply"},
			{odd, time.Hour, units(r, 2), "other rules, keys or costs"},
		} {
			if d, err := n.Hold(ctx, c.id, c.ttl, c.check); d.Allowed || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %+v, %v; want an error with %q", d, err, c.want)
			}
		}
		expect.Equal(t, "in another order", holdOf(t, n, odd, time.Hour, allot.Check{Rule: r, Key: odd}, units(r, 1)).Allowed, true)
		expect.Equal(t, "too large", holdOf(t, n, "a", time.Hour, units(r, 6)).Reason, allot.TooLarge)
		expect.NoError(t, n.Release(ctx, odd))
		expect.Equal(t, "left", left(t, r, "k")+left(t, r, odd), 10)
		n.Close()
		expect.ErrorIs(t, n.Commit(ctx, odd), allot.ErrClosed)
	})
}

func TestALocalLimiterBoundsItsHolds(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		s := shop{b, true}.till(b.Node(allot.WithMaxKeys(40)), 1000, 1)
		for i := range 400 {
			holdOf(t, s.Node, fmt.Sprint(i), time.Minute, s.order(fmt.Sprint(i))...)
		}
		if _, err := s.Hold(ctx, "more", time.Minute, s.order("ann")...); err == nil || errors.Is(err, allot.ErrUnavailable) {
			t.Errorf("past the bound: %v", err)
		}
		expect.NoError(t, s.Commit(ctx, "0"))
		time.Sleep(23 * time.Hour)
		expect.NoError(t, s.Commit(ctx, "0"))
		time.Sleep(2 * time.Hour)
		expect.Equal(t, "once they are forgotten", holdOf(t, s.Node, "more", time.Minute, s.order("7")...).Allowed, true)
		expect.Equal(t, "left", left(t, s.stock, "k"), 998)
	})
}
