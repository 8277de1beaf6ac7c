package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/allot/allot"
)

// This file times the calls other than Allow, each beside the nearest call of a peer.

// batch is how many tokens a call asks for that takes as many as there are.
const batch = 10

type allowFunc = func(ctx context.Context, key string) (bool, allot.Source, error)

// allotCall has a node with three rules, whose limit is made from the row's.
func allotCall(name string, kind func(int64, time.Duration) allot.Limit, call func(*allot.Limiter, []*allot.Rule) allowFunc) contender {
	return allotContender(name, true, func(node *allot.Limiter, l limit) (limiter, error) {
		var rules []*allot.Rule
		for _, name := range []string{"api", "user", "path"} {
			rule, err := node.Rule(name, kind(l.n, l.per))
			if err != nil {
				return limiter{}, err
			}
			rules = append(rules, rule)
		}
		return limiter{allow: call(node, rules)}, nil
	})
}

var (
	allotLocal = contender{name: "NewLocal", open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		node, err := allot.NewLocal()
		if err != nil {
			return limiter{}, err
		}
		lim, err := oneRule(node, l)
		lim.close = node.Close
		return lim, err
	}}

	allotWith = allotCall("With(plan).Allow", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		n, per := rules[0].Limit().Rate()
		plan := allot.TokenBucket(2*n, per)
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			d, err := rules[0].With(plan).Allow(ctx, key)
			return d.Allowed, d.Source, err
		}
	})

	allotWait = allotCall("Wait", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			return true, allot.FromMemory, rules[0].Wait(ctx, key)
		}
	})

	allotReserve = allotCall("Reserve, Settle", allot.TokenBucket, func(node *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			reservation, d, err := node.Reserve(ctx, allot.Check{Rule: rules[0], Key: key, N: 10})
			return d.Allowed, d.Source, errors.Join(err, reservation.Settle(ctx, rules[0], 4))
		}
	})

	allotWaitReserve = allotCall("WaitReserve, Settle", allot.TokenBucket, func(node *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			reservation, err := node.WaitReserve(ctx, allot.Check{Rule: rules[0], Key: key, N: 10})
			return err == nil, allot.FromMemory, errors.Join(err, reservation.Settle(ctx, rules[0], 4))
		}
	})

	allotCharge = allotCall("Charge", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			return true, allot.FromMemory, rules[0].Charge(ctx, key, 1)
		}
	})

	allotUpTo = allotCall("AllowUpTo", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			granted, d, err := rules[0].AllowUpTo(ctx, key, batch)
			return granted > 0, d.Source, err
		}
	})

	allotHold = allotCall("Hold, Commit", allot.TokenBucket, func(node *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			d, err := node.Hold(ctx, key, time.Minute, allot.Check{Rule: rules[0], Key: key})
			if !d.Allowed {
				return false, d.Source, err
			}
			return true, d.Source, node.Commit(ctx, key)
		}
	})

	allotPeek = allotCall("Peek", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			d, err := rules[0].Peek(ctx, key)
			return d.Allowed, d.Source, err
		}
	})

	allotValue = allotCall("AllowValue", allot.Distinct, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			d, err := rules[0].AllowValue(ctx, key, "device")
			return d.Allowed, d.Source, err
		}
	})

	allotAcquire = allotCall("Acquire, release", func(n int64, _ time.Duration) allot.Limit { return allot.Concurrency(n) },
		func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
			return func(ctx context.Context, key string) (bool, allot.Source, error) {
				release, d, err := rules[0].Acquire(ctx, key)
				release()
				return d.Allowed, d.Source, err
			}
		})
)

func allotAll(count int) contender {
	return allotCall(fmt.Sprint("AllowAll of ", count), allot.TokenBucket, func(node *allot.Limiter, rules []*allot.Rule) allowFunc {
		return func(ctx context.Context, key string) (bool, allot.Source, error) {
			checks := [...]allot.Check{{Rule: rules[0], Key: key}, {Rule: rules[1], Key: key}, {Rule: rules[2], Key: key}}
			d, err := node.AllowAll(ctx, checks[:count]...)
			return d.Allowed, d.Source, err
		}
	})
}

