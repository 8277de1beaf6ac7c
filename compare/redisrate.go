package main

import (
	"context"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

// redisRate runs one script on Redis for every decision.
var redisRate = contender{
	name: "redis_rate",
	open: func(client *redis.Client, l limit) (limiter, error) {
		lim, bucket := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: int(l.n), Burst: int(l.n), Period: l.per}
		return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
			result, err := lim.Allow(ctx, key, bucket)
			return err == nil && result.Allowed > 0, allot.FromRedis, err
		}}, nil
	},
}
