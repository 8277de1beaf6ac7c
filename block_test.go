package allot_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
)

// underOtherLimits returns a rule under its own window, another, a larger count and no limit.
func underOtherLimits(r *allot.Rule) []*allot.Rule {
	return []*allot.Rule{r, r.With(allot.FixedWindow(100, time.Minute)), r.With(allot.FixedWindow(9000, long)), r.With(allot.Unlimited())}
}

func TestABlockHoldsAndIsLiftedUnderEveryLimit(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(100, long))
		here, there := underOtherLimits(rules[0]), underOtherLimits(rules[len(rules)-1])
		for i, setter := range here {
			key := fmt.Sprint("2001:db8::", i)
			expect.NoError(t, setter.Block(ctx, key, time.Hour))
			expect.Equal(t, "passed on that node", passes(t, 8, key, here...), 0)
			redistest.Await(t, "the block to hold", func() bool { return take(t, there[3], key, 1).Reason == allot.Blocked })
			for _, r := range there {
				expect.Between(t, "RetryAfter", take(t, r, key, 1).RetryAfter, 59*time.Minute, time.Hour)
				expect.Equal(t, "Peek's reason", must(r.Peek(ctx, key)).Reason, allot.Blocked)
			}
			expect.Equal(t, "another key's", passes(t, 4, "other", there...), 4)

			expect.NoError(t, there[(i+1)%4].Reset(ctx, key))
			expect.Equal(t, "passed after Reset", passes(t, 4, key, there...), 4)
			redistest.Await(t, "the block to be lifted", func() bool { return passes(t, 4, key, here...) == 4 })
		}
	})
}

func TestAShorterBlockUnderAnotherLimitReplacesALongerOne(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Calendar(100, allot.Month, time.FixedZone("east", 5*3600)))
		passes(t, 7, "k", r)
		expect.NoError(t, r.Block(ctx, "k", time.Hour))
		expect.NoError(t, r.With(allot.Unlimited()).Block(ctx, "k", time.Second))
		began := time.Now()
		expect.NoError(t, r.Wait(ctx, "k"))
		expect.Between(t, "the wait", time.Since(began), time.Second, time.Second+10*ms)
		expect.Equal(t, "left", testbed.Left(t, r, "k"), 92)
	})
}

func TestNewAndTransientNodesHeedBlocksAtOnce(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.FixedWindow(100, long))
		transient := b.Node(allot.Transient()).MustRule("r", allot.Unlimited())
		for i := range 150 { // more than a lookup reads
			expect.NoError(t, r.Block(ctx, strconv.Itoa(i), time.Hour))
		}
		for _, late := range []*allot.Rule{transient, b.Node().MustRule("r", allot.Unlimited())} {
			expect.Equal(t, "reason", take(t, late, "149", 1).Reason, allot.Blocked)
			expect.Equal(t, "another key's", passes(t, 1, "150", late), 1)
		}
		expect.NoError(t, r.Reset(ctx, "149"))
		expect.Equal(t, "Peek after Reset", must(transient.Peek(ctx, "149")).Allowed, true)
	})
}

func TestABlockThatOnlyItsRecordHasStillHolds(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		now := time.Now().UnixMicro()
		for _, key := range []string{"kept", "lifted"} {
			expect.NoError(t, b.Client().HSet(ctx, "allot:1:t:r:"+key, "u", fmt.Sprint(now, " 0"), "b", now+time.Hour.Microseconds()).Err())
		}
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(100, time.Second))
		expect.Equal(t, "passed", passes(t, 2, "kept", rules...)+passes(t, 2, "lifted", rules...), 0)
		expect.NoError(t, rules[0].Reset(ctx, "lifted"))
		time.Sleep(2 * time.Second)
		nodes[1].Refuse()
		expect.Equal(t, "passed in an outage", passes(t, 1, "kept", rules[1]), 0)
		expect.Equal(t, "passed of the lifted key", passes(t, 1, "lifted", rules[1]), 1)
	})
}

