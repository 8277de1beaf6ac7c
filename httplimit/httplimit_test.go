package httplimit_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestTwoServersShareOneLimit(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		instance := func() http.Handler {
			return httplimit.ForRule(b.Node().MustRule("api", allot.TokenBucket(3, time.Hour)))(ok)
		}
		s := serve(t, instance(), instance())
		for left := 2; left >= 0; left-- {
			h, _ := s.expect(200, "GET /")
			expect.Equal(t, "r", field(t, h, "RateLimit")[0].params["r"], any(int64(left)))
			expect.Equal(t, "Retry-After", h.Get("Retry-After"), "")
		}
		for range 2 {
			h, body := s.expect(429, "GET /")
			expect.Equal(t, "Content-Type", h.Get("Content-Type"), "application/problem+json")
			expect.Equal(t, "t", fmt.Sprint(field(t, h, "RateLimit")[0].params["t"]), h.Get("Retry-After"))
			expect.Equal(t, "the body", body, `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded",`+
				`"title":"Quota exceeded","status":429,"violated-policies":["api"]}`+"\n")
		}
	})
}

func TestTwoServersShareARuleSet(t *testing.T) {
	const text = `
deny: [{header:User-Agent: BadBot}]
allow: [{path: /healthz}]
rules:
  - {name: group, match: {path: /a/**}, limit: 10/day}
  - {name: login, match: {path: /a/login}, by: [ip], limit: 1/day}
  - {name: route, match: {path: /a/route, method: POST}, limit: 3/day}
  - {name: forged, match: {path: /forged}, by: [ip], limit: 5/day}
  - {name: keyed, match: {path: /keyed}, by: [header:X-Key], missing: reject, limit: 1/day}
  - {name: search, match: {path: /search}, by: [query:Q], limit: 1/day}
  - {name: shop, match: {host: shop.test}, by: [header:Host], limit: 1/day}
`
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		instance := func() http.Handler { return httplimit.ForRules(load(b.Node().Limiter, text), behindProxy)(ok) }
		s := serve(t, instance(), instance())

		for _, status := range []int{200, 200, 200, 429, 429} {
			s.expect(status, "POST /a/route")
		}
		h, _ := s.expect(200, "GET /a/route")
		expect.Equal(t, "what the group has left", field(t, h, "RateLimit")[0].params["r"], any(int64(6)))

		s.expect(200, "GET /a/login", "X-Forwarded-For: 192.0.2.1:1000")
		s.expect(429, "GET /a/login", "X-Forwarded-For: 192.0.2.1:1001")
		for _, path := range []string{"/a//login", "/a/./login", "/b/../a/login", "/a/%6cogin", "/a%2Flogin", "/a/login/", "/a/login?x", "/a/LogIn", "/a/login;v=1", "http://x.test/a/login"} {
			s.expect(429, "GET "+path, "X-Forwarded-For: 192.0.2.1")
		}
		s.expect(200, "GET /a/login", "X-Forwarded-For: 2001:db8::1")
		s.expect(429, "GET /a/login", "X-Forwarded-For: 2001:db8::2")

		for i, status := range []int{200, 200, 200, 200, 200, 429} {
			s.expect(status, "GET /forged", fmt.Sprintf("X-Forwarded-For: 198.51.100.%d, 192.0.2.1", i))
		}

		s.expect(200, "GET /keyed", "x-key: a")
		s.expect(429, "GET /keyed", "X-KEY: a")
		if _, body := s.expect(400, "GET /keyed"); !strings.Contains(body, "header:x-key") {
			t.Errorf("the body does not name what is missing: %s", body)
		}
		s.expect(200, "GET /search?Q=a")
		s.expect(429, "GET /search?%51=%61")
		s.expect(200, "GET /search?Q=b")
		s.expect(200, "GET /", "Host: shop.test")
		s.expect(429, "GET http://shop.test/", "Host: other.test")

		h, _ = s.expect(403, "GET /healthz", "User-Agent: BadBot")
		expect.Equal(t, "Retry-After on the deny list", h.Get("Retry-After"), "")
		h, _ = s.expect(200, "GET /healthz")
		expect.Equal(t, "RateLimit without a rule", h.Get("RateLimit"), "")
	})
}

func TestRepeatingAValueDodgesNothing(t *testing.T) {
	s := serve(t, httplimit.ForRules(load(local(t), `
deny: [{header:User-Agent: BadBot}]
rules:
  - {name: keyed, match: {path: /keyed}, by: [header:X-Key], limit: 1/day}
  - {name: export, match: {query:format: csv, query:all: "1"}, limit: 0}
  - {name: trial, by: [query:tag], limit: 1/day, shadow: true}
`))(ok))
	s.expect(200, "GET /keyed", "X-Key: a")
	s.expect(429, "GET /keyed", "X-Key: a", "X-Key: b")
	s.expect(400, "GET /keyed", "X-Key: c", "X-Key: a")
	s.expect(400, "GET /keyed", "X-Key:", "X-Key: a")
	s.expect(400, "GET /", "User-Agent: Good", "User-Agent: BadBot")
	s.expect(400, "GET /?format=json&format=csv&all=0&all=1")
	s.expect(400, "GET /?"+strings.Repeat("format=json&", 100)+"format=csv&all=1")

	s.expect(200, "GET /keyed", "X-Key: d", "X-Key: d")
	s.expect(200, "GET /", "X-Key: a", "X-Key: b")
	s.expect(200, "GET /?format=json&format=csv&all=0&tag=a&tag=b")
}

