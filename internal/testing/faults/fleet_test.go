package faults

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// These tests run on virtual time, so their spans are exact.

// believedSize cuts a node off for a moment, and reads the fleet's size from its share.
func believedSize(t *testing.T, n *testbed.Node) int {
	t.Helper()
	const limit = 4920 // a multiple of every size in these tests
	n.Refuse()
	defer n.Heal()
	got := ask(t, limit, "key", n.MustRule(freshKey(), allot.TokenBucket(limit, 50*year), allot.OnOutage(allot.LocalShare)))
	return limit / got.allowed
}

func wantSize(t *testing.T, when string, n *testbed.Node, want int) {
	t.Helper()
	if got := believedSize(t, n); got != want {
		t.Errorf("%s, the node takes the fleet for %d, want %d", when, got, want)
	}
}

func remaining(t *testing.T, r *allot.Rule, key string) int64 {
	t.Helper()
	d, err := r.Peek(ctx, key)
	if expect.NoError(t, err); d.Source != allot.FromRedis {
		t.Fatalf("not from Redis: %+v", d)
	}
	return d.Remaining
}

func TestColdStart(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		start := func(opts ...allot.Option) *testbed.Node {
			wire := b.Wire()
			wire.Refuse()
			return b.NodeOn(wire, opts...)
		}
		byDefault, told := start(), start(allot.WithFleetSize(4))
		wantSize(t, "by default", byDefault, 10)
		wantSize(t, "when told", told, 4)
		time.Sleep(4 * time.Second)
		wantSize(t, "once Redis has answered", told, 2)
	})
}

func TestTransient(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		var log journal
		resident, job := b.Node(), b.Node(allot.Transient(), log.option())
		api := job.MustRule("api", allot.TokenBucket(1000, year))
		wantTally(t, "at first", ask(t, 200, "key", api), tally{200, 0})
		if calls, left := job.Calls(), remaining(t, resident.MustRule("api", api.Limit()), "key"); calls != 200 || left != 800 {
			t.Errorf("%d calls and %d left: it took a lease", calls, left)
		}
		time.Sleep(5 * time.Second)
		wantSize(t, "beside a transient one", resident, 1)

		job.Freeze()
		start := time.Now()
		d, err := api.Allow(ctx, "key")
		if expect.NoError(t, err); d.Reason != allot.Unavailable || time.Since(start) != 2*time.Second {
			t.Errorf("after %v: %+v", time.Since(start), d)
		}
		if err := api.Wait(ctx, "key"); !errors.Is(err, allot.ErrUnavailable) {
			t.Errorf("Wait: %v", err)
		}
		job.Heal()
		time.Sleep(3 * time.Second)
		wantTally(t, "after", ask(t, 10, "key", api), tally{10, 0})
		log.wantLines(t, awayLine, backLine)
	})
}

func TestFleetSizeFollowsScaling(t *testing.T) {
	for name, c := range map[string]struct {
		end    func(*testbed.Node)
		within time.Duration
	}{
		"closed":  {func(n *testbed.Node) { n.Close() }, 4 * time.Second},
		"crashed": {func(n *testbed.Node) { n.Refuse() }, 7 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				quiet := new(journal).option()
				nodes := b.Fleet(4, quiet)
				wantSize(t, "at first", nodes[0], 4)
				time.Sleep(3 * time.Second)
				added := b.Fleet(36, quiet)
				time.Sleep(time.Second/2 + ms)
				wantSize(t, "a second after growing", nodes[1], 40)
				wantSize(t, "a second after joining", added[0], 40)
				time.Sleep(3 * time.Second)
				for _, n := range added {
					c.end(n)
				}
				time.Sleep(c.within)
				wantSize(t, "after shrinking", nodes[2], 4)
			})
		})
	}
}

func TestFleetSizeOutlastsAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(4)
		for _, n := range nodes {
			n.Refuse()
		}
		time.Sleep(time.Minute)
		nodes[0].Heal()
		time.Sleep(2 * time.Second)
		wantSize(t, "as the first one back", nodes[0], 4)
	})
}

