package allot_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// crowd is callers of Wait, and what became of them.
type crowd struct {
	sync.WaitGroup
	mu     sync.Mutex
	passed []audit.Admission // each at the instant of its return
	order  []int
	failed []error
}

func (c *crowd) join(ctx context.Context, r *allot.Rule, id int) {
	c.Go(func() {
		err := r.Wait(ctx, "k")
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil {
			c.failed = append(c.failed, err)
			return
		}
		c.passed, c.order = append(c.passed, testbed.Admission(time.Now(), time.Now())), append(c.order, id)
	})
}

func TestAThousandWaiters(t *testing.T) {
	for name, tc := range map[string]struct {
		limit allot.Limit
		judge audit.Limit
	}{
		"bucket":  {allot.TokenBucket(100, time.Second), audit.Bucket(100, time.Second, 100)},
		"leaky":   {allot.LeakyBucket(100, time.Second).WithQueue(1000), audit.Bucket(100, time.Second, 1)},
		"window":  {allot.FixedWindow(100, time.Second), audit.FixedWindow(100, time.Second)},
		"sliding": {allot.SlidingWindow(100, time.Second), audit.SlidingWindow(100, time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(4)
				rules, start := testbed.Rules(nodes, "r", tc.limit), time.Now()
				var c crowd
				for i := range 1000 {
					c.join(ctx, rules[i%len(rules)], i)
				}
				c.Wait()
				expect.Equal(t, "passed", len(c.passed), 1000)
				expect.Equal(t, "excess", tc.judge.Excess(c.passed), 0)
				expect.Between(t, "time taken", time.Since(start), 8*time.Second, 10*time.Second)
				t.Log("calls:", nodes[0].Calls())
				expect.Between(t, "calls by one node", nodes[0].Calls(), 0, 100)
			})
		})
	}
}

func TestWaitersKeepTheirOrder(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(1, time.Second))
		var c crowd
		for i := range 20 {
			c.join(ctx, r, i)
			synctest.Wait()
		}
		c.Wait()
		expect.Equal(t, "in order", len(c.order) == 20 && slices.IsSorted(c.order), true)
	})
}

func TestLeakyBucketQueue(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(3), "r", allot.LeakyBucket(1, time.Second).WithQueue(5))
		var c crowd
		for i := range 30 {
			c.join(ctx, rules[i%len(rules)], i)
		}
		c.Wait()
		expect.Equal(t, "passed: one at once, and the queue", len(c.passed), 6)
		for i, a := range c.passed[1:] {
			expect.Equal(t, "gap", time.Duration(a.After-c.passed[i].After), time.Second)
		}
		for _, err := range c.failed {
			expect.ErrorIs(t, err, allot.ErrQueueFull)
		}
	})
}

func TestWaitFailsAtOnce(t *testing.T) {
	for _, limit := range []allot.Limit{
		allot.TokenBucket(1, 10*time.Second), allot.LeakyBucket(1, 10*time.Second).WithQueue(9),
		allot.FixedWindow(1, 10*time.Second), allot.SlidingWindow(1, 10*time.Second), allot.Cooldown(10 * time.Second),
	} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			r, start := b.Node().MustRule("r", limit), time.Now()
			within := func(d time.Duration) error {
				soon, cancel := context.WithTimeout(ctx, d)
				defer cancel()
				return r.Wait(soon, "k")
			}
			expect.NoError(t, within(time.Second))
			expect.ErrorIs(t, within(9*time.Second), context.DeadlineExceeded)
			var c crowd
			c.join(ctx, r, 0)
			synctest.Wait()
			expect.ErrorIs(t, within(19*time.Second), context.DeadlineExceeded) // someone is ahead
			var denied *allot.DeniedError
			if err := r.WaitN(ctx, "k", 2); !errors.As(err, &denied) || denied.Decision.Reason != allot.TooLarge {
				t.Errorf("%v: a cost of 2 got %v", limit, err)
			}
			expect.Equal(t, limit.String()+": time taken", time.Since(start), 0)
			expect.NoError(t, within(21*time.Second))
			c.Wait()
		})
	}
}

func TestWaitGivesBack(t *testing.T) {
	for _, limit := range []allot.Limit{allot.TokenBucket(100, time.Second).WithBurst(1), allot.LeakyBucket(100, time.Second).WithQueue(500)} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			r, start := b.Node().MustRule("r", limit), time.Now()
			take(t, r, "k", 1)
			impatient, cancel := context.WithCancel(ctx)
			var gone, stayed crowd
			for i := range 300 {
				gone.join(impatient, r, i)
			}
			synctest.Wait()
			stayed.join(ctx, r, 0)
			synctest.Wait()
			cancel()
			gone.Wait()
			stayed.Wait()
			expect.NoError(t, r.Wait(ctx, "k"))
			expect.Equal(t, "cancelled", len(gone.failed), 300)
			expect.Between(t, limit.String()+": time for two more", time.Since(start), 20*ms, 30*ms)
		})
	}
}

