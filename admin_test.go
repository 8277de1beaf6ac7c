package allot_test

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestPeekRefundAndReset(t *testing.T) {
	eachKind(t, testbed.Everywhere, 10, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		r := b.Node().MustRule("r", limit)
		expect.Equal(t, "left at first", left(t, r, "k"), 10)
		expect.Equal(t, "passed", passes(t, 50, "k", r), 10)
		expect.NoError(t, r.Refund(ctx, "k", 3))
		expect.Equal(t, "passed after a refund", passes(t, 50, "k", r), 3)
		expect.NoError(t, r.Refund(ctx, "k", 1<<62))
		expect.Equal(t, "passed after a huge one", passes(t, 50, "k", r), 10)
		expect.NoError(t, r.Reset(ctx, "k"))
		expect.Equal(t, "passed after a reset", passes(t, 50, "k", r), 10)
	})
}

func TestChangesReachLeases(t *testing.T) {
	eachKind(t, testbed.Virtual, 5000, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		rules := testbed.Rules(b.Fleet(2), "r", limit)
		here, there := rules[0], rules[len(rules)-1]
		passes(t, 200, "k", here, there)
		expect.NoError(t, here.Block(ctx, "k", time.Minute))
		d := take(t, here, "k", 1)
		expect.Equal(t, "reason here", d.Reason, allot.Blocked)
		expect.Equal(t, "wait", d.RetryAfter, time.Minute)
		time.Sleep(time.Second)
		expect.Equal(t, "passed there", passes(t, 100, "k", there), 0)

		expect.NoError(t, here.Reset(ctx, "k"))
		expect.Equal(t, "left after a reset", left(t, here, "k"), 5000)
		expect.Equal(t, "passed here", passes(t, 1, "k", here), 1)
		time.Sleep(time.Second)
		expect.Equal(t, "passed there", passes(t, 1, "k", there), 1)
	})
}

func TestRefundReachesRememberedDenials(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(2), "r", allot.TokenBucket(100, long))
		var tr testbed.Traffic
		tr.OfferAll(t, rules, 1000, time.Second)
		expect.NoError(t, rules[0].Refund(ctx, "k", 10))
		tr.Offer(t, rules[1], 1, 1000, 1010*ms)
		expect.Equal(t, "passed", len(tr.Admissions), 110)
	})
}

func TestBlocksEndAndOutlastOutages(t *testing.T) {
	for _, policy := range []allot.OutagePolicy{allot.LocalShare, allot.FailOpen} {
		testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
			node := b.Fleet(1)[0]
			r := node.MustRule("r", allot.TokenBucket(100, time.Second), allot.OnOutage(policy))
			expect.NoError(t, r.Block(ctx, "k", time.Minute))
			node.Refuse()
			time.Sleep(59 * time.Second)
			expect.Equal(t, "reason", take(t, r, "k", 1).Reason, allot.Blocked)
			time.Sleep(time.Second)
			expect.Equal(t, "passed", passes(t, 1, "k", r), 1)
			if b.Place != testbed.Local {
				for _, err := range []error{r.Block(ctx, "k", time.Second), r.Reset(ctx, "k"), r.Refund(ctx, "k", 1)} {
					expect.ErrorIs(t, err, allot.ErrUnavailable)
				}
			}
		})
	}
}

func TestUsageSurvivesAChangeOfLimit(t *testing.T) {
	for name, limit := range tokenKinds(1000) {
		testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
			r, larger := b.Node().MustRule("r", limit), tokenKinds(5000)[name]
			take(t, r, "k", 900)
			expect.Equal(t, name+": left under With", left(t, r.With(larger), "k"), 4100)
			expect.Equal(t, name+": left without it", left(t, r, "k"), 100)
			expect.NoError(t, r.SetLimit(larger))
			expect.Equal(t, name+": left after SetLimit", left(t, r, "k"), 4100)
			expect.Equal(t, name+": the limit", r.Limit(), larger)
		})
	}
}

func TestPlansCostNoMemory(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1, allot.WithMaxKeys(1000))[0]
		r := node.MustRule("r", allot.TokenBucket(1, time.Hour))
		node.Refuse()
		before := testbed.Heap()
		for i := range 1_000_000 {
			_, _ = r.With(allot.TokenBucket(int64(i+1), time.Hour)).Allow(ctx, strconv.Itoa(i%5000))
		}
		expect.Between(t, "growth of the heap", testbed.Heap()-before, -4<<20, 2<<20)
		runtime.KeepAlive(r)
	})
}

func TestOverdraft(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(4)
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(10, time.Second), allot.Overdraft(3))
		for _, n := range nodes {
			n.Delay(5 * ms)
		}
		expect.Equal(t, "source for a cold key", take(t, rules[0], "cold", 1).Source, allot.FromMemory)
		time.Sleep(50 * ms)
		expect.Equal(t, "left in Redis", left(t, rules[1], "cold"), 9)

		var tr testbed.Traffic
		tr.OfferAll(t, rules, 200, 20*time.Second)
		expect.Equal(t, "slowest call", tr.Slowest, 0)
		expect.Between(t, "excess", audit.Bucket(10, time.Second, 10).Excess(tr.Admissions), 0, 4*3)
		expect.Between(t, "admitted", len(tr.Admissions), 200, 210+4*3)
	})
}
