package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `acme has 5000 tokens a day, and 2 calls at a time.
reserve 2000, use 800: answered, 4200 tokens left
reserve 2000, the model is down: failed, 4200 tokens left
a third call while two hold 500 each: refused (calls: exhausted), 3200 tokens left
the second ends, having used 100: answered, 3600 tokens left
the first ends, having used 100: answered, 4000 tokens left
reserve 2000, use 3000: answered, 1000 tokens left
reserve 2000: refused (tokens: exhausted), 1000 tokens left
`
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}

func mustBudget(t *testing.T, node *testbed.Node) *budget {
	t.Helper()
	b, err := newBudget(node.Limiter)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestCallerWhoHangsUpPaysNothing(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, bed *testbed.Bed) {
		b := mustBudget(t, bed.Node())
		for i := range 3 { // more than the slots, each for the whole budget
			ctx, hangUp := context.WithCancel(t.Context())
			d, err := b.spend(ctx, "acme", 5000, func(ctx context.Context) (int64, error) {
				hangUp()
				return 0, ctx.Err()
			})
			if !d.Allowed || !errors.Is(err, context.Canceled) {
				t.Fatalf("call %d: %+v, %v", i, d, err)
			}
		}
	})
}

func TestOverrunIsADebt(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, bed *testbed.Bed) {
		b := mustBudget(t, bed.Node())
		verbose := func(context.Context) (int64, error) { return 7500, nil }
		if d, err := b.spend(t.Context(), "acme", 100, verbose); !d.Allowed || err != nil {
			t.Fatalf("%+v, %v", d, err)
		}
		d, err := b.spend(t.Context(), "acme", 1, verbose)
		if d.Allowed || err != nil || d.RetryAfter.Round(time.Hour) != 12*time.Hour {
			t.Errorf("half a day's tokens in debt: %+v, %v", d, err)
		}
		if d, err := b.spend(t.Context(), "bolt", 100, verbose); !d.Allowed || err != nil {
			t.Errorf("another tenant: %+v, %v", d, err)
		}
	})
}
