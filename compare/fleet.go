package main

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/hotkey"
)

const (
	// crowd is the number of callers who keep Redis busy.
	crowd = 64
	// setUpTimeout bounds the making of keys.
	setUpTimeout = time.Minute
)

// fleet is the nodes of one sample, each with a client of its own.
type fleet []limiter

// withFleet runs use on new nodes and an empty Redis, so that nothing of one
// contender's runs or lingers during another's turn. tune may be nil.
func (s session) withFleet(ctx context.Context, c contender, l limit, nodes int, tune func(*redis.UniversalOptions), use func(fleet) error) (err error) {
	if err := s.deployment.flush(ctx); err != nil {
		return err
	}
	runtime.GC()
	f := make(fleet, nodes)
	for i := range f {
		// No caller should have to wait for a connection.
		options := &redis.UniversalOptions{Addrs: s.deployment.addrs(), PoolSize: max(crowd, 10*runtime.GOMAXPROCS(0))}
		if tune != nil {
			tune(options)
		}
		client := redis.NewUniversalClient(options)
		defer func() { _ = client.Close() }()
		if f[i], err = c.open(client, l); err != nil {
			return err
		}
		if f[i].close != nil {
			defer func() { err = errors.Join(err, f[i].close()) }()
		}
	}
	return use(f)
}

// together runs work for each of n callers, and stops them at the first error.
func together(ctx context.Context, n int, work func(ctx context.Context, caller int) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var callers sync.WaitGroup
	for caller := range n {
		callers.Go(func() {
			if err := work(ctx, caller); err != nil {
				fail(err)
			}
		})
	}
	callers.Wait()
	return context.Cause(ctx)
}

// touch asks once for each of the first n keys. The keys are copies, so that a
// limiter which keeps one pays for it.
func (lim limiter) touch(ctx context.Context, n int) error {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	return together(ctx, crowd, func(ctx context.Context, caller int) error {
		for _, i := range dealt(n)(caller, crowd) {
			_, from, err := lim.allow(ctx, strings.Clone(allKeys().at(i)))
			if err != nil {
				return err
			}
			if from == allot.FromFallback {
				return errors.New("a decision fell back, so its key is not in Redis; is the machine busy?")
			}
		}
		return nil
	})
}

// heat makes the first n keys hot, a few at a time: asked for in turn, thousands
// of keys would each come too seldom. Those already hot are kept so meanwhile.
func (lim limiter) heat(ctx context.Context, n int) error {
	const revisit = hotkey.Window / hotkey.Threshold
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	return together(ctx, crowd, func(ctx context.Context, caller int) (err error) {
		ask := func(i int32) {
			if err == nil {
				_, _, err = lim.allow(ctx, strings.Clone(allKeys().at(i)))
			}
		}
		keys, visited := dealt(n)(caller, crowd), time.Now()
		for done := 0; done < len(keys) && err == nil && ctx.Err() == nil; done++ {
			for range hotkey.Threshold + 2 {
				ask(keys[done])
			}
			if time.Since(visited) > revisit {
				for _, i := range keys[:done] {
					ask(i)
				}
				visited = time.Now()
			}
		}
		return err
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
