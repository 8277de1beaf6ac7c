package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/allot/allot"
)

func newBucket(l limit) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(l.n)/l.per.Seconds()), int(l.n))
}

// timeRate is one bucket in one process. It has no keys, so it is spared the
// lookup that the others make.
var timeRate = contender{
	name: "x/time/rate",
	open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		bucket := newBucket(l)
		return limiter{allow: func(context.Context, string) (bool, allot.Source, error) {
			return bucket.Allow(), allot.FromMemory, nil
		}}, nil
	},
}
