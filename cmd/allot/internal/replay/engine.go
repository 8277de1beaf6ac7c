package replay

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric/noop"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/manualtime"
	"github.com/allot/allot/rules"
)

// maxKeys is the most that a limiter allows. Past its size, a table would merge keys at random.
const maxKeys = 100_000_000

var silent = slog.New(slog.DiscardHandler)

// limiter is one without Redis, on the log's clock.
type limiter struct {
	*allot.Limiter
	time manualtime.Driver
}

func newLimiter(start time.Time) (limiter, error) {
	lim, err := allot.NewLocal(allot.WithMaxKeys(maxKeys), allot.WithLogger(silent), allot.WithMeterProvider(noop.NewMeterProvider()))
	if err != nil {
		return limiter{}, err
	}
	return limiter{lim, manualtime.Drive(lim, start)}, nil
}

func (l limiter) close() { _ = l.Close() } // without Redis it cannot fail

// engine is a set of rules on a limiter of its own.
type engine struct {
	limiter
	set *rules.Set
}

func newEngine(c *rules.Config, start time.Time) (*engine, error) {
	lim, err := newLimiter(start)
	if err != nil {
		return nil, err
	}
	set, err := rules.New(lim.Limiter, replayable(c), rules.WithLogger(silent))
	return &engine{lim, set}, err
}

func (e *engine) decide(ctx context.Context, now time.Time, req *request) (rules.Result, error) {
	req.hits = req.hits[:0]
	e.time.Advance(now)
	return e.set.Allow(ctx, req)
}

// replayable returns a copy of c without what a log cannot show: signals that move a limit, and how
// long a slot is held.
func replayable(c *rules.Config) *rules.Config {
	copied := *c
	copied.Rules = slices.Clone(c.Rules)
	for i := range copied.Rules {
		r := &copied.Rules[i]
		r.Adapt, r.Limit = nil, withoutSlots(r.Limit)
		r.Hash = false // it changes no answer; keys are masked in the report
		r.Overrides = slices.Clone(r.Overrides)
		for j := range r.Overrides {
			r.Overrides[j].Limit = withoutSlots(r.Overrides[j].Limit)
		}
	}
	return &copied
}

// withoutSlots lifts a limit on concurrency, unless it refuses everyone.
func withoutSlots(limit allot.Limit) allot.Limit {
	if needsDurations(limit) {
		return allot.Unlimited()
	}
	return limit
}

func needsDurations(limit allot.Limit) bool {
	n, _ := limit.Rate()
	return limit.Kind() == allot.KindConcurrency && n > 0
}
