package sim

import (
	"context"
	"flag"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/remote"
)

// These tests are worked cases of priorities and fair shares.

const (
	second = time.Second
	all    = testbed.All
)

var allContests = flag.Bool("fair.all", false, "run every contest of tenants under slow limits too")

var (
	flow     = testbed.TenantFlow
	thousand = allot.TokenBucket(1000, second)

	noisyAndQuiet, byWeight, byPriority = testbed.Contests[0], testbed.Contests[1], testbed.Contests[3]
)

// onFairFleet runs a test on so many nodes with one rule. With none, it has a NewLocal.
func onFairFleet(t *testing.T, name string, nodes int, rule simRule, test func(*simFleet)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			rule.policy = allot.LocalShare
			f := &simFleet{
				t: t, seed: 1, dice: newSimDice(1), start: time.Now(), reach: remote.SameServer, maxKeys: memoryMaxKeys,
				nodes: make([]*simNode, max(nodes, 1)), rules: []*simRule{&rule},
			}
			if nodes > 0 {
				f.redis = newSimRedis(0)
			}
			for i := range f.nodes {
				f.nodes[i] = f.boot()
			}
			defer f.close()
			time.Sleep(second)
			test(f)
		})
	})
}

func (f *simFleet) serve(span time.Duration, flows ...testbed.Flow) []testbed.Served {
	var fleet []testbed.Member
	for _, n := range f.nodes {
		fleet = append(fleet, testbed.Member{Limiter: n.Limiter, Rule: n.rules[0]})
	}
	return testbed.Offer(f.t, fleet, span, flows...)
}

// hold runs a contest for three units of time, and expects the next five to be fair. It returns
// all that was served.
func (f *simFleet) hold(c testbed.Contest, unit time.Duration) []testbed.Served {
	f.t.Helper()
	early, late := f.serve(3*unit, c.Flows...), f.serve(5*unit, c.Flows...)
	c.Expect(f.t, late)
	return append(early, late...)
}

func (f *simFleet) expectNearExact(limit audit.Limit, served []testbed.Served) {
	f.t.Helper()
	percent, excess := testbed.Judge(limit, served...)
	f.t.Logf("%.1f%% of exact", percent)
	expect.Between(f.t, "percent of exact", percent, 95, 101)
	expect.Equal(f.t, "excess", excess, 0)
}

func (n *simNode) check(tenant string, cost int64) allot.Check {
	return allot.Check{Rule: n.rules[0], Key: simKey, Tenant: tenant, N: cost}
}

func (f *simFleet) allowAll(n *simNode, checks ...allot.Check) allot.Decision {
	d, err := n.AllowAll(ctx, checks...)
	expect.NoError(f.t, err)
	return d
}

// scaled returns a contest for another number of requests a second, each of a cost.
func scaled(c testbed.Contest, requests float64, cost int64) testbed.Contest {
	c.Flows, c.Fair = slices.Clone(c.Flows), slices.Clone(c.Fair)
	for i := range c.Flows {
		c.Flows[i].Rate *= requests / 1000
		c.Flows[i].N = cost
		if i < len(c.Fair) && c.Fair[i] != all {
			c.Fair[i] *= requests / 1000 * float64(cost)
		}
	}
	return c
}

func crowd(tenants int, rate float64) testbed.Flow {
	f := flow("small-", 0, 0, rate)
	f.Tenants = tenants
	return f
}

func TestAShortKeyIsSharedFairly(t *testing.T) {
	for _, spread := range testbed.Contests {
		for _, c := range []testbed.Contest{spread, spread.Pinned()} {
			onFairFleet(t, c.Name, 4, simRule{limit: thousand}, func(f *simFleet) {
				served := f.hold(c, second)
				f.expectNearExact(audit.Bucket(1000, second, 1000), served)
				for _, s := range served[len(c.Flows):] {
					expect.Between(f.t, "decisions that waited for Redis", s.Waited, 0, len(s.Calls)/100)
				}
			})
		}
		onFairFleet(t, spread.Name+"/local", 0, simRule{limit: thousand}, func(f *simFleet) {
			f.expectNearExact(audit.Bucket(1000, second, 1000), f.hold(spread, second))
		})
	}
}

