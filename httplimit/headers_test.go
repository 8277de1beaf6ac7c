package httplimit_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

type item struct {
	name   string
	params map[string]any
}

// field reads a header with a structured-fields parser that shares no code with the writer.
func field(t *testing.T, h http.Header, name string) (items []item) {
	t.Helper()
	list, err := httpsfv.UnmarshalList(h.Values(name))
	if err != nil {
		t.Fatalf("%s: %q: %v", name, h.Values(name), err)
	}
	for _, member := range list {
		parsed := member.(httpsfv.Item)
		params := map[string]any{}
		for _, key := range parsed.Params.Names() {
			params[key], _ = parsed.Params.Get(key)
		}
		items = append(items, item{parsed.Value.(string), params})
	}
	return items
}

func TestHeadersOfEachKind(t *testing.T) {
	for _, c := range []struct {
		limit         allot.Limit
		policy, state string
	}{
		{allot.TokenBucket(60, time.Minute).WithBurst(100), "q:60 w:60", "r:99 t:1"},
		{allot.TokenBucket(5, 100*time.Millisecond), "q:50 w:1", "r:4 t:1"},
		{allot.LeakyBucket(1, 1500*time.Millisecond), "q:1 w:2", "r:0 t:2"},
		{allot.FixedWindow(1e12, time.Millisecond), "q:999999999999999 w:1", "r:999999999999 t:1"},
		{allot.SlidingWindow(1e12, time.Hour), "q:1000000000000 w:3600", "r:999999999999 t:3600"},
		{allot.Calendar(10, allot.Day, time.UTC), "q:10 w:86400", "r:9 t:86400"},
		{allot.Cooldown(time.Minute), "q:1 w:60", "r:0 t:60"},
		{allot.Quota(7, time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)), "q:7", "r:6"},
		{allot.Concurrency(3), "q:3 qu:concurrent-requests", "r:2 t:1"},
		{allot.TokenBucket(0, time.Hour), "q:0 w:3600", "r:0"},
	} {
		t.Run(c.limit.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := record(httplimit.ForRule(localRule(t, c.limit))(ok)).Header()
				expect.Equal(t, "RateLimit-Policy", fmt.Sprint(field(t, h, "RateLimit-Policy")), "[{api map["+c.policy+"]}]")
				expect.Equal(t, "RateLimit", fmt.Sprint(field(t, h, "RateLimit")), "[{api map["+c.state+"]}]")
				expect.Equal(t, "the number of headers about limits", len(h.Values("Retry-After"))+len(h.Values("X-RateLimit-Limit")), 0)
			})
		})
	}
}

func TestNoHeaders(t *testing.T) {
	lifted := localRule(t, allot.Concurrency(1)).With(allot.Unlimited())
	expect.Equal(t, "headers when unlimited", len(record(httplimit.ForRule(lifted)(ok)).Header()), 0)
	quiet := httplimit.ForRule(localRule(t, allot.Cooldown(time.Hour)), httplimit.WithoutRateLimitHeaders())(ok)
	expect.Equal(t, "headers when turned off", len(record(quiet).Header()), 0)
	expect.Equal(t, "having Retry-After", record(quiet).Header().Get("Retry-After") != "", true)
}

func TestRetryAfterIsRoundedUp(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		for wait, want := range map[time.Duration]string{200 * time.Millisecond: "1", time.Second: "1", 1200 * time.Millisecond: "2"} {
			h := httplimit.ForRule(node.MustRule(wait.String(), allot.Cooldown(wait)))(ok)
			record(h)
			expect.Equal(t, "Retry-After for "+wait.String(), record(h).Header().Get("Retry-After"), want)
		}
	})
}

