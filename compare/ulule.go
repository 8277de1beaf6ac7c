package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/allot/allot"
)

// ulule/limiter is a fixed window that opens at a key's first call. Its stores
// are called directly, and the one in memory has no cleaner.
var (
	ululeMemory = contender{
		name: "ulule, memory",
		open: func(_ redis.UniversalClient, l limit) (limiter, error) {
			return ululeLimiter(newUluleMemory(), l, allot.FromMemory), nil
		},
	}
	ululeRedis = contender{
		name: "ulule, Redis",
		open: func(client redis.UniversalClient, l limit) (limiter, error) {
			store, err := ululeredis.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: peerPrefix})
			return ululeLimiter(store, l, allot.FromRedis), err
		},
	}
	ululePeek = contender{
		name: "ulule Peek",
		open: func(client redis.UniversalClient, l limit) (limiter, error) {
			store, err := ululeredis.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: peerPrefix})
			return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
				state, err := store.Peek(ctx, key, ulule.Rate{Limit: l.n, Period: l.per})
				return !state.Reached, allot.FromRedis, err
			}}, err
		},
	}
)

func newUluleMemory() ulule.Store {
	return ululememory.NewStoreWithOptions(ulule.StoreOptions{Prefix: peerPrefix})
}

func ululeLimiter(store ulule.Store, l limit, from allot.Source) limiter {
	window := ulule.Rate{Limit: l.n, Period: l.per}
	return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
		state, err := store.Get(ctx, key, window)
		return err == nil && !state.Reached, from, err
	}}
}