func TestFairSharesUnderOtherLimits(t *testing.T) {
	for name, tc := range map[string]struct {
		nodes    int
		rule     simRule
		requests float64 // that the limit allows in a second
		cost     int64
		unit     time.Duration
	}{
		"sixteen_nodes":  {16, simRule{limit: thousand}, 1000, 1, second},
		"shards":         {4, simRule{limit: thousand, shards: 4}, 1000, 1, second},
		"small_burst":    {3, simRule{limit: thousand.WithBurst(100)}, 1000, 1, second},
		"sixty_a_minute": {4, simRule{limit: allot.TokenBucket(60, time.Minute)}, 1, 1, 4 * time.Minute},
		"large_costs":    {5, simRule{limit: allot.TokenBucket(600_000, time.Minute)}, 5, 2000, 2 * time.Minute},
		"window":         {4, simRule{limit: allot.FixedWindow(1000, second)}, 1000, 1, second},
		"slow_window":    {2, simRule{limit: allot.FixedWindow(600, 20*second)}, 30, 1, 20 * second},
	} {
		contests := []testbed.Contest{noisyAndQuiet, byPriority, byWeight.Pinned()}
		if tc.unit > second && !*allContests { // minutes of heartbeats take seconds
			contests = contests[:1]
		}
		for _, c := range contests {
			onFairFleet(t, name+"/"+c.Name, tc.nodes, tc.rule, func(f *simFleet) { f.hold(scaled(c, tc.requests, tc.cost), tc.unit) })
		}
	}
}

func TestFairSharesOfLimitsThatCannotKeepAReserve(t *testing.T) {
	for name, limit := range map[string]allot.Limit{"sliding": allot.SlidingWindow(100, second), "leaky": allot.LeakyBucket(100, second)} {
		onFairFleet(t, name, 4, simRule{limit: limit}, func(f *simFleet) {
			flows := scaled(byWeight, 100, 1).Flows
			f.serve(3*second, flows...)
			served := f.serve(5*second, flows...)
			expect.Between(f.t, "the heavy tenant's rate", served[0].Admitted, 58, 80)
			expect.Between(f.t, "the light tenant's rate", served[1].Admitted, 22, 28)
		})
	}
}

func TestOtherContests(t *testing.T) {
	for _, c := range []testbed.Contest{
		{Name: "under_the_limit", Flows: []testbed.Flow{flow("a", -1, 0, 600), flow("b", 1, 9, 300)}, Fair: []float64{all, all}},
		{Name: "three_priorities", Flows: []testbed.Flow{flow("a", -7, 0, 2000), flow("a", -2, 0, 2000), flow("b", 0, 0, 200)}, Fair: []float64{0, 800, all}},
		{Name: "modest_crowd", Flows: []testbed.Flow{flow("a", 0, 0, 2000), crowd(100_000, 600)}, Fair: []float64{400, all}},
		{Name: "great_crowd", Flows: []testbed.Flow{crowd(100_000, 3000), flow("b", 1, 0, 300), flow("c", 0, 5000, 100)}, Fair: []float64{600, all, all}},
		{Name: "heavy_among_many", Flows: []testbed.Flow{crowd(1000, 4000), flow("b", 0, 1000, 2000)}, Fair: []float64{500, 500}},
	} {
		onFairFleet(t, c.Name, 4, simRule{limit: thousand}, func(f *simFleet) { f.hold(c, second) })
	}
}

func TestALoneTenantHasTheWholeBurst(t *testing.T) {
	onFairFleet(t, "local", 0, simRule{limit: allot.TokenBucket(100, time.Hour)}, func(f *simFleet) {
		for i := range 101 {
			expect.Equal(f.t, "allowed", f.allowAll(f.nodes[0], f.nodes[0].check("a", 1)).Allowed, i < 100)
			time.Sleep(100 * ms)
		}
	})
}

