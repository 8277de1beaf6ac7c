package allot_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// llmNode is a node with a budget of tokens that all share, and slots for each tenant.
type llmNode struct {
	*testbed.Node
	tokens, slots *allot.Rule
}

func newLLMNode(b *testbed.Bed, tokens allot.Limit, slots int64) llmNode {
	n := b.Node()
	return llmNode{n, n.MustRule("tokens", tokens), n.MustRule("slots", allot.Concurrency(slots))}
}

// llmPair returns two nodes, or the same one twice where there is no Redis.
func llmPair(b *testbed.Bed, tokens allot.Limit, slots int64) (llmNode, llmNode) {
	first := newLLMNode(b, tokens, slots)
	if b.Place == testbed.Local {
		return first, first
	}
	return first, newLLMNode(b, tokens, slots)
}

func (n llmNode) wait(ctx context.Context, tenant string, cost int64, priority int) (*allot.Reservation, error) {
	return n.WaitReserve(ctx, allot.Check{Rule: n.tokens, N: cost, Priority: priority}, allot.Check{Rule: n.slots, Key: tenant})
}

// use waits, and frees the slot at once. It reports whether it passed.
func (n llmNode) use(ctx context.Context, tenant string, cost int64, priority int) bool {
	v, err := n.wait(ctx, tenant, cost, priority)
	return err == nil && v.Settle(ctx, n.slots, 0) == nil
}

func denialsOf(n *testbed.Node) (sum int64) {
	for _, r := range n.Stats().Rules {
		sum += r.Denied
	}
	return sum
}

func TestWaitReserveServesByPriorityThenArrival(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n, start := newLLMNode(b, allot.TokenBucket(10, time.Second), 1), time.Now()
		take(t, n.tokens, "", 10)
		passed := make([]time.Duration, 5)
		var waiters sync.WaitGroup
		for i, w := range []struct {
			cost     int64
			priority int
		}{{8, 0}, {1, 0}, {1, -1}, {2, 5}, {1, 0}} {
			waiters.Go(func() {
				n.use(ctx, fmt.Sprint(i%2), w.cost, w.priority)
				passed[i] = time.Since(start)
			})
			synctest.Wait()
		}
		waiters.Wait()
		slack := 3 * ms
		if b.Place == testbed.Local {
			slack = 0
		}
		for i, want := range []time.Duration{1000 * ms, 1100 * ms, 1300 * ms, 200 * ms, 1200 * ms} {
			expect.Between(t, fmt.Sprint("waiter ", i), passed[i], want, want+slack)
		}
		expect.Equal(t, "denials", denialsOf(n.Node), 0)
	})
}

func TestWaitReserveHoldsNothingAndStallsNobodyElse(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		here, there := llmPair(b, allot.TokenBucket(100, long), 1)
		held := must(there.wait(ctx, "busy", 10, 0))
		passed := make(chan bool)
		go func() { passed <- here.use(ctx, "busy", 50, 9) }()
		time.Sleep(150 * ms)
		soon, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		expect.NoError(t, must(here.wait(soon, "other", 90, 0)).Cancel(ctx))

		start := time.Now()
		expect.NoError(t, held.Settle(ctx, there.slots, 0))
		expect.Equal(t, "passed", <-passed, true)
		expect.Between(t, "wait after the release", time.Since(start), 0, 500*ms)
		expect.Equal(t, "left", left(t, here.tokens, ""), 40)
	})
}

func TestWaitReserveWakesOnARefund(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		here, there := llmPair(b, allot.FixedWindow(100, time.Hour), 5)
		held, start := must(there.wait(ctx, "a", 100, 0)), time.Now()
		time.AfterFunc(1300*ms, func() { _ = held.Settle(ctx, there.tokens, 40) })
		expect.Equal(t, "passed", here.use(ctx, "a", 60, 0), true)
		expect.Between(t, "wait", time.Since(start), 1300*ms, 1320*ms)
	})
}

func TestWaitReserveWaitsForTheLaterOfTwoSpentKeys(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n, start := b.Node(), time.Now()
		first, second := n.MustRule("first", allot.TokenBucket(1, time.Second)), n.MustRule("second", allot.TokenBucket(1, 3*time.Second))
		passes(t, 6, "", first, second) // so that both denials are known in memory
		must(n.WaitReserve(ctx, allot.Check{Rule: first}, allot.Check{Rule: second}))
		expect.Between(t, "wait", time.Since(start), 3*time.Second, 3*time.Second+5*ms)
	})
}

