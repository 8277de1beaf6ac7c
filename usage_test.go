package allot_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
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

// leasedTo returns the rules of two nodes, of which the first has spent some of a short lease and not
// said so. It has used 310 in all.
func leasedTo(t *testing.T, nodes []*testbed.Node) []*allot.Rule {
	t.Helper()
	rules := testbed.Rules(nodes, "r", allot.FixedWindow(1e4, long))
	offer(t, 300, ms/10, rules[0])
	expect.Equal(t, "from memory", offer(t, 10, 0, rules[0]), 10)
	return rules
}

func TestUsageWaitsForALiveNode(t *testing.T) {
	for _, stall := range []time.Duration{80 * ms, 300 * ms, 1100 * ms, 2 * time.Second} { // the last two outlast the lease
		t.Run(stall.String(), func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(2)
				rules := leasedTo(t, nodes)
				nodes[0].Freeze()
				time.AfterFunc(stall, nodes[0].Heal)
				expect.Equal(t, "used", usageOf(t, nodes[1], rules[1]).Used, 310)
			})
		})
	}
}

func TestUsageWaitsForALeaseThatRanOutToBeSettled(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		for stall := 1100 * ms; stall < 1600*ms; stall += 70 * ms {
			nodes := b.Fleet(2, allot.WithTimeout(5*time.Second), allot.WithPrefix("p"+strconv.Itoa(int(stall/ms))))
			rules := leasedTo(t, nodes)
			nodes[0].Freeze()
			time.AfterFunc(stall, nodes[0].Heal)
			expect.Equal(t, "used after "+stall.String(), usageOf(t, nodes[1], rules[1]).Used, 310)
		}
	})
}

func TestUsageGoesOnWithoutADeadNode(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := leasedTo(t, nodes)
		nodes[0].Freeze()
		began := time.Now()
		expect.Between(t, "used, with all that it had leased", usageOf(t, nodes[1], rules[1]).Used, 310, 1e4)
		expect.Between(t, "wait", time.Since(began), 2*time.Second, 4100*ms)
	})
}

func TestUsageReportsAnOutageWithinTheTimeout(t *testing.T) {
	for _, after := range []time.Duration{0, 15 * ms, 25 * ms, 35 * ms, 45 * ms} { // in each of its steps
		testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
			nodes := b.Fleet(2)
			rules := leasedTo(t, nodes)
			nodes[1].Delay(10 * ms)
			time.AfterFunc(after, nodes[1].Freeze)
			began := time.Now()
			_, err := nodes[1].Usage(ctx, allot.Check{Rule: rules[1], Key: "k"})
			expect.ErrorIs(t, err, allot.ErrUnavailable)
			expect.Between(t, "wait", time.Since(began)-after, 0, 130*ms)
		})
	}
}

func TestUsageInAFleetsFirstMoments(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := []*testbed.Node{b.Node(), b.Node(), b.Node()}
		rules := testbed.Rules(nodes, "r", monthly(1e6))
		expect.Between(t, "from memory", offer(t, 300, ms/100, rules...), 150, 300)
		expect.Equal(t, "used", usageOf(t, nodes[0], rules[0]).Used, 300)
	})
}

func TestUsageWhereRedisRefusesPubSub(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		b.Server.Do("acl", "setuser", "default", "resetchannels")
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", monthly(1e6))
		expect.Between(t, "from memory", offer(t, 310, 0, rules[0]), 200, 310)
		expect.Equal(t, "used", usageOf(t, nodes[1], rules[1]).Used, 310)
	})
}

func TestUsageNamesALiveNodeThatNeverReports(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := leasedTo(t, nodes)
		beat := redis.Z{Member: "mute", Score: float64(time.Now().Add(time.Minute).UnixMicro())}
		client := b.Client()
		expect.NoError(t, client.ZAdd(ctx, must(client.Keys(ctx, "*:fleet:*").Result())[0], beat).Err())
		began := time.Now()
		_, err := nodes[1].Usage(ctx, allot.Check{Rule: rules[1], Key: "k"})
		expect.ErrorIs(t, err, context.DeadlineExceeded)
		expect.Equal(t, "it is named", err != nil && strings.Contains(err.Error(), "[mute]"), true)
		expect.Equal(t, "Redis is blamed", errors.Is(err, allot.ErrUnavailable), false)
		expect.Equal(t, "wait", time.Since(began), 10*time.Second)
	})
}

