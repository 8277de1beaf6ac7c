package faults

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// calm keeps a cluster on a busy machine from giving up a node.
var calm = []string{"--cluster-node-timeout", "15000"}

func clusterFleet(t *testing.T, c *redistest.Cluster, size int, opts ...allot.Option) []*node {
	t.Helper()
	nodes := newFleet(t, size, func() redis.UniversalClient { return c.Client(t) }, opts...)
	awaitFleet(t, c.Primaries[0], size)
	return nodes
}

// keyOn returns a source of new keys that s holds now, for a record such as "t:api".
func keyOn(t *testing.T, c *redistest.Cluster, s *redistest.Server, record string) func() string {
	client := c.Client(t)
	var keys []string
	for len(keys) < 3000 {
		key := freshKey()
		owner, err := client.MasterForKey(ctx, "allot:1:"+record+":"+key)
		if expect.NoError(t, err); owner.Options().Addr == s.Addr {
			keys = append(keys, key)
		}
	}
	return func() (key string) {
		key, keys = keys[0], keys[1:]
		return key
	}
}

func slotOf(t *testing.T, c *redistest.Cluster, record, key string) int {
	slot, err := c.Primaries[0].Client(t).ClusterKeySlot(ctx, "allot:1:"+record+":"+key).Result()
	expect.NoError(t, err)
	return int(slot)
}

func awaitGivenUp(t *testing.T, witnesses ...*redistest.Server) {
	t.Helper()
	for _, s := range witnesses {
		await(t, "the cluster to give up a primary", func() bool { return strings.Contains(s.Do("cluster", "nodes"), ",fail ") })
	}
}

// without returns the primaries but the i-th.
func without(c *redistest.Cluster, i int) []*redistest.Server {
	return []*redistest.Server{c.Primaries[(i+1)%3], c.Primaries[(i+2)%3]}
}

func TestClusterLosesOnePrimary(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*redistest.Server) }{
		"killed": {(*redistest.Server).Kill, (*redistest.Server).Restart},
		"frozen": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			c := redistest.StartCluster(t)
			victim, others := c.Primaries[2], without(c, 2)
			nodes := clusterFleet(t, c, 3, allot.WithTimeout(time.Second))
			hot, cold := rules(nodes, "hot", allot.TokenBucket(200, time.Second)), rules(nodes, "cold", allot.TokenBucket(30, year))
			lost, kept := keyOn(t, c, victim, "t:cold"), keyOn(t, c, others[1], "t:cold")
			sound := startLoad(t, 2*ms, hot, allow(keyOn(t, c, others[0], "t:hot")()))
			startLoad(t, 2*ms, hot, allow(keyOn(t, c, victim, "t:hot")()))

			fault.begin(victim)
			check := func() {
				wantTally(t, "on a sound primary", ask(t, 40, kept(), cold...), tally{30, 0})
				wantTally(t, "a third of the limit", ask(t, 40, lost(), cold[0]), tally{10, 40})
			}
			check()
			awaitGivenUp(t, others...)
			for range 12 { // long enough for a wrong fleet size to be believed
				check()
				time.Sleep(500 * ms)
			}
			for _, n := range nodes {
				n.log.wantLines(t, "server="+victim.Addr)
			}

			fault.end(victim)
			for _, n := range nodes {
				await(t, "the primary's return", func() bool { awaitRedis(t, lost, cold...); return n.log.count(backLine) > 0 })
			}
			wantTally(t, "after", ask(t, 40, lost(), cold...), tally{30, 0})
			sound.wantExact(t, "a hot key on a sound primary", audit.Bucket(200, time.Second, 200))
		})
	}
}

func TestNodeStartsWhileAPrimaryIsDead(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t)
	victim, others := c.Primaries[2], without(c, 2) // it holds the first fleet record
	lost, kept := keyOn(t, c, victim, "t:api"), keyOn(t, c, others[0], "t:api")
	victim.Kill()
	for _, prefix := range []string{"before the cluster knows", "after"} {
		nodes := newFleet(t, 2, func() redis.UniversalClient { return c.Client(t) }, allot.WithTimeout(5*time.Second))
		api := rules(nodes, "api", allot.TokenBucket(30, year))
		wantTally(t, prefix+", on a sound primary", ask(t, 40, kept(), api...), tally{30, 0})
		awaitFleet(t, others[0], 2)
		wantTally(t, prefix+", half of the limit", ask(t, 40, lost(), api[0]), tally{15, 40})
		for _, n := range nodes {
			n.log.wantLines(t, victim.Addr)
			if err := n.Ping(ctx); err == nil || !strings.Contains(err.Error(), victim.Addr) {
				t.Errorf("%s, Ping returns %v", prefix, err)
			}
			n.Close()
		}
		awaitGivenUp(t, others...)
	}
}

// The client asks any primary for its map, and may have to wait out the frozen one.
func TestNodeStartsWhileAPrimaryIsFrozen(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	kept := keyOn(t, c, c.Primaries[0], "t:api")
	c.Primaries[2].Freeze()
	start := time.Now()
	nodes := newFleet(t, 4, func() redis.UniversalClient { return c.Client(t) })
	api := rules(nodes, "api", allot.TokenBucket(30, year))
	awaitFleet(t, c.Primaries[0], 4)
	awaitRedis(t, kept, api...)
	t.Logf("all in use after %v", time.Since(start).Round(ms))
	for range 10 {
		wantTally(t, "on a sound primary", ask(t, 40, kept(), api...), tally{30, 0})
		time.Sleep(200 * ms)
	}
}