// repeated has a peer make several calls for each request, one after the other.
func repeated(count int, peer contender) contender {
	return contender{name: fmt.Sprint(peer.name, " x", count), open: func(client redis.UniversalClient, l limit) (limiter, error) {
		calls := make([]allowFunc, count)
		for i := range calls {
			lim, err := peer.open(client, l)
			if err != nil {
				return limiter{}, err
			}
			calls[i] = lim.allow
		}
		return limiter{allow: func(ctx context.Context, key string) (allowed bool, from allot.Source, err error) {
			for i, call := range calls {
				allowed, from, err = call(ctx, key[i:]) // each has keys of its own
				if !allowed {
					break
				}
			}
			return allowed, from, err
		}}, nil
	}}
}

var (
	timeRateWait = timeRateCall("x/time/rate Wait", func(ctx context.Context, bucket *rate.Limiter) bool { return bucket.Wait(ctx) == nil })

	timeRateReserve = timeRateCall("x/time/rate ReserveN, Cancel", func(_ context.Context, bucket *rate.Limiter) bool {
		reservation := bucket.ReserveN(time.Now(), 10)
		reservation.Cancel()
		return reservation.OK()
	})
)

func timeRateCall(name string, call func(context.Context, *rate.Limiter) bool) contender {
	return contender{name: name, open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		bucket := newBucket(l)
		return limiter{allow: func(ctx context.Context, _ string) (bool, allot.Source, error) {
			return call(ctx, bucket), allot.FromMemory, nil
		}}, nil
	}}
}

func callRows(keys int) []row {
	var (
		hot      = flatOut{limit: ample, callers: 1, keys: oneKey}
		hotCores = flatOut{limit: ample, callers: runtime.GOMAXPROCS(0), keys: oneKey}
		many     = flatOut{limit: deep, callers: 1, keys: shuffled(keys / 2)}
		cold     = flatOut{limit: lasting, callers: crowd, keys: dealt(keyCount), once: true}
	)
	pair := func(name, about string, w flatOut, subject contender, speed float64, peers ...contender) row {
		r := row{name: "call-" + name, about: about, columns: []column{nanos, allocations}, entries: enter(w, append([]contender{subject}, peers...)...)}
		if w.once {
			r.columns, r.maxRounds = append(r.columns, redisCPU), 5
		}
		r.targets = []target{speedOver(atLeast(speed), peers[0].name)}
		return r
	}
	return []row{
		pair("local", "one key without Redis, 1 goroutine", hot, allotLocal, 1, timeRate, goLimiter),
		pair("local-cores", "one key without Redis, on all cores", hotCores, allotLocal, 1, timeRate, goLimiter),
		pair("local-keys", fmt.Sprint(keys/2, " keys without Redis, 1 goroutine"), many, allotLocal, 1, goLimiter, ululeMemory),
		pair("with", "a plan for each request, on a hot key", hot, allotWith, 1, timeRate),
		pair("wait", "a hot key, on all cores", hotCores, allotWait, 2, timeRateWait),
		pair("reserve", "a hot key; 10 tokens, settled to 4", hot, allotReserve, 0.25, timeRateReserve),
		pair("wait-reserve", "the same, willing to wait", hot, allotWaitReserve, 0.25, timeRateReserve),
		pair("charge", "a hot key", hot, allotCharge, 0.5, timeRate),
		pair("up-to-hot", "up to 10 tokens of a hot key", flatOut{limit: vast, callers: 1, keys: oneKey}, allotUpTo, 2, redisRateAtMost),
		pair("up-to-new", "up to 10 tokens of new keys, 64 callers", cold, allotUpTo, 2, redisRateAtMost),
		pair("hold", "new keys, 64 callers; no peer has holds", cold, allotHold, 0.25, repeated(2, redisRate)),
		pair("all-hot", "two hot rules, on all cores", hotCores, allotAll(2), 1.5, repeated(2, timeRate)),
		pair("one-rule", "a file with one rule, on a hot key", hot, allotRuleFile(1), 0.5, timeRate),
		pair("all-new", "three rules on new keys, 64 callers", cold, allotAll(3), 2.5, repeated(3, redisRate)),
		pair("peek", "new keys, 64 callers", cold, allotPeek, 2, ululePeek),
		pair("value", "new keys, 64 callers; no peer counts values", cold, allotValue, 2, redisRate),
		pair("acquire", "new keys, 64 callers; no peer has slots", cold, allotAcquire, 2, repeated(2, redisRate)),
		pair("http", "a hot client, without a network", hot, allotHTTP, 2, ululeHTTP, bareHTTP),
		pair("grpc", "a hot client, without a network", hot, allotGRPC, 0.25, timeRateGRPC, bareGRPC),
	}
}
