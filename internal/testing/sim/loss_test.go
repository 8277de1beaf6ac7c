package sim

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// These tests are worked cases of the fleet list: in an outage, and after a loss of data.

// afterThePause is when quotas sell again after a flush.
const afterThePause = 7 * time.Second

var (
	monthly = allot.Calendar(1000, allot.Month, time.UTC)
	stock   = allot.Quota(500, future)
)

// passes makes so many requests for a key on each of some nodes, and returns how many pass.
func (f *simFleet) passes(calls int, key string, nodes ...*simNode) (passed int) {
	for range calls {
		for _, n := range nodes {
			if testbed.Take(f.t, n.rules[0], key, 1).Allowed {
				passed++
			}
		}
		time.Sleep(ms)
	}
	return passed
}

// join adds a node that has just started.
func (f *simFleet) join() *simNode {
	f.nodes = append(f.nodes, f.boot())
	return f.nodes[len(f.nodes)-1]
}

// deploy replaces the nodes one by one.
func (f *simFleet) deploy() {
	for i, old := range f.nodes {
		f.nodes[i] = f.boot()
		time.Sleep(time.Second)
		expect.NoError(f.t, old.Close())
	}
	time.Sleep(time.Second)
}

// restart has Redis away for a second, and come back empty.
func (f *simFleet) restart() {
	for _, n := range f.nodes {
		n.cutOff(simRefused, time.Second)
	}
	time.Sleep(time.Second - ms)
	f.redis.flush()
}

// withAndWithoutNotices also runs a test with no message delivered.
func withAndWithoutNotices(t *testing.T, nodes int, limit allot.Limit, test func(*simFleet)) {
	for _, lost := range []bool{false, true} {
		t.Run(fmt.Sprint("notices_lost=", lost), func(t *testing.T) {
			onCalmFleet(t, nodes, roomForAll, limit, func(f *simFleet) {
				for _, n := range f.nodes {
					n.set(func() { n.missesMessages = lost })
				}
				test(f)
			})
		})
	}
}

func TestBlocksAndSpentPlansHoldOnNodesThatNeverSawThem(t *testing.T) {
	withAndWithoutNotices(t, 10, monthly, func(f *simFleet) {
		expect.NoError(f.t, f.nodes[0].rules[0].Block(ctx, "blocked", time.Hour))
		expect.Equal(f.t, "the plan", f.passes(1100, "spent", f.nodes[0]), 1000)
		time.Sleep(time.Second)
		cutOff(f.nodes...)
		for key, reason := range map[string]allot.Reason{"blocked": allot.Blocked, "spent": allot.Exhausted} {
			expect.Equal(f.t, "passed of "+key, f.passes(20, key, f.nodes...), 0)
			d := testbed.Take(f.t, f.nodes[5].rules[0], key, 1)
			expect.Equal(f.t, "reason", d.Reason, reason)
			expect.Between(f.t, "RetryAfter", d.RetryAfter, 59*time.Minute, 31*24*time.Hour)
		}
	})
}

func TestWhatWasLiftedBeforeAnOutageStaysLifted(t *testing.T) {
	withAndWithoutNotices(t, 10, monthly, func(f *simFleet) {
		f.passes(1000, "spent", f.nodes[0])
		expect.NoError(f.t, f.nodes[0].rules[0].Block(ctx, "blocked", time.Hour))
		expect.Equal(f.t, "passed", f.passes(1, "blocked", f.nodes...)+f.passes(1, "spent", f.nodes...), 0)
		expect.NoError(f.t, f.nodes[1].rules[0].Reset(ctx, "blocked"))
		expect.NoError(f.t, f.nodes[1].rules[0].Reset(ctx, "spent"))
		time.Sleep(time.Second)
		cutOff(f.nodes...)
		expect.Equal(f.t, "passed of the lifted key", f.passes(1, "blocked", f.nodes...), 10)
		expect.Equal(f.t, "passed of the reset plan", f.passes(1, "spent", f.nodes...), 10)
	})
}

func TestABlockUnderAnotherLimitStopsALease(t *testing.T) {
	eachLeasedKind(t, func(t *testing.T, s subject, maxKeys int) {
		onCalmFleet(t, 3, maxKeys, s.limit(10_000, time.Minute), func(f *simFleet) {
			f.lease()
			unlimited := f.nodes[0].rules[0].With(allot.Unlimited())
			expect.NoError(t, unlimited.Block(ctx, simKey, time.Minute))
			expect.Equal(t, "passed on that node", f.passes(1, simKey, f.nodes[0]), 0)
			time.Sleep(10 * ms)
			expect.Equal(t, "passed", f.passes(100, simKey, f.nodes...), 0)
			o := f.trickle(55*time.Second, simKey)
			expect.Equal(t, "refused later", o.refused, o.requests)
			time.Sleep(5 * time.Second)
			expect.Equal(t, "passed at its end", f.passes(1, simKey, f.nodes...), 3)
		})
	})
}

