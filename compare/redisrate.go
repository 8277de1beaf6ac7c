package main

import (
	"context"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

// redisRate runs one script on Redis for every decision.
var (
	redisRate       = redisRateCall("redis_rate", (*redis_rate.Limiter).AllowN, 1)
	redisRateAtMost = redisRateCall("redis_rate AllowAtMost", (*redis_rate.Limiter).AllowAtMost, batch)
)

func redisRateCall(name string, call func(*redis_rate.Limiter, context.Context, string, redis_rate.Limit, int) (*redis_rate.Result, error), cost int) contender {
	return contender{name: name, open: func(client redis.UniversalClient, l limit) (limiter, error) {
		lim, bucket := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: int(l.n), Burst: int(l.n), Period: l.per}
		return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
			result, err := call(lim, ctx, key, bucket, cost)
			return err == nil && result.Allowed > 0, allot.FromRedis, err
		}}, nil
	}}
}

// redisRateHandedOff is the least that it costs to let a caller leave when its context ends,
// as allot does. go-redis cannot be interrupted, so another goroutine must make the call.
var redisRateHandedOff = contender{
	name: "redis_rate, handed off",
	open: func(client redis.UniversalClient, l limit) (limiter, error) {
		direct, err := redisRate.open(client, l)
		calls := make(chan func())
		go func() {
			for call := range calls {
				call()
			}
		}()
		allow := func(ctx context.Context, key string) (bool, allot.Source, error) {
			var allowed bool
			done := make(chan error, 1)
			calls <- func() {
				var err error
				allowed, _, err = direct.allow(ctx, key)
				done <- err
			}
			select {
			case err := <-done:
				return allowed, allot.FromRedis, err
			case <-ctx.Done():
				return false, allot.FromRedis, ctx.Err()
			}
		}
		return limiter{allow: allow, close: func() error { close(calls); return nil }}, err
	},
}
