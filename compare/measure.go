package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// warmUp opens connections, loads scripts and lets a key become hot.
const warmUp = 200 * time.Millisecond

// session is how samples are taken.
type session struct {
	addr       string
	rounds     int
	sampleTime time.Duration
}

// result is one contender's samples in one workload.
type result struct {
	name         string
	nanos        []float64 // elapsed time over the decisions of all callers, for each round
	calls, wrong int64     // wrong calls got an answer that the workload does not expect
}

// measure runs the rounds of a workload, each begun by another contender.
func (s session) measure(ctx context.Context, w workload) ([]result, error) {
	results := make([]result, len(w.contenders))
	for round := range s.rounds {
		for turn := range w.contenders {
			i := (round + turn) % len(w.contenders)
			c, r := w.contenders[i], &results[i]
			got, err := s.sample(ctx, w, c)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			r.name, r.calls, r.wrong = c.name, r.calls+got.calls, r.wrong+got.wrong
			r.nanos = append(r.nanos, float64(got.elapsed)/float64(got.calls))
		}
	}
	return results, nil
}

type sample struct {
	elapsed      time.Duration
	calls, wrong int64
}

// sample times a new limiter on an empty Redis, so that nothing of one
// contender's runs or lingers during another's turn.
func (s session) sample(ctx context.Context, w workload, c contender) (_ sample, err error) {
	// No caller should have to wait for a connection.
	client := redis.NewClient(&redis.Options{Addr: s.addr, PoolSize: max(w.callers, 10*runtime.GOMAXPROCS(0))})
	defer func() { _ = client.Close() }()
	if err := client.FlushAll(ctx).Err(); err != nil {
		return sample{}, err
	}
	lim, err := c.open(client, w.limit)
	if err != nil {
		return sample{}, err
	}
	if lim.close != nil {
		defer func() { err = errors.Join(err, lim.close()) }()
	}

	runtime.GC()
	if _, err := w.call(ctx, lim, "warm", warmUp); err != nil {
		return sample{}, err
	}
	return w.call(ctx, lim, "timed", s.sampleTime)
}

// call has every caller call flat out for length, and at least once. New keys
// start with prefix.
func (w workload) call(ctx context.Context, lim limiter, prefix string, length time.Duration) (sample, error) {
	var (
		over         atomic.Bool
		calls, wrong atomic.Int64
		callers      sync.WaitGroup
	)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(ctx, func() { over.Store(true) })()
	defer time.AfterFunc(length, func() { over.Store(true) }).Stop()

	start := time.Now()
	for caller := range w.callers {
		callers.Go(func() {
			var made, missed int64
			for key, stem := "hot", fmt.Sprintf("%s-%d-", prefix, caller); made == 0 || !over.Load(); made++ {
				if w.newKeys {
					key = stem + strconv.FormatInt(made, 10)
				}
				allowed, err := lim.allow(ctx, key)
				if err != nil {
					fail(err)
					return
				}
				if allowed != w.allowed {
					missed++
				}
			}
			calls.Add(made)
			wrong.Add(missed)
		})
	}
	callers.Wait()
	return sample{elapsed: time.Since(start), calls: calls.Load(), wrong: wrong.Load()}, context.Cause(ctx)
}