func TestBlocksAreListed(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r, other := node.MustRule("a:rule", allot.Cooldown(time.Second)), node.MustRule("b", allot.Concurrency(1))
		for key, span := range map[string]time.Duration{"2001:db8::1": time.Hour, "ended": time.Second, "lifted": time.Hour} {
			expect.NoError(t, r.Block(ctx, key, span))
		}
		expect.NoError(t, other.Block(ctx, "", time.Minute))
		expect.NoError(t, r.Reset(ctx, "lifted"))
		began := time.Now()
		time.Sleep(time.Second)

		want := fmt.Sprint([]allot.BlockedKey{{Rule: "a:rule", Key: "2001:db8::1", Until: began.Add(time.Hour).Round(0)}, {Rule: "b", Until: began.Add(time.Minute).Round(0)}})
		expect.Equal(t, "blocks", fmt.Sprint(must(node.Blocks(ctx))), want)
		if b.Place == testbed.Local {
			return
		}
		expect.Equal(t, "blocks on a node without those rules", fmt.Sprint(must(b.Node(allot.Transient()).Blocks(ctx))), want)
		node.Refuse()
		known, err := node.Blocks(ctx)
		expect.ErrorIs(t, err, allot.ErrUnavailable)
		expect.Equal(t, "blocks in an outage", fmt.Sprint(known), want)
	})
}

func TestALocalLimiterHasRoomForSoManyBlocks(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(1, time.Second))
		for i := range local.MaxBlocks {
			expect.NoError(t, r.Block(ctx, strconv.Itoa(i), time.Second))
		}
		expect.ErrorIs(t, r.Block(ctx, "new", time.Second), allot.ErrTooManyBlocks)
		expect.Equal(t, "passed", passes(t, 1, "new", r), 1)
		expect.NoError(t, r.Block(ctx, "7", time.Minute))
		time.Sleep(time.Second)
		expect.NoError(t, r.Block(ctx, "new", time.Second))
	})
}

func TestABlockedHotKeyIsDeniedWithoutAllocating(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		r, key := b.Node().MustRule("r", allot.TokenBucket(100_000, time.Second)), "2001:db8::1"
		expect.NoError(t, r.With(allot.Unlimited()).Block(ctx, key, time.Hour))
		for range 30 {
			expect.Equal(t, "passed", passes(t, 100, key, r), 0)
			time.Sleep(50 * ms)
		}
		expect.Equal(t, "allocations", testing.AllocsPerRun(500, func() { _, _ = r.Allow(ctx, key) }), 0)
	})
}

func TestABlockIsLiftedBeforeItHasBeenPutBack(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		limit := allot.TokenBucket(100, time.Second)
		rules := testbed.Rules(b.Fleet(2), "r", limit)
		for _, lifter := range []*allot.Rule{rules[0], b.Node(allot.Transient()).MustRule("r", limit)} {
			expect.NoError(t, rules[1].Block(ctx, "k", time.Hour))
			time.Sleep(time.Second)
			b.Mini.FlushAll()
			expect.NoError(t, lifter.Reset(ctx, "k"))
			time.Sleep(10 * time.Second)
			expect.Equal(t, "passed", passes(t, 2, "k", rules...), 2)
		}
	})
}

func TestRacingBlocksAndResetsAgreeWithTheList(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(3)
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(100, long))
		const keys = 400
		for i := range keys {
			var racers sync.WaitGroup
			racers.Go(func() { expect.Equal(t, "Block's error", rules[0].Block(ctx, strconv.Itoa(i), time.Hour), nil) })
			racers.Go(func() {
				expect.Equal(t, "a short Block's", rules[1].Block(ctx, strconv.Itoa(i), time.Microsecond), nil)
			})
			racers.Go(func() { expect.Equal(t, "Reset's", rules[2].Reset(ctx, strconv.Itoa(i)), nil) })
			racers.Wait()
		}
		listed, denied := len(must(nodes[0].Blocks(ctx))), 0
		for i := range keys {
			denied += 1 - passes(t, 1, strconv.Itoa(i), rules[0])
		}
		expect.Equal(t, "keys denied", denied, listed)
	})
}

func TestAPlanThatATransientNodeHasResetStaysReset(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		limit := allot.Calendar(50, allot.Month, time.UTC)
		r := b.Fleet(1)[0].MustRule("r", limit)
		take(t, r, "k", 50)
		time.Sleep(time.Second)
		expect.NoError(t, b.Node(allot.Transient()).MustRule("r", limit).Reset(ctx, "k"))
		time.Sleep(time.Second)
		b.Mini.FlushAll()
		time.Sleep(5 * time.Second)
		expect.Equal(t, "left", testbed.Left(t, r, "k"), 50)
	})
}

func TestAQuotaThatHasEndedSaysSoUnderABlock(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Quota(5, time.Now().Add(time.Second)))
		expect.NoError(t, r.Block(ctx, "k", time.Hour))
		time.Sleep(time.Second)
		expect.Equal(t, "reason", take(t, r, "k", 1).Reason, allot.Ended)
	})
}