func TestOwnAttributesAndRewrittenRequests(t *testing.T) {
	set := load(local(t), "rules: [{name: api, match: {path: /real}, by: [user, plan], limit: 1/day}]")
	limited := httplimit.ForRules(set, httplimit.WithAttribute("Plan", func(r *http.Request) string { return r.Header.Get("Plan") }))(ok)
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.Clone(httplimit.ContextWithAttribute(r.Context(), "User", r.Header.Get("User")))
		r.URL = must(url.ParseRequestURI(r.Header.Get("X-Forwarded-Uri")))
		limited.ServeHTTP(w, r)
	}))
	s.expect(200, "GET /auth", "X-Forwarded-Uri: /real", "User: ann", "Plan: free")
	s.expect(429, "GET /auth", "X-Forwarded-Uri: /real", "User: ann", "Plan: free")
	s.expect(200, "GET /auth", "X-Forwarded-Uri: /real", "User: bob", "Plan: free")
	s.expect(200, "GET /auth", "X-Forwarded-Uri: /real", "User: ann", "Plan: pro")
	s.expect(200, "GET /real", "X-Forwarded-Uri: /other", "User: ann", "Plan: free")
}

func TestASlotIsHeldUntilTheHandlerEndsOrPanics(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		for _, limit := range []func(http.Handler) http.Handler{
			httplimit.ForRule(node.MustRule("one", allot.Concurrency(1))),
			httplimit.ForRules(load(node.Limiter, "rules: [{name: set, kind: concurrency, limit: 1}]")),
		} {
			var during int
			record(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { during = record(limit(ok)).Code })))
			expect.Equal(t, "the status during a request", during, 429)
			expect.Equal(t, "the panic", panicOf(func() {
				record(limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("broken") })))
			}), any("broken"))
			expect.Equal(t, "the status afterwards", record(limit(ok)).Code, 200)
		}
	})
}

func panicOf(f func()) (value any) {
	defer func() { value = recover() }()
	f()
	return nil
}

func TestOutage(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		under := func(name string, policy allot.OutagePolicy) *site {
			return serve(t, httplimit.ForRule(node.MustRule(name, allot.TokenBucket(1, time.Hour), allot.OnOutage(policy)))(ok))
		}
		closed, open := under("closed", allot.FailClosed), under("open", allot.FailOpen)
		open.expect(200, "GET /")
		open.expect(429, "GET /")
		b.Server.Kill()
		h, body := closed.expect(503, "GET /")
		expect.Equal(t, "the body", body, `{"type":"about:blank","title":"Service Unavailable","status":503}`+"\n")
		expect.Equal(t, "Retry-After", h.Get("Retry-After"), "1")
		expect.Equal(t, "RateLimit", h.Get("RateLimit"), "")
		under("later", allot.FailOpen).expect(200, "GET /")
	})
}

func TestAnErrorNeverReachesTheHandler(t *testing.T) {
	never := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
	var log bytes.Buffer
	logged := httplimit.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))
	lim := local(t)
	rule := must(lim.Rule("api", allot.TokenBucket(9, time.Hour)))

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	w := httptest.NewRecorder()
	httplimit.ForRule(rule, logged)(never).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	expect.Equal(t, "the status of a cancelled request", w.Code, 503)

	broken := httplimit.ForRule(rule.With(allot.FixedWindow(1, time.Hour)), logged)(never)
	for range 3 {
		expect.Equal(t, "the body", record(broken).Body.String(), `{"type":"about:blank","title":"Internal Server Error","status":500}`+"\n")
	}
	expect.Equal(t, "lines logged", strings.Count(log.String(), "\n"), 1)

	lim.Close()
	expect.Equal(t, "the status after Close", record(httplimit.ForRule(rule, logged)(never)).Code, 503)
}

func TestDenialHandler(t *testing.T) {
	deny := httplimit.WithDenialHandler(func(w http.ResponseWriter, r *http.Request, d httplimit.Denial) {
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, r.Method, " ", d.Status, " ", d.Decision.Rule.Name())
	})
	s := serve(t, httplimit.ForRule(localRule(t, allot.Cooldown(time.Hour)), deny)(ok))
	s.expect(200, "GET /")
	h, body := s.expect(403, "GET /")
	expect.Equal(t, "the body", body, "GET 429 api")
	expect.Equal(t, "having Retry-After", h.Get("Retry-After") != "", true)
}

func TestMisuseIsFoundAtStartUp(t *testing.T) {
	rule, set := localRule(t, allot.Cooldown(time.Hour)), load(local(t), "rules: [{name: api, limit: 1/s}]")
	for want, misuse := range map[string]func(){
		"needs a rule":  func() { httplimit.ForRule(nil) },
		"rule set":      func() { httplimit.ForRules(nil) },
		"Distinct":      func() { httplimit.ForRule(localRule(t, allot.Distinct(1, time.Hour))) },
		"not 0":         func() { httplimit.ForRule(rule, httplimit.WithIPv6Prefix(0)) },
		"WithAttribute": func() { httplimit.ForRule(rule, httplimit.WithAttribute("user", (*http.Request).UserAgent)) },
		"ipv6-prefix":   func() { httplimit.ForRules(set, httplimit.WithIPv6Prefix(56)) },
	} {
		if got := fmt.Sprint(panicOf(misuse)); !strings.Contains(got, want) {
			t.Errorf("the panic is %q, want one with %q", got, want)
		}
	}
}
