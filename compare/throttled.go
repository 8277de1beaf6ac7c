package main

import (
	"context"
	"hash/maphash"
	"math"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/throttled/throttled/v2"
	goredisstore "github.com/throttled/throttled/v2/store/goredisstore.v9"

	"github.com/allot/allot"
)

// throttledRedis reads a key, decides in the process, and swaps the key if it is
// unchanged. Callers who share a key undo each other's swaps, so it is helped twice:
// a node's callers take turns at a key, and may try more than the default 10 times.
var throttledRedis = contender{
	name: "throttled",
	open: func(client redis.UniversalClient, l limit) (limiter, error) {
		store, err := goredisstore.NewCtx(client, peerPrefix+":")
		if err != nil {
			return limiter{}, err
		}
		// MaxBurst counts the calls after the first.
		quota := throttled.RateQuota{MaxRate: throttled.PerDuration(int(l.n), l.per), MaxBurst: int(l.n - 1)}
		lim, err := throttled.NewGCRARateLimiterCtx(store, quota)
		if err != nil {
			return limiter{}, err
		}
		lim.SetMaxCASAttemptsLimit(math.MaxInt)
		locks, seed := make([]sync.Mutex, 1<<14), maphash.MakeSeed()
		return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
			lock := &locks[maphash.String(seed, key)%uint64(len(locks))]
			lock.Lock()
			defer lock.Unlock()
			limited, _, err := lim.RateLimitCtx(ctx, key, 1)
			return err == nil && !limited, allot.FromRedis, err
		}}, nil
	},
}
