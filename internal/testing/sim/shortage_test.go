package sim

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
)

// These tests are about when a key counts as short, and what a tenant pays for.

var tokensAMinute = allot.TokenBucket(60_000, time.Minute)

// onOneAndThree runs a test on a NewLocal, and on a fleet.
func onOneAndThree(t *testing.T, name string, limit allot.Limit, test func(*simFleet)) {
	for _, nodes := range []int{0, 3} {
		onFairFleet(t, name+"/"+strconv.Itoa(nodes), nodes, simRule{limit: limit}, test)
	}
}

func (f *simFleet) inTurn(i int) *simNode { return f.nodes[i%len(f.nodes)] }

func TestTenantsWithinTheirSharesOfAWindowAreNotPaced(t *testing.T) {
	for name, tc := range map[string]struct {
		limit             allot.Limit
		gap               time.Duration
		requests, tenants int
	}{
		"day":     {allot.Calendar(1000, allot.Day, time.UTC), 200 * ms, 900, 2},
		"minute":  {allot.FixedWindow(1000, time.Minute), 20 * ms, 900, 2},
		"crowd":   {allot.FixedWindow(1000, time.Minute), 20 * ms, 850, 850},
		"sliding": {allot.SlidingWindow(1000, time.Minute), 20 * ms, 850, 2},
	} {
		onOneAndThree(t, name, tc.limit, func(f *simFleet) {
			refused := 0
			for i := range tc.requests {
				if n := f.inTurn(i); !f.allowAll(n, n.check(strconv.Itoa(i%tc.tenants), 1)).Allowed {
					refused++
				}
				time.Sleep(tc.gap)
			}
			expect.Equal(f.t, "refused", refused, 0)
		})
	}
}

func TestTenantsAreNotRefusedSlotsThatAreFree(t *testing.T) {
	const slots, job, requests = 20, 200 * ms, 1000
	for _, tenants := range []int{5, 100} {
		onOneAndThree(t, strconv.Itoa(tenants), allot.Concurrency(slots), func(f *simFleet) {
			dice, forOthers := rand.New(rand.NewPCG(1, 2)), 0
			for i := range requests { // at 60% of the limit
				n, tenant := f.inTurn(i), dice.IntN(tenants)
				check := n.check(strconv.Itoa(tenant), 1)
				check.Priority = tenant % 2
				reservation, d, err := n.Reserve(ctx, check)
				expect.NoError(f.t, err)
				if d.Reason == allot.OverShare {
					forOthers++
				}
				f.running.Go(func() {
					time.Sleep(job)
					_ = reservation.Cancel(ctx) // the node may have closed
				})
				time.Sleep(time.Duration(dice.ExpFloat64() * float64(job) / (0.6 * slots)))
			}
			expect.Equal(f.t, "refused for the sake of others", forOthers, 0)
		})
	}
}

func TestAWaiterTakesTheSlotThatItsTenantFrees(t *testing.T) {
	onOneAndThree(t, "eight", allot.Concurrency(8), func(f *simFleet) {
		waiting, stop := context.WithTimeout(ctx, 10*second)
		defer stop()
		var jobs atomic.Int64
		var workers sync.WaitGroup
		for i := range 16 {
			n := f.inTurn(i)
			workers.Go(func() {
				for waiting.Err() == nil {
					if reservation, err := n.WaitReserve(waiting, n.check(strconv.Itoa(i%2), 1)); err == nil {
						time.Sleep(100*ms + time.Duration(i)*ms)
						expect.NoError(f.t, reservation.Cancel(ctx))
						jobs.Add(1)
					}
				}
			})
		}
		workers.Wait()
		expect.Between(f.t, "jobs, of about 750", jobs.Load(), 650, 770)
	})
}

