// Plans gives each tenant the monthly allowance of its plan, from its own billing day, with one
// rule. Redis stores only usage, so a change of plan needs no migration.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
	"github.com/allot/allot/httplimit"
)

// plans are of one kind and period, so that they share their counters.
// Unlimited fits any kind, and counts nothing.
var plans = map[string]allot.Limit{
	"free":       allot.Calendar(5, allot.Month, time.UTC),
	"pro":        allot.Calendar(20, allot.Month, time.UTC),
	"enterprise": allot.Unlimited(),
}

// costs has the paths that cost more than 1.
var costs = map[string]int64{"/export": 5}

type account struct {
	plan       string
	subscribed time.Time
}

// accounts stands for your database, or its cache.
type accounts struct {
	mu   sync.Mutex
	byID map[string]account
}

func (a *accounts) put(tenant string, to account) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byID[tenant] = to
}

// limit is the tenant's plan, from its billing day. An unknown plan counts as free.
func (a *accounts) limit(tenant string) allot.Limit {
	a.mu.Lock()
	defer a.mu.Unlock()
	found := a.byID[tenant]
	limit, known := plans[found.plan]
	if !known {
		limit = plans["free"]
	}
	return limit.From(found.subscribed)
}

// tenantOf stands for your authentication.
func tenantOf(r *http.Request) string { return r.Header.Get("Tenant") }

// newService returns an API that charges its callers, and a page that tells them what they have used.
func newService(lim *allot.Limiter, db *accounts) (http.Handler, error) {
	requests, err := lim.Rule("requests", plans["free"])
	if err != nil {
		return nil, err
	}
	metered := httplimit.ForRule(requests,
		httplimit.WithKey(func(r *http.Request, _ string) string { return tenantOf(r) }),
		httplimit.WithPlan(func(r *http.Request, tenant string) (allot.Limit, int64, error) {
			return db.limit(tenant), max(costs[r.URL.Path], 1), nil
		}))

	mux := http.NewServeMux()
	mux.Handle("/", metered(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "done") })))
	mux.HandleFunc("/usage", func(w http.ResponseWriter, r *http.Request) {
		tenant := tenantOf(r)
		usage, err := lim.Usage(r.Context(), allot.Check{Rule: requests.With(db.limit(tenant)), Key: tenant})
		if err != nil {
			http.Error(w, "usage is not available right now", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(usage[0]) // it fails only if the client has gone
	})
	return mux, nil
}

func main() { example.Main(story) }

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	db := &accounts{byID: map[string]account{}}
	service, err := newService(lim, db)
	if err != nil {
		return err
	}
	the9th, the24th := time.Date(2025, 3, 9, 0, 0, 0, 0, time.UTC), time.Date(2025, 6, 24, 0, 0, 0, 0, time.UTC)
	for _, step := range []struct {
		tenant string
		account
		path     string
		requests int
		note     string
	}{
		{"acme", account{"free", the9th}, "/search", 8, "the plan has 5 a month"},
		{"bolt", account{"free", the24th}, "/search", 2, "each tenant has its own count and billing day"},
		{"acme", account{"pro", the9th}, "/export", 4, "upgraded, and an export costs 5"},
		{"acme", account{"free", the9th}, "/search", 1, "downgraded"},
		{"core", account{"enterprise", the9th}, "/search", 1000, "no limit, and no calls to Redis"},
	} {
		db.put(step.tenant, step.account)
		allowed := 0
		for range step.requests {
			if get(ctx, service, step.tenant, step.path).Code == http.StatusOK {
				allowed++
			}
		}
		fmt.Fprintf(out, "%s on %s: %d of %d allowed (%s)\n", step.tenant, step.plan, allowed, step.requests, step.note)

		var usage allot.Usage
		page := get(ctx, service, step.tenant, "/usage")
		if page.Code != http.StatusOK || json.Unmarshal(page.Body.Bytes(), &usage) != nil {
			return fmt.Errorf("the usage page says: %s", page.Body)
		}
		if !usage.Resets.IsZero() {
			fmt.Fprintf(out, "  %d of %d used, until day %d\n", usage.Used, usage.Limit, usage.Resets.Day())
		}
	}
	return nil
}

// get makes a tenant's request, without a network.
func get(ctx context.Context, service http.Handler, tenant, path string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	r.Header.Set("Tenant", tenant)
	service.ServeHTTP(w, r)
	return w
}
