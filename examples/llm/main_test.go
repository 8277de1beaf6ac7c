package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestStory(t *testing.T) {
	const want = `Each tenant has 2 calls at a time, and 1000 tokens of replies.
bolt's chat, while acme's calls wait: 0 tokens, then the model is overloaded
acme's first chat: 120 tokens
acme's third chat, which waited for a slot: 60 tokens
acme's batch job, which waited longest: 300 tokens
acme's second chat: 120 tokens
bolt's essay: 1000 tokens, then the allowance is spent
`
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var out strings.Builder
		if err := story(t.Context(), b.Node().Limiter, &out); err != nil || out.String() != want {
			t.Errorf("got error %v and\n%swant\n%s", err, &out, want)
		}
	})
}

func mustGateway(t *testing.T, b *testbed.Bed) *gateway {
	t.Helper()
	g, err := newGateway(b.Node().Limiter)
	expect.NoError(t, err)
	return g
}

func TestCallerWhoHangsUpPaysNothing(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		g := mustGateway(t, b)
		for range 3 { // more than the slots, each for the whole budget
			ctx, hangUp := context.WithTimeout(t.Context(), 10*time.Second)
			_, err := g.complete(ctx, call{"acme", interactive, 60_000, func(yield func(int64, error) bool) {
				hangUp()
				yield(0, ctx.Err())
			}})
			expect.ErrorIs(t, err, context.Canceled)
		}
	})
}

func TestStreamedTokensDelayTheNextCall(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		g, start := mustGateway(t, b), time.Now()
		_, err := g.complete(t.Context(), call{"acme", interactive, 60_000, streams(0, 15)})
		expect.NoError(t, err)
		_, err = g.complete(t.Context(), call{"bolt", interactive, 100, streams(0, 0)})
		expect.NoError(t, err)
		expect.Between(t, "wait for 900 tokens of debt and 100 of prompt", time.Since(start), time.Second, 1100*time.Millisecond)
	})
}
