package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislimiter"

	"github.com/allot/allot"
)

// rueidisLimiter is a fixed window over a client of its own, which pipelines concurrent calls.
var rueidisLimiter = contender{
	name: "rueidislimiter",
	open: func(other redis.UniversalClient, l limit) (limiter, error) {
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: addrsOf(other), DisableCache: true})
		if err != nil {
			return limiter{}, err
		}
		lim, err := rueidislimiter.NewRateLimiter(rueidislimiter.RateLimiterOption{
			ClientBuilder: func(rueidis.ClientOption) (rueidis.Client, error) { return client, nil },
			KeyPrefix:     peerPrefix, Limit: int(l.n), Window: l.per,
		})
		return limiter{
			allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
				result, err := lim.Allow(ctx, key)
				return result.Allowed, allot.FromRedis, err
			},
			close: func() error { client.Close(); return nil },
		}, err
	},
}

func addrsOf(client redis.UniversalClient) []string {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.Options().Addrs
	}
	return []string{client.(*redis.Client).Options().Addr}
}