func TestWaitReserveFailsAtOnce(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n, start := newLLMNode(b, allot.TokenBucket(10, 10*time.Second), 1), time.Now()
		held := must(n.wait(ctx, "a", 10, 0))
		soon, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		for _, tenant := range []string{"a", "b"} { // with and without a free slot
			_, err := n.wait(soon, tenant, 6, 0)
			expect.ErrorIs(t, err, context.DeadlineExceeded)
		}
		closed := make(chan error)
		go func() {
			_, err := n.wait(ctx, "b", 4, 0)
			closed <- err
		}()
		synctest.Wait()
		_, err := n.wait(soon, "b", 2, 0) // behind that one
		expect.ErrorIs(t, err, context.DeadlineExceeded)

		_, tooLarge := n.wait(ctx, "b", 11, 0)
		stock := n.MustRule("stock", allot.Quota(1, future))
		take(t, stock, "", 1)
		_, soldOut := n.WaitReserve(ctx, allot.Check{Rule: stock})
		for want, err := range map[allot.Reason]error{allot.TooLarge: tooLarge, allot.Exhausted: soldOut} {
			if denied, ok := errors.AsType[*allot.DeniedError](err); !ok || denied.Decision.Reason != want {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		if _, err := n.WaitReserve(ctx, allot.Check{Rule: stock}, allot.Check{Rule: stock}); err == nil || !strings.Contains(err.Error(), "two checks") {
			t.Errorf("one key twice: %v", err)
		}
		expect.Between(t, "time", time.Since(start), 0, 5*ms)
		expect.Equal(t, "denials", denialsOf(n.Node), 5)
		expect.NoError(t, held.Settle(ctx, n.slots, 0))
		n.Close()
		expect.ErrorIs(t, <-closed, allot.ErrClosed)
	})
}

func TestWaitReserveKeepsToALeakyBucketsQueue(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := newLLMNode(b, allot.LeakyBucket(1, time.Second).WithQueue(3), 9)
		var full atomic.Int64
		var waiters sync.WaitGroup
		for range 7 {
			waiters.Go(func() {
				if _, err := n.wait(ctx, "a", 1, 0); errors.Is(err, allot.ErrQueueFull) {
					full.Add(1)
				}
			})
			synctest.Wait()
		}
		waiters.Wait()
		expect.Equal(t, "turned away", full.Load(), 3)
	})
}

func TestPriorityDoesNotStretchALeakyBucketsQueue(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := newLLMNode(b, allot.LeakyBucket(1, time.Second).WithQueue(3), 9)
		var passed atomic.Int64
		var waiters sync.WaitGroup
		for priority := range 7 {
			waiters.Go(func() {
				if n.use(ctx, "a", 1, priority) {
					passed.Add(1)
				}
			})
			synctest.Wait()
		}
		waiters.Wait()
		expect.Equal(t, "passed: one at once, and the queue", passed.Load(), 4)
	})
}

func TestWaitAndWaitReserveShareALeakyBucketsQueue(t *testing.T) {
	for _, calls := range []string{"wwwrrrrrr", "rrrwwwwww", "wrwrwrwrw"} { // w is Wait, and r WaitReserve
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			n := newLLMNode(b, allot.LeakyBucket(1, time.Second).WithQueue(4), 9)
			var passed atomic.Int64
			var waiters sync.WaitGroup
			for _, call := range calls {
				waiters.Go(func() {
					if call == 'w' && n.tokens.Wait(ctx, "") == nil || call == 'r' && n.use(ctx, "a", 1, 0) {
						passed.Add(1)
					}
				})
				synctest.Wait()
			}
			waiters.Wait()
			expect.Equal(t, calls+" passed: one at once, and the queue", passed.Load(), 5)
		})
	}
}

func TestWaitReserveLeaksNothingOnCancellation(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		here, there := llmPair(b, allot.TokenBucket(1e6, long), 2)
		var passed atomic.Int64
		var callers sync.WaitGroup
		for i := range 16 {
			callers.Go(func() {
				for j := range 60 {
					brief, cancel := context.WithTimeout(ctx, time.Duration(j*j)*time.Microsecond)
					if []llmNode{here, there}[i%2].use(brief, fmt.Sprint(j%2), 3, j%3) {
						passed.Add(1)
					}
					cancel()
				}
			})
		}
		callers.Wait()
		time.Sleep(200 * ms)
		here.Close()
		there.Close()
		n := newLLMNode(b, allot.TokenBucket(1e6, long), 2)
		expect.Equal(t, "tokens", left(t, n.tokens, ""), 1e6-3*passed.Load())
		expect.Equal(t, "slots", left(t, n.slots, "0")+left(t, n.slots, "1"), 4)
	})
}

