package allot_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

func usageOf(t *testing.T, node *testbed.Node, r *allot.Rule) allot.Usage {
	t.Helper()
	usages, err := node.Usage(ctx, allot.Check{Rule: r, Key: "k"})
	if err != nil {
		t.Fatal(err)
	}
	return usages[0]
}

// offer makes calls for the key "k" through rules in turn, a pause apart, and counts those that
// were answered from memory.
func offer(t *testing.T, calls int, pause time.Duration, rules ...*allot.Rule) (fromMemory int) {
	t.Helper()
	for i := range calls {
		if d := take(t, rules[i%len(rules)], "k", 1); d.Allowed && d.Source == allot.FromMemory {
			fromMemory++
		}
		time.Sleep(pause)
	}
	return fromMemory
}

func TestUsageOfBlockedAndDowngradedKeys(t *testing.T) {
	eachKind(t, testbed.Everywhere, 100, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		expect.Equal(t, "untouched", usageOf(t, node, r).Used, 0)
		take(t, r, "k", 40)
		expect.NoError(t, r.Block(ctx, "k", time.Hour))
		for _, n := range []int64{100, 10, 0} {
			u := usageOf(t, node, r.With(limit.WithCount(n)))
			expect.Equal(t, "used and limit", [2]int64{u.Used, u.Limit}, [2]int64{40, n})
			expect.Between(t, "block", time.Until(u.BlockedUntil), time.Hour-time.Minute, time.Hour)
		}
		u := usageOf(t, node, r.With(allot.Unlimited()))
		expect.Equal(t, "unlimited", u, allot.Usage{Limit: math.MaxInt64, BlockedUntil: u.BlockedUntil})
		expect.Equal(t, "blocked there too", u.BlockedUntil.IsZero(), false)
	})
}

func TestUsageInEveryKind(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node, start := b.Node(), time.Now()
		cases := []struct {
			limit       allot.Limit
			taken, used int64
			resets      time.Time
		}{
			{allot.TokenBucket(10, 10*time.Hour), 3, 3, start.Add(3 * time.Hour)},
			{allot.TokenBucket(10, time.Hour), 0, 0, time.Time{}},
			{allot.LeakyBucket(1, time.Hour), 1, 1, start.Add(time.Hour)},
			{allot.Cooldown(time.Hour), 2, 1, start.Add(time.Hour)},
			{allot.FixedWindow(10, time.Hour), 3, 3, start.Add(time.Hour)},
			{allot.SlidingWindow(10, time.Hour), 3, 3, start.Add(time.Hour)},
			{monthly(10).From(start.AddDate(0, 0, 14)), 0, 0, start.AddDate(0, 0, 14)},
			{allot.Quota(2, future), 3, 2, time.Time{}},
			{allot.Distinct(10, time.Hour), 3, 3, start.Add(time.Hour)},
			{allot.Distinct(10, time.Hour).Approximate(), 3, 3, start.Add(time.Hour)},
			{allot.Concurrency(10), 3, 3, time.Time{}},
		}
		var checks []allot.Check
		for i, c := range cases {
			checks = append(checks, allot.Check{Rule: node.MustRule(strconv.Itoa(i), c.limit)})
			for n := range c.taken {
				v, _, err := node.Reserve(ctx, allot.Check{Rule: checks[i].Rule, Value: strconv.FormatInt(n, 10)})
				expect.NoError(t, err)
				defer func() { expect.NoError(t, v.Cancel(ctx)) }()
			}
		}
		for i, u := range must(node.Usage(ctx, checks...)) {
			if c := cases[i]; u.Used != c.used || u.Resets.Sub(c.resets).Abs() > time.Second || !u.BlockedUntil.IsZero() {
				t.Errorf("%v: got %+v, want %d until %v", c.limit, u, c.used, c.resets)
			}
		}
	})
}

func TestUsageIsTrueWithLeasesOut(t *testing.T) {
	window := allot.FixedWindow(1e6, long)
	for name, c := range map[string]struct {
		limit  allot.Limit
		opts   []allot.RuleOption
		pause  time.Duration
		places testbed.Place
	}{
		"calendar":    {monthly(1e6), nil, ms / 10, testbed.Shared},
		"bucket":      {allot.TokenBucket(1e4, long), nil, ms, testbed.Mini},
		"sliding":     {allot.SlidingWindow(1e6, long), nil, ms, testbed.Mini},
		"long leases": {monthly(1e6), nil, 200 * ms, testbed.Mini},
		"overdraft":   {window, []allot.RuleOption{allot.Overdraft(1000)}, ms, testbed.Mini},
		"shards":      {window, []allot.RuleOption{allot.Shards(4)}, ms, testbed.Mini},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, c.places, func(t *testing.T, b *testbed.Bed) {
				nodes := append(b.Fleet(4), b.Node(allot.Transient()))
				rules := testbed.Rules(nodes, "r", c.limit, c.opts...)
				offer(t, 300, c.pause, rules[:3]...)
				used := int64(300)
				for _, asker := range []int{0, 3, 4} { // a holder, an idle node and a transient one
					expect.Between(t, "from memory", offer(t, 60, c.pause, rules[:3]...), 45, 60)
					used += 60
					began := time.Now()
					expect.Equal(t, "used", usageOf(t, nodes[asker], rules[asker]).Used, used)
					if b.Place == testbed.Mini {
						expect.Between(t, "wait", time.Since(began), 0, 5*ms)
					}
				}
				if c.opts == nil {
					expect.Equal(t, "still leased", offer(t, 3, 0, rules[:3]...), 3)
				}
			})
		})
	}
}