func TestCapacityReturnsWhenATenantStops(t *testing.T) {
	c := byWeight.Pinned()
	rest := testbed.Contest{Flows: c.Flows[1:], Fair: []float64{1000}}
	for name, stop := range map[string]func(*simFleet){"stops": func(*simFleet) {}, "its_node_dies": func(f *simFleet) { cutOff(f.nodes[0]) }} {
		onFairFleet(t, name, 4, simRule{limit: thousand}, func(f *simFleet) {
			f.serve(2*second, c.Flows...)
			stop(f)
			f.serve(second, rest.Flows...)
			rest.Expect(f.t, f.serve(2*second, rest.Flows...))
		})
	}
}

func TestANodeThatJoinsKeepsToThePriorities(t *testing.T) {
	c := byPriority.Pinned() // the low priority is plain, so its node must be told
	onFairFleet(t, "plain", 2, simRule{limit: thousand}, func(f *simFleet) {
		f.serve(2*second, c.Flows...)
		expect.NoError(f.t, f.nodes[0].Close())
		f.nodes[0] = f.boot()
		f.hold(c, second)
	})
}

func TestPlainWaitersYieldToAHigherPriority(t *testing.T) {
	for _, nodes := range []int{0, 2} {
		onFairFleet(t, strconv.Itoa(nodes), nodes, simRule{limit: thousand}, func(f *simFleet) {
			waiting, stop := context.WithCancel(ctx)
			defer stop()
			var passed atomic.Int64
			for range 200 {
				f.running.Go(func() {
					for f.nodes[0].rules[0].Wait(waiting, simKey) == nil {
						passed.Add(1)
					}
				})
			}
			high := testbed.Contest{Flows: byPriority.Pinned().Flows[1:], Fair: []float64{all}}
			f.serve(3*second, high.Flows...)
			passed.Store(0)
			high.Expect(f.t, f.serve(4*second, high.Flows...))
			expect.Between(f.t, "waiters served in a second", passed.Load()/4, 270, 330)
		})
	}
}

func TestWaitersOnDifferentNodesShareFairly(t *testing.T) {
	for name, tc := range map[string]struct {
		limit   allot.Limit
		tenants [2]allot.Check
		fair    [2]int64
	}{
		"weights":  {allot.TokenBucket(200, second), [2]allot.Check{{Tenant: "a", Weight: 3}, {Tenant: "b"}}, [2]int64{150, 50}},
		"priority": {allot.TokenBucket(200, second), [2]allot.Check{{Priority: 1}, {}}, [2]int64{200, 0}},
		"leaky":    {allot.LeakyBucket(40, second), [2]allot.Check{{Tenant: "a", Weight: 3}, {Tenant: "b"}}, [2]int64{28, 10}}, // a waiter comes a little after its token
	} {
		onFairFleet(t, name, 2, simRule{limit: tc.limit}, func(f *simFleet) {
			waiting, stop := context.WithCancel(ctx)
			defer stop()
			var passed [2]atomic.Int64
			for i, n := range f.nodes {
				check := tc.tenants[i]
				check.Rule = n.rules[0]
				for range 5 + 30*i {
					f.running.Go(func() {
						for _, err := n.WaitReserve(waiting, check); err == nil; _, err = n.WaitReserve(waiting, check) {
							passed[i].Add(1)
						}
					})
				}
			}
			time.Sleep(3 * second)
			before := [2]int64{passed[0].Load(), passed[1].Load()}
			time.Sleep(5 * second)
			for i, fair := range tc.fair {
				expect.Between(f.t, "waiters served in a second", (passed[i].Load()-before[i])/5, fair*9/10, fair*11/10)
			}
		})
	}
}

