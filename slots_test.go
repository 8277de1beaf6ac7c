package allot_test

import (
	"context"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// These tests are about a node that holds so many slots that it makes them long.

const manySlots = 150

// holdSlots acquires manySlots slots of the key "k", and waits until they are all long.
func holdSlots(t *testing.T, r *allot.Rule) {
	t.Helper()
	for range manySlots {
		acquire(t, r, true)
	}
	time.Sleep(2 * time.Second)
}

// withLongSlots runs a test in which the first of two nodes holds all the slots of "k".
func withLongSlots(t *testing.T, test func(t *testing.T, b *testbed.Bed, holder *testbed.Node, other *allot.Rule)) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.Concurrency(manySlots))
		holdSlots(t, rules[0])
		test(t, b, nodes[0], rules[1])
	})
}

func TestManySlotsAreKeptWithFewRequests(t *testing.T) {
	withLongSlots(t, func(t *testing.T, _ *testbed.Bed, holder *testbed.Node, other *allot.Rule) {
		for range 20 { // for longer than a long slot's life
			before := holder.Calls()
			time.Sleep(10 * time.Second)
			expect.Between(t, "requests in 10 s", holder.Calls()-before, 1, manySlots/10)
			expect.Equal(t, "free slots", left(t, other, "k"), 0)
		}
	})
}

func TestLongSlotsEndWithTheirNode(t *testing.T) {
	for name, end := range map[string]func(*testbed.Node){
		"killed": (*testbed.Node).Refuse, "frozen": (*testbed.Node).Freeze, "closed": func(n *testbed.Node) { n.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			withLongSlots(t, func(t *testing.T, _ *testbed.Bed, holder *testbed.Node, other *allot.Rule) {
				end(holder)
				time.Sleep(3900 * ms)
				acquire(t, other, false)
				time.Sleep(2100 * ms)
				expect.Equal(t, "free slots", left(t, other, "k"), manySlots)
			})
		})
	}
}

func TestANewOrTransientNodeKnowsOfADeathAtItsFirstRequest(t *testing.T) {
	for name, startsFirst := range map[string]bool{"new": false, "transient": true} {
		t.Run(name, func(t *testing.T) {
			withLongSlots(t, func(t *testing.T, b *testbed.Bed, holder *testbed.Node, _ *allot.Rule) {
				var node *testbed.Node
				if startsFirst {
					node = b.Node(allot.Transient())
				}
				holder.Refuse()
				time.Sleep(10 * time.Second)
				if !startsFirst {
					node = b.Node()
				}
				acquire(t, node.MustRule("r", allot.Concurrency(manySlots)), true)
			})
		})
	}
}

func TestLongSlotsCountAgainAfterACutOrALoss(t *testing.T) {
	withLongSlots(t, func(t *testing.T, b *testbed.Bed, holder *testbed.Node, other *allot.Rule) {
		holder.Refuse()
		time.Sleep(7 * time.Second)
		expect.Equal(t, "free in the cut", left(t, other, "k"), manySlots)
		holder.Heal()
		time.Sleep(3 * time.Second)
		expect.Equal(t, "free after it", left(t, other, "k"), 0)

		b.Mini.FlushAll()
		time.Sleep(2 * time.Second)
		expect.Equal(t, "free after a loss", left(t, other, "k"), 0)

		holder.Refuse()
		time.Sleep(6 * time.Second)
		expect.Equal(t, "free after a second death", left(t, other, "k"), manySlots)
	})
}

// A process that is paused sees no outage: only the time in its next heartbeat tells it.
func TestLongSlotsCountAgainAfterASilenceThatWasNoOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		wire := b.Wire()
		through := b.ClientOn(wire).Options()
		patient := redis.NewClient(&redis.Options{Addr: through.Addr, Dialer: through.Dialer, ReadTimeout: time.Minute})
		defer patient.Close()
		lim, err := allot.New(patient, allot.WithTimeout(time.Minute))
		expect.NoError(t, err)
		defer lim.Close()
		r, err := lim.Rule("r", allot.Concurrency(manySlots))
		expect.NoError(t, err)
		other := b.Node().MustRule("r", r.Limit())
		holdSlots(t, r)

		wire.Freeze()
		time.Sleep(7 * time.Second)
		expect.Equal(t, "free in the pause", left(t, other, "k"), manySlots)
		wire.Heal()
		time.Sleep(2 * time.Second)
		expect.Equal(t, "free after it", left(t, other, "k"), 0)
	})
}