func TestClusterDown(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, append(calm, "--cluster-require-full-coverage", "yes")...)
	s, n := c.Primaries[0], clusterFleet(t, c, 1)[0]
	api, key := n.rule("api", allot.TokenBucket(10, year)), keyOn(t, c, s, "t:api")

	s.Do("cluster", "delslots", 0)
	await(t, "the cluster to be down", func() bool { return strings.Contains(s.Do("cluster", "info"), "cluster_state:fail") })
	for range 20 {
		wantTally(t, "during", ask(t, 12, key(), api), tally{10, 12})
		time.Sleep(50 * ms)
	}
	n.log.wantLines(t, "CLUSTERDOWN")
	s.Do("cluster", "addslots", 0)
	awaitRedis(t, key, api)
}

func TestClusterPromotesAReplica(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t)
	victim := c.Primaries[0]
	replica, key := c.AddReplica(victim), keyOn(t, c, victim, "t:api")
	sku := keyOn(t, c, victim, "q:sale")()
	nodes := clusterFleet(t, c, 3)
	api, drained := rules(nodes, "api", allot.TokenBucket(30, year)), key()
	wantTally(t, "before", ask(t, 40, drained, api...), tally{30, 0})
	replica.CatchUp(victim)

	sellThrough(t, nodes, sku, victim.Kill)
	awaitRedis(t, key, api...)
	if got := ask(t, 40, drained, api...); got.allowed > 0 {
		t.Errorf("a drained key: %+v", got)
	}
	wantTally(t, "after", ask(t, 40, key(), api...), tally{30, 0})
	for _, n := range nodes {
		if n.log.count(awayLine) != 1 {
			t.Error("the outage was not logged once")
		}
	}
}

func TestSlotsMigrateUnderLoad(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	nodes := clusterFleet(t, c, 3, allot.WithTimeout(5*time.Second))
	bucket := allot.TokenBucket(200, time.Second)
	leased := startLoad(t, 2*ms, rules(nodes, "leased", bucket), allow("key"))
	direct := startLoad(t, 2*ms, rules(nodes, "direct", bucket, allot.NoLease()), allow("key"))
	sale := startLoad(t, 5*ms, rules(nodes, "sale", allot.Quota(1000, future)), allow("key"))
	// A set has two keys, and gets TRYAGAIN while they are apart.
	values := startLoad(t, 5*ms, rules(nodes, "values", allot.Distinct(1000, time.Hour)), func(r *allot.Rule) (allot.Decision, error) {
		return r.AllowValue(ctx, "key", freshKey())
	})

	admin := c.Client(t)
	records := []string{"t:leased:key", "t:direct:key", "q:sale:key", "d3600:{values:key}", "_:fleet:{0}"}
	for _, record := range records {
		owner, err := admin.MasterForKey(ctx, "allot:1:"+record)
		expect.NoError(t, err)
		slot, err := owner.ClusterKeySlot(ctx, "allot:1:"+record).Result()
		expect.NoError(t, err)
		for i, from := range c.Primaries {
			if from.Addr == owner.Options().Addr {
				to := without(c, i)[0]
				pause := func() { to.Do("script", "flush"); time.Sleep(100 * ms) }
				c.Migrate(int(slot), from, to, pause)
				pause()
				c.Migrate(int(slot), to, from, pause)
			}
		}
	}
	await(t, "the stock and the values to run out", func() bool { return sale.ranOut() && values.ranOut() })

	leased.wantExact(t, "leased", audit.Bucket(200, time.Second, 200))
	direct.wantExact(t, "direct", audit.Bucket(200, time.Second, 200))
	for name, l := range map[string]*load{"stock": sale, "values": values} {
		l.stop()
		wantTally(t, name, l.tally(), tally{1000, 0})
	}
	var seen string
	for _, s := range c.Primaries {
		seen += s.Do("info", "errorstats")
	}
	for _, reply := range []string{"MOVED", "ASK", "TRYAGAIN", "NOSCRIPT"} {
		if !strings.Contains(seen, "errorstat_"+reply+":") {
			t.Errorf("no server replied %s", reply)
		}
	}
	for _, n := range nodes {
		n.log.wantLines(t)
	}
}

func TestKeysSpreadOverSlots(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	nodes := clusterFleet(t, c, 2)
	api := rules(nodes, "api", allot.TokenBucket(5, year))
	for i := range 30 {
		wantTally(t, "a key with braces", ask(t, 10, fmt.Sprintf("{same}%d}{", i), api...), tally{5, 0})
	}
	var checks []allot.Check
	for _, s := range c.Primaries {
		if s.Do("keys", "*same*") == "[]" {
			t.Errorf("%s holds none of the keys with braces", s.Addr)
		}
		checks = append(checks, allot.Check{Rule: api[0], Key: keyOn(t, c, s, "t:api")(), N: 1})
	}

	checks[1].N = 2
	for i := range 6 {
		d, err := nodes[0].AllowAll(ctx, checks...)
		if expect.NoError(t, err); d.Allowed != (i < 2) || d.Source == allot.FromFallback {
			t.Fatalf("call %d across slots: %+v", i, d)
		}
	}
	for _, check := range checks {
		await(t, "only the allowed calls to be charged", func() bool {
			d, err := api[1].Peek(ctx, check.Key)
			return err == nil && d.Remaining == 5-2*check.N
		})
	}
}