func TestBlocksAndPlansAreRestoredAfterARestart(t *testing.T) {
	onCalmFleet(t, 3, roomForAll, monthly, func(f *simFleet) {
		expect.NoError(t, f.nodes[0].rules[0].Block(ctx, "blocked", time.Hour))
		for i, used := range []int64{1, 300, 1000} {
			testbed.Take(t, f.nodes[i].rules[0], fmt.Sprint(used), used)
		}
		time.Sleep(5 * time.Second)
		f.restart()
		time.Sleep(2 * time.Second)
		f.deploy()
		for _, used := range []int64{1, 300, 1000} {
			expect.Equal(t, "left", testbed.Left(t, f.nodes[0].rules[0], fmt.Sprint(used)), 1000-used)
		}
		expect.Between(t, "the block's wait", testbed.Take(t, f.nodes[1].rules[0], "blocked", 1).RetryAfter, 3585*time.Second, 3590*time.Second)
	})
}

func TestStockIsNotSoldAgain(t *testing.T) {
	for name, lose := range map[string]func(*simFleet){
		"a flush, and a new node": func(f *simFleet) { f.redis.flush(); f.join() },
		"a flush, and a new node with slow heartbeats": func(f *simFleet) {
			f.redis.flush()
			f.weather.beatDelay = 150 * ms
			f.join()
		},
		"a deploy, and a restart":                 func(f *simFleet) { f.deploy(); f.restart() },
		"a restart, a deploy and another restart": func(f *simFleet) { f.restart(); f.deploy(); f.restart() },
		"a restart that a new node finds first": func(f *simFleet) {
			for _, n := range f.nodes {
				n.cutOff(simRefused, 2500*ms)
			}
			time.Sleep(ms)
			f.weather.lostRequest = 1
			late := f.join()
			time.Sleep(1200 * ms)
			f.redis.flush()
			late.set(func() { late.weather = simWeather{} })
			for _, s := range f.redis.subscriptions() {
				f.redis.setSubscribed(s, false)
			}
		},
	} {
		for _, sold := range []int{100, 500} {
			t.Run(fmt.Sprint(name, "/", sold), func(t *testing.T) {
				onCalmFleet(t, 2, roomForAll, stock, func(f *simFleet) {
					expect.Equal(t, "sold", f.passes(sold/2, simKey, f.nodes...), sold)
					time.Sleep(time.Second)
					lose(f)
					var rest int
					for end := time.Now().Add(2 * afterThePause); time.Now().Before(end); time.Sleep(5 * ms) {
						rest += f.passes(1, simKey, f.nodes[len(f.nodes)-1])
					}
					expect.Equal(t, "sold afterwards", rest, 500-sold)
				})
			})
		}
	}
}

func TestAFirstStartIsNoLoss(t *testing.T) {
	onCalmFleet(t, 0, roomForAll, stock, func(f *simFleet) {
		f.nodes = make([]*simNode, 1)
		f.nodes[0] = f.boot()
		for range 5 {
			expect.Equal(t, "sold by a node that has just started", f.passes(1, simKey, f.join()), 1)
			time.Sleep(40 * ms)
		}
	})
}

func TestCouponsAreNotTakenAgain(t *testing.T) {
	users := 40_000
	if testing.Short() {
		users = 2000
	}
	onCalmFleet(t, 2, roomForAll, allot.Quota(1, future), func(f *simFleet) {
		take := func(nodeOf func(user int) *simNode) (taken int) {
			for user := range users {
				if testbed.Take(t, nodeOf(user).rules[0], strconv.Itoa(user), 1).Allowed {
					taken++
				}
			}
			return taken
		}
		expect.Equal(t, "taken", take(func(user int) *simNode { return f.nodes[user%2] }), users)
		time.Sleep(time.Second)
		f.redis.flush()
		time.Sleep(afterThePause)
		late := f.join()
		expect.Equal(t, "a new user's", f.passes(1, "new", late), 1)
		expect.Equal(t, "taken again", take(func(user int) *simNode { return f.nodes[(user+1)%3] }), 0)
	})
}
