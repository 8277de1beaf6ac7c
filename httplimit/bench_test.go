package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/redistest"
)

// BenchmarkMiddleware is the cost of an admitted request on a hot key, with Redis.
func BenchmarkMiddleware(b *testing.B) {
	lim := must(allot.New(redistest.Start(b).Client(b)))
	defer lim.Close()
	rule := must(lim.Rule("api", allot.TokenBucket(1e9, time.Second)))
	set := load(lim, `
rules:
  - {name: global, limit: 1000000000/s}
  - {name: route, match: {path: /api/**}, by: [ip], limit: 1000000000/s}
  - {name: key, by: [header:X-Key], limit: 1000000000/s}
`)
	for _, c := range []struct {
		name  string
		limit func(http.Handler) http.Handler
	}{
		{"rule", httplimit.ForRule(rule)},
		{"rule without headers", httplimit.ForRule(rule, httplimit.WithoutRateLimitHeaders())},
		{"three rules", httplimit.ForRules(set)},
	} {
		b.Run(c.name, func(b *testing.B) {
			h, w, r := c.limit(ok), httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/api/items", nil)
			r.Header.Set("X-Key", "k")
			b.ReportAllocs()
			for b.Loop() {
				clear(w.Header())
				h.ServeHTTP(w, r)
			}
			if w.Code != http.StatusOK {
				b.Fatalf("a request got %d", w.Code)
			}
		})
	}
}
