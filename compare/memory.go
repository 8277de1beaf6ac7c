package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"
)

// redisMemory is what a key that was asked for once adds to used_memory, its part
// of Redis's hash tables included.
type redisMemory struct{ limit limit }

func (w redisMemory) sample(ctx context.Context, s session, c contender) (figures, error) {
	// Memory is read with the clients gone. The first fill leaves the scripts loaded.
	usedWith := func(keys int) (float64, error) {
		err := s.withFleet(ctx, c, w.limit, 1, nil, func(f fleet) error { return f[0].touch(ctx, keys) })
		if err == nil {
			err = sleep(ctx, s.sampleTime) // for Redis to finish rehashing
		}
		if err != nil {
			return 0, err
		}
		return s.redis.info(ctx, "Memory", "used_memory")
	}
	before, err := usedWith(1)
	if err != nil {
		return nil, err
	}
	after, err := usedWith(1 + s.keys)
	if err != nil {
		return nil, err
	}
	if stored, err := s.redis.admin.DBSize(ctx).Result(); err != nil || stored <= int64(s.keys) {
		return nil, errors.Join(err, fmt.Errorf("only %d of %d keys are stored", stored, s.keys))
	}
	names, err := s.redis.admin.Keys(ctx, "*"+allKeys().at(0)+"*").Result() // rueidislimiter stores two
	if err != nil || len(names) == 0 {
		return nil, errors.Join(err, errors.New("the first key is not stored"))
	}
	var usage int64
	for _, name := range names {
		size, err := s.redis.admin.MemoryUsage(ctx, name).Result()
		if err != nil {
			return nil, err
		}
		usage += size
	}
	return figures{keyBytes: (after - before) / float64(s.keys), usageBytes: float64(usage), keysCounted: float64(s.keys)}, nil
}

// processMemory is what a key adds to the live heap. For allot it is divided by
// the keys that Stats says are tracked, or hot, since it may forget some.
type processMemory struct {
	limit limit
	keys  int
	hot   bool
}

func (w processMemory) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	allKeys()
	without := liveHeap()
	err = s.withFleet(ctx, c, w.limit, 1, nil, func(f fleet) error {
		lim, fill := f[0], f[0].touch
		if w.hot {
			fill = lim.heat
		}
		if err := lim.touch(ctx, 1); err != nil {
			return err
		}
		before := liveHeap()
		if err := fill(ctx, w.keys); err != nil {
			return err
		}
		after, kept := liveHeap(), w.keys
		switch {
		case w.hot:
			kept = lim.stats().HotKeys
		case lim.stats != nil:
			kept = lim.stats().TrackedKeys
		}
		runtime.KeepAlive(lim)
		got = figures{keysCounted: float64(kept), emptyKB: (before - without) / 1000}
		if kept > 0 {
			got[keyBytes] = (after - before) / float64(kept)
		}
		return nil
	})
	return got, err
}

func liveHeap() float64 {
	// Pools take two cycles to empty, and finalizers need a moment between them.
	runtime.GC()
	time.Sleep(time.Millisecond)
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
