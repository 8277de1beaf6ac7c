package main

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/allot/allot"
)

// flatOut has callers call as fast as they are answered.
type flatOut struct {
	limit   limit
	callers int
	nodes   int // among which the callers are dealt; zero means 1
	keys    order
	once    bool // a caller stops at the end of its keys, and repeats none
	denied  bool // the answer that every timed call should get
	touch   int  // keys to ask for once beforehand
	heat    int  // keys to make hot beforehand
	long    bool // many keys must settle, so warm up and sample for longer
}

// caller is one goroutine's place in its keys, and what it was answered.
type caller struct {
	lim  limiter
	keys []int32
	next int

	calls, wrong, notMemory, fellBack int64
}

// stopFlag has a cache line to itself, because every call reads it.
type stopFlag struct {
	_   [128]byte
	set atomic.Bool
	_   [128]byte
}

func (w flatOut) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	// The warm-up opens connections, loads scripts and lets keys become hot.
	warmUp, length := s.sampleTime/2, s.sampleTime
	if w.long {
		warmUp, length = 10*s.sampleTime, 6*s.sampleTime // by default, longer than keys take to become hot
	}
	callers := make([]caller, w.callers)
	for i := range callers {
		callers[i].keys = w.keys(i, w.callers)
	}
	allKeys()
	err = s.withFleet(ctx, c, w.limit, max(w.nodes, 1), nil, func(f fleet) error {
		for i := range callers {
			callers[i].lim = f[i%len(f)]
		}
		if err := errors.Join(f[0].touch(ctx, w.touch), f[0].heat(ctx, w.heat)); err != nil {
			return err
		}
		var hotAtStart int
		if w.heat > 0 {
			hotAtStart = f[0].stats().HotKeys
		}
		if err := w.run(ctx, callers, warmUp); err != nil {
			return err
		}
		if got, err = w.timed(ctx, s, callers, length); err == nil && w.heat > 0 {
			got[heated], got[hotKeys] = float64(hotAtStart), float64(f[0].stats().HotKeys)
			got[neverHot] = float64(w.heat - hotAtStart)
		}
		return err
	})
	return got, err
}

func (w flatOut) timed(ctx context.Context, s session, callers []caller, length time.Duration) (figures, error) {
	var before, after runtime.MemStats
	cpuBefore, err := s.deployment.cpuSeconds(ctx)
	if err != nil {
		return nil, err
	}
	runtime.ReadMemStats(&before)
	start := time.Now()
	if err := w.run(ctx, callers, length); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	cpuAfter, err := s.deployment.cpuSeconds(ctx)

	var calls, notMemory float64
	got := figures{}
	for _, c := range callers {
		calls += float64(c.calls)
		notMemory += float64(c.notMemory)
		got[unexpected] += float64(c.wrong)
		got[fellBack] += float64(c.fellBack)
	}
	got[nanos] = float64(elapsed) / calls
	got[allocations] = float64(after.Mallocs-before.Mallocs) / calls
	got[redisCPU] = (cpuAfter - cpuBefore) * 1e9 / calls
	got[fromMemory] = 100 * (1 - notMemory/calls)
	return got, err
}

// run has every caller call for length, and at least once.
func (w flatOut) run(ctx context.Context, callers []caller, length time.Duration) error {
	stop := new(stopFlag)
	defer context.AfterFunc(ctx, func() { stop.set.Store(true) })()
	defer time.AfterFunc(length, func() { stop.set.Store(true) }).Stop()
	return together(ctx, len(callers), func(ctx context.Context, i int) error {
		return callers[i].loop(ctx, stop, !w.denied, w.once)
	})
}

// loop is the measuring loop of every contender. It reads no clock, allocates
// nothing, and writes no memory that another caller reads.
func (c *caller) loop(ctx context.Context, stop *stopFlag, expected, once bool) error {
	var calls, wrong, notMemory, fellBack int64
	allow, text, keys, next := c.lim.allow, allKeys(), c.keys, c.next
	for ; calls == 0 || !stop.set.Load(); calls++ {
		allowed, from, err := allow(ctx, text.at(keys[next]))
		if err != nil {
			return err
		}
		if allowed != expected {
			wrong++
		}
		if from != allot.FromMemory {
			notMemory++
			if from == allot.FromFallback {
				fellBack++
			}
		}
		if next++; next == len(keys) {
			if once {
				return errors.New("there are no new keys left; use a shorter -time")
			}
			next = 0
		}
	}
	c.next, c.calls, c.wrong, c.notMemory, c.fellBack = next, calls, wrong, notMemory, fellBack
	return nil
}
