package allot_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func upTo(t *testing.T, r *allot.Rule, n int64) (int64, allot.Decision) {
	t.Helper()
	granted, d, err := r.AllowUpTo(ctx, "k", n)
	if err != nil || d.Allowed != (granted > 0) {
		t.Errorf("granted %d, with %+v and %v", granted, d, err)
	}
	return granted, d
}

func TestAllowUpToGrantsWhatIsLeft(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		n := b.Node()
		r := n.MustRule("r", limit)
		for _, step := range []struct{ asked, granted, left int64 }{{7, 7, 3}, {1 << 60, 3, 0}, {7, 0, 0}} {
			granted, d := upTo(t, r, step.asked)
			expect.Equal(t, "granted and left", [2]int64{granted, d.Remaining}, [2]int64{step.granted, step.left})
		}
		calls := n.Calls()
		_, d := upTo(t, r, 7)
		expect.Equal(t, "the reason", d.Reason, allot.Exhausted)
		if b.Place != testbed.Real {
			expect.Equal(t, "calls for a key that is known to be empty", n.Calls(), calls)
			expect.Equal(t, "the wait", d.RetryAfter, must(r.Peek(ctx, "k")).RetryAfter)
		}
		stats := n.Stats().Rules[0]
		expect.Equal(t, "allowed, denied and tokens", [3]int64{stats.Allowed, stats.Denied, stats.Tokens}, [3]int64{2, 2, 10})
	})
}

func TestAllowUpToSharesOutAllOfALimit(t *testing.T) {
	eachKind(t, testbed.Everywhere, 300, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules(b.Fleet(3), "r", limit)
		var total atomic.Int64
		var all sync.WaitGroup
		for i := range 9 {
			all.Go(func() {
				for granted := int64(1); granted > 0; {
					granted, _ = upTo(t, rules[i%len(rules)], 7+int64(i))
					total.Add(granted)
				}
			})
		}
		all.Wait()
		expect.Equal(t, "granted", total.Load(), 300)
	})
}

func TestAllowUpToGetsLeasedAndShardedTokens(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(3)
		for _, asker := range []int{0, 2} {
			rules := testbed.Rules(nodes, string(rune('a'+asker)), allot.TokenBucket(5000, long))
			rest := 5000 - heat(t, rules[0]) - heat(t, rules[1])
			granted, _ := upTo(t, rules[asker], 5000)
			expect.Equal(t, "of a leased key", granted, rest)
		}
		sharded := nodes[0].MustRule("sharded", allot.FixedWindow(10_000, long), allot.Shards(4))
		take(t, sharded, "k", 10)
		granted, _ := upTo(t, sharded, 20_000)
		expect.Equal(t, "of a sharded key", granted, 9990)
	})
}

func TestAllowUpToDoesNotChaseARefill(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := b.Fleet(1)[0]
		r := n.MustRule("r", allot.TokenBucket(10_000, time.Second), allot.NoLease())
		take(t, r, "k", 9000)
		n.Delay(ms)
		before := n.Calls()
		granted, _ := upTo(t, r, 5000)
		expect.Between(t, "granted", granted, 1000, 1020)
		expect.Equal(t, "calls", n.Calls()-before, 2)
	})
}

func TestAllowUpToInAnOutageAndOnBadInput(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := b.Fleet(4)[0]
		r := n.MustRule("r", allot.FixedWindow(400, long))
		time.Sleep(2 * time.Second)
		n.Refuse()
		granted, d := upTo(t, r, 300)
		expect.Equal(t, "of the node's share", granted, 100)
		expect.Equal(t, "the source", d.Source, allot.FromFallback)

		granted, _ = upTo(t, r.With(allot.Unlimited()), 1<<50)
		expect.Equal(t, "without a limit", granted, 1<<50)
		granted, _ = upTo(t, r.With(allot.FixedWindow(0, long)), 5)
		expect.Equal(t, "of nothing", granted, 0)
		_, _, err := r.AllowUpTo(ctx, "k", 0)
		expect.ErrorIs(t, err, allot.ErrCost)
		_, _, err = n.MustRule("slots", allot.Concurrency(1)).AllowUpTo(ctx, "k", 1)
		expect.ErrorIs(t, err, allot.ErrKind)
	})
}
