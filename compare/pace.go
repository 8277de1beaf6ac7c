package main

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot"
)

// call is one request and its answer. Times are since the start of the run.
type call struct {
	before, after time.Duration
	allowed       bool
	from          allot.Source
	err           error
}

// pace makes perSecond requests a second for length. Each has its own goroutine,
// as in a server, so a slow answer does not hold back the requests after it.
func pace(ctx context.Context, perSecond int, length time.Duration, ask func(i int) (bool, allot.Source, error)) ([]call, error) {
	gap := time.Second / time.Duration(perSecond)
	calls := make([]call, max(length/gap, 1))
	var running sync.WaitGroup
	defer running.Wait()
	start := time.Now()
	for i := range calls {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		time.Sleep(time.Duration(i)*gap - time.Since(start))
		running.Go(func() {
			c := &calls[i]
			c.before = time.Since(start)
			c.allowed, c.from, c.err = ask(i)
			c.after = time.Since(start)
		})
	}
	return calls, nil
}