func TestOfflineAdmissionsAreRepaidOnce(t *testing.T) {
	for name, limit := range map[string]allot.Limit{
		"bucket": allot.TokenBucket(1000, year), "window": allot.FixedWindow(1000, time.Hour),
		"sliding": allot.SlidingWindow(1000, time.Hour), "calendar": allot.Calendar(1000, allot.Day, time.UTC),
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(2)
				api := testbed.Rules(nodes, "api", limit)
				for outage := range int64(3) {
					nodes[0].Refuse()
					wantTally(t, "offline", ask(t, 100, "key", api[0]), tally{100, 100})
					nodes[0].Heal()
					time.Sleep(10 * time.Second)
					if left := remaining(t, api[1], "key"); left != 900-100*outage {
						t.Fatalf("%d left after outage %d", left, outage+1)
					}
				}
			})
		})
	}
}

func TestIdleNodeRestoresAQuotaAfterEachLoss(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		limit := allot.Quota(100, future)
		wantTally(t, "before", ask(t, 60, "sku", b.Fleet(1)[0].MustRule("sale", limit)), tally{60, 0})
		for range 2 { // the second comes during the pause for the first
			b.Mini.FlushAll()
			time.Sleep(2 * time.Second)
		}
		time.Sleep(5 * time.Second)
		wantTally(t, "after", ask(t, 60, "sku", b.Node().MustRule("sale", limit)), tally{40, 0})
	})
}

func TestFlappingEarnsNothingAndLogsOnce(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		const rate, burst, flaps = 20, 200, 20
		logs := make([]journal, 2)
		nodes := []*testbed.Node{b.Node(logs[0].option()), b.Node(logs[1].option())}
		time.Sleep(time.Second)
		start := time.Now()
		api := testbed.Rules(nodes, "api", allot.TokenBucket(rate, time.Second).WithBurst(burst))
		l := startLoad(t, 5*ms, api, allow("key"))
		for range flaps {
			for _, step := range []func(*testbed.Wire){(*testbed.Wire).Refuse, (*testbed.Wire).Heal} {
				for i, n := range nodes {
					step(n.Wire)
					_, _ = api[i].Peek(ctx, "key") // a node that denies from memory could miss an outage
				}
				time.Sleep(700 * ms)
			}
		}
		time.Sleep(3 * time.Second)
		l.stop()
		got, exact := l.tally(), burst+int(rate*time.Since(start).Seconds())
		if t.Logf("%+v; the limit is %d", got, exact); got.allowed > exact+burst || got.allowed < exact*8/10 || got.fallback == 0 {
			t.Errorf("%+v, where the limit is %d", got, exact)
		}
		for i := range logs {
			logs[i].wantLines(t, awayLine, backLine)
		}
	})
}

func TestSlowFlappingLogsTwice(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		var log journal
		n := b.Node(log.option())
		for range 20 {
			n.Refuse()
			time.Sleep(3 * time.Second)
			n.Heal()
			time.Sleep(5 * time.Second)
		}
		time.Sleep(time.Minute)
		log.wantLines(t, awayLine, backLine, awayLine, backLine)
	})
}

func TestRecoveryIsSpreadAndBounded(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		const debts = 1500
		var log journal
		nodes := b.Fleet(20, log.option())
		api := testbed.Rules(nodes, "api", allot.TokenBucket(1000, year))
		for i, n := range nodes {
			n.Refuse()
			ask(t, 1, "key", api[i])
		}
		for range debts {
			ask(t, 1, freshKey(), api[0])
		}
		time.Sleep(20 * time.Second)

		before := make([]int64, len(nodes))
		for i, n := range nodes {
			before[i] = n.Calls()
			n.Heal()
		}
		time.Sleep(ms) // off the beat of the background work
		first, paid, returns := before[0], before[0], map[int]int{}
		for tick := range 60 {
			time.Sleep(50 * ms)
			if calls := nodes[0].Calls(); calls-paid > 256 { // 250, rounded up over a table's shards
				t.Errorf("%d calls in 50 ms", calls-paid)
			}
			paid = nodes[0].Calls()
			for i, n := range nodes {
				if before[i] >= 0 && n.Calls() > before[i] {
					before[i] = -1
					returns[tick]++
				}
			}
		}
		if t.Log("nodes back, by 50 ms:", returns); slices.Max(before) >= 0 || len(returns) < 4 {
			t.Errorf("the nodes did not all come back, or came together: %v", returns)
		}
		if paid-first != debts+1 {
			t.Errorf("%d calls for %d debts", paid-first, debts+1)
		}
		if lines := strings.Count(log.String(), "\n"); lines != 2*len(nodes) {
			t.Errorf("%d lines from %d nodes", lines, len(nodes))
		}
	})
}