func TestAPriorityHoldsWhenMostOfACostComesLater(t *testing.T) {
	for name, later := range map[string]func(*allot.Rule, *allot.Reservation) error{
		"charged_to_the_rule": func(r *allot.Rule, _ *allot.Reservation) error { return r.Charge(ctx, simKey, 400) },
		"charged":             func(r *allot.Rule, v *allot.Reservation) error { return v.Charge(ctx, r, 400) },
		"settled":             func(r *allot.Rule, v *allot.Reservation) error { return v.Settle(ctx, r, 500) },
	} {
		onFairFleet(t, name, 2, simRule{limit: tokensAMinute}, func(f *simFleet) {
			dice := rand.New(rand.NewPCG(1, 2))
			var asked, refused int
			for start := time.Now(); time.Since(start) < 4*time.Minute; {
				n := f.inTurn(dice.Int())
				check := n.check("", 100)
				check.Priority = dice.IntN(7) / 6 // the higher needs half of the rate
				reservation, d, err := n.Reserve(ctx, check)
				expect.NoError(f.t, err)
				if d.Allowed {
					f.running.Go(func() {
						time.Sleep(5 * second)
						_ = later(n.rules[0], reservation) // the node may have closed
					})
				}
				if check.Priority == 1 && time.Since(start) > 2*time.Minute {
					asked++
					refused += min(int(d.Reason), 1)
				}
				time.Sleep(time.Duration(dice.ExpFloat64() * float64(second) / 7))
			}
			expect.Between(f.t, "refusals of the higher priority", refused, 0, asked/50)
		})
	}
}

func TestATenantPaysForWhatIsChargedToItsReservation(t *testing.T) {
	onFairFleet(t, "streams", 4, simRule{limit: thousand}, func(f *simFleet) {
		streaming := func(tenant string, reply int64) func(*simNode) int64 {
			return func(n *simNode) int64 {
				reservation, d, err := n.Reserve(ctx, n.check(tenant, 1))
				expect.NoError(f.t, err)
				expect.NoError(f.t, reservation.Charge(ctx, n.rules[0], reply))
				if !d.Allowed {
					return 0
				}
				return 1 + reply
			}
		}
		used := f.race(2*ms, streaming("short", 1), streaming("long", 9))
		expect.Between(f.t, "tokens of the tenant with short replies", used[0], 450, 550)
		expect.Between(f.t, "tokens of the tenant with long replies", used[1], 450, 550)
	})
}

func TestATenantDoesNotPayForAReleasedHold(t *testing.T) {
	onFairFleet(t, "local", 0, simRule{limit: thousand}, func(f *simFleet) {
		orders := 0
		used := f.race(ms, func(n *simNode) int64 {
			orders++
			id := strconv.Itoa(orders)
			d, err := n.Hold(ctx, id, time.Minute, n.check("shop", 1))
			expect.NoError(f.t, err)
			if d.Allowed && orders%5 == 0 {
				expect.NoError(f.t, n.Commit(ctx, id))
				return 1
			}
			expect.NoError(f.t, n.Release(ctx, id))
			return 0
		}, func(n *simNode) int64 {
			f.allowAll(n, n.check("flood", 3))
			return 0
		})
		expect.Between(f.t, "sales in a second", used[0], 196, 201)
	})
}

func TestARareLargeRequestLeavesTheRestToOthers(t *testing.T) {
	onFairFleet(t, "local", 0, simRule{limit: tokensAMinute}, func(f *simFleet) {
		n, used := f.nodes[0], int64(0)
		large := allot.Check{Rule: n.rules[0], Key: simKey, N: 35_000, Priority: 1}
		for i := range 15 * 240 {
			if f.allowAll(n, n.check("batch", 500)).Allowed {
				used += 500
			}
			if i%360 == 359 && f.allowAll(n, large).Allowed {
				used += large.N
			}
			time.Sleep(250 * ms)
		}
		expect.Between(f.t, "tokens in 15 minutes", used, 912_000, 960_000)
	})
}

func TestAnOutrankedCallerIsNotToldToWaitTooLong(t *testing.T) {
	for name, limit := range map[string]allot.Limit{"bucket": tokensAMinute, "sliding": allot.SlidingWindow(60_000, time.Minute)} {
		onFairFleet(t, name, 0, simRule{limit: limit}, func(f *simFleet) {
			high, low := flow("high", 1, 0, 5), flow("low", 0, 0, 0.5)
			high.N, low.N = 1000, 1000
			f.serve(119*second, high, low)
			n := f.nodes[0]
			told, start := f.allowAll(n, n.check("low", 1000)).RetryAfter, time.Now()
			waiting, stop := context.WithTimeout(ctx, told-ms)
			defer stop()
			_, err := n.WaitReserve(waiting, n.check("low", 1000))
			expect.NoError(f.t, err)
			expect.Between(f.t, "the wait", time.Since(start), told*2/3, told)
		})
	}
}
