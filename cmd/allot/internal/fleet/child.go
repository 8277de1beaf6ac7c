package fleet

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/node"
	"github.com/allot/allot/cmd/allot/internal/target"
)

// Serve is the whole life of a node's process. It returns an error only if it
// cannot tell that to its parent, at the other end of in and out.
func Serve(in io.Reader, out io.Writer, log *slog.Logger) error {
	orders, replies := gob.NewDecoder(in), gob.NewEncoder(out)
	var job assignment
	if err := orders.Decode(&job); err != nil {
		return fmt.Errorf("reading a node's assignment from its parent: %w", err)
	}

	ctx, dismiss := context.WithCancel(context.Background())
	defer dismiss()
	starts := make(chan time.Time, 1)
	go func() {
		defer dismiss()
		var start time.Time
		if orders.Decode(&start) == nil {
			starts <- start
			_, _ = io.Copy(io.Discard, in) // however it ends, the parent is done with us
		}
	}()

	err := job.run(ctx, starts, replies, log.With("node", job.Number))
	if err == nil || ctx.Err() != nil {
		return nil
	}
	return replies.Encode(status{Failure: err.Error()})
}

func (job assignment) run(ctx context.Context, starts <-chan time.Time, replies *gob.Encoder, log *slog.Logger) error {
	options, err := target.Options(job.URL)
	if err != nil {
		return err
	}
	// The file stays mapped until the process ends: a call that the limiter has
	// abandoned may still count itself there.
	book, err := ledger.Open(job.Ledger)
	if err != nil {
		return err
	}
	// Both sides have it mapped. Where the system allows that, its name goes now,
	// so that a parent that is killed leaves no large file behind.
	_ = os.Remove(job.Ledger)
	book.Clear()
	var link cable.Cable
	if job.Outage.To > 0 {
		link.Carry(options)
	}
	n, err := node.Start(ctx, job.Config, options, book.Ledger, log)
	if err != nil {
		return err
	}
	defer n.Close()

	if err := replies.Encode(status{}); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case start := <-starts:
		now := time.Now() // a decoded time lacks a monotonic reading; this gives it one
		start = now.Add(start.Sub(now))
		mend := link.Schedule(start, job.Outage)
		err := n.Run(ctx, start)
		if mend(); err != nil {
			return err
		}
	}
	if err := replies.Encode(status{}); err != nil {
		return err
	}
	<-ctx.Done() // leaving now would hand this node's tokens to a slower one
	return nil
}
