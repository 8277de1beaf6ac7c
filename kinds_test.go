package allot_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestEveryKindHoldsAFleet(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules([]*testbed.Node{b.Node()}, "r", limit)
		if b.Place != testbed.Local {
			rules = append(rules, b.Node().MustRule("r", limit))
		}
		expect.Equal(t, "passed", passes(t, 100, "k", rules...), 10)
		expect.Equal(t, "passed for another key", passes(t, 100, "other", rules...), 10)
	})
}

func TestEveryKindInAnOutage(t *testing.T) {
	limits := tokenKinds(20)
	limits["leaky"], limits["cooldown"] = allot.LeakyBucket(1, time.Hour), allot.Cooldown(time.Hour)
	want := map[string]int{"bucket": 5, "window": 5, "sliding": 5, "calendar": 5, "leaky": 1}
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(4)[0]
		node.Refuse()
		for name, limit := range limits {
			expect.Equal(t, name, passes(t, 100, "k", node.MustRule(name, limit)), want[name])
		}
		_, err := node.Rule("shared quota", limits["quota"], allot.OnOutage(allot.LocalShare))
		expect.ErrorIs(t, err, allot.ErrKind)
	})
}

func TestCooldown(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Cooldown(time.Minute))
		expect.Equal(t, "passed", passes(t, 3, "k", r), 1)
		time.Sleep(59 * time.Second)
		expect.Equal(t, "wait", take(t, r, "k", 1).RetryAfter, time.Second)
		time.Sleep(time.Second)
		expect.Equal(t, "passed a minute later", passes(t, 3, "k", r), 1)
	})
}

func TestFlashSale(t *testing.T) {
	testbed.Run(t, testbed.Real|testbed.Local, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(8)
		rules := testbed.Rules(nodes, "sale", allot.Quota(10_000, future))
		var sold, fromMemory atomic.Int64
		var buyers sync.WaitGroup
		for i := range 40 {
			buyers.Go(func() {
				for range 25_000 {
					switch d, _ := rules[i%len(rules)].Allow(ctx, "sku"); {
					case d.Allowed:
						sold.Add(1)
					case d.Source == allot.FromMemory && d.Reason == allot.Exhausted && d.RetryAfter == allot.Never:
						fromMemory.Add(1)
					}
				}
			})
		}
		buyers.Wait()
		expect.Equal(t, "sold", sold.Load(), 10_000)
		expect.Between(t, "denials from memory", fromMemory.Load(), 988_000, 990_000)
		expect.Equal(t, "sold after a restock", passes(t, 100, "sku", rules[0].With(allot.Quota(10_030, future))), 30)
	})
}

func TestQuotaEnds(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Quota(10, time.Now().Add(time.Minute)))
		take(t, r, "k", 4)
		time.Sleep(time.Minute)
		d := take(t, r, "k", 1)
		expect.Equal(t, "reason", d.Reason, allot.Ended)
		expect.Equal(t, "wait", d.RetryAfter, allot.Never)
		expect.Equal(t, "passed once extended", passes(t, 10, "k", r.With(allot.Quota(10, future))), 6)
	})
}

func TestCalendarAcrossDaylightSaving(t *testing.T) {
	york, err := time.LoadLocation("America/New_York")
	expect.NoError(t, err)
	for day, length := range map[time.Time]time.Duration{
		time.Date(2000, 4, 2, 0, 0, 0, 0, york):   23 * time.Hour,
		time.Date(2000, 10, 29, 0, 0, 0, 0, york): 25 * time.Hour,
	} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			time.Sleep(time.Until(day) - time.Second)
			r := b.Node().MustRule("r", allot.Calendar(2, allot.Day, york))
			expect.Equal(t, "passed before midnight", passes(t, 5, "k", r), 2)
			time.Sleep(time.Second)
			expect.Equal(t, "passed after it", passes(t, 5, "k", r), 2)
			expect.Equal(t, "wait", take(t, r, "k", 1).RetryAfter, length)
		})
	}
}

func TestCalendarGoesByRedis(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		b.Mini.SetTime(time.Date(2031, 2, 28, 23, 0, 0, 0, time.UTC)) // the nodes think that it is 2000
		node := b.Node()
		r := node.MustRule("r", allot.Calendar(1, allot.Month, time.UTC))
		expect.Equal(t, "reset", take(t, r, "k", 1).ResetAfter, time.Hour)
		time.Sleep(ms)
		node.Refuse()
		expect.Between(t, "reset in an outage", take(t, r, "other", 1).ResetAfter, 59*time.Minute, time.Hour)
	})
}

