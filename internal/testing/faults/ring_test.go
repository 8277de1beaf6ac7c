package faults

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// A Ring gives a dead server's keys to the others, which know nothing of them.
func TestRingLosesAServer(t *testing.T) {
	slow(t)
	a, b := redistest.Start(t), redistest.Start(t)
	connect := func() redis.UniversalClient {
		return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})
	}
	whole := connect().(*redis.Ring)
	defer whole.Close()
	on := func(s *redistest.Server, record string) (keys []string) {
		for len(keys) < 2 {
			key := freshKey()
			owner, err := whole.GetShardClientForKey("allot:1:" + record + ":" + key)
			if expect.NoError(t, err); owner.Options().Addr == s.Addr {
				keys = append(keys, key)
			}
		}
		return keys
	}
	kept, moved, sku := on(a, "t:api"), on(b, "t:api"), on(b, "q:sale")[0]
	useEverything(t, newNode(t, connect(), allot.WithPrefix("all")))
	nodes := newFleet(t, 3, connect)
	awaitFleet(t, b, 3)
	api := rules(nodes, "api", allot.TokenBucket(30, year))
	wantTally(t, "before", ask(t, 20, kept[0], api...), tally{20, 0})

	sellThrough(t, nodes, sku, func() {
		b.Kill()
		wantTally(t, "on the sound server", ask(t, 20, kept[0], api...), tally{10, 0})
	})
	awaitRedis(t, func() string { return moved[0] }, api...)
	wantTally(t, "a key that has moved", ask(t, 40, moved[1], api...), tally{30, 0})

	b.Restart()
	await(t, "the keys to move back", func() bool {
		ask(t, 3, freshKey(), api...)
		return b.Do("keys", "allot:1:t:*") != "[]"
	})
}
