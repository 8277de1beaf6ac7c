package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/redistest"
)

const stock = 10_000

// sellThrough sells a quota under load, with a fault when half of it is gone.
func sellThrough(t *testing.T, nodes []*node, key string, fault func()) {
	t.Helper()
	buyers := slices.Repeat(rules(nodes, "sale", allot.Quota(stock, future)), 2)
	l := startLoad(t, ms, buyers, allow(key))
	await(t, "half of the stock to be sold", func() bool { return l.tally().allowed >= stock/2 })
	fault()
	await(t, "the stock to run out", l.ranOut)
	l.stop()
	// A sale whose reply was lost with the server is wasted.
	sold := l.tally().allowed
	if t.Logf("sold %d", sold); sold > stock || sold < stock-len(buyers) {
		t.Errorf("sold %d of %d", sold, stock)
	}
}

// losses are the ways to lose data. Each returns its fault, and loses what is written from now on.
var losses = map[string]func(*testing.T, *redistest.Server, *cable) (fault func()){
	"empty restart": func(_ *testing.T, s *redistest.Server, _ *cable) func() { return s.Restart },
	"flush":         func(_ *testing.T, s *redistest.Server, _ *cable) func() { return func() { s.Do("flushall") } },
	"stale replica": func(t *testing.T, s *redistest.Server, c *cable) func() {
		replica := redistest.StartReplica(t, s)
		replica.Do("replicaof", "no", "one")
		return func() {
			s.Kill()
			c.target.Store(&replica.Addr)
		}
	},
}

func TestQuotaSurvivesALossUnderLoad(t *testing.T) {
	t.Parallel()
	for name, prepare := range losses {
		t.Run(name, func(t *testing.T) {
			slow(t)
			s := redistest.Start(t)
			c := newCable(s.Addr)
			nodes := newFleet(t, 3, c.client)
			awaitFleet(t, s, 3)
			sellThrough(t, nodes, "sku", prepare(t, s, c))
			for _, n := range nodes {
				if n.log.count(lostLine) != 1 {
					t.Error("the loss was not logged once")
				}
			}
		})
	}
}

// The newcomer sells before the only node that knows of the earlier sales can tell.
func TestQuotaKeepsWhatANewcomerSoldAfterALoss(t *testing.T) {
	t.Parallel()
	for name, prepare := range losses {
		t.Run(name, func(t *testing.T) {
			slow(t)
			s := redistest.Start(t)
			c, limit := newCable(s.Addr), allot.Quota(stock, future)
			survivor := newNode(t, c.client()).rule("sale", limit)
			sell := func(r *allot.Rule, n int64) {
				t.Helper()
				if d, err := r.AllowN(ctx, "sku", n); !d.Allowed {
					t.Fatalf("selling %d: %+v, %v", n, d, err)
				}
			}
			awaitFleet(t, s, 1)
			sell(survivor, 2000)
			fault := prepare(t, s, c)
			sell(survivor, 3000)
			time.Sleep(4 * time.Second) // a run of sales lasts at least this long

			c.swallow.Store(true)
			s.Do("client", "kill", "type", "pubsub") // or its subscription would give the loss away
			fault()
			newcomer := newNode(t, newCable(*c.target.Load()).client()).rule("sale", limit)
			sell(newcomer, 4000)
			c.swallow.Store(false)

			await(t, "the sales to add up", func() bool {
				d, err := newcomer.Peek(ctx, "sku")
				return err == nil && d.Allowed && d.Remaining == 1000
			})
		})
	}
}

func TestOtherKindsGainOneBurstAtMost(t *testing.T) {
	t.Parallel()
	for name, prepare := range losses {
		t.Run(name, func(t *testing.T) {
			slow(t)
			s := redistest.Start(t)
			c := newCable(s.Addr)
			nodes := newFleet(t, 3, c.client)
			awaitFleet(t, s, 3)
			fault := prepare(t, s, c)
			const burst = 300
			loads := map[string]*load{}
			for kind, limit := range map[string]allot.Limit{
				"bucket": allot.TokenBucket(burst, year), "window": allot.FixedWindow(burst, 90*year), "sliding": allot.SlidingWindow(burst, year),
			} {
				loads[kind] = startLoad(t, 5*ms, rules(nodes, kind, limit), allow("key"))
			}
			for _, l := range loads {
				await(t, "half of the burst to be spent", func() bool { return l.tally().allowed >= burst/2 })
			}
			fault()
			awaitRedis(t, freshKey, rules(nodes, "probe", allot.Cooldown(year))...)
			time.Sleep(3 * time.Second) // for leases and remembered denials to end
			for kind, l := range loads {
				await(t, "the burst to be spent", l.ranOut)
				l.stop()
				if got := l.tally(); got.allowed > 2*burst {
					t.Errorf("%s: %+v of a burst of %d", kind, got, burst)
				}
			}
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	slow(t)
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	sentinel := redistest.StartSentinel(t, "main", primary)
	nodes := newFleet(t, 3, func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
	})
	awaitFleet(t, primary, 3)
	api := rules(nodes, "api", allot.TokenBucket(30, year))
	wantTally(t, "before", ask(t, 20, "key", api...), tally{20, 0})
	replica.CatchUp(primary)

	sellThrough(t, nodes, "sku", primary.Kill)
	awaitRedis(t, freshKey, api...)
	wantTally(t, "after", ask(t, 20, "key", api...), tally{10, 0})
	for _, n := range nodes {
		if n.log.count(awayLine) != 1 {
			t.Error("the outage was not logged once")
		}
	}
	wantRecall(t, nodes)
	wantLongLease(t, nodes)
}