func TestRetryAfterIsThatOfTheRuleThatDenied(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		h := httplimit.ForRules(load(b.Node().Limiter, "rules: [{name: long, limit: 100000/365d}, {name: short, limit: 5/min}]"))(ok)
		for range 5 {
			record(h)
		}
		expect.Equal(t, "Retry-After", record(h).Header().Get("Retry-After"), "12")
		time.Sleep(12 * time.Second)
		expect.Equal(t, "the status after that wait", record(h).Code, 200)
	})
}

// Tokens that other nodes have leased count as left, though this node cannot have them.
func TestARefusalNeverClaimsRoomForTheRequest(t *testing.T) {
	for name, c := range map[string]struct {
		limit func(*testbed.Node) func(http.Handler) http.Handler
		cost  int64
	}{
		"one rule": {func(n *testbed.Node) func(http.Handler) http.Handler {
			return httplimit.ForRule(n.MustRule("api", allot.TokenBucket(200, time.Second)), httplimit.WithXRateLimit())
		}, 1},
		"a set": {func(n *testbed.Node) func(http.Handler) http.Handler {
			return httplimit.ForRules(load(n.Limiter, "rules: [{name: api, kind: fixed-window, limit: 200/s}]"), httplimit.WithXRateLimit())
		}, 1},
		"a cost of 3": {func(n *testbed.Node) func(http.Handler) http.Handler {
			return httplimit.ForRules(load(n.Limiter, "rules: [{name: api, limit: 600/s, cost: 3}]"), httplimit.WithXRateLimit())
		}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				var servers []http.Handler
				for _, node := range b.Fleet(3) {
					servers = append(servers, c.limit(node)(ok))
				}
				refusals := 0
				for i := range 3000 {
					time.Sleep(time.Millisecond)
					w := record(servers[i%len(servers)])
					if w.Code != http.StatusTooManyRequests {
						continue
					}
					refusals++
					r := field(t, w.Header(), "RateLimit")[0].params["r"].(int64)
					if r >= c.cost || w.Header().Get("X-RateLimit-Remaining") != fmt.Sprint(r) {
						t.Fatalf("a refusal has the headers %v", w.Header())
					}
				}
				expect.Equal(t, "having refusals", refusals > 0, true)
			})
		})
	}
}

func TestNestedMiddlewaresAddToTheLists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lim := local(t)
		layer := func(name string, n int64) func(http.Handler) http.Handler {
			return httplimit.ForRule(must(lim.Rule(name, allot.FixedWindow(n, time.Minute))), httplimit.WithXRateLimit())
		}
		h := record(layer("outer", 9)(layer("tight", 2)(layer("inner", 5)(ok)))).Header()
		expect.Equal(t, "RateLimit", fmt.Sprint(field(t, h, "RateLimit")), "[{outer map[r:8 t:60]} {tight map[r:1 t:60]} {inner map[r:4 t:60]}]")
		expect.Equal(t, "policies", len(field(t, h, "RateLimit-Policy")), 3)
		expect.Equal(t, "X-RateLimit-Limit", h.Get("X-RateLimit-Limit"), "2")
		expect.Equal(t, "X-RateLimit-Remaining", h.Get("X-RateLimit-Remaining"), "1")
		expect.Equal(t, "X-RateLimit-Reset", h.Get("X-RateLimit-Reset"), fmt.Sprint(time.Now().Unix()+60))
	})
}

func FuzzAnyNameStaysText(f *testing.F) {
	for _, name := range []string{"per user", `a";r=9, "b\`, "x\r\nSet-Cookie: y", "größe 100%", "\xff\x00\x7f"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		rule, err := local(t).Rule(name, allot.Cooldown(time.Hour))
		if err != nil {
			t.Skip(err)
		}
		h := record(httplimit.ForRule(rule)(ok)).Header()
		for _, header := range []string{"RateLimit", "RateLimit-Policy"} {
			items := field(t, h, header)
			expect.Equal(t, "the number of items", len(items), 1)
			expect.Equal(t, "the name", must(url.PathUnescape(items[0].name)), name)
		}
	})
}
