package allot_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func names(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got the error %v, want one that names %q", err, cause)
	}
}

func TestBadOptions(t *testing.T) {
	for cause, opt := range map[string]allot.Option{
		"WithPrefix": allot.WithPrefix(""), "braces": allot.WithPrefix("{a}"), "control": allot.WithPrefix("a\n"),
		"WithTimeout": allot.WithTimeout(0), "WithFleetSize": allot.WithFleetSize(0),
		"WithMaxKeys": allot.WithMaxKeys(-1), "WithLogger": allot.WithLogger(nil), "nil": nil,
	} {
		_, err := allot.NewLocal(opt)
		names(t, err, cause)
	}
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		_, err := allot.New(client)
		names(t, err, "nil")
	}
}

func TestBadRules(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		node, good := b.Node(), allot.TokenBucket(1, time.Second)
		for cause, limit := range map[string]allot.Limit{
			"zero Limit":         {},
			"n, -1":              allot.TokenBucket(-1, time.Second),
			"10^12":              allot.FixedWindow(1<<62, time.Second),
			"the period, 0s":     allot.FixedWindow(1, 0),
			"the period, 1ns":    allot.SlidingWindow(1, 1),
			"the period, -1s":    allot.Cooldown(-time.Second),
			"under 100 years":    allot.LeakyBucket(1, allot.Never),
			"the burst, 0":       good.WithBurst(0),
			"to refill":          allot.TokenBucket(1, time.Hour).WithBurst(1e9),
			"has a burst":        allot.FixedWindow(1, time.Second).WithBurst(2),
			"has a queue":        good.WithQueue(2),
			"the queue, -1":      allot.LeakyBucket(1, time.Second).WithQueue(-1),
			"can be approximate": good.Approximate(),
			"time zone":          allot.Calendar(1, allot.Day, nil),
			"Day, Week or Month": allot.Calendar(1, 0, time.UTC),
			"the end":            allot.Quota(1, time.Time{}),
		} {
			_, err := node.Rule("api", limit)
			names(t, err, cause)
			names(t, err, `"api"`)
			expect.Equal(t, "has a description", limit.String() != "", true)
		}
		for cause, opts := range map[string][]allot.RuleOption{
			"OnOutage": {allot.OnOutage(9)}, "Overdraft(0)": {allot.Overdraft(0)}, "nil": {nil},
			"contradict": {allot.NoLease(), allot.Overdraft(1)},
		} {
			_, err := node.Rule("api", good, opts...)
			names(t, err, cause)
		}
		_, err := node.Rule("", good)
		names(t, err, "name")
		node.MustRule("api", good)
		_, err = node.Rule("api", good)
		names(t, err, "already")
	})
}

func TestPing(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		expect.NoError(t, node.Ping(ctx))
		if node.Refuse(); b.Place != testbed.Local {
			if err := node.Ping(ctx); !errors.Is(err, allot.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestPingFindsAServerTooFarAway(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		node.Delay(120 * ms)
		names(t, node.Ping(ctx), "WithTimeout")
	})
}

func TestCloseReturnsLeases(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(1, time.Hour).WithBurst(10_000))
		spent := heat(t, rules[0])
		expect.Between(t, "left while leased", take(t, rules[1], "k", 1).Remaining, 0, 10_000-spent-2)
		expect.NoError(t, nodes[0].Close())
		expect.NoError(t, nodes[0].Close())
		expect.Equal(t, "left", take(t, rules[1], "k", 1).Remaining, 10_000-spent-2)
		if d, err := rules[0].Allow(ctx, "k"); d.Allowed || !errors.Is(err, allot.ErrClosed) {
			t.Errorf("after Close: got %+v, %v", d, err)
		}
	})
}

func TestIdleLeasesGoBack(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(10_000, time.Hour))
		spent := heat(t, rules[0])
		time.Sleep(5 * time.Second)
		expect.Equal(t, "left", take(t, rules[1], "k", 1).Remaining, 10_000-spent-1)
		calls := nodes[0].Calls()
		time.Sleep(5 * time.Second)
		expect.Equal(t, "calls while idle", nodes[0].Calls(), calls)
	})
}

func TestCloseKeepsToTheTimeout(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		heat(t, node.MustRule("r", allot.TokenBucket(1e6, time.Second)))
		node.Freeze()
		start := time.Now()
		expect.NoError(t, node.Close())
		expect.Between(t, "time taken", time.Since(start), 0, 100*ms)
	})
}

func TestCloseUnderLoad(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		for range 10 {
			node := b.Node()
			r := node.MustRule("r", allot.TokenBucket(1e6, time.Second))
			var callers, started sync.WaitGroup
			for i := range 16 {
				started.Add(1)
				callers.Go(func() {
					for n := 0; ; n++ {
						if n == 25 {
							started.Done()
						}
						if _, err := r.Allow(ctx, strings.Repeat("k", i%2*n)); err != nil {
							expect.Equal(t, "error", err, allot.ErrClosed)
							return
						}
					}
				})
			}
			started.Wait()
			expect.NoError(t, node.Close())
			callers.Wait()
		}
	})
}

func TestNoLease(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r := node.MustRule("r", allot.TokenBucket(1, time.Hour).WithBurst(200), allot.NoLease())
		for i := range int64(200) {
			d := take(t, r, "k", 1)
			expect.Equal(t, "source", d.Source, allot.FromRedis)
			expect.Equal(t, "remaining", d.Remaining, 199-i)
		}
		expect.Equal(t, "passed", passes(t, 1000, "k", r), 0)
		expect.Between(t, "calls", node.Calls(), 201, 205)
	})
}

func TestColdDenialsComeFromMemory(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(1, time.Hour))
		for _, want := range []allot.Source{allot.FromRedis, allot.FromRedis, allot.FromMemory, allot.FromMemory, allot.FromRedis} {
			expect.Equal(t, "source", take(t, r, "k", 1).Source, want)
			time.Sleep(400 * ms)
		}
	})
}
