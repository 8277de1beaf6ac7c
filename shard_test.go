package allot_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func shardKeys(b *testbed.Bed) int { return len(b.Client().Keys(ctx, "allot:1:[tw]*}*").Val()) }

func eachShardedKind(t *testing.T, n int64, test func(*testing.T, *testbed.Bed, allot.Limit)) {
	for _, kind := range []string{"bucket", "window"} {
		t.Run(kind, func(t *testing.T) {
			testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) { test(t, b, tokenKinds(n)[kind]) })
		})
	}
}

func TestASplitKeyIsOneLimit(t *testing.T) {
	eachShardedKind(t, 300, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		unaware := b.Node().MustRule("r", limit, allot.NoLease())
		split := b.Node().MustRule("r", limit, allot.NoLease(), allot.Shards(3))
		take(t, unaware, "k", 30)
		d := take(t, split, "k", 3)
		expect.Equal(t, "limit", d.Limit, 300)
		expect.Between(t, "remaining", d.Remaining, 260, 270)
		expect.Equal(t, "shards", shardKeys(b), 3)
		expect.Equal(t, "left", left(t, unaware, "k"), 267)
		expect.Equal(t, "passed", passes(t, 400, "k", split, unaware), 267)
		expect.Equal(t, "reason", take(t, split, "k", 1).Reason, allot.Exhausted)
	})
}

func TestChangingASplitKey(t *testing.T) {
	eachShardedKind(t, 3000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit, allot.NoLease(), allot.Shards(3))
		passes(t, 90, "k", r)
		expect.NoError(t, r.Refund(ctx, "k", 10))
		expect.Equal(t, "left after a refund", left(t, r, "k"), 2920)

		gate := allot.Check{Rule: node.MustRule("gate", allot.TokenBucket(1, long))}
		reservation := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 5}, gate)
		expect.Equal(t, "allowed past a shut gate", allowAll(t, node, allot.Check{Rule: r, Key: "k", N: 5}, gate).Allowed, false)
		expect.NoError(t, reservation.Settle(ctx, r, 2))
		expect.NoError(t, r.Wait(ctx, "k"))
		expect.Equal(t, "left after AllowAll, Settle and Wait", left(t, r, "k"), 2917)

		kind := map[allot.Kind]string{allot.KindTokenBucket: "bucket", allot.KindFixedWindow: "window"}[limit.Kind()]
		expect.Equal(t, "left under a larger limit", left(t, r.With(tokenKinds(6000)[kind]), "k"), 5917)

		expect.NoError(t, b.Node().MustRule("r", limit).Block(ctx, "k", time.Hour))
		expect.Equal(t, "passed when blocked", passes(t, 30, "k", r), 0)
		expect.NoError(t, r.Reset(ctx, "k"))
		expect.Equal(t, "left after a reset", left(t, r, "k"), 3000)
		expect.Equal(t, "passed", passes(t, 30, "k", r), 30)
		expect.Equal(t, "shards among the hot keys", node.HotKeys()[0].Shards, 3)
	})
}

func TestALargeCostMergesAKey(t *testing.T) {
	eachShardedKind(t, 3000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit, allot.NoLease(), allot.Shards(3))
		reservation := reserve(t, node, allot.Check{Rule: r, Key: "k", N: 10})
		passes(t, 40, "k", r)
		expect.Equal(t, "remaining", take(t, r, "k", 2000).Remaining, 950)
		expect.NoError(t, reservation.Cancel(ctx))
		expect.Equal(t, "remaining, unsplit", take(t, r, "k", 1).Remaining, 959)
	})
}

func TestSmallLimitsAreNeverSplit(t *testing.T) {
	eachShardedKind(t, 60, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		expect.Equal(t, "passed", passes(t, 100, "k", b.Node().MustRule("r", limit, allot.Shards(3))), 60)
		expect.Equal(t, "shards", shardKeys(b), 0)
	})
}

