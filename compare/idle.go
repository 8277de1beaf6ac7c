package main

import (
	"context"
	"errors"
	"runtime/debug"
	"time"
)

// idle is the CPU that the whole process uses while nobody calls its limiter.
type idle struct {
	limit limit
	heat  int // keys that were hot before it fell idle
}

func (w idle) sample(ctx context.Context, s session, c contender) (got figures, err error) {
	length := 8 * s.sampleTime
	err = s.withFleet(ctx, c, w.limit, 1, nil, func(f fleet) error {
		if err := f[0].heat(ctx, w.heat); err != nil {
			return err
		}
		debug.FreeOSMemory() // or the runtime would do it during the sample
		settle := s.sampleTime
		if w.heat > 0 {
			settle = length
		}
		if err := sleep(ctx, settle); err != nil {
			return err
		}
		start := time.Now()
		before, errBefore := processCPU()
		errSleep := sleep(ctx, length)
		after, errAfter := processCPU()
		got = figures{coreShare: 100 * float64(after-before) / float64(time.Since(start)), hotKeys: float64(f[0].stats().HotKeys)}
		return errors.Join(errBefore, errSleep, errAfter)
	})
	return got, err
}
