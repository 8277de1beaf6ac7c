package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// These tests are worked cases of long leases, and of the notices that they rest on.

// With roomForAll a node parks no key, and with parkingAll every key that it can.
const roomForAll, parkingAll = 100_000, 16

// onCalmFleet runs a test on nodes with a sound network and one rule.
func onCalmFleet(t *testing.T, nodes, maxKeys int, limit allot.Limit, test func(*simFleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &simFleet{
			t: t, seed: 1, dice: newSimDice(1), start: time.Now(), redis: newSimRedis(0), reach: remote.SameServer, maxKeys: maxKeys,
			nodes: make([]*simNode, nodes), rules: []*simRule{{limit: limit, policy: allot.LocalShare}},
		}
		if limit.Kind() == allot.KindQuota {
			f.rules[0].policy = allot.FailClosed
		}
		for i := range f.nodes {
			f.nodes[i] = f.boot()
		}
		defer f.close()
		time.Sleep(time.Second)
		test(f)
	})
}

// eachLeasedKind runs a test for each kind that has leases, with keys that are parked and not.
func eachLeasedKind(t *testing.T, test func(t *testing.T, s subject, maxKeys int)) {
	for _, s := range subjects {
		if slices.Contains([]string{"bucket", "window", "sliding", "calendar"}, s.name) {
			t.Run(s.name, func(t *testing.T) { test(t, s, roomForAll) })
			t.Run(s.name+"/parked", func(t *testing.T) { test(t, s, parkingAll) })
		}
	}
}

// outcome is what some requests came to.
type outcome struct{ requests, waited, refused, calls int64 }

func (o outcome) percent(part int64) float64 { return 100 * float64(part) / float64(o.requests) }

func (f *simFleet) redisCalls() (sum int64) {
	for _, n := range f.nodes {
		sum += n.Stats().RedisCalls
	}
	return sum
}

// trickle asks for each of some keys about once a second on each node, at random times.
func (f *simFleet) trickle(span time.Duration, keys ...string) (o outcome) {
	calls, gap := f.redisCalls(), float64(time.Second)/float64(len(keys)*len(f.nodes))
	for end := time.Now().Add(span); time.Now().Before(end); o.requests++ {
		time.Sleep(time.Duration(f.dice.ExpFloat64() * gap))
		d := testbed.Take(f.t, simPick(f.dice, f.nodes...).rules[0], simPick(f.dice, keys...), 1)
		if d.Source != allot.FromMemory {
			o.waited++
		}
		if !d.Allowed {
			o.refused++
		}
	}
	o.calls = f.redisCalls() - calls
	return o
}

// lease has every node take a long lease of simKey, and returns the tokens that they have spent.
func (f *simFleet) lease() (spent int64) {
	for range 3 {
		for _, n := range f.nodes {
			testbed.Take(f.t, n.rules[0], simKey, 1)
		}
		time.Sleep(time.Second)
	}
	for _, n := range f.nodes {
		expect.Equal(f.t, "source", testbed.Take(f.t, n.rules[0], simKey, 1).Source, allot.FromMemory)
	}
	time.Sleep(time.Second / 4)
	return int64(4 * len(f.nodes))
}

