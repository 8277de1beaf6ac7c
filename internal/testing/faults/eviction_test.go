package faults

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
)

const evictsLine = "Redis may evict keys"

// evicting returns the arguments of a small server with a maxmemory-policy.
func evicting(policy string) []string {
	return []string{"--maxmemory", "6mb", "--maxmemory-policy", policy}
}

// eachEvictingTopology runs test on one server, a Ring and a cluster.
func eachEvictingTopology(t *testing.T, policy string, test func(*testing.T, []*redistest.Server, func() redis.UniversalClient)) {
	t.Run("server", func(t *testing.T) {
		slow(t)
		s := redistest.Start(t, evicting(policy)...)
		test(t, []*redistest.Server{s}, func() redis.UniversalClient { return s.Client(t) })
	})
	t.Run("ring", func(t *testing.T) {
		slow(t)
		a, b := redistest.Start(t, evicting(policy)...), redistest.Start(t, evicting(policy)...)
		test(t, []*redistest.Server{a, b}, func() redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})
		})
	})
	t.Run("cluster", func(t *testing.T) {
		slow(t)
		c := redistest.StartCluster(t, append(evicting(policy), calm...)...)
		test(t, c.Primaries, func() redis.UniversalClient { return c.Client(t) })
	})
}

// keysOf lists the keys on the servers that match a pattern.
func keysOf(servers []*redistest.Server, pattern string) (keys []string) {
	for _, s := range servers {
		keys = append(keys, strings.Fields(strings.Trim(s.Do("keys", pattern), "[]"))...)
	}
	return keys
}

// floodCache writes keys with a TTL until the servers have evicted all that match a pattern.
func floodCache(t *testing.T, client redis.UniversalClient, servers []*redistest.Server, pattern string) {
	t.Helper()
	value := strings.Repeat("x", 10_000)
	await(t, "evictions", func() bool {
		_, _ = client.Pipelined(ctx, func(p redis.Pipeliner) error { // a full server may refuse some
			for range 20 * len(servers) {
				p.Set(ctx, "cache:"+freshKey(), value, year)
			}
			return nil
		})
		return len(keysOf(servers, pattern)) == 0
	})
}

func TestStockAndCalendarsOutliveACacheFlood(t *testing.T) {
	t.Parallel()
	// Under this policy whatever has a TTL goes before the cache does.
	eachEvictingTopology(t, "volatile-ttl", func(t *testing.T, servers []*redistest.Server, connect func() redis.UniversalClient) {
		limits := map[string]allot.Limit{
			"sale": allot.Quota(1, time.Now().Add(time.Hour)), "plan": allot.Calendar(1, allot.Month, time.UTC), "api": allot.TokenBucket(1, time.Hour),
		}
		// Each key is spent by the first request of a node that then exits, and so cannot restore it.
		const keys = 6
		for i := range keys {
			for name, limit := range limits {
				n := newNode(t, connect(), allot.Transient())
				wantTally(t, name, ask(t, 1, strconv.Itoa(i), n.rule(name, limit)), tally{1, 0})
				expect.NoError(t, n.Close())
			}
		}
		n, client := newNode(t, connect()), connect()
		defer client.Close()
		await(t, "the heartbeats", func() bool { return len(keysOf(servers, "allot:1:_:fleet:*")) == len(servers) })
		expect.NoError(t, n.Ping(ctx))

		floodCache(t, client, servers, "allot:1:t:*")
		expect.Equal(t, "fleet records", len(keysOf(servers, "allot:1:_:fleet:*")), len(servers))
		for name, allowed := range map[string]int{"sale": 0, "plan": 0, "api": 1} {
			r := n.rule(name, limits[name])
			for i := range keys {
				wantTally(t, name, ask(t, 1, strconv.Itoa(i), r), tally{allowed, 0})
			}
		}
		expect.Equal(t, "servers evicting", n.Stats().ServersEvicting, 0)
		n.log.wantLines(t)
	})
}