func values(t *testing.T, r *allot.Rule, from, to int) (allowed int) {
	t.Helper()
	for i := from; i < to; i++ {
		d, err := r.AllowValue(ctx, "k", strconv.Itoa(i))
		if expect.NoError(t, err); d.Allowed {
			allowed++
		}
	}
	return allowed
}

func TestDistinct(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.Distinct(3, time.Minute))
		expect.Equal(t, "values", values(t, r, 0, 50), 3)
		time.Sleep(40 * time.Second)
		expect.Equal(t, "a value that has its place", values(t, r, 0, 1), 1)
		time.Sleep(20 * time.Second)
		expect.Equal(t, "new values, once two have lapsed", values(t, r, 10, 50), 2)
		time.Sleep(ms)
		node.Refuse()
		expect.Equal(t, "values that have their place, in an outage", values(t, r, 10, 12), 2)
		expect.Equal(t, "others", values(t, r, 12, 50), 0)
	})
}

func TestApproximateDistinct(t *testing.T) {
	testbed.Run(t, testbed.Local|testbed.Real, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Distinct(2000, long).Approximate())
		expect.Equal(t, "values", values(t, r, 0, 1000), 1000)
		expect.Equal(t, "the same again", values(t, r, 0, 1000), 1000)
		expect.Between(t, "further values", values(t, r, 1000, 3000), 880, 1120)
		expect.Equal(t, "old values, once it is full", values(t, r, 0, 10), 0)
	})
}

func acquire(t *testing.T, r *allot.Rule, want bool) func() {
	t.Helper()
	release, d, err := r.Acquire(ctx, "k")
	expect.NoError(t, err)
	expect.Equal(t, "acquired", d.Allowed, want)
	if !want {
		expect.Between(t, "wait", d.RetryAfter, 1, time.Second)
	}
	return release
}

func TestConcurrency(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(2), "r", allot.Concurrency(2))
		here, there := rules[0], rules[len(rules)-1]
		first := acquire(t, here, true)
		acquire(t, here, true)
		time.Sleep(time.Minute)
		acquire(t, there, false)()
		first()
		acquire(t, there, true)
		first()
		acquire(t, there, false)
	})
}

func TestSlotsOfACrashedNodeAreFreed(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.Concurrency(1))
		acquire(t, rules[0], true)
		nodes[0].Refuse()
		time.Sleep(4 * time.Second)
		acquire(t, rules[1], false)
		time.Sleep(time.Second)
		acquire(t, rules[1], true)
	})
}

func TestConcurrencyThroughAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.Concurrency(4))
		before := acquire(t, rules[0], true)
		nodes[0].Refuse()
		acquire(t, rules[0], true)
		acquire(t, rules[0], false)
		before()
		acquire(t, rules[0], true)
		nodes[0].Heal()
		time.Sleep(3 * time.Second)
		expect.Equal(t, "free slots", left(t, rules[1], "k"), 2)
	})
}

func TestUnlimitedAndZero(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		free := node.MustRule("free", allot.Unlimited())
		expect.Equal(t, "a huge cost", take(t, free, "k", 1<<62).Allowed, true)
		expect.Equal(t, "values", values(t, free, 0, 5), 5)
		acquire(t, free, true)()
		expect.NoError(t, free.WaitN(ctx, "k", 1<<62))
		expect.Equal(t, "calls", node.Calls(), 0)

		for name, limit := range tokenKinds(0) {
			expect.Equal(t, name, passes(t, 3, "k", free.With(limit)), 0)
		}
		expect.Equal(t, "leaky", passes(t, 3, "k", free.With(allot.LeakyBucket(0, time.Second))), 0)
		expect.Equal(t, "values", values(t, free.With(allot.Distinct(0, time.Hour)), 0, 3), 0)
		release, d, _ := free.With(allot.Concurrency(0)).Acquire(ctx, "k")
		release()
		expect.Equal(t, "wait for a slot", d.RetryAfter, allot.Never)
	})
}

func TestWrongKind(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		bucket, slots := node.MustRule("bucket", allot.TokenBucket(1, time.Second)), node.MustRule("slots", allot.Concurrency(1))
		release, _, acquireErr := bucket.Acquire(ctx, "k")
		release()
		second := func(_ allot.Decision, err error) error { return err }
		for _, err := range []error{
			acquireErr, second(slots.Allow(ctx, "k")), second(bucket.AllowValue(ctx, "k", "v")),
			slots.Wait(ctx, "k"), slots.Refund(ctx, "k", 1), second(node.AllowAll(ctx, allot.Check{Rule: slots})),
			bucket.SetLimit(slots.Limit()), second(bucket.With(allot.Cooldown(time.Second)).Allow(ctx, "k")),
		} {
			expect.ErrorIs(t, err, allot.ErrKind)
		}
	})
}
