package main

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot"
)

// kind is one of allot's ways to count.
type kind struct {
	name  string
	limit func(n int64, per time.Duration) allot.Limit
	// single means that it holds one token, so a key that has been seen is denied.
	single bool
}

var (
	fixedWindow = kind{name: "fixed window", limit: allot.FixedWindow}

	kinds = []kind{
		{name: "token bucket", limit: allot.TokenBucket},
		fixedWindow,
		{name: "sliding window", limit: allot.SlidingWindow},
		{name: "calendar", limit: func(n int64, _ time.Duration) allot.Limit { return allot.Calendar(n, allot.Month, time.UTC) }},
		{name: "quota", limit: func(n int64, per time.Duration) allot.Limit { return allot.Quota(n, time.Now().Add(per)) }},
		{name: "leaky bucket", limit: func(_ int64, per time.Duration) allot.Limit { return allot.LeakyBucket(1, per) }, single: true},
		{name: "cooldown", limit: func(_ int64, per time.Duration) allot.Limit { return allot.Cooldown(per) }, single: true},
	}
)

func (k kind) contender() contender {
	return allotContender(k.name, true, func(node *allot.Limiter, l limit) (limiter, error) {
		rule, err := node.Rule("api", k.limit(l.n, l.per))
		return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
			d, err := rule.Allow(ctx, key)
			return d.Allowed, d.Source, err
		}}, err
	})
}

// matrixRows time each kind on hot, returning and new keys, on one server and on a cluster.
func matrixRows(keys int) (rows []row) {
	peers := []contender{redisRate, ululeRedis, rueidisLimiter}
	for _, cluster := range []bool{false, true} {
		for _, traffic := range []struct {
			name, about string
			work        flatOut
			overPeer    float64 // the target on one server
		}{
			{"hot", "one key", flatOut{limit: vast, keys: oneKey}, 2},
			{"returning", "keys that Redis has already", flatOut{limit: hourly, keys: dealt(keys), touch: keys}, 2},
			{"new", "a new key for every call", flatOut{limit: hourly, keys: dealt(keyCount), once: true}, 2.5},
		} {
			r := row{
				name: "server-" + traffic.name, about: traffic.about + ", 64 callers", cluster: cluster, maxRounds: 5,
				columns: []column{nanos, allocations, redisCPU, fromMemory},
			}
			if cluster {
				r.name, r.about, traffic.overPeer = "cluster-"+traffic.name, r.about+", 3 primaries", 1.5
			}
			traffic.work.callers = crowd
			for _, k := range kinds {
				w := traffic.work
				w.denied = k.single && !w.once
				r.entries = append(r.entries, enterAs(k.name, w, k.contender()))
				r.targets = append(r.targets, speedOf(k.name, atLeast(traffic.overPeer), redisRate.name))
			}
			r.entries = slices.Concat(r.entries, enter(traffic.work, peers...))
			r.targets = append(r.targets, speedOf(fixedWindow.name, over(1), ululeRedis.name, rueidisLimiter.name))
			rows = append(rows, r)
		}
	}
	return rows
}
