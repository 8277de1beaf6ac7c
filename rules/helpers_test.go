package rules_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

var ctx = context.Background()

func parse(tb testing.TB, text string) *rules.Config {
	tb.Helper()
	c, err := rules.Parse("rules.yaml", []byte(text))
	expect.NoError(tb, err)
	return c
}

func load(tb testing.TB, lim *allot.Limiter, text string) *rules.Set {
	tb.Helper()
	s, err := rules.New(lim, parse(tb, text), rules.WithLogger(slog.New(slog.DiscardHandler)))
	expect.NoError(tb, err)
	tb.Cleanup(func() { s.Close() })
	return s
}

func localLimiter(tb testing.TB) *allot.Limiter {
	lim, err := allot.NewLocal()
	expect.NoError(tb, err)
	tb.Cleanup(func() { lim.Close() })
	return lim
}

// request reads "ip=192.0.2.1 path=/".
func request(text string) rules.Attributes {
	a := rules.Attributes{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		a[name] = value
	}
	return a
}

// meets describes the hits of a request, as in "login:192.0.2.1 global:".
func meets(s *rules.Set, text string) string {
	hits, listing, err := s.Explain(request(text))
	if err != nil {
		return err.Error()
	}
	words := map[rules.Listing][]string{rules.AllowListed: {"allowed"}, rules.DenyListed: {"denied"}}[listing]
	for _, h := range hits {
		words = append(words, fmt.Sprintf("%s:%s", h.Rule.Name(), h.Key))
	}
	return strings.Join(words, " ")
}

func allow(t *testing.T, s *rules.Set, text string) rules.Result {
	t.Helper()
	r, err := s.Allow(ctx, request(text))
	expect.NoError(t, err)
	return r
}

func passes(t *testing.T, s *rules.Set, calls int, text string) (allowed int) {
	t.Helper()
	for range calls {
		if allow(t, s, text).Allowed {
			allowed++
		}
	}
	return allowed
}
