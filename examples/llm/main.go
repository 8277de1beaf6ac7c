// Command llm holds each tenant to a budget of model tokens, and to two calls at a time.
// A call's cost is known only when it ends, so an estimate is reserved first.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

// model calls a language model, and returns the tokens that the call used.
type model func(ctx context.Context) (used int64, err error)

type budget struct {
	lim           *allot.Limiter
	tokens, calls *allot.Rule
}

func newBudget(lim *allot.Limiter) (*budget, error) {
	tokens, err1 := lim.Rule("tokens", allot.TokenBucket(5000, 24*time.Hour))
	calls, err2 := lim.Rule("calls", allot.Concurrency(2))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return &budget{lim, tokens, calls}, nil
}

// spend runs call if tenant has a free slot and room for the estimate.
func (b *budget) spend(ctx context.Context, tenant string, estimate int64, call model) (allot.Decision, error) {
	reservation, d, err := b.lim.Reserve(ctx,
		allot.Check{Rule: b.tokens, Key: tenant, N: estimate},
		allot.Check{Rule: b.calls, Key: tenant},
	)
	if !d.Allowed {
		return d, err
	}

	// Settle and Cancel go ahead even if ctx has ended. If Redis does not hear of
	// them, the estimate stays charged, and the slot expires.
	warn := func(err error) {
		if err != nil {
			slog.WarnContext(ctx, "reservation not corrected", "cause", err)
		}
	}
	defer func() { warn(reservation.Settle(ctx, b.calls, 0)) }() // frees the slot, even in a panic

	used, err := call(ctx)
	if err != nil {
		warn(reservation.Cancel(ctx))
		return d, err
	}
	warn(reservation.Settle(ctx, b.tokens, used))
	return d, nil
}

func main() { example.Main(story) }

var errOverloaded = errors.New("the model is overloaded")

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	b, err := newBudget(lim)
	if err != nil {
		return err
	}
	// ask tells of one call. A refusal or an overloaded model is part of the story.
	ask := func(ctx context.Context, what string, estimate int64, call model) error {
		d, err := b.spend(ctx, "acme", estimate, call)
		outcome := "answered"
		switch {
		case errors.Is(err, errOverloaded):
			outcome = "failed"
		case err != nil:
			return err
		case !d.Allowed:
			outcome = fmt.Sprintf("refused (%s: %v)", d.Rule.Name(), d.Reason)
		}
		left, err := b.tokens.Peek(ctx, "acme")
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s, %d tokens left\n", what, outcome, left.Remaining)
		return nil
	}
	uses := func(n int64) model { return func(context.Context) (int64, error) { return n, nil } }
	fails := func(context.Context) (int64, error) { return 0, errOverloaded }
	// Each of these calls is still running when the next begins.
	second := func(ctx context.Context) (int64, error) {
		return 100, ask(ctx, "a third call while two hold 500 each", 500, uses(100))
	}
	first := func(ctx context.Context) (int64, error) {
		return 100, ask(ctx, "the second ends, having used 100", 500, second)
	}

	fmt.Fprintln(out, "acme has 5000 tokens a day, and 2 calls at a time.")
	for _, step := range []struct {
		what     string
		estimate int64
		call     model
	}{
		{"reserve 2000, use 800", 2000, uses(800)},
		{"reserve 2000, the model is down", 2000, fails},
		{"the first ends, having used 100", 500, first},
		{"reserve 2000, use 3000", 2000, uses(3000)},
		{"reserve 2000", 2000, uses(800)},
	} {
		if err := ask(ctx, step.what, step.estimate, step.call); err != nil {
			return err
		}
	}
	return nil
}
