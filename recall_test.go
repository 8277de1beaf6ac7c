package allot_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// What nodes tell each other: recalls of leases, and news of changes.

func TestAClientThatMovesBetweenNodesGetsItsWholeLimit(t *testing.T) {
	for _, callers := range []int{1, 10} {
		t.Run(fmt.Sprint(callers, " callers"), func(t *testing.T) {
			eachKind(t, testbed.Mini, 1000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
				rules := testbed.Rules(b.Fleet(7), "r", limit)
				var passed atomic.Int64
				for visit := range 10 {
					var client sync.WaitGroup
					for range callers {
						client.Go(func() {
							for range 100 / callers {
								passed.Add(int64(passes(t, 1, "k", rules[visit%len(rules)])))
								time.Sleep(ms / 10)
							}
						})
					}
					client.Wait()
				}
				expect.Equal(t, "passed", passed.Load(), 1000)
				expect.Equal(t, "passed over the limit", passes(t, 100, "k", rules...), 0)
			})
		})
	}
}

func TestOneCallGetsAllThatIsLeftWhereverItIsLeased(t *testing.T) {
	eachKind(t, testbed.Mini, 10_000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules(b.Fleet(4), "r", limit)
		spent := int64(passes(t, 300, "k", rules[:3]...))
		expect.Equal(t, "a cost of one more is allowed", take(t, rules[3], "k", 10_001-spent).Allowed, false)
		expect.Equal(t, "allowed", take(t, rules[3], "k", 10_000-spent).Allowed, true)
	})
}

func TestRecallsThatWorkGoOn(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		prefix := allot.WithPrefix("with a space")
		nodes := append(b.Fleet(1, prefix), b.Node(prefix, allot.Transient()))
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(1000, 500*ms))
		for window := range 12 {
			passes(t, 100, "k", rules[0])
			expect.Equal(t, fmt.Sprint("the rest of window ", window, " is allowed"), take(t, rules[1], "k", 900).Allowed, true)
			time.Sleep(500 * ms)
		}
	})
}

func TestAnOverdraftSoonKnowsOfABlock(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(2), "r", allot.FixedWindow(1000, long), allot.Overdraft(100))
		passes(t, 1, "k", rules[1])
		time.Sleep(ms)
		expect.NoError(t, rules[0].Block(ctx, "k", time.Hour))
		time.Sleep(ms)
		expect.Equal(t, "passed after Block", passes(t, 1, "k", rules[1]), 0)
		expect.NoError(t, rules[0].Reset(ctx, "k"))
		time.Sleep(ms)
		expect.Equal(t, "passed after Reset", passes(t, 1, "k", rules[1]), 1)
	})
}

func TestALeaseUnderAnotherLimitIsRecalledToo(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		r := b.Fleet(1)[0].MustRule("r", allot.FixedWindow(100_000, long))
		passes(t, 1000, "k", r)
		expect.Equal(t, "passed", passes(t, 200, "k", r.With(allot.FixedWindow(1100, long))), 100)
	})
}

func TestAChangeSoonHoldsOnOtherNodes(t *testing.T) {
	eachKind(t, testbed.Mini, 10_000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules(b.Fleet(2), "r", limit)
		here, there := rules[0], rules[1]
		passes(t, 100, "hot", there)
		for _, key := range []string{"hot", "cold"} {
			after := func(change string, err error) allot.Decision {
				expect.Equal(t, "error of "+change, err, nil)
				time.Sleep(10 * ms)
				return take(t, there, key, 1)
			}
			expect.Equal(t, key+": reason after Block", after("Block", here.Block(ctx, key, time.Hour)).Reason, allot.Blocked)
			expect.Equal(t, key+": allowed after Reset", after("Reset", here.Reset(ctx, key)).Allowed, true)
			take(t, there, key, left(t, there, key))
			for take(t, there, key, 1).Allowed {
				continue
			}
			time.Sleep(ms)
			expect.Equal(t, key+": allowed after Refund", after("Refund", here.Refund(ctx, key, 1)).Allowed, true)
		}
	})
}

func TestARequestWaitsOnlyBrieflyForAHolderThatIsGone(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(1000, long))
		passes(t, 100, "k", rules[0])
		time.Sleep(ms)
		nodes[0].Refuse()
		for _, longest := range []time.Duration{35 * ms, 35 * ms, 35 * ms, 0, 0} {
			began := time.Now()
			d := take(t, rules[1], "k", 900)
			expect.Between(t, "time", time.Since(began), 0, longest)
			expect.Equal(t, "reason", d.Reason, allot.Exhausted)
			expect.Between(t, "wait", d.RetryAfter, 1, time.Second)
		}
	})
}
