package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

var byTenant = httplimit.WithKey(func(r *http.Request, _ string) string { return r.Header.Get("Tenant") })

// planOf takes the cost from the path.
func planOf(r *http.Request, tenant string) (allot.Limit, int64, error) {
	cost, err := strconv.ParseInt(r.URL.Path[1:], 10, 64)
	switch {
	case err != nil:
		return allot.Limit{}, 0, fmt.Errorf("%w: the path is no number", rules.ErrAttribute)
	case tenant == "slow":
		return allot.Limit{}, 0, fmt.Errorf("secret query: %w", context.DeadlineExceeded)
	case tenant == "odd":
		return allot.FixedWindow(5, time.Hour), cost, nil
	case tenant == "pro":
		return allot.TokenBucket(100, 100*time.Hour), cost, nil
	}
	return allot.TokenBucket(10, 10*time.Hour), cost, nil
}

func TestPlanSetsTheLimitAndTheCost(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		instance := func() http.Handler {
			return httplimit.ForRule(b.Node().MustRule("api", allot.TokenBucket(1, time.Hour)), byTenant, httplimit.WithPlan(planOf))(ok)
		}
		s := serve(t, instance(), instance())
		h, _ := s.expect(200, "GET /60", "Tenant: pro")
		expect.Equal(t, "policy", h.Get("RateLimit-Policy"), `"api";q=100;w=360000`)
		h, _ = s.expect(429, "GET /60", "Tenant: pro")
		expect.Equal(t, "what a denial leaves", strings.Split(h.Get("RateLimit"), ";")[1], "r=40")
		h, _ = s.expect(429, "GET /11", "Tenant: free")
		expect.Equal(t, "Retry-After of a cost that never fits", h.Get("Retry-After"), "")
		s.expect(200, "GET /10", "Tenant: free")
		h, _ = s.expect(200, "GET /0", "Tenant: free")
		expect.Equal(t, "header of a free request", h.Get("RateLimit"), "")
	})
}

func TestPlanThatFails(t *testing.T) {
	for _, c := range []struct {
		request, tenant string
		status          int
		body, log       string
	}{
		{"GET /x", "pro", 400, "no number", ""},
		{"GET /1", "slow", 503, "Service Unavailable", "secret query"},
		{"GET /-1", "pro", 500, "Internal", "cost must be"},
		{"GET /1", "odd", 500, "Internal", "wrong kind"},
	} {
		var journal testbed.Journal
		limit := httplimit.ForRule(localRule(t, allot.TokenBucket(1, time.Hour)), byTenant, httplimit.WithPlan(planOf), httplimit.WithLogger(journal.Logger()))
		_, body := serve(t, limit(ok)).expect(c.status, c.request, "Tenant: "+c.tenant)
		if log := journal.String(); !strings.Contains(body, c.body) || strings.Contains(body, "secret") || !strings.Contains(log, c.log) || c.log == "" && log != "" {
			t.Errorf("%s for %s: the body is %s and the log %q", c.request, c.tenant, body, log)
		}
	}
}

func TestPlanOfSlots(t *testing.T) {
	plan := httplimit.WithPlan(func(*http.Request, string) (allot.Limit, int64, error) { return allot.Concurrency(2), 1, nil })
	var nested http.Handler
	depth := 0
	nested = httplimit.ForRule(localRule(t, allot.Unlimited()), plan)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if depth++; depth < 10 {
			record(nested)
		}
	}))
	record(nested)
	record(nested)
	expect.Equal(t, "requests admitted, two at a time", depth, 4)
}

func TestHandWrittenHandlerMatchesTheMiddleware(t *testing.T) {
	opts := []httplimit.Option{behindProxy, httplimit.WithIPv6Prefix(48)}
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.1:1"
	r.Header.Set("X-Forwarded-For", "2001:db8:1:2::3")
	expect.Equal(t, "client", httplimit.Client(r, opts...), "2001:db8:1::/48")
	expect.Equal(t, "client without proxies", httplimit.Client(r), "10.0.0.1")

	limit := allot.TokenBucket(1, time.Hour)
	rule, middleware := localRule(t, limit), httplimit.ForRule(localRule(t, limit), opts...)(ok)
	for range 2 {
		got, want := http.Header{}, record(middleware).Header()
		httplimit.WriteHeaders(got, must(rule.Allow(t.Context(), "")), opts...)
		for _, name := range []string{"RateLimit", "RateLimit-Policy", "Retry-After"} {
			expect.Equal(t, name, got.Get(name), want.Get(name))
		}
	}
	h := http.Header{}
	d, err := rule.AllowN(t.Context(), "", 0)
	expect.ErrorIs(t, err, allot.ErrCost)
	httplimit.WriteHeaders(h, d)
	expect.Equal(t, "headers after an error", len(h), 0)
}
