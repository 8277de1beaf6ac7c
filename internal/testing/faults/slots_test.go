package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// holdManySlots takes the only slot of so many keys that the node makes its slots long, and
// waits until it no longer renews them every second.
func holdManySlots(t *testing.T, n *node, r *allot.Rule) (keys []string) {
	t.Helper()
	for range 150 {
		key := freshKey()
		_, d, err := r.Acquire(ctx, key)
		expect.NoError(t, err)
		expect.Equal(t, "a slot is granted", d.Allowed, true)
		keys = append(keys, key)
	}
	await(t, "the renewals to become rare", func() bool {
		before := n.Stats().RedisCalls
		time.Sleep(1200 * ms)
		return n.Stats().RedisCalls-before < 10
	})
	return keys
}

// awaitFreeSlots waits until Redis says that so many of the keys have their slot free.
func awaitFreeSlots(t *testing.T, r *allot.Rule, keys []string, want int) {
	t.Helper()
	await(t, "the slots to be free, or taken", func() bool {
		free := 0
		for _, key := range keys {
			d, err := r.Peek(ctx, key)
			if expect.NoError(t, err); d.Source != allot.FromRedis {
				return false
			}
			free += int(d.Remaining)
		}
		return free == want
	})
}

func TestLongSlotsEndWithTheirNodeUnderTheDocumentedACL(t *testing.T) {
	t.Parallel()
	acl := documentedACL(t)
	restrict := func(servers ...*redistest.Server) {
		for _, s := range servers {
			for _, command := range acl {
				s.Do(command...)
			}
		}
	}
	for name, start := range map[string]func(*testing.T) func() redis.UniversalClient{
		"server": func(t *testing.T) func() redis.UniversalClient {
			s := redistest.Start(t)
			restrict(s)
			return func() redis.UniversalClient {
				return redis.NewClient(&redis.Options{Addr: s.Addr, Username: "allot", Password: password})
			}
		},
		"cluster": func(t *testing.T) func() redis.UniversalClient {
			c := redistest.StartCluster(t, calm...)
			restrict(c.Primaries...)
			return func() redis.UniversalClient {
				return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Username: "allot", Password: password})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			nodes := newFleet(t, 2, start(t))
			jobs := rules(nodes, "jobs", allot.Concurrency(1))
			keys := holdManySlots(t, nodes[0], jobs[0])
			awaitFreeSlots(t, jobs[1], keys, 0)
			expect.NoError(t, nodes[0].Close())
			awaitFreeSlots(t, jobs[1], keys, len(keys))
			nodes[1].log.wantLines(t)
		})
	}
}

func TestLongSlotsFollowTheirKeysOnARing(t *testing.T) {
	slow(t)
	a, b := redistest.Start(t), redistest.Start(t)
	addrs := map[string]string{"a": a.Addr, "b": b.Addr}
	nodes := newFleet(t, 2, func() redis.UniversalClient {
		return redis.NewRing(&redis.RingOptions{Addrs: addrs, HeartbeatFrequency: 100 * ms})
	})
	jobs := rules(nodes, "jobs", allot.Concurrency(1))
	keys := holdManySlots(t, nodes[0], jobs[0])
	if a.Do("exists", "allot:1:_:fleet:{0}") == "1" { // the survivor is to take over the lowest tag
		a, b = b, a
	}
	abandoned := a.Client(t).Keys(ctx, "allot:1:_:fleet:*").Val()[0]
	b.Kill()
	awaitFreeSlots(t, jobs[1], keys, 0)
	await(t, "the holder to unmark the fleet record that it has left", func() bool {
		return !strings.Contains(a.Do("zrange", abandoned, 0, -1), "!slots:")
	})
	b.Restart()
	await(t, "the keys to move back", func() bool { return b.Do("keys", "allot:1:n:*") != "[]" })
	awaitFreeSlots(t, jobs[1], keys, 0)
}
