package allot_test

import (
	"flag"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// internal/testing/sim has most tests of fairness, on virtual time.

var allContests = flag.Bool("fair.all", false, "run every contest of tenants on real Redis, for 13 s each")

func TestFairSharesOnRealRedis(t *testing.T) {
	// One contest in which nothing but the exchange through Redis can make the nodes agree.
	contests, span := []testbed.Contest{testbed.Contests[1].Pinned()}, 2*time.Second
	if *allContests {
		contests, span = nil, 10*time.Second
		for _, c := range testbed.Contests {
			contests = append(contests, c, c.Pinned())
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	for name, client := range map[string]redis.UniversalClient{"server": redistest.Start(t).Client(t), "cluster": redistest.StartCluster(t).Client(t)} {
		running.Go(func() {
			for _, c := range contests {
				t.Run(name+"/"+c.Name, func(t *testing.T) {
					var fleet []testbed.Member
					for range 4 {
						lim := must(allot.New(client, allot.WithTimeout(5*time.Second)))
						defer lim.Close()
						fleet = append(fleet, testbed.Member{Limiter: lim, Rule: must(lim.Rule(c.Name, allot.TokenBucket(1000, time.Second)))})
					}
					early, late := testbed.Offer(t, fleet, 3*time.Second, c.Flows...), testbed.Offer(t, fleet, span, c.Flows...)
					if *allContests {
						c.Expect(t, late)
					} else { // a busy machine bunches the requests
						expect.Between(t, "ratio of the tenants", late[0].Admitted/late[1].Admitted, 1.8, 5)
					}
					percent, excess := testbed.Judge(audit.Bucket(1000, time.Second, 1000), append(early, late...)...)
					t.Logf("%.1f%% of exact", percent)
					expect.Equal(t, "excess", excess, 0)
				})
			}
		})
	}
}

func TestATransientNodeKeepsToItsTenantsShare(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		var fleet []testbed.Member
		for _, n := range []*testbed.Node{b.Node(), b.Node(allot.Transient())} {
			fleet = append(fleet, testbed.Member{Limiter: n.Limiter, Rule: n.MustRule("r", allot.TokenBucket(50, time.Second))})
		}
		flows := []testbed.Flow{testbed.TenantFlow("", 0, 0, 200), testbed.TenantFlow("b", 0, 4, 200)}
		c := testbed.Contest{Flows: flows, Fair: []float64{10, 40}}.Pinned()
		testbed.Offer(t, fleet, 4*time.Second, c.Flows...)
		c.Expect(t, testbed.Offer(t, fleet, 6*time.Second, c.Flows...))
	})
}

func TestABadWeightIsAnError(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("r", allot.TokenBucket(10, time.Second))
		for _, weight := range []int64{-1, 1e12 + 1} {
			d, err := n.AllowAll(ctx, allot.Check{Rule: r, Weight: weight})
			if d.Allowed || err == nil || !strings.Contains(err.Error(), "weight") {
				t.Errorf("a weight of %d: allowed %t, error %v", weight, d.Allowed, err)
			}
		}
		expect.Equal(t, "left", left(t, r, ""), 10)
	})
}

func TestStockIsFirstComeFirstServed(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		n := b.Node()
		r := n.MustRule("r", allot.Quota(100, future))
		for i := range 101 {
			d := must(n.AllowAll(ctx, allot.Check{Rule: r, Priority: i % 2}))
			expect.Equal(t, "allowed", d.Allowed, i < 100)
			time.Sleep(50 * ms)
		}
	})
}

// BenchmarkChecks measures one check on a key that is hot, with and without a tenant.
func BenchmarkChecks(b *testing.B) {
	lim := must(allot.New(redistest.Start(b).Client(b)))
	defer lim.Close()
	roomy, short := must(lim.Rule("roomy", allot.TokenBucket(1e9, time.Second))), must(lim.Rule("short", allot.TokenBucket(1000, time.Second)))
	run := func(name string, checks ...allot.Check) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, err := lim.AllowAll(ctx, checks[i%len(checks)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("plain", allot.Check{Rule: roomy})
	run("tenant", allot.Check{Rule: roomy, Tenant: "a"})
	run("tenants_of_a_short_key", allot.Check{Rule: short, Tenant: "a"}, allot.Check{Rule: short, Tenant: "b"})
	run("plain_beside_a_short_key", allot.Check{Rule: roomy})
}
