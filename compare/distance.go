package main

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
)

// addedDelay is added to each round trip. A call that takes less cannot have made
// one. A call that takes as long counts as having waited, whatever held it up.
const addedDelay = time.Millisecond

// distant is one hot key on a Redis that is farther away.
type distant struct {
	limit     limit
	perSecond int // zero means flat out, on one goroutine
}

func (w distant) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	run, key := w.paced, allKeys().at(0)
	if w.perSecond == 0 {
		run = w.unpaced
	}
	err = s.withFleet(ctx, c, w.limit, 1, addDelay, func(f fleet) error {
		ask := func(int) (bool, allot.Source, error) { return f[0].allow(ctx, key) }
		if _, err := run(ctx, s.sampleTime, ask); err != nil {
			return err
		}
		t, err := run(ctx, 4*s.sampleTime, ask)
		got = figures{
			neverWaited: 100 * (1 - t.waited/t.calls),
			fromMemory:  100 * t.fromMemory / t.calls,
			timeWaited:  100 * t.waiting.Seconds() / (4 * s.sampleTime).Seconds(),
			slowest:     t.slowest.Seconds() * 1000,
			unexpected:  t.denied,
			fellBack:    t.fellBack,
		}
		return err
	})
	return got, err
}

func (w distant) paced(ctx context.Context, length time.Duration, ask func(int) (bool, allot.Source, error)) (t waits, err error) {
	calls, err := pace(ctx, w.perSecond, length, ask)
	for _, c := range calls {
		if c.err != nil {
			return t, c.err
		}
		t.add(c)
	}
	return t, err
}

func (distant) unpaced(ctx context.Context, length time.Duration, ask func(int) (bool, allot.Source, error)) (t waits, err error) {
	var c call
	for start := time.Now(); c.after < length && c.err == nil && ctx.Err() == nil; t.add(c) {
		c.before = c.after
		c.allowed, c.from, c.err = ask(0)
		c.after = time.Since(start)
	}
	if c.err != nil {
		return t, c.err
	}
	return t, ctx.Err()
}

// waits sums up calls.
type waits struct {
	calls, waited, fromMemory, fellBack, denied float64
	waiting, slowest                            time.Duration
}

func (t *waits) add(c call) {
	took := c.after - c.before
	t.calls, t.slowest = t.calls+1, max(t.slowest, took)
	if took >= addedDelay {
		t.waited, t.waiting = t.waited+1, t.waiting+took
	}
	switch c.from {
	case allot.FromMemory:
		t.fromMemory++
	case allot.FromFallback:
		t.fellBack++
	}
	if !c.allowed {
		t.denied++
	}
}

func addDelay(options *redis.UniversalOptions) {
	dial := redis.NewDialer(options.Simple())
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &delayedConn{Conn: conn}, nil
	}
}

// delayedConn holds back the first read after a write, so a pipeline is delayed once.
type delayedConn struct {
	net.Conn
	wrote atomic.Bool
}

func (c *delayedConn) Write(p []byte) (int, error) {
	c.wrote.Store(true)
	return c.Conn.Write(p)
}

func (c *delayedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.wrote.Swap(false) {
		time.Sleep(addedDelay)
	}
	return n, err
}