// One node wants the key split for a while, twice, and another only follows.
func TestNeverOverThroughSplitsAndMerges(t *testing.T) {
	for name, tc := range map[string]struct {
		limit allot.Limit
		judge audit.Limit
	}{
		"bucket": {allot.TokenBucket(200, time.Second).WithBurst(600), audit.Bucket(200, time.Second, 600)},
		"window": {allot.FixedWindow(1000, 5*time.Second), audit.FixedWindow(1000, 5*time.Second)},
	} {
		for _, load := range []float64{90, 300} {
			t.Run(fmt.Sprint(name, load), func(t *testing.T) {
				testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
					nodes := b.Fleet(2)
					plain := testbed.Rules(nodes, "r", tc.limit)
					split := []*allot.Rule{plain[0].With(tc.limit, allot.Shards(3)), plain[1]}
					nodes[0].Delay(ms)
					nodes[1].Delay(3 * ms)
					var tr testbed.Traffic
					for range 2 {
						tr.OfferAll(t, plain, load, 2*time.Second)
						tr.OfferAll(t, split, 300, 3*time.Second)
						expect.Equal(t, "shards", nodes[1].HotKeys()[0].Shards, 3)
						tr.OfferAll(t, plain, load, 11*time.Second)
						tr.OfferAll(t, plain, 300, 10*time.Second)
						expect.Equal(t, "shards afterwards", nodes[1].HotKeys()[0].Shards, 0)
					}
					expect.Equal(t, "excess", tc.judge.Excess(tr.Admissions), 0)
					expect.Equal(t, "fallbacks", tr.Sources[allot.FromFallback], 0)
					expect.Between(t, "admitted", len(tr.Admissions), 52*200*95/100, 55*200)
				})
			})
		}
	}
}

func TestNothingIsLostAmongShards(t *testing.T) {
	eachShardedKind(t, 302, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		r := b.Node().MustRule("r", limit, allot.NoLease(), allot.Shards(3))
		for range 10 {
			take(t, r, "k", 1)
			expect.NoError(t, r.Refund(ctx, "k", 1))
		}
		expect.Equal(t, "passed", passes(t, 400, "k", r), 302)
	})
}

func TestDebtsFollowASplit(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes, limit := b.Fleet(2), allot.FixedWindow(600, long)
		split := nodes[0].MustRule("r", limit, allot.NoLease(), allot.Shards(3))
		other := nodes[1].MustRule("r", limit)
		var tr testbed.Traffic
		tr.Call(t, split)
		tr.OfferAll(t, []*allot.Rule{split, other.With(limit, allot.Overdraft(10))}, 300, 3*time.Second)
		expect.Between(t, "passed beside an overdraft", len(tr.Admissions), 590, 610)

		take(t, split, "offline", 1)
		nodes[1].Refuse()
		expect.Equal(t, "passed offline", passes(t, 600, "offline", other), 300)
		nodes[1].Heal()
		time.Sleep(2 * time.Second)
		expect.Equal(t, "passed afterwards", passes(t, 600, "offline", split), 299)
	})
}

func TestASplitKeyInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(300, long), allot.NoLease(), allot.Shards(3))
		passes(t, 400, "spent", r)
		passes(t, 10, "blocked", r)
		expect.NoError(t, r.Block(ctx, "blocked", time.Hour))
		time.Sleep(time.Minute) // and the node forgets that they are split
		take(t, r, "k", 1)
		node.Refuse()
		expect.Equal(t, "passed", passes(t, 400, "spent", r)+passes(t, 10, "blocked", r), 0)
		passes(t, 400, "k", r)
		expect.Equal(t, "a cost that no shard holds", take(t, r, "k", 101).Allowed, false)
	})
}

func TestALiftedBlockStaysLifted(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(3000, time.Second), allot.Shards(3))
		take(t, r, "k", 1)
		expect.NoError(t, r.Block(ctx, "k", time.Hour))
		expect.Equal(t, "reason, merged", take(t, r, "k", 2000).Reason, allot.Blocked)
		expect.NoError(t, r.Reset(ctx, "k"))
		time.Sleep(15 * time.Second)
		expect.Equal(t, "passed, split again", passes(t, 10, "k", r), 10)
	})
}

func TestASlowSecondShardOverturnsNoDenial(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.TokenBucket(300, long), allot.NoLease(), allot.Shards(3), allot.OnOutage(allot.FailOpen))
		passes(t, 400, "k", r)
		node.Delay(60 * ms)
		for range 5 {
			time.Sleep(1100 * ms)
			expect.Equal(t, "passed", passes(t, 1, "k", r), 0)
		}
	})
}