func TestTheFirstNodeBackFromAnOutageLeavesTheOthersTheirSlots(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.Concurrency(manySlots))
		holdSlots(t, rules[0])
		nodes[0].Refuse()
		nodes[1].Refuse()
		time.Sleep(10 * time.Second)
		nodes[1].Heal()
		time.Sleep(2500 * ms)
		d, err := rules[1].Peek(ctx, "k")
		expect.NoError(t, err)
		expect.Equal(t, "source", d.Source, allot.FromRedis)
		expect.Equal(t, "free while the holder may yet return", d.Remaining, 0)
		time.Sleep(4 * time.Second)
		expect.Equal(t, "free when it has not", left(t, rules[1], "k"), manySlots)
	})
}

func TestAResetFreesLongSlotsForGood(t *testing.T) {
	withLongSlots(t, func(t *testing.T, _ *testbed.Bed, _ *testbed.Node, other *allot.Rule) {
		expect.NoError(t, other.Reset(ctx, "k"))
		for range 4 {
			expect.Equal(t, "free slots", left(t, other, "k"), manySlots)
			time.Sleep(50 * time.Second)
		}
	})
}

func TestALongSlotIsFreedWithItsReservation(t *testing.T) {
	withLongSlots(t, func(t *testing.T, _ *testbed.Bed, holder *testbed.Node, _ *allot.Rule) {
		r := holder.MustRule("one", allot.Concurrency(1))
		reserve(t, holder, allot.Check{Rule: r, Key: "k"})
		runtime.GC()
		time.Sleep(1100 * ms)
		expect.Equal(t, "free slots", left(t, r, "k"), 1)
	})
}

// Redis grants a slot, the reply is lost, and the caller gets one from the share. Giving the first
// back must not free the second.
func TestASlotThatIsGrantedTwiceCountsOnce(t *testing.T) {
	withLongSlots(t, func(t *testing.T, _ *testbed.Bed, holder *testbed.Node, _ *allot.Rule) {
		r := holder.MustRule("late", allot.Concurrency(10))
		synctest.Wait()
		holder.Delay(5 * ms)
		holder.ResetAfterNextCall()
		release := acquire(t, r, true)
		time.Sleep(3 * time.Second)
		expect.Equal(t, "free slots", left(t, r, "k"), 9)
		release()
		expect.Equal(t, "free after its release", left(t, r, "k"), 10)
	})
}

// On a cluster a take has no receipt, so the node never learns whether it was granted.
func TestALongSlotWhoseReplyIsLostIsReleased(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		wire := b.Wire()
		through := b.ClientOn(wire).Options()
		cluster := redis.NewClusterClient(&redis.ClusterOptions{
			Dialer: through.Dialer,
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: through.Addr}}}}, nil
			},
		})
		defer cluster.Close()
		lim, err := allot.New(cluster, allot.WithLogger(slog.New(slog.DiscardHandler)))
		expect.NoError(t, err)
		defer lim.Close()
		r, err := lim.Rule("r", allot.Concurrency(manySlots+1), allot.OnOutage(allot.FailClosed))
		expect.NoError(t, err)
		holdSlots(t, r)

		synctest.Wait() // or a renewal could be the call whose reply is lost
		wire.ResetAfterNextCall()
		_, d, _ := r.Acquire(ctx, "k")
		expect.Equal(t, "source", d.Source, allot.FromFallback)
		time.Sleep(2 * time.Second)
		expect.Equal(t, "free slots", left(t, r, "k"), 1)
	})
}

func TestANodeThatClosesWithNoSlotsIsNotReportedDead(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.Concurrency(1))
		var releases []func()
		for i := range manySlots {
			release, _, err := r.Acquire(ctx, strconv.Itoa(i))
			expect.NoError(t, err)
			releases = append(releases, release)
		}
		marked := func() bool {
			synctest.Wait()
			return strings.Contains(strings.Join(b.Client().ZRange(ctx, "allot:1:_:fleet:{0}", 0, -1).Val(), " "), "!slots:")
		}
		expect.Equal(t, "marked while it holds them", marked(), true)
		time.Sleep(2 * time.Second)
		for _, release := range releases {
			release()
		}
		time.Sleep(time.Second)
		node.Close()
		expect.Equal(t, "marked afterwards", marked(), false)
	})
}
