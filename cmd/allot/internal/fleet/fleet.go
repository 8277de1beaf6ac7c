// Package fleet runs nodes as separate processes and collects their ledgers.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/node"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

// MaxNodes is the largest fleet that is started.
const MaxNodes = 128

// Plan describes a run.
type Plan struct {
	Command []string // a program, with its arguments, that calls [Serve]
	URL     string   // of Redis
	Config  node.Config
	Parts   []workload.Schedule // one for each node

	// KillFirstAt, unless 0, is when the first node is killed without warning.
	KillFirstAt time.Duration

	// Outage is when the nodes cut their own connections to Redis.
	Outage cable.Outage

	// Started, unless nil, is told when the load will start. It must not block.
	Started func(start time.Time)
}

// Run carries out the plan and returns when the load started and each node's
// ledger. However it ends, it leaves no process and no file behind.
func (p Plan) Run(ctx context.Context) (time.Time, []ledger.Ledger, error) {
	dir, err := os.MkdirTemp("", "allot-load-")
	if err != nil {
		return time.Time{}, nil, fmt.Errorf("making room for the results: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	jobs, files := make([]assignment, len(p.Parts)), make([]*ledger.File, len(p.Parts))
	for i, part := range p.Parts {
		jobs[i] = assignment{Number: i + 1, URL: p.URL, Ledger: filepath.Join(dir, strconv.Itoa(i)), Config: p.Config, Outage: p.Outage}
		if files[i], err = ledger.Create(jobs[i].Ledger, ledger.New(part.Arrivals).Entries); err != nil {
			return time.Time{}, nil, fmt.Errorf("making room for the results: %w", err)
		}
		defer func() { _ = files[i].Close() }()
	}

	start, err := p.drive(ctx, jobs)
	if ctx.Err() != nil {
		err = context.Cause(ctx) // the children's errors follow from it
	}
	if err != nil {
		return time.Time{}, nil, err
	}
	ledgers := make([]ledger.Ledger, len(files))
	for i, file := range files {
		ledgers[i] = file.Copy()
	}
	return start, ledgers, nil
}

// drive takes the children from their start to their exit.
func (p Plan) drive(ctx context.Context, jobs []assignment) (time.Time, error) {
	ctx, dismiss := context.WithCancel(ctx)
	var children []*process
	defer func() {
		dismiss()
		for _, child := range children {
			_ = child.cmd.Wait() // what matters was in its replies
		}
	}()
	for range jobs {
		child, err := spawn(ctx, p.Command, len(jobs))
		if err != nil {
			return time.Time{}, fmt.Errorf("starting a node: %w", err)
		}
		children = append(children, child)
	}

	// together takes a step with all children at once. The first to fail ends
	// them all, and so the others' steps.
	together := func(step func(i int) error) error {
		var steps errgroup.Group
		for i := range children {
			steps.Go(func() error {
				if err := step(i); err != nil && ctx.Err() == nil {
					dismiss()
					return fmt.Errorf("node %d: %w", i+1, err)
				}
				return nil
			})
		}
		if err := steps.Wait(); err != nil {
			return err
		}
		return ctx.Err()
	}
	if err := together(func(i int) error { return order(children[i], jobs[i]) }); err != nil {
		return time.Time{}, err
	}

	start := time.Now().Add(node.FormingTime)
	if p.Started != nil {
		p.Started(start)
	}
	return start, together(func(i int) error {
		if i > 0 || p.KillFirstAt == 0 {
			return order(children[i], start)
		}
		kill := time.AfterFunc(time.Until(start.Add(p.KillFirstAt)), func() { _ = children[i].cmd.Process.Kill() })
		err := order(children[i], start)
		if killed := !kill.Stop(); killed && errors.Is(err, errEnded) {
			return nil
		}
		return err
	})
}
