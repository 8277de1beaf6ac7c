package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

// peerPrefix starts the keys of peers that take a prefix. It is the one that
// redis_rate insists on, so that all peers store keys of one length.
const peerPrefix = "rate"

// limit is a token bucket that holds n tokens and gains n every per. A peer that
// has only windows allows n in each.
type limit struct {
	n   int64
	per time.Duration
}

// contender is one library in one configuration.
type contender struct {
	name string
	// open makes one node for one sample. client is the node's own.
	open func(client redis.UniversalClient, l limit) (limiter, error)
	// keepsTime says that it bounds its own wait for Redis, and needs no deadline.
	keepsTime bool
}

// limiter is a contender, ready to be timed.
type limiter struct {
	allow func(ctx context.Context, key string) (allowed bool, from allot.Source, err error)
	close func() error       // nil if there is nothing to close
	stats func() allot.Stats // nil for a peer
}
