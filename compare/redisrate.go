package main

import (
	"context"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
)

// redisRateContender runs one script on Redis for every decision.
var redisRateContender = contender{
	name: "redis_rate",
	open: func(client *redis.Client, l limit) (limiter, error) {
		lim, bucket := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: l.n, Burst: l.n, Period: l.per}
		return limiter{allow: func(ctx context.Context, key string) (bool, error) {
			result, err := lim.Allow(ctx, key, bucket)
			return err == nil && result.Allowed > 0, err
		}}, nil
	},
}
