package main

import (
	"context"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/allot/allot"
)

// timeRate is one bucket in one process. It has no keys, so it is spared the
// lookup that the others make.
var timeRate = contender{
	name: "x/time/rate",
	open: func(_ *redis.Client, l limit) (limiter, error) {
		bucket := rate.NewLimiter(rate.Limit(float64(l.n)/l.per.Seconds()), int(l.n))
		return limiter{allow: func(context.Context, string) (bool, allot.Source, error) {
			return bucket.Allow(), allot.FromMemory, nil
		}}, nil
	},
}
