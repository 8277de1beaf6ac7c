package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
)

// limit is a token bucket that holds n tokens and gains n every per.
type limit struct {
	n   int
	per time.Duration
}

// contender is one library.
type contender struct {
	name string
	// open makes a limiter for one sample. client is its own, on an empty Redis.
	open func(client *redis.Client, l limit) (limiter, error)
}

// limiter is a contender, ready to be timed.
type limiter struct {
	allow func(ctx context.Context, key string) (bool, error)
	close func() error // nil if there is nothing to close
}

// workload is one way of calling, and those who are compared on it.
type workload struct {
	name    string
	limit   limit
	callers int
	newKeys bool // each call has a key never seen before; otherwise all share one
	allowed bool // the answer that every timed call should get

	contenders []contender // the others are measured against the first
}

func workloads() []workload {
	var (
		ample  = limit{1_000_000_000, time.Second}
		spent  = limit{1, time.Hour} // by the warm-up
		modest = limit{100, time.Minute}

		inMemory = []contender{allotContender, timeRateContender}
		onRedis  = []contender{allotContender, redisRateContender}

		cores    = runtime.GOMAXPROCS(0)
		allCores = fmt.Sprintf("%d cores", cores)
	)
	return []workload{
		{name: "hot allow, 1 goroutine", limit: ample, callers: 1, allowed: true, contenders: inMemory},
		{name: "hot allow, " + allCores, limit: ample, callers: cores, allowed: true, contenders: inMemory},
		{name: "hot deny, 1 goroutine", limit: spent, callers: 1, contenders: inMemory},
		{name: "hot deny, " + allCores, limit: spent, callers: cores, contenders: inMemory},
		{name: "new keys, 64 callers", limit: modest, callers: 64, newKeys: true, allowed: true, contenders: onRedis},
		{name: "new keys, 1 caller", limit: modest, callers: 1, newKeys: true, allowed: true, contenders: onRedis},
	}
}
