package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/cmd/allot/internal/ledger"
)

const (
	tick    = time.Millisecond // the least time between two releases of requests
	workers = 256              // the most calls in progress at once

	// overtime is how long after the run's end a node that has fallen behind
	// may go on. What it has not asked by then stays unanswered.
	overtime = 2 * time.Second
)

// generator offers open-loop load: the clock releases requests, whatever became
// of earlier ones.
//
// Waking a goroutine for each request would cost more than the decisions do. So
// a worker takes released requests until there are none, and before each call
// makes sure that a colleague is on its way, in case that call waits on Redis.
type generator struct {
	entries []ledger.Entry
	decide  func(context.Context, *ledger.Entry) error

	released atomic.Int64 // entries before this one are due
	taken    atomic.Int64 // entries before this one have a worker
	called   atomic.Bool  // a worker has been woken and has yet to run
	wake     chan struct{}
	stop     chan struct{}
}

// generate calls decide for each entry when it is due, and returns once length
// has passed and every call has returned.
func generate(ctx context.Context, entries []ledger.Entry, start time.Time, length time.Duration, decide func(context.Context, *ledger.Entry) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	g := &generator{entries: entries, decide: decide, wake: make(chan struct{}, 1), stop: make(chan struct{})}
	var pool sync.WaitGroup
	for range workers {
		pool.Go(func() {
			if err := g.work(ctx); err != nil {
				fail(err)
			}
		})
	}
	g.pace(ctx, start, length)
	g.released.Store(0)
	close(g.stop)
	pool.Wait()
	return context.Cause(ctx)
}

// pace releases entries until the run is over or ctx ends.
func (g *generator) pace(ctx context.Context, start time.Time, length time.Duration) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for due := 0; ; {
		now := time.Since(start)
		for due < len(g.entries) && g.entries[due].Due <= now {
			due++
		}
		g.released.Store(int64(due))

		waiting := g.taken.Load() < int64(due)
		if now >= length && !waiting || now >= length+overtime {
			return
		}
		if waiting {
			g.callWorker()
		}

		next := length
		if due < len(g.entries) {
			next = g.entries[due].Due
		}
		timer.Reset(max(next-now, tick))
		select {
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

func (g *generator) callWorker() {
	if !g.called.Load() && g.called.CompareAndSwap(false, true) {
		g.wake <- struct{}{} // there is room: called is cleared only after a receive
	}
}

func (g *generator) work(ctx context.Context) error {
	for {
		select {
		case <-g.stop:
			return nil
		case <-g.wake:
			g.called.Store(false)
		}
		for i := g.taken.Load(); i < g.released.Load(); i = g.taken.Load() {
			if !g.taken.CompareAndSwap(i, i+1) {
				continue
			}
			if i+1 < g.released.Load() {
				g.callWorker()
			}
			if err := g.decide(ctx, &g.entries[i]); err != nil {
				return err
			}
		}
	}
}

// SleepUntil waits for t, or returns the reason why ctx ended first.
func SleepUntil(ctx context.Context, t time.Time) error {
	select {
	case <-time.After(time.Until(t)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
