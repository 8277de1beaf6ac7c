package gateway

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/rules"
)

// BenchmarkCheck times /check for one busy client, over HTTP on loopback, beside a handler that
// only answers 200.
func BenchmarkCheck(b *testing.B) {
	lim, err := allot.New(redistest.Start(b).Client(b))
	expect.NoError(b, err)
	defer lim.Close()
	config, err := rules.Parse("rules", []byte("rules: [{name: api, match: {path: /api/*}, by: [ip], limit: 10000000/s}]"))
	expect.NoError(b, err)
	set, err := rules.New(lim, config)
	expect.NoError(b, err)
	proxies, err := ParseProxies([]string{"127.0.0.1"})
	expect.NoError(b, err)

	b.Run("bare", func(b *testing.B) {
		timeChecks(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) }))
	})
	b.Run("gateway", func(b *testing.B) {
		timeChecks(b, New(set, proxies, http.NotFoundHandler(), slog.New(slog.DiscardHandler)))
	})
}

func timeChecks(b *testing.B, handler http.Handler) {
	server := httptest.NewServer(handler)
	defer server.Close()
	check, err := http.NewRequestWithContext(b.Context(), http.MethodGet, server.URL+"/check", nil)
	expect.NoError(b, err)
	check.Header.Set("X-Forwarded-For", "192.0.2.1")
	check.Header.Set("X-Forwarded-Method", http.MethodGet)
	check.Header.Set("X-Forwarded-Uri", "/api/orders")
	for b.Loop() {
		response, err := server.Client().Do(check)
		expect.NoError(b, err)
		expect.NoError(b, response.Body.Close())
		expect.Equal(b, "status", response.StatusCode, http.StatusOK)
	}
}
