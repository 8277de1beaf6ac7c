package allot_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// These are faults that users of other limiters have hit.

const unchecked = -1

// step is some calls, after a pause, and what must come of them.
type step struct {
	pause time.Duration // before each call
	calls int
	cost  int64
	pass  int
	// Of the last call.
	reason    allot.Reason
	remaining int64
	retry     time.Duration
}

func TestCases(t *testing.T) {
	const hour, day = time.Hour, 24 * time.Hour
	exhausted := allot.Exhausted
	for _, tc := range []struct {
		name  string
		timed bool // whether it needs virtual time
		limit allot.Limit
		steps []step
	}{
		{"float error", false, allot.TokenBucket(3, time.Second).WithBurst(1), []step{{0, 1, 1, 1, 0, 0, 0}}},
		{"rounding up", true, allot.TokenBucket(6, time.Minute), []step{
			{0, 1, 6, 1, 0, 0, 0}, {5100 * ms, 1, 1, 0, exhausted, 0, 4900 * ms}, {4900 * ms, 1, 1, 1, 0, 0, 0}}},
		{"lost fractions", true, allot.TokenBucket(1, time.Second).WithBurst(4), []step{
			{0, 1, 4, 1, 0, 0, 0}, {700 * ms, 100, 1, 70, 0, 0, 0}}},
		{"overflow", true, allot.TokenBucket(1_000_000, time.Second), []step{
			{0, 1, 1, 1, 0, 999_999, 0}, {30 * day, 1, 1, 1, 0, 999_999, 0}}},
		{"number formatting", false, allot.TokenBucket(1, hour).WithBurst(100_000), []step{{0, 2, 1, 2, 0, 99_998, 0}}},
		{"large numbers", false, allot.Quota(100_000_000, future), []step{
			{0, 2, 1, 2, 0, 99_999_998, 0}}},
		{"zero bucket", false, allot.TokenBucket(0, hour).WithBurst(5), []step{{0, 30, 1, 0, allot.TooLarge, 0, allot.Never}}},
		{"zero window", false, allot.FixedWindow(0, hour), []step{{0, 30, 1, 0, allot.TooLarge, 0, allot.Never}}},
		{"cost above capacity", false, allot.TokenBucket(100, hour), []step{
			{0, 1, 200, 0, allot.TooLarge, 100, allot.Never}, {0, 1, 100, 1, 0, 0, 0}}},
		{"denial that charges", false, allot.TokenBucket(10, day), []step{
			{0, 1, 8, 1, 0, 2, 0}, {0, 1, 5, 0, exhausted, 2, unchecked}, {0, 1, 2, 1, 0, 0, 0}}},
		{"early expiry", true, allot.TokenBucket(1, day), []step{
			{0, 1, 1, 1, 0, 0, 0}, {2 * time.Second, 1, 1, 0, exhausted, 0, 86_398 * time.Second}}},
		{"endless window", true, allot.FixedWindow(5, 10*time.Second), []step{{4 * time.Second, 20, 1, 20, 0, 4, 0}}},
		{"same timestamp", false, allot.SlidingWindow(5, time.Minute), []step{{0, 20, 1, 5, exhausted, 0, unchecked}}},
		{"thirty-day months", true, allot.Calendar(3, allot.Month, time.UTC), []step{
			{0, 1, 3, 1, 0, 0, 0}, {31*day - time.Second, 1, 1, 0, exhausted, 0, time.Second}, {time.Second, 1, 1, 1, 0, 2, 0}}},
	} {
		places := testbed.Everywhere
		if tc.timed {
			places = testbed.Virtual
		}
		t.Run(tc.name, func(t *testing.T) {
			testbed.Run(t, places, func(t *testing.T, b *testbed.Bed) { runSteps(t, b, tc.limit, tc.steps) })
		})
	}
}

