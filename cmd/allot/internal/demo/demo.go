// Package demo takes a small fleet, all in this process, through calm, a flood,
// an outage and recovery, and draws what it admits.
package demo

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/node"
	"github.com/allot/allot/cmd/allot/internal/report"
	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

// The bounds on a demo's length.
const (
	MinLength = time.Second
	MaxLength = time.Minute
)

const frameTime = 100 * time.Millisecond

// Run plays the demo against redis and draws it on screen.
func Run(ctx context.Context, redis *target.Target, length time.Duration, screen *Screen) (report.Report, error) {
	phases := story(length)
	load := workload.Synthetic{Even: true, Keys: 1, Cost: 1}
	for _, p := range phases {
		load.Stages = append(load.Stages, workload.Stage{Length: p.until - p.from, PerSecond: p.perSecond})
	}
	random := rand.New(rand.NewPCG(1, 0))
	plan, err := load.Schedule(random)
	if err != nil {
		return report.Report{}, err
	}

	run := report.Run{Target: redis.Name, Limit: limit, Keys: plan.Keys, Length: length}
	config := node.Config{Prefix: redis.Prefix, Limit: limit, FleetSize: nodes, Keys: plan.Keys, Length: length}
	var link cable.Cable
	var fleet []*node.Node
	for _, part := range (workload.Balancer{Weights: slices.Repeat([]float64{1}, nodes), InTurn: true}).Deal(plan, random) {
		options, err := target.Options(redis.URL)
		if err != nil {
			return report.Report{}, err
		}
		link.Carry(options)
		book := ledger.New(part.Arrivals)
		n, err := node.Start(ctx, config, options, book, slog.New(slog.DiscardHandler))
		if err != nil {
			return report.Report{}, fmt.Errorf("cannot use %s: %w", redis.Name, err)
		}
		defer n.Close()
		fleet, run.Ledgers = append(fleet, n), append(run.Ledgers, book)
	}
	run.Start = time.Now().Add(node.FormingTime)

	tasks, ctx := errgroup.WithContext(ctx)
	for _, n := range fleet {
		tasks.Go(func() error { return n.Run(ctx, run.Start) })
	}
	tasks.Go(func() error { return direct(ctx, run.Start, phases, &link) })
	tasks.Go(func() error { return animate(ctx, run, phases, screen) })
	if err := tasks.Wait(); err != nil {
		return report.Report{}, err
	}
	verdict := run.Judge()
	return verdict, screen.show(picture(run, phases, length, screen.layout()) + summary(verdict))
}

// direct cuts and mends the cable as the phases say.
func direct(ctx context.Context, start time.Time, phases []phase, link *cable.Cable) error {
	defer link.SetCut(false) // so that the nodes can leave after an interrupt
	for _, p := range phases {
		if err := node.SleepUntil(ctx, start.Add(p.from)); err != nil {
			return err
		}
		link.SetCut(p.cut)
	}
	return nil
}

// animate redraws the run until its end, whenever the screen can take that.
func animate(ctx context.Context, run report.Run, phases []phase, screen *Screen) error {
	for now := time.Since(run.Start); now < run.Length; now = time.Since(run.Start) {
		if l := screen.layout(); l.live {
			if err := screen.show(picture(run, phases, max(now, 0), l)); err != nil {
				return err
			}
		}
		if err := node.SleepUntil(ctx, time.Now().Add(frameTime)); err != nil {
			return err
		}
	}
	return nil
}
