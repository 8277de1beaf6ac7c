package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/memorystore"

	"github.com/allot/allot"
)

// goLimiter is sethvargo/go-limiter's fixed window in memory, with its sweeper off.
var goLimiter = contender{
	name: "go-limiter",
	open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		store, err := memorystore.New(&memorystore.Config{Tokens: uint64(l.n), Interval: l.per, DisablePurge: true})
		return limiter{
			allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
				_, _, _, ok, err := store.Take(ctx, key)
				return ok, allot.FromMemory, err
			},
			close: func() error { return store.Close(context.Background()) },
		}, err
	},
}