func runSteps(t *testing.T, b *testbed.Bed, limit allot.Limit, steps []step) {
	node := b.Node()
	r := node.MustRule("r", limit)
	for i, s := range steps {
		var d allot.Decision
		passed := 0
		for range s.calls {
			if s.pause > time.Hour && b.Place == testbed.Mini { // spare it a month of heartbeats
				node.Close()
				time.Sleep(s.pause)
				node = b.Node()
				r = node.MustRule("r", limit)
			} else {
				time.Sleep(s.pause)
			}
			if d = take(t, r, "k", s.cost); d.Allowed {
				passed++
			}
		}
		at := fmt.Sprintf("step %d: ", i+1)
		expect.Equal(t, at+"passed", passed, s.pass)
		expect.Equal(t, at+"reason", d.Reason, s.reason)
		expect.Equal(t, at+"remaining", d.Remaining, s.remaining)
		if s.retry != unchecked {
			expect.Equal(t, at+"retry", d.RetryAfter, s.retry)
		}
	}
}

func TestMillisecondClock(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(3000, time.Second).WithBurst(100), allot.NoLease())
		passed := passes(t, 100, "k", r)
		for range 400 {
			time.Sleep(2500 * time.Microsecond)
			passed += passes(t, 8, "k", r)
		}
		expect.Between(t, "passed", passed, 3099, 3100)
	})
}

func TestNegativeCost(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(1, time.Hour))
		take(t, r, "k", 1)
		for _, cost := range []int64{-1, 0} {
			if d, err := r.AllowN(ctx, "k", cost); !errors.Is(err, allot.ErrCost) || d.Allowed {
				t.Errorf("cost %d: got %+v, %v", cost, d, err)
			}
		}
		expect.Equal(t, "passed", passes(t, 1, "k", r), 0)
	})
}

func TestLostTTL(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		r, rdb := b.Node().MustRule("r", allot.FixedWindow(5, time.Second)), b.Client()
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		wait := take(t, r, "k", 5).ResetAfter
		const key = "allot:1:w1:r:k"
		expect.Equal(t, "TTL removed", rdb.Persist(ctx, key).Val(), true)
		time.Sleep(wait)
		expect.Equal(t, "passed", passes(t, 1, "k", r), 1)
		expect.Between(t, "TTL", rdb.PTTL(ctx, key).Val(), ms, 2*time.Second)
	})
}

func TestLoweredLimit(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		limit := allot.TokenBucket(100, time.Hour)
		r := b.Node().MustRule("r", limit)
		take(t, r, "k", 10)
		expect.NoError(t, r.SetLimit(limit.WithBurst(10)))
		expect.Between(t, "passed", passes(t, 100, "k", r), 0, 10)
	})
}

// A lease under the old limit would go on claiming a share of the new one.
func TestANewLimitEndsTheOldLease(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("r", allot.TokenBucket(10000, time.Second))
		for range 2000 {
			take(t, r, "k", 2)
			time.Sleep(ms / 4)
		}
		expect.Equal(t, "hot keys", n.Stats().HotKeys, 1)
		expect.NoError(t, r.SetLimit(allot.TokenBucket(9000, time.Second)))
		time.Sleep(110 * ms)
		expect.Equal(t, "hot keys afterwards", n.Stats().HotKeys, 0)
		expect.Equal(t, "tokens", n.Stats().Rules[0].Tokens, 4000)
	})
}

func TestStaleDenial(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(2, time.Minute))
		for _, calls := range []int{5, 50} { // a cold key, and a hot one
			key := strconv.Itoa(calls)
			expect.Equal(t, "passed", passes(t, calls, key, r), 2)
			expect.Equal(t, "passed once raised", passes(t, 1, key, r.With(allot.TokenBucket(100, time.Minute))), 1)
		}
	})
}

func TestOldBatches(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		rules := testbed.Rules(b.Fleet(10), "r", allot.FixedWindow(1000, time.Minute))
		time.Sleep(59300 * ms)
		for _, r := range rules {
			heat(t, r)
		}
		time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Minute)))
		expect.Between(t, "passed in the next window", passes(t, 3000, "k", rules...), 900, 1000)
	})
}

