// Plans gives each tenant the monthly allowance of its plan, with one rule.
// Redis stores only usage, so a change of plan needs no migration.
package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

// plans are of one kind and period, so that they share their counters.
// Unlimited fits any kind, and counts nothing.
var plans = map[string]allot.Limit{
	"free":       allot.Calendar(5, allot.Month, time.UTC),
	"pro":        allot.Calendar(20, allot.Month, time.UTC),
	"enterprise": allot.Unlimited(),
}

// tenant is what your authentication knows of a caller.
type tenant struct{ id, plan string }

type meter struct{ requests *allot.Rule }

func newMeter(lim *allot.Limiter) (*meter, error) {
	requests, err := lim.Rule("requests", plans["free"])
	if err != nil {
		return nil, err
	}
	return &meter{requests}, nil
}

// allow charges one request to t. An unknown plan gets the rule's own limit.
func (m *meter) allow(ctx context.Context, t tenant) (allot.Decision, error) {
	rule := m.requests
	if limit, ok := plans[t.plan]; ok {
		rule = rule.With(limit) // cheap enough for every request
	}
	return rule.Allow(ctx, t.id)
}

func main() { example.Main(story) }

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	m, err := newMeter(lim)
	if err != nil {
		return err
	}
	for _, step := range []struct {
		tenant
		requests int
		note     string
	}{
		{tenant{"acme", "free"}, 8, "the plan has 5 a month"},
		{tenant{"bolt", "free"}, 2, "each tenant has its own count"},
		{tenant{"acme", "pro"}, 30, "upgraded to 20, of which 5 were used"},
		{tenant{"core", "enterprise"}, 1000, "no limit, and no calls to Redis"},
	} {
		allowed := 0
		for range step.requests {
			d, err := m.allow(ctx, step.tenant)
			if err != nil {
				return err
			}
			if d.Allowed {
				allowed++
			}
		}
		fmt.Fprintf(out, "%s on %s: %d of %d allowed (%s)\n", step.id, step.plan, allowed, step.requests, step.note)
	}
	return nil
}