func TestUsageWaitsForASlowNodeButNotForALostOne(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", monthly(1e6))
		nodes[0].Delay(5 * ms)
		offer(t, 310, ms, rules[0])
		expect.Equal(t, "used", usageOf(t, nodes[1], rules[1]).Used, 310)

		nodes[0].Freeze()
		began := time.Now()
		expect.Equal(t, "used", usageOf(t, nodes[1], rules[1]).Used, 310)
		expect.Between(t, "wait", time.Since(began), 50*ms, 100*ms)
		_, err := nodes[0].Usage(ctx, allot.Check{Rule: rules[0], Key: "k"})
		expect.ErrorIs(t, err, allot.ErrUnavailable)
	})
}

func TestUsageAsksRestore(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", monthly(10), allot.Restore(func(_ context.Context, key string) (int64, error) {
			return strconv.ParseInt(key, 10, 64)
		}))
		usages := must(node.Usage(ctx, allot.Check{Rule: r, Key: "25"}, allot.Check{Rule: r, Key: "3"}))
		expect.Equal(t, "used", [2]int64{usages[0].Used, usages[1].Used}, [2]int64{25, 3})
		_, err := node.Usage(ctx, allot.Check{Rule: r, Key: "unknown"})
		expect.ErrorIs(t, err, allot.ErrUnavailable)
	})
}

func TestUsageRefusesMisuse(t *testing.T) {
	lim := must(allot.NewLocal())
	for _, checks := range [][]allot.Check{{{}}, make([]allot.Check, 1001)} {
		if _, err := lim.Usage(ctx, checks...); err == nil || errors.Is(err, allot.ErrUnavailable) {
			t.Errorf("%d blank checks: got %v", len(checks), err)
		}
	}
	lim.Close()
	_, err := lim.Usage(ctx)
	expect.ErrorIs(t, err, allot.ErrClosed)
}

// thousandKeys returns a limiter and 1,000 keys with anchors of their own, of which another node
// has taken each so many times.
func thousandKeys(tb testing.TB, client redis.UniversalClient, each int) (*allot.Limiter, []allot.Check) {
	var lims [2]*allot.Limiter
	var rules [2]*allot.Rule
	for i := range lims {
		lims[i] = must(allot.New(client, allot.WithTimeout(5*time.Second), allot.WithPrefix("p"+strconv.Itoa(each))))
		tb.Cleanup(func() { lims[i].Close() })
		rules[i] = must(lims[i].Rule("r", monthly(1e6)))
	}
	time.Sleep(time.Second / 2)
	checks := make([]allot.Check, 1000)
	for i := range checks {
		limit, key := monthly(1e6).From(anchorIn(time.Hour+time.Duration(i)*time.Minute)), strconv.Itoa(i)
		checks[i] = allot.Check{Rule: rules[0].With(limit), Key: key}
		for range each {
			must(rules[1].With(limit).Allow(ctx, key))
		}
	}
	return lims[0], checks
}

func TestUsageOfAThousandKeysOnACluster(t *testing.T) {
	lim, checks := thousandKeys(t, redistest.StartCluster(t).Client(t), 1)
	before := lim.Stats().RedisRoundTrips
	for _, u := range must(lim.Usage(ctx, checks...)) {
		expect.Equal(t, "used", u.Used, 1)
	}
	expect.Between(t, "round trips, over three servers", lim.Stats().RedisRoundTrips-before, 3, 100)
}

func BenchmarkUsage(b *testing.B) {
	one := redis.NewClient(&redis.Options{Addr: redistest.Start(b).Addr})
	defer one.Close()
	for name, client := range map[string]redis.UniversalClient{"redis": one, "cluster": redistest.StartCluster(b).Client(b)} {
		for state, each := range map[string]int{"cold": 1, "leased": 25} {
			b.Run(name+"/"+state, func(b *testing.B) {
				lim, checks := thousandKeys(b, client, each)
				before := lim.Stats()
				for b.Loop() {
					for _, u := range must(lim.Usage(ctx, checks...)) {
						expect.Equal(b, "used", u.Used, int64(each))
					}
				}
				after := lim.Stats()
				b.ReportMetric(float64(after.RedisRoundTrips-before.RedisRoundTrips)/float64(b.N), "trips/op")
				b.ReportMetric(float64(after.RedisCalls-before.RedisCalls)/float64(b.N), "requests/op")
			})
		}
	}
}