func TestUsageOfManyLeasedKeysOutlastsTheTimeout(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(3)
		rules := testbed.Rules(nodes, "r", monthly(1e6))
		offer(t, 300, ms/10, rules...)
		checks := make([]allot.Check, 300)
		for i := range checks {
			checks[i] = allot.Check{Rule: rules[0], Key: strconv.Itoa(i)}
		}
		checks[299].Key = "k"
		nodes[0].Delay(30 * ms)
		began := time.Now()
		expect.Equal(t, "used", must(nodes[0].Usage(ctx, checks...))[299].Used, 300)
		expect.Between(t, "wait", time.Since(began), 200*ms, time.Second)
	})
}

func TestUsageWaitsForASlowRestore(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", monthly(10), allot.Restore(func(context.Context, string) (int64, error) {
			time.Sleep(time.Second)
			return 7, nil
		}))
		expect.Equal(t, "used", usageOf(t, node, r).Used, 7)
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

// thousandKeys returns the first of three nodes, and 1,000 keys with anchors of
// their own. Each call of take has every node take one of each key.
func thousandKeys(tb testing.TB, client redis.UniversalClient, prefix string, opts ...allot.Option) (first *allot.Limiter, checks []allot.Check, take func()) {
	var all []allot.Check
	for range 3 {
		lim := must(allot.New(client, append(opts, allot.WithPrefix(prefix))...))
		tb.Cleanup(func() { lim.Close() })
		rule := must(lim.Rule("r", monthly(1e6)))
		for i := range 1000 {
			limit := monthly(1e6).From(anchorIn(time.Hour + time.Duration(i)*time.Minute))
			all = append(all, allot.Check{Rule: rule.With(limit), Key: strconv.Itoa(i)})
		}
	}
	time.Sleep(time.Second / 2)
	return all[0].Rule.Limiter(), all[:1000], func() {
		for _, check := range all {
			must(check.Rule.Allow(ctx, check.Key))
		}
	}
}

func expectUsed(tb testing.TB, lim *allot.Limiter, checks []allot.Check, used int64) {
	tb.Helper()
	for i, u := range must(lim.Usage(ctx, checks...)) {
		if u.Used != used {
			tb.Fatalf("key %d has used %d, want %d", i, u.Used, used)
		}
	}
}

func TestUsageOfAThousandKeysOnACluster(t *testing.T) {
	lim, checks, take := thousandKeys(t, redistest.StartCluster(t).Client(t), "p", allot.WithTimeout(5*time.Second))
	before := lim.Stats().RedisRoundTrips
	expectUsed(t, lim, checks, 0)
	expect.Between(t, "round trips, over three servers", lim.Stats().RedisRoundTrips-before, 3, 100)
	for range 4 {
		take()
	}
	expectUsed(t, lim, checks, 12)
}

func BenchmarkUsage(b *testing.B) {
	for name, client := range map[string]redis.UniversalClient{"redis": redistest.Start(b).Client(b), "cluster": redistest.StartCluster(b).Client(b)} {
		for state, rounds := range map[string]int64{"cold": 1, "leased": 10} {
			b.Run(name+"/"+state, func(b *testing.B) {
				lim, checks, take := thousandKeys(b, client, state)
				for range rounds {
					take()
					time.Sleep(300 * ms) // so the keys are steady
				}
				before := lim.Stats()
				for b.Loop() {
					expectUsed(b, lim, checks, 3*rounds)
				}
				after := lim.Stats()
				b.ReportMetric(float64(after.RedisRoundTrips-before.RedisRoundTrips)/float64(b.N), "trips/op")
				b.ReportMetric(float64(after.RedisCalls-before.RedisCalls)/float64(b.N), "requests/op")
			})
		}
	}
}