func TestWaitReserveOnACluster(t *testing.T) {
	client := redistest.StartCluster(t).Client(t)
	var passed atomic.Int64
	var running [2]atomic.Int64
	var callers sync.WaitGroup
	var n llmNode
	for range 2 {
		lim := must(allot.New(client, allot.WithTimeout(5*time.Second)))
		defer lim.Close()
		node := llmNode{&testbed.Node{Limiter: lim}, must(lim.Rule("tokens", allot.Quota(1000, future))), must(lim.Rule("slots", allot.Concurrency(2)))}
		for i := range 10 {
			callers.Go(func() {
				for {
					v, err := node.wait(ctx, fmt.Sprint(i%2), 5, 0)
					if err != nil {
						return
					}
					passed.Add(1)
					expect.Between(t, "holders", running[i%2].Add(1), 1, 2)
					time.Sleep(ms)
					running[i%2].Add(-1)
					_ = v.Settle(ctx, node.slots, 0)
				}
			})
		}
		n = node
	}
	callers.Wait()
	expect.Equal(t, "passed", passed.Load(), 200)
	expect.Equal(t, "slots", left(t, n.slots, "0")+left(t, n.slots, "1"), 4)
}

func TestWaitReserveIsNotStarvedFromAnotherNode(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		here, there := llmPair(b, allot.TokenBucket(100, time.Second), 3)
		busy, stop := context.WithTimeout(ctx, 10*time.Second)
		var small sync.WaitGroup
		for i := range 6 {
			small.Go(func() {
				for there.use(busy, fmt.Sprint(i%2), 5, 0) {
					continue
				}
			})
		}
		time.Sleep(time.Second)
		start := time.Now()
		expect.Equal(t, "passed", here.use(ctx, "0", 90, 0), true)
		expect.Between(t, "wait", time.Since(start), 800*ms, 1300*ms)
		stop()
		small.Wait()
	})
}

func TestWaitReserveHasPriorityAcrossNodes(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		low, high := llmPair(b, allot.TokenBucket(100, long), 1)
		held, order := must(low.wait(ctx, "a", 1, 0)), make(chan int, 2)
		for priority, n := range []llmNode{low, high} {
			go func() {
				v := must(n.wait(ctx, "a", 1, priority))
				time.Sleep(20 * ms)
				_ = v.Cancel(ctx)
				order <- priority
			}()
			time.Sleep(100 * ms)
		}
		expect.NoError(t, held.Cancel(ctx))
		expect.Equal(t, "order", [2]int{<-order, <-order}, [2]int{1, 0})
	})
}

func TestWaitReserveSharesItsCalls(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := newLLMNode(b, allot.FixedWindow(300, 10*time.Second), 1000)
		take(t, n.tokens, "", 300)
		n.Delay(ms)
		before := n.Calls()
		held := make([]*allot.Reservation, 3000)
		waiting, stop := context.WithCancel(ctx)
		var passed atomic.Int64
		var waiters sync.WaitGroup
		for i := range held {
			waiters.Go(func() {
				if held[i], _ = n.WaitReserve(waiting, allot.Check{Rule: n.tokens}, allot.Check{Rule: n.slots, Key: fmt.Sprint(i % 10)}); held[i] != nil {
					passed.Add(1)
				}
			})
		}
		time.Sleep(9 * time.Second)
		expect.Between(t, "calls while 3,000 wait", n.Calls()-before, 1, 100)
		time.Sleep(1100 * ms)
		expect.Equal(t, "passed", passed.Load(), 300)
		expect.Between(t, "requests once 300 have taken two keys each", n.Calls()-before, 600, 700)
		expect.Between(t, "round trips", n.Trips(), 1, 250) // how many share one is up to the scheduler
		stop()
		waiters.Wait()
	})
}

func TestWaitReserveInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := newLLMNode(b, allot.TokenBucket(100, time.Second), 2)
		time.Sleep(2 * time.Second)
		n.Refuse()
		time.Sleep(2 * time.Second)
		first, second, start := must(n.wait(ctx, "a", 1, 0)), must(n.wait(ctx, "a", 1, 0)), time.Now()
		time.AfterFunc(300*ms, func() { _ = first.Cancel(ctx) })
		expect.Equal(t, "passed on the share", n.use(ctx, "a", 1, 0), true)
		expect.Between(t, "wait", time.Since(start), 300*ms, 400*ms)
		expect.NoError(t, second.Cancel(ctx))
		_, err := n.WaitReserve(ctx, allot.Check{Rule: n.tokens}, allot.Check{Rule: n.MustRule("lock", allot.Concurrency(1))})
		expect.ErrorIs(t, err, allot.ErrUnavailable)
	})
}