func TestANodesShareIsDividedFairlyInAnOutage(t *testing.T) {
	starved := scaled(testbed.Contest{Flows: []testbed.Flow{flow("", -1, 0, 2000), flow("", 1, 0, 2000)}, Fair: []float64{0, 1000}}, 100, 1).Pinned()
	onFairFleet(t, "outranked_node", 4, simRule{limit: allot.TokenBucket(100, second)}, func(f *simFleet) {
		f.serve(80*second, starved.Flows...) // the other node has the whole key as its share
		cutOff(f.nodes...)
		f.hold(starved, second)
	})
	for _, c := range []testbed.Contest{noisyAndQuiet, byWeight} {
		onFairFleet(t, c.Name, 4, simRule{limit: thousand}, func(f *simFleet) {
			f.serve(3*second, c.Flows...)
			cutOff(f.nodes...)
			f.hold(c, second)
		})
	}
}

func TestARefusalForOthersIsTrue(t *testing.T) {
	for name, c := range map[string]testbed.Contest{
		"over_its_share": byWeight,
		"outranked":      {Flows: []testbed.Flow{flow("a", 0, 0, 2000), flow("b", 1, 0, 2000)}},
	} {
		for _, requests := range []float64{1, 500} {
			limit := allot.TokenBucket(int64(60*requests), time.Minute).WithBurst(int64(max(requests, 60)))
			onFairFleet(t, name+"/"+limit.String(), 4, simRule{limit: limit}, func(f *simFleet) {
				n := f.nodes[0]
				for range 3 {
					f.serve(time.Duration(float64(second)*max(2, 200/requests)), scaled(c, requests, 1).Flows...)
					check := n.check("a", 1)
					check.Weight = c.Flows[0].Weight
					d := f.allowAll(n, check)
					for d.Allowed {
						d = f.allowAll(n, check)
					}
					expect.Equal(f.t, "reason", d.Reason, allot.OverShare)
					expect.Equal(f.t, "source", d.Source, allot.FromMemory)
					expect.Equal(f.t, "remaining", d.Remaining, 0)
					time.Sleep(d.RetryAfter)
					expect.Equal(f.t, "reason after RetryAfter", f.allowAll(n, check).Reason, 0)
				}
				counted := func(c allot.DecisionCount) bool { return c.Reason == allot.OverShare && c.Count >= 3 }
				expect.Equal(f.t, "counted", slices.ContainsFunc(n.Stats().Rules[0].Decisions, counted), true)

				expect.NoError(f.t, n.rules[0].Block(ctx, simKey, time.Hour))
				expect.Equal(f.t, "reason when blocked", f.allowAll(n, n.check("a", 1)).Reason, allot.Blocked)
			})
		}
	}
}

// race calls each function in turn on every node, at intervals, and returns the tokens a second that
// they say they have used, after the first 3 s.
func (f *simFleet) race(every time.Duration, calls ...func(*simNode) int64) []float64 {
	used := make([]float64, len(calls))
	for start, turn := time.Now(), 0; time.Since(start) < 8*second; turn++ {
		for i, call := range calls {
			if tokens := call(f.nodes[turn%len(f.nodes)]); time.Since(start) > 3*second {
				used[i] += float64(tokens) / 5
			}
		}
		time.Sleep(every)
	}
	return used
}

func TestATenantPaysForWhatItUses(t *testing.T) {
	settling := func(f *simFleet, tenant string, estimate, actual int64) func(*simNode) int64 {
		return func(n *simNode) int64 {
			reservation, d, err := n.Reserve(ctx, n.check(tenant, estimate))
			expect.NoError(f.t, err)
			expect.NoError(f.t, reservation.Settle(ctx, n.rules[0], actual))
			if !d.Allowed {
				return 0
			}
			return actual
		}
	}
	onFairFleet(t, "settled", 4, simRule{limit: thousand}, func(f *simFleet) {
		used := f.race(2*ms, settling(f, "over", 10, 2), settling(f, "under", 2, 6), settling(f, "cancels", 5, 0))
		expect.Between(f.t, "tokens of a tenant that overestimates", used[0], 450, 550)
		expect.Between(f.t, "tokens of a tenant that underestimates", used[1], 450, 550)
	})
	onFairFleet(t, "denied_by_another_rule", 0, simRule{limit: thousand}, func(f *simFleet) {
		own, err := f.nodes[0].Rule("own", allot.TokenBucket(100, second))
		expect.NoError(f.t, err)
		used := f.race(ms, settling(f, "a", 2, 2), func(n *simNode) int64 {
			if f.allowAll(n, n.check("b", 1), allot.Check{Rule: own}).Allowed {
				return 1
			}
			return 0
		})
		expect.Between(f.t, "tokens of the other tenant", used[0], 880, 920)
		expect.Between(f.t, "tokens of the tenant with a limit of its own", used[1], 98, 102)
	})
}

