package main

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

var errFallback = errors.New("a decision fell back, which would flatter the result; is the machine busy?")

// allotContender has the default options, and is backed by Redis in every workload.
var allotContender = contender{
	name: "allot",
	open: func(client *redis.Client, l limit) (limiter, error) {
		lim, err := allot.New(client)
		if err != nil {
			return limiter{}, err
		}
		rule, err := lim.Rule("compare", allot.TokenBucket(int64(l.n), l.per))
		if err != nil {
			return limiter{}, errors.Join(err, lim.Close())
		}
		allow := func(ctx context.Context, key string) (bool, error) {
			d, err := rule.Allow(ctx, key)
			if err == nil && d.Source == allot.FromFallback {
				err = errFallback
			}
			return d.Allowed, err
		}
		return limiter{allow: allow, close: lim.Close}, nil
	},
}