func names(count int) (keys []string) {
	for i := range count {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func TestSteadyTrafficStaysInMemory(t *testing.T) {
	eachLeasedKind(t, func(t *testing.T, s subject, maxKeys int) {
		for size, mostCalls := range map[int64]float64{3000: 8, 600: 30} {
			if s.name == "calendar" {
				size *= 1000
			}
			onCalmFleet(t, 4, maxKeys, s.limit(size, time.Minute), func(f *simFleet) {
				f.trickle(15*time.Second, names(4)...)
				o := f.trickle(3*time.Minute, names(4)...)
				expect.Between(f.t, "% that waited", o.percent(o.waited), 0, 2)
				expect.Between(f.t, "calls for 100 requests", o.percent(o.calls), 0, mostCalls)
				expect.Equal(f.t, "refused", o.refused, 0)
			})
		}
	})
}

// Each client asks for a page and its images, through any nodes, and leaves.
func TestSteadyLeasesCostLittleWhereKeysComeAndGo(t *testing.T) {
	onCalmFleet(t, 4, roomForAll, allot.TokenBucket(3000, time.Minute), func(f *simFleet) {
		var requests int64
		for _, key := range names(1000) {
			for range 1 + f.dice.IntN(7) {
				time.Sleep(f.dice.upTo(time.Second))
				testbed.Take(f.t, simPick(f.dice, f.nodes...).rules[0], key, 1)
				requests++
			}
		}
		time.Sleep(time.Minute)
		expect.Between(f.t, "calls", f.redisCalls(), 0, requests*110/100)
	})
}

func TestABurstAfterSteadyTrafficGetsWhatIsLeft(t *testing.T) {
	eachLeasedKind(t, func(t *testing.T, s subject, maxKeys int) {
		for _, nodes := range []int{1, 4, 16} {
			const size = 3000
			onCalmFleet(t, nodes, maxKeys, s.limit(size, time.Minute), func(f *simFleet) {
				exact := s.judge(size, time.Minute).Exact()
				for range 70 {
					for _, n := range f.nodes {
						time.Sleep(time.Second / time.Duration(nodes))
						expect.Equal(f.t, "allowed", testbed.Take(f.t, n.rules[0], simKey, 1).Allowed, exact.Allow(time.Now().UnixNano(), 1))
					}
				}
				var left, passed int64
				for exact.Allow(time.Now().UnixNano(), 1) {
					left++
				}
				if s.name == "window" || s.name == "calendar" {
					expect.Equal(f.t, "one more is allowed", testbed.Take(f.t, f.nodes[0].rules[0], simKey, left+1).Allowed, false)
					expect.Equal(f.t, "all is allowed", testbed.Take(f.t, f.nodes[0].rules[0], simKey, left).Allowed, true)
					return
				}
				for range left {
					if testbed.Take(f.t, f.nodes[0].rules[0], simKey, 1).Allowed {
						passed++
					}
				}
				expect.Between(f.t, "passed", passed, left-size*local.UnreportedPercent/100, left)
			})
		}
	})
}

func TestABlockOrADebtSoonStopsALongLease(t *testing.T) {
	for name, tc := range map[string]struct {
		within time.Duration
		fault  func(sender, holder *simNode)
	}{
		"sound":           {10 * ms, func(_, _ *simNode) {}},
		"message is lost": {time.Second, func(_, holder *simNode) { holder.set(func() { holder.missesMessages = true }) }},
		"log is silent":   {time.Second, func(_, holder *simNode) { holder.set(func() { holder.missesMessages, holder.missesLog = true, true }) }},
		"post fails":      {time.Second, func(sender, _ *simNode) { sender.set(func() { sender.postsToFail = 2 }) }},
		"log has a gap": {time.Second, func(sender, holder *simNode) {
			holder.set(func() { holder.missesMessages = true })
			sender.set(func() { sender.extraPosts = simLogSize })
		}},
	} {
		for _, maxKeys := range []int{roomForAll, parkingAll} {
			t.Run(fmt.Sprint(name, "/", maxKeys), func(t *testing.T) {
				onCalmFleet(t, 2, maxKeys, allot.FixedWindow(100_000, long), func(f *simFleet) {
					sender, holder := f.nodes[0], f.nodes[1]
					f.lease()
					tc.fault(sender, holder)
					expect.NoError(f.t, sender.rules[0].Block(ctx, simKey, time.Hour))
					time.Sleep(tc.within)
					expect.Equal(f.t, "reason", testbed.Take(f.t, holder.rules[0], simKey, 1).Reason, allot.Blocked)
				})
				onCalmFleet(t, 2, maxKeys, allot.FixedWindow(100_000, long), func(f *simFleet) { // this has only one notice
					sender, holder := f.nodes[0], f.nodes[1]
					reservation, _, err := sender.Reserve(ctx, allot.Check{Rule: sender.rules[0], Key: simKey})
					expect.NoError(f.t, err)
					f.lease()
					tc.fault(sender, holder)
					expect.NoError(f.t, reservation.Settle(ctx, sender.rules[0], 200_000))
					time.Sleep(tc.within)
					expect.Equal(f.t, "allowed in debt", testbed.Take(f.t, holder.rules[0], simKey, 1).Allowed, false)
				})
			})
		}
	}
}

func TestPeekResetAndRefundKnowWhatLongLeasesHaveSpent(t *testing.T) {
	eachLeasedKind(t, func(t *testing.T, s subject, maxKeys int) {
		const size = 100_000
		onCalmFleet(t, 4, maxKeys, s.limit(size, long), func(f *simFleet) {
			r := f.nodes[0].rules[0]
			spent := f.lease()
			expect.Equal(f.t, "left", testbed.Left(f.t, r, simKey), size-spent)

			spent += f.lease()
			expect.NoError(f.t, r.Refund(ctx, simKey, spent-1))
			expect.Equal(f.t, "left after Refund", testbed.Left(f.t, r, simKey), size-1)

			f.lease()
			expect.NoError(f.t, r.Reset(ctx, simKey))
			expect.Equal(f.t, "left after Reset", testbed.Left(f.t, r, simKey), size)
		})
	})
}

func TestALongLeaseDoesNotTellOfTokensThatOthersHaveSpent(t *testing.T) {
	eachLeasedKind(t, func(t *testing.T, s subject, maxKeys int) {
		for _, cost := range []int64{6000, 1} {
			onCalmFleet(t, 2, maxKeys, s.limit(10_000, long), func(f *simFleet) {
				f.lease()
				for range 6000 / cost {
					testbed.Take(f.t, f.nodes[0].rules[0], simKey, cost)
				}
				time.Sleep(10 * ms)
				expect.Between(f.t, "remaining", testbed.Take(f.t, f.nodes[1].rules[0], simKey, 1).Remaining, 1, 4000+10_000/8) // a busy node's lease counts as used
			})
		}
	})
}

func TestALongLeaseTellsOfTokensThatHaveComeBack(t *testing.T) {
	for name, limit := range map[string]allot.Limit{"refill": allot.TokenBucket(3000, time.Minute), "refund": allot.FixedWindow(3000, long)} {
		onCalmFleet(t, 2, roomForAll, limit, func(f *simFleet) {
			testbed.Take(f.t, f.nodes[0].rules[0], simKey, 1400)
			f.lease()
			if name == "refund" {
				expect.NoError(f.t, f.nodes[0].rules[0].Refund(ctx, simKey, 1400))
			}
			var d allot.Decision
			for range 10 {
				time.Sleep(2 * time.Second)
				d = testbed.Take(f.t, f.nodes[1].rules[0], simKey, 1)
			}
			expect.Between(f.t, "remaining after a "+name, d.Remaining, 2300, 3000)
		})
	}
}

func TestManySmallLongLeasesAreRenewedOnlyWhenUsed(t *testing.T) {
	onCalmFleet(t, 24, roomForAll, allot.TokenBucket(6000, time.Minute), func(f *simFleet) {
		f.trickle(10*time.Second, simKey)
		time.Sleep(time.Second)
		calls := f.redisCalls()
		time.Sleep(5 * time.Second)
		expect.Between(f.t, "calls in a silence", f.redisCalls()-calls, 0, 24)
	})
}

func TestABlockReachesALongLeaseOrFails(t *testing.T) {
	for cutAfter := time.Duration(0); cutAfter < 3*ms; cutAfter += ms / 10 {
		onCalmFleet(t, 2, roomForAll, allot.FixedWindow(100_000, long), func(f *simFleet) {
			f.lease()
			time.AfterFunc(cutAfter, func() { f.nodes[0].cutOff(simBlackHole, time.Hour) })
			if f.nodes[0].rules[0].Block(ctx, simKey, time.Hour) == nil {
				time.Sleep(time.Second)
				expect.Equal(f.t, "reason", testbed.Take(f.t, f.nodes[1].rules[0], simKey, 1).Reason, allot.Blocked)
			}
		})
	}
}

func TestLongLeasesOfANodeThatDies(t *testing.T) {
	for name, tc := range map[string]struct {
		limit allot.Limit
		gap   time.Duration
		lost  int64
	}{
		"bucket":    {allot.TokenBucket(3000, time.Minute), time.Second, 0},
		"plan":      {allot.Calendar(3000, allot.Month, time.UTC), time.Second, 30},
		"busy plan": {allot.Calendar(3000, allot.Month, time.UTC), ms, 30},
	} {
		t.Run(name, func(t *testing.T) {
			onCalmFleet(t, 2, roomForAll, tc.limit, func(f *simFleet) {
				want := tc.limit.Burst() - tc.lost
				for range 200 {
					time.Sleep(tc.gap)
					testbed.Take(f.t, f.nodes[0].rules[0], simKey, 1)
					want -= min(tc.lost, 1)
				}
				f.nodes[0].cutOff(simBlackHole, time.Hour)
				time.Sleep(local.LongLife.Duration() + time.Second)
				expect.Equal(f.t, "allowed", testbed.Take(f.t, f.nodes[1].rules[0], simKey, want).Allowed, true)
			})
		})
	}
}

func TestAKeyIsNotSplitUnderALongLease(t *testing.T) {
	for _, heard := range []bool{true, false} {
		onCalmFleet(t, 2, roomForAll, allot.FixedWindow(100_000, long), func(f *simFleet) {
			f.lease()
			if !heard {
				f.nodes[1].cutOff(simBlackHole, time.Hour)
			}
			testbed.Take(f.t, f.nodes[0].rules[0].With(f.rules[0].limit, allot.Shards(2)), simKey, 1)
			expect.Equal(f.t, "it is split", f.nodes[0].Stats().SplitKeys > 0, heard)
		})
	}
}

func TestCloseHandsBackThousandsOfLongLeases(t *testing.T) {
	onCalmFleet(t, 2, 10_000, allot.FixedWindow(100_000, long), func(f *simFleet) {
		const requests = 4
		keys := names(5000)
		for range requests {
			f.forEach(keys, func(key string) {
				testbed.Take(f.t, f.nodes[0].rules[0], key, 1)
				time.Sleep(10 * ms)
			})
		}
		stats := f.nodes[0].Stats()
		expect.Between(f.t, "leased keys", stats.HotKeys, 4900, 5000)
		expect.Equal(f.t, "allowed", stats.Rules[0].Allowed, requests*5000)

		f.nodes[0].set(func() { f.nodes[0].weather = simWeather{late: 1, delay: 30 * ms} })
		expect.NoError(f.t, f.nodes[0].Close())
		for _, key := range keys {
			expect.Equal(f.t, "left of "+key, testbed.Left(f.t, f.nodes[1].rules[0], key), 100_000-requests)
		}
	})
}

// forEach has a few callers share the keys.
func (*simFleet) forEach(keys []string, call func(key string)) {
	var callers sync.WaitGroup
	for part := range slices.Chunk(keys, len(keys)/50) {
		callers.Go(func() {
			for _, key := range part {
				call(key)
			}
		})
	}
	callers.Wait()
}

func TestIdleWaitersHardlyPoll(t *testing.T) {
	onCalmFleet(t, 2, roomForAll, allot.FixedWindow(1, long), func(f *simFleet) {
		here, there, keys := f.nodes[0], f.nodes[1], names(5000)
		reservation, _, err := here.Reserve(ctx, allot.Check{Rule: here.rules[0], Key: keys[0]})
		expect.NoError(f.t, err)
		f.forEach(keys, func(key string) { testbed.Take(f.t, here.rules[0], key, 1) })

		waiting, cancel := context.WithCancel(ctx)
		defer cancel()
		passed := make(chan string, len(keys))
		for _, key := range keys {
			f.running.Go(func() {
				if there.rules[0].Wait(waiting, key) == nil {
					passed <- key
				}
			})
		}
		time.Sleep(10 * time.Second)
		calls := f.redisCalls()
		time.Sleep(time.Minute)
		expect.Between(f.t, "calls a second", (f.redisCalls()-calls)/60, 0, 400)

		served := func(change string, err error, within time.Duration) {
			expect.Equal(f.t, "error of "+change, err, nil)
			time.Sleep(within)
			expect.Equal(f.t, "waiters served by "+change, len(passed), 1)
			for len(passed) > 0 {
				<-passed
			}
		}
		served("Cancel", reservation.Cancel(ctx), 10*ms)
		served("Refund", here.rules[0].Refund(ctx, keys[1], 1), 10*ms)
		there.set(func() { there.missesMessages, there.missesLog = true, true })
		served("a Reset that is not heard of", here.rules[0].Reset(ctx, keys[2]), time.Second)
	})
}

func TestIdleWaitersThatDieKeepNoTokensForLong(t *testing.T) {
	onCalmFleet(t, 2, roomForAll, allot.TokenBucket(10, 200*time.Second), func(f *simFleet) {
		here, there, keys := f.nodes[0].rules[0], f.nodes[1].rules[0], names(10_000)
		f.forEach(keys, func(key string) { testbed.Take(f.t, here, key, 10) })
		waiting, cancel := context.WithCancel(ctx)
		defer cancel()
		for _, key := range keys {
			f.running.Go(func() { _ = there.WaitN(waiting, key, 10) }) // its node dies first
		}
		time.Sleep(5 * time.Second)
		f.nodes[1].cutOff(simBlackHole, time.Hour)
		cancel()

		reset, other := keys[len(keys)-1], keys[len(keys)-2]
		expect.NoError(f.t, here.Reset(ctx, reset))
		time.Sleep(4 * time.Second)
		expect.Equal(f.t, "allowed after Reset", testbed.Take(f.t, here, reset, 1).Allowed, true)
		time.Sleep(15 * time.Second)
		expect.Equal(f.t, "allowed once a token is back", testbed.Take(f.t, here, other, 1).Allowed, true)
	})
}