func TestLateDebt(t *testing.T) {
	for pause, want := range map[time.Duration]int{time.Second: 0, 20 * time.Second: 5} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			node := b.Fleet(1)[0]
			r := node.MustRule("r", allot.FixedWindow(5, 10*time.Second))
			node.Refuse()
			expect.Equal(t, "passed offline", passes(t, 10, "k", r), 5)
			time.Sleep(pause)
			node.Heal()
			time.Sleep(3 * time.Second)
			other := b.Node().MustRule("r", r.Limit())
			expect.Equal(t, fmt.Sprint("passed after ", pause), passes(t, 10, "k", other), want)
		})
	}
}

func TestShareRoundsToZero(t *testing.T) {
	for _, away := range []bool{false, true} {
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			nodes := b.Fleet(5)
			for _, n := range nodes {
				if away {
					n.Refuse()
				}
			}
			var tr testbed.Traffic
			tr.OfferAll(t, testbed.Rules(nodes, "r", allot.TokenBucket(3, time.Second)), 50, 10*time.Second)
			expect.Between(t, fmt.Sprint("passed with Redis away: ", away), len(tr.Admissions), 29, 35)
		})
	}
}

func TestDenialIsNoFailure(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(2, time.Minute), allot.OnOutage(allot.FailOpen))
		expect.Equal(t, "passed", passes(t, 30, "k", r), 2)
	})
}

func TestScriptCacheFlushed(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(5, time.Hour))
		take(t, r, "k", 3)
		expect.NoError(t, b.Client().ScriptFlush(ctx).Err())
		for _, allowed := range []bool{true, true, false} {
			d := take(t, r, "k", 1)
			expect.Equal(t, "allowed", d.Allowed, allowed)
			expect.Equal(t, "source", d.Source, allot.FromRedis)
		}
	})
}

func TestEveryCallTimesOut(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1, allot.WithTimeout(50*ms))[0]
		r := node.MustRule("r", allot.TokenBucket(100, time.Second))
		node.Freeze()
		for i, want := range []time.Duration{50 * ms, 0, 0} {
			start := time.Now()
			expect.Equal(t, "source", take(t, r, strconv.Itoa(i), 1).Source, allot.FromFallback)
			expect.Equal(t, "time taken", time.Since(start), want)
		}
	})
}

func TestNamesAndKeysNeverCollide(t *testing.T) {
	long := strings.Repeat("x", 5000)
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		for _, name := range []string{"x", "xy", "x:y", "x%3Ay", "{x}", "\x00", long, long + "y"} {
			r := node.MustRule(name, allot.TokenBucket(1, time.Hour))
			for _, key := range []string{"", "z", "yz", "y:z", "Z", "\xff", "\xfe", "{z}", long, long + "z"} {
				expect.Equal(t, fmt.Sprintf("passed for %.9q, %.9q", name, key), passes(t, 2, key, r), 1)
			}
		}
	})
}

func TestKeysLeave(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Fleet(1)[0]
		r := node.MustRule("r", allot.TokenBucket(5, time.Minute))
		node.Refuse() // so that the node holds all the keys itself
		before := testbed.Heap()
		for i := range 100_000 {
			take(t, r, strconv.Itoa(i), 1)
		}
		full := testbed.Heap() - before
		time.Sleep(3 * time.Minute)
		if idle := testbed.Heap() - before; full < 5<<20 || idle > 1<<20 {
			t.Errorf("the heap grew by %d kB, and by %d kB once idle", full>>10, idle>>10)
		}
	})
}

func TestEveryKeyHasAVersionAndATTL(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		node, rdb := b.Fleet(1, allot.WithPrefix("shop:eu"))[0], b.Client()
		heat(t, node.MustRule("bucket", allot.TokenBucket(1000, time.Hour)))
		heat(t, node.MustRule("window", allot.FixedWindow(1000, 1000*time.Hour)))
		expect.NoError(t, node.Ping(ctx))
		keys := rdb.Keys(ctx, "*").Val()
		expect.Between(t, "keys", len(keys), 4, 6) // the node may have published its summary and limits
		for _, key := range keys {
			if ttl := rdb.PTTL(ctx, key).Val(); ttl <= 0 || !strings.HasPrefix(key, "shop:eu:1:") {
				t.Errorf("%q has the TTL %v", key, ttl)
			}
		}
	})
}
