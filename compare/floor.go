package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

// floor is the least that a limiter with keys can do: one lookup in a lock-free
// map, one read of the monotonic clock, and one atomic add. It never refills.
var floor = contender{
	name: "floor",
	open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		used, start := xsync.NewMap[string, *atomic.Int64](), time.Now()
		return limiter{allow: func(_ context.Context, key string) (bool, allot.Source, error) {
			n, ok := used.Load(key)
			if !ok {
				n, _ = used.LoadOrStore(key, new(atomic.Int64))
			}
			return time.Since(start) >= 0 && n.Add(1) <= l.n, allot.FromMemory, nil
		}}, nil
	},
}

// emptyLoop allows everything. Its time is the harness's part of every other figure.
var emptyLoop = contender{
	name: "empty loop",
	open: func(redis.UniversalClient, limit) (limiter, error) {
		return limiter{allow: func(context.Context, string) (bool, allot.Source, error) {
			return true, allot.FromMemory, nil
		}}, nil
	},
}