func TestWaitHearsOfChanges(t *testing.T) {
	for name, change := range map[string]func(here, there *allot.Rule) error{
		"reset":  func(_, there *allot.Rule) error { return there.Reset(ctx, "k") },
		"refund": func(_, there *allot.Rule) error { return there.Refund(ctx, "k", 1) },
		"limit":  func(here, _ *allot.Rule) error { return here.SetLimit(allot.TokenBucket(2, time.Hour)) },
	} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			rules := testbed.Rules(b.Fleet(2), "r", allot.TokenBucket(1, time.Hour))
			take(t, rules[0], "k", 1)
			var c crowd
			c.join(ctx, rules[0], 0)
			time.Sleep(100 * ms)
			start := time.Now()
			expect.NoError(t, change(rules[0], rules[len(rules)-1]))
			c.Wait()
			expect.Equal(t, "passed", len(c.passed), 1)
			expect.Between(t, "time after a "+name, time.Since(start), 0, time.Second)
		})
	}
}

func TestWaitInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(2)[0]
		node.Refuse()
		expect.ErrorIs(t, node.MustRule("closed", allot.Cooldown(time.Second)).Wait(ctx, "k"), allot.ErrUnavailable)
		r, start := node.MustRule("shared", allot.TokenBucket(10, time.Second)), time.Now()
		var c crowd
		for i := range 30 {
			c.join(ctx, r, i)
		}
		c.Wait()
		expect.Between(t, "time for 30 at half the rate, with half the burst", time.Since(start), 5*time.Second, 5001*ms)
	})
}

func TestCloseEndsWaits(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.TokenBucket(2, time.Second).WithBurst(1))
		var c crowd
		for i := range 10 {
			c.join(ctx, r, i)
		}
		synctest.Wait()
		expect.NoError(t, node.Close())
		c.Wait()
		expect.Equal(t, "failed", len(c.failed), 9)
		for _, err := range c.failed {
			expect.ErrorIs(t, err, allot.ErrClosed)
		}
	})
}

func TestWaitersOfManyCostsShareCalls(t *testing.T) {
	for _, limit := range []allot.Limit{allot.TokenBucket(20_000, time.Second), allot.SlidingWindow(20_000, time.Second)} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			node := b.Fleet(1)[0]
			r, start := node.MustRule("r", limit, allot.NoLease()), time.Now()
			node.Delay(5 * ms)
			passed := make([]audit.Admission, 1000)
			var waiters sync.WaitGroup
			for i := range passed {
				waiters.Go(func() {
					cost, before := int64(51+i%100), time.Now()
					if err := r.WaitN(ctx, "k", cost); err != nil {
						t.Error(err)
					}
					passed[i] = testbed.Admission(before, time.Now())
					passed[i].Cost = cost
				})
			}
			waiters.Wait()
			expect.Equal(t, "excess", audit.Bucket(20_000, time.Second, 20_000).Excess(passed), 0)
			expect.Between(t, limit.String()+": time for 100,500 tokens", time.Since(start), 4*time.Second, 5500*ms)
			expect.Between(t, "calls", node.Calls(), 5, 100)
		})
	}
}

func TestNoNodeStarvesAnother(t *testing.T) {
	for limit, cost := range map[allot.Limit]int64{allot.TokenBucket(1, 2*time.Second): 1, allot.TokenBucket(10, time.Second).WithBurst(20): 15} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			rules := testbed.Rules(b.Fleet(2), "r", limit)
			running, stop := context.WithTimeout(ctx, time.Minute)
			var greedy sync.WaitGroup
			for range 10 {
				greedy.Go(func() {
					for rules[0].Wait(running, "k") == nil {
						continue
					}
				})
			}
			time.Sleep(1300 * ms)
			for range 5 {
				start := time.Now()
				expect.NoError(t, rules[1].WaitN(running, "k", cost))
				expect.Between(t, "wait", time.Since(start), 0, 7*time.Second)
			}
			stop()
			greedy.Wait()
		})
	}
}

func TestWaitUsesTheNodesOwnLease(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(1000, time.Second))
		var tr testbed.Traffic
		var load sync.WaitGroup
		load.Go(func() { tr.Offer(t, r, 1, 100, 5*time.Second) })
		time.Sleep(time.Second)
		start := time.Now()
		expect.NoError(t, r.WaitN(ctx, "k", 990))
		expect.Between(t, "wait", time.Since(start), 0, time.Second)
		load.Wait()
	})
}

func TestALineForgetsWhatNoLongerHolds(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.FixedWindow(2, time.Hour))
		soon, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var c crowd
		take(t, r, "k", 2)
		c.join(ctx, r, 0)
		synctest.Wait()
		expect.NoError(t, r.Reset(ctx, "k"))
		expect.NoError(t, r.Wait(soon, "k"))

		leaving, leave := context.WithCancel(ctx)
		c.join(leaving, r, 1)
		synctest.Wait()
		time.AfterFunc(ms, leave)
		expect.NoError(t, r.With(allot.FixedWindow(100, time.Hour)).Wait(soon, "k"))
		c.Wait()
	})
}