func TestRecordsWithoutATTLGoWhenTheyEnd(t *testing.T) {
	t.Parallel()
	eachEvictingTopology(t, "volatile-lru", func(t *testing.T, servers []*redistest.Server, connect func() redis.UniversalClient) {
		for _, policy := range []string{"volatile-lru", "noeviction"} {
			writer := newNode(t, connect())
			expect.NoError(t, writer.Ping(ctx))
			ends := time.Now().Add(3 * time.Second)
			sale := writer.rule("sale", allot.Quota(5, ends.Add(-local.QuotaGrace.Duration())))
			for range 20 {
				expect.NoError(t, sale.Reset(ctx, freshKey()))
			}
			expect.NoError(t, writer.Close())
			records := keysOf(servers, "allot:1:q:*")
			expect.Equal(t, "records", len(records), 20)
			client := connect()
			expect.Equal(t, "PTTL", client.PTTL(ctx, records[0]).Val(), -1)
			client.Close()

			for _, s := range servers {
				s.Do("config", "set", "maxmemory-policy", policy)
			}
			sweeper := newNode(t, connect())
			await(t, "the sweep", func() bool {
				return len(keysOf(servers, "allot:1:q:*"))+len(keysOf(servers, "allot:1:_:ends:*")) == 0
			})
			expect.Between(t, "the delay under "+policy, time.Since(ends), 0, 15*time.Second)
			expect.NoError(t, sweeper.Close())
		}
	})
}

func TestEveryNodeWarnsOnceIfAnyKeyMayBeEvicted(t *testing.T) {
	t.Parallel()
	eachEvictingTopology(t, "allkeys-lru", func(t *testing.T, servers []*redistest.Server, connect func() redis.UniversalClient) {
		for _, n := range []*node{newNode(t, connect()), newNode(t, connect(), allot.Transient())} {
			await(t, "the warning", func() bool { return n.Stats().ServersEvicting == len(servers) && n.log.count(evictsLine) > 0 })
			expect.ErrorIs(t, n.Ping(ctx), allot.ErrEvicts) // it has the node ask again
			n.log.wantLines(t, "allkeys-lru")
		}
	})
}

func TestAChangeOfPolicyIsNoticed(t *testing.T) {
	slow(t)
	s := redistest.Start(t, evicting("allkeys-lru")...)
	n := newNode(t, s.Client(t))
	await(t, "the warning", func() bool { return n.log.count(evictsLine) == 1 })
	sale := n.rule("sale", allot.Quota(1000, future))
	ask(t, 1, "sku", sale)

	s.Do("config", "set", "maxmemory-policy", "volatile-lru")
	expect.NoError(t, n.Ping(ctx))
	await(t, "the record to lose its TTL", func() bool {
		ask(t, 1, "sku", sale)
		return s.Do("pttl", "allot:1:q:sale:sku") == "-1"
	})
	expect.Equal(t, "servers evicting", n.Stats().ServersEvicting, 0)

	s.Kill()
	await(t, "the outage", func() bool { return n.log.count(awayLine) == 1 })
	s.Restart() // with the first policy
	began := time.Now()
	await(t, "the second warning", func() bool { return n.log.count(evictsLine) == 2 })
	expect.Between(t, "the delay", time.Since(began), 0, 15*time.Second)
}

func TestTheACLOfAServerThatEvicts(t *testing.T) {
	t.Parallel()
	s, acl := redistest.Start(t, evicting("volatile-lru")...), documentedACL(t)
	s.Do(acl[0]...)
	s.Do(acl[1]...)
	connect := func() *node {
		return newNode(t, redis.NewClient(&redis.Options{Addr: s.Addr, Username: "allot", Password: password}))
	}
	useEverything(t, connect())

	s.Do("acl", "setuser", "allot", "-persist")
	n := connect()
	wantTally(t, "without PERSIST", ask(t, 2, "sku", n.rule("sale", allot.Quota(1, future))), tally{1, 0})
	err := n.Ping(ctx)
	expect.ErrorIs(t, err, allot.ErrEvicts)
	wantNamed(t, err.Error(), "+persist")
	await(t, "the warning", func() bool { return n.log.count(evictsLine) > 0 })
	n.log.wantLines(t, "+persist")
	expect.Equal(t, "servers evicting", n.Stats().ServersEvicting, 1)
}