func TestSlotsAreSharedFairly(t *testing.T) {
	const job = 500 * ms
	for _, nodes := range []int{0, 4} {
		onFairFleet(t, strconv.Itoa(nodes), nodes, simRule{limit: allot.Concurrency(60)}, func(f *simFleet) {
			var turns atomic.Int64
			worker := func(tenant string, weight int64, oneIn int64) func(*simNode) int64 {
				return func(n *simNode) int64 {
					check := n.check(tenant, 1)
					check.Weight = weight
					if oneIn > 1 && turns.Add(1)%oneIn != 0 {
						return 0
					}
					reservation, d, err := n.Reserve(ctx, check)
					expect.NoError(f.t, err)
					if !d.Allowed {
						return 0
					}
					f.running.Go(func() {
						time.Sleep(job/2 + time.Duration(n.client.clock.Random()%uint64(job)))
						_ = reservation.Cancel(ctx) // the node may have closed
					})
					return 1
				}
			}
			jobs := f.race(4*ms, worker("heavy", 2, 1), worker("light", 1, 1), worker("quiet", 1, 25))
			f.t.Logf("jobs a second: %.1f, of 120, in %d turns", jobs, turns.Load())
			expect.Between(f.t, "ratio of the weighted tenants", jobs[0]/jobs[1], 1.7, 2.3)
			expect.Between(f.t, "jobs of the quiet tenant", jobs[2], 0.9*float64(turns.Load())/25/8, 10.2)
			expect.Between(f.t, "jobs in all", jobs[0]+jobs[1]+jobs[2], 105, 125)
		})
	}
}

func TestAGateGoesWhenTheShortageIsOver(t *testing.T) {
	onFairFleet(t, "reports", 2, simRule{limit: thousand}, func(f *simFleet) {
		reporters := func() (n int) {
			f.redis.mu.Lock()
			defer f.redis.mu.Unlock()
			for _, reports := range f.redis.demand {
				n += len(reports)
			}
			clear(f.redis.demand)
			return n
		}
		calm := []testbed.Flow{flow("a", 0, 0, 20), flow("b", 0, 0, 20)}
		f.serve(2*second, calm...)
		expect.Equal(f.t, "nodes that report a key with room", reporters(), 0)
		f.serve(second, byWeight.Flows...)
		expect.Equal(f.t, "nodes that report a short key", reporters(), 2)
		f.serve(65*second, calm...)
		reporters()
		f.serve(3*second, calm...)
		expect.Equal(f.t, "nodes that report it a minute later", reporters(), 0)
	})
}

func TestMemoryUnderAFloodOfTenants(t *testing.T) {
	for _, keys := range []int{1, 20_000} {
		t.Run(strconv.Itoa(keys)+"_keys", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				flood := newKeyFlood(t)
				lim, err := allot.NewLocal()
				expect.NoError(t, err)
				defer lim.Close()
				rule, err := lim.Rule("r", allot.TokenBucket(2, time.Minute))
				expect.NoError(t, err)
				var turn atomic.Int64
				var once sync.Once
				flood.run(min(*memoryKeys, 100_000*(1+keys/10_000)), func(tenant string) {
					check := allot.Check{Rule: rule, Key: strconv.Itoa(int(turn.Add(1)) % keys), Tenant: tenant + strings.Repeat("y", 600)}
					if _, err := lim.AllowAll(ctx, check); err != nil {
						once.Do(func() { t.Error(err) })
					}
				})
			})
		})
	}
}
