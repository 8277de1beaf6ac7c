package example

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/redistest"
)

// blockAlice fails unless Redis answers.
func blockAlice(ctx context.Context, lim *allot.Limiter, _ io.Writer) error {
	rule, err := lim.Rule("api", allot.Cooldown(time.Hour))
	if err != nil {
		return err
	}
	return rule.Block(ctx, "alice", time.Hour)
}

func TestNeedsNoServer(t *testing.T) {
	if err := run(t.Context(), "", blockAlice, io.Discard); err != nil {
		t.Fatal(err)
	}
}

func TestUsesTheNamedRedisAndLeavesNothing(t *testing.T) {
	m := redistest.Mini(t)
	failure := errors.New("the story failed")
	err := run(t.Context(), "redis://"+m.Addr(), func(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
		if err := blockAlice(ctx, lim, out); err != nil {
			return err
		}
		if len(m.Keys()) == 0 {
			t.Error("the named Redis has no keys")
		}
		return failure
	}, io.Discard)
	if !errors.Is(err, failure) {
		t.Errorf("got %v, want the story's error", err)
	}
	if keys := m.Keys(); len(keys) > 0 {
		t.Errorf("left behind: %v", keys)
	}
}

func TestFailsWithoutTheNamedRedisAndHidesItsPassword(t *testing.T) {
	m := redistest.Mini(t)
	m.RequireAuth("right")
	for _, url := range []string{"redis://:hunter2@" + m.Addr(), "redis://:hunter2%zz@" + m.Addr()} {
		err := run(t.Context(), url, blockAlice, io.Discard)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want an error without the password", url, err)
		}
	}
}