func TestWaitingTenantsGetFairShares(t *testing.T) {
	type tenant struct {
		node, callers, priority int
		weight, cost            int64
		pause                   time.Duration // between a caller's requests
		want                    int64         // tokens a second
		forgoes                 int64         // of those, for the reserve that a higher priority has
	}
	for name, tenants := range map[string][]tenant{
		"by weight": {
			{callers: 200, cost: 20, want: 200}, {callers: 4, weight: 3, cost: 20, want: 600}, {node: 1, callers: 4, cost: 10, want: 200},
		},
		"a quiet one": {
			{callers: 200, cost: 20, want: 450}, {node: 1, callers: 50, cost: 40, want: 450}, {callers: 1, cost: 50, pause: 500 * ms, want: 100},
		},
		"by priority": {
			{callers: 200, cost: 20, want: 300, forgoes: 75}, {node: 1, callers: 7, priority: 1, cost: 50, pause: 500 * ms, want: 700},
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
				var nodes [2]llmNode
				nodes[0], nodes[1] = llmPair(b, allot.TokenBucket(1000, time.Second), 1)
				busy, stop := context.WithCancel(ctx)
				got := make([]atomic.Int64, len(tenants))
				var callers sync.WaitGroup
				for i, tenant := range tenants {
					n := nodes[tenant.node]
					check := allot.Check{Rule: n.tokens, N: tenant.cost, Priority: tenant.priority, Tenant: fmt.Sprint(i), Weight: tenant.weight}
					for range tenant.callers {
						callers.Go(func() {
							for next := time.Now(); busy.Err() == nil; next = next.Add(tenant.pause) {
								time.Sleep(time.Until(next))
								if _, err := n.WaitReserve(busy, check); err == nil {
									got[i].Add(tenant.cost)
								}
							}
						})
					}
				}
				time.Sleep(5 * time.Second)
				for i := range got {
					got[i].Store(0)
				}
				time.Sleep(30 * time.Second) // the reserve of a key swings by a few hundred tokens
				for i, tenant := range tenants {
					expect.Between(t, fmt.Sprint("tokens a second for tenant ", i), got[i].Load()/30, (tenant.want-tenant.forgoes)*9/10, tenant.want*11/10)
				}
				stop()
				callers.Wait()
			})
		})
	}
}

func TestWaitReserveNeverGetsStuck(t *testing.T) {
	t.Run("one priority", func(t *testing.T) { waitAtRandom(t, 1, 30*time.Second) })
	// A key keeps tokens for a higher priority until some time after that has stopped asking.
	t.Run("two priorities", func(t *testing.T) { waitAtRandom(t, 2, 2*time.Minute) })
}

// waitAtRandom has callers with any keys, costs and deadlines wait on any node.
func waitAtRandom(t *testing.T, priorities int, within time.Duration) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := [][]*allot.Rule{
			testbed.Rules(nodes, "bucket", allot.TokenBucket(100, time.Second)), testbed.Rules(nodes, "window", allot.FixedWindow(100, time.Second)),
			testbed.Rules(nodes, "sliding", allot.SlidingWindow(100, time.Second)), testbed.Rules(nodes, "slots", allot.Concurrency(2)),
		}
		var callers sync.WaitGroup
		for seed := range uint64(200) {
			callers.Go(func() {
				dice := rand.New(rand.NewPCG(seed, 1))
				node, patience := dice.IntN(len(nodes)), []time.Duration{300 * ms, time.Hour}[dice.IntN(2)]
				var checks []allot.Check
				for _, i := range dice.Perm(len(rules))[:1+dice.IntN(len(rules))] {
					r := rules[i][node]
					n, _ := r.Limit().Rate()
					checks = append(checks, allot.Check{Rule: r, Key: fmt.Sprint(dice.IntN(2)), N: 1 + dice.Int64N(n/2), Priority: dice.IntN(priorities)})
				}
				time.Sleep(time.Duration(dice.IntN(2000)) * ms)
				limited, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				var v *allot.Reservation
				var err error
				if first := checks[0]; seed%5 == 0 && first.Rule != rules[3][node] {
					err = first.Rule.WaitN(limited, first.Key, first.N)
				} else {
					v, err = nodes[node].WaitReserve(limited, checks...)
				}
				if err != nil && (patience == time.Hour || !errors.Is(err, context.DeadlineExceeded)) {
					t.Errorf("caller %d: %v", seed, err)
				}
				time.Sleep(50 * ms)
				_ = v.Settle(ctx, rules[3][node], 0) // if it has a slot
			})
		}
		start := time.Now()
		callers.Wait()
		expect.Between(t, "time for all", time.Since(start), 0, within)
	})
}
