package allot_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func monthly(n int64) allot.Limit { return allot.Calendar(n, allot.Month, time.UTC) }

// anchorIn returns an anchor whose next period starts after about a span.
func anchorIn(span time.Duration) time.Time { return time.Now().Add(span).Truncate(time.Second) }

func TestAnchorsAreDescribedAndChecked(t *testing.T) {
	anchor := time.Date(2025, 1, 31, 9, 30, 0, 0, time.UTC)
	for want, limit := range map[string]allot.Limit{
		"Calendar 5 per month in UTC, from day 31 at 09:30:00": monthly(5).From(anchor),
		"Calendar 5 per week in UTC, from Friday at 09:30:00":  allot.Calendar(5, allot.Week, time.UTC).From(anchor),
		"Calendar 5 per day in X, from 10:30:00":               allot.Calendar(5, allot.Day, time.FixedZone("X", 3600)).From(anchor),
		"Calendar 5 per month in UTC":                          monthly(5).From(anchor).From(time.Time{}),
		"Unlimited":                                            allot.Unlimited().From(anchor),
	} {
		expect.Equal(t, "description", limit.String(), want)
	}
	expect.Equal(t, "the same day of another month", monthly(5).From(anchor.AddDate(1, 2, 0)), monthly(5).From(anchor))

	lim := must(allot.NewLocal())
	defer lim.Close()
	for want, limit := range map[string]allot.Limit{"only a Calendar": allot.FixedWindow(1, time.Hour), "zone is nil": allot.Calendar(1, allot.Day, nil)} {
		if _, err := lim.Rule("r", limit.From(anchor)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEachTenantHasItsBillingDay(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("api", monthly(3))
		soon, later := anchorIn(2*time.Second), anchorIn(time.Hour)
		first, second := r.With(monthly(3).From(soon)), r.With(monthly(3).From(later))
		expect.Equal(t, "allowed", passes(t, 5, "a", first)+passes(t, 5, "b", second), 6)
		expect.Between(t, "wait", take(t, second, "b", 1).RetryAfter, time.Hour-3*time.Second, time.Hour)
		expect.Equal(t, "after an upgrade", passes(t, 5, "b", r.With(monthly(4).From(later))), 1)

		time.Sleep(time.Until(soon) + 10*ms)
		expect.Equal(t, "on its billing day", passes(t, 5, "a", first), 3)
		expect.Equal(t, "before its billing day", passes(t, 5, "b", second), 0)

		moved := r.With(monthly(3).From(time.Now()))
		expect.Equal(t, "under a new anchor", passes(t, 5, "b", moved), 3)
		expect.Between(t, "its wait", take(t, moved, "b", 1).RetryAfter, 27*24*time.Hour, 31*24*time.Hour)
	})
}

func TestAnchoredLeasesEndWithTheirPeriod(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		anchor := anchorIn(2 * time.Second)
		r := b.Node().MustRule("api", monthly(1)).With(monthly(10_000).From(anchor))
		heat(t, r)
		time.Sleep(time.Until(anchor) - 10*ms)
		passes(t, 30, "k", r)
		time.Sleep(10 * ms)
		passes(t, 7, "k", r)
		expect.Equal(t, "left", left(t, r, "k"), 10_000-7)
	})
}

func TestAnchoredPeriodsThroughFaults(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		anchor := anchorIn(20 * time.Second)
		limit, nodes := monthly(4).From(anchor), b.Fleet(2)
		rules := testbed.Rules(nodes, "api", limit)
		expect.Equal(t, "allowed", passes(t, 6, "k", rules[0]), 4)
		time.Sleep(2 * time.Second)

		expect.Equal(t, "deleted", b.Mini.Del("allot:1:k2592000@20:api:k"), true)
		expect.Equal(t, "on a transient node, after a loss", passes(t, 1, "k", b.Node(allot.Transient()).MustRule("api", limit)), 0)
		nodes[1].Refuse()
		expect.Equal(t, "in an outage, by the fleet list", passes(t, 6, "k", rules[1]), 0)
		time.Sleep(time.Until(anchor))
		expect.Equal(t, "its share of the next period", passes(t, 6, "k", rules[1]), 2)
		nodes[1].Heal()
		time.Sleep(3 * time.Second)
		expect.Equal(t, "left", left(t, rules[0], "k"), 2)
	})
}

func TestAnchoredBlockAndRestore(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("api", monthly(5), allot.Restore(func(context.Context, string) (int64, error) { return 2, nil }))
		tenant := r.With(monthly(5).From(anchorIn(time.Hour)))
		expect.NoError(t, tenant.Block(ctx, "k", time.Hour))
		expect.Equal(t, "under another anchor", take(t, r, "k", 1).Reason, allot.Blocked)
		expect.NoError(t, r.Reset(ctx, "k"))
		expect.Equal(t, "allowed", passes(t, 5, "k", tenant), 3)
	})
}

func TestAnchoredRecordsLastUntilTheirBillingDay(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		client, anchor := b.Client(), anchorIn(time.Hour)
		expect.NoError(t, client.ConfigSet(ctx, "maxmemory", "1gb").Err())
		expect.NoError(t, client.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err())
		take(t, b.Node().MustRule("api", monthly(5).From(anchor)), "k", 1)
		index := client.ZRangeWithScores(ctx, "allot:1:_:ends:{0}", 0, -1).Val()
		if len(index) != 1 {
			t.Fatalf("the index has %v", index)
		}
		expect.Equal(t, "end", int64(index[0].Score), anchor.UnixMicro())
		expect.Equal(t, "TTL", client.TTL(ctx, index[0].Member.(string)).Val(), -1)
	})
}

func BenchmarkWithAnchors(b *testing.B) {
	for _, anchors := range []int{0, 10_000} {
		b.Run(strconv.Itoa(anchors), func(b *testing.B) {
			lim := must(allot.NewLocal())
			defer lim.Close()
			r := must(lim.Rule("api", monthly(1e12)))
			for i := 0; b.Loop(); i++ {
				limit := monthly(1e12)
				if anchors > 0 {
					limit = limit.From(time.Unix(int64(i%anchors)*251, 0))
				}
				r.With(limit)
			}
		})
	}
}
