package httplimit_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
)

func TestClientAddress(t *testing.T) {
	const proxy = "10.0.0.1:80"
	for _, c := range []struct {
		name, peer string
		forwarded  []string
		option     httplimit.Option
		want       string
	}{
		{"untrusted peer", "192.0.2.1:1000", []string{"198.51.100.1"}, nil, "192.0.2.1"},
		{"mapped peer", "[::ffff:192.0.2.1]:1", nil, nil, "192.0.2.1"},
		{"peer without a port", "2001:DB8:0:0::1", nil, nil, "2001:db8::/64"},
		{"zone", "[fe80::1%eth0]:1", nil, nil, "fe80::/64"},
		{"another prefix", "[2001:db8:1:2ff::1]:1", nil, httplimit.WithIPv6Prefix(56), "2001:db8:1:200::/56"},
		{"no address", "pipe", []string{"192.0.2.1"}, nil, ""},
		{"the proxy's own request", proxy, nil, nil, "10.0.0.1"},
		{"forged left", proxy, []string{`"junk, 10.0.0.9, 192.0.2.1, 10.0.0.2`}, nil, "192.0.2.1"},
		{"several lines", proxy, []string{"198.51.100.1", "192.0.2.1,,", "10.0.0.2"}, nil, "192.0.2.1"},
		{"all trusted", proxy, []string{"10.0.0.3, 10.0.0.2"}, nil, "10.0.0.3"},
		{"mapped hops", "[::ffff:10.0.0.1]:1", []string{"[::ffff:c000:201]:9, ::ffff:10.0.0.2"}, nil, "192.0.2.1"},
		{"mapped network", "172.16.0.1:1", []string{"192.0.2.1"}, httplimit.WithTrustedProxies(netip.MustParsePrefix("::ffff:172.16.0.0/112")), "192.0.2.1"},
		{"NAT64 peer", "[64:ff9b::192.0.2.1]:1", nil, httplimit.WithIPv6Prefix(128), "192.0.2.1"},
		{"NAT64 hop", proxy, []string{"64:ff9b::198.51.100.9"}, nil, "198.51.100.9"},
		{"a proxy's address inside IPv6", "[2002:a00:1::]:1", []string{"192.0.2.1"}, nil, "10.0.0.1"},
		{"IPv6 and a port without brackets", proxy, []string{"2001:db8:a::5:50001"}, nil, "2001:db8:a::/64"},
		{"unreadable hop", proxy, []string{"192.0.2.1, unknown"}, nil, ""},
		{"another header", proxy, []string{"192.0.2.1"}, httplimit.WithClientHeader("x-real-ip"), "203.0.113.1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got := "never asked"
			opts := []httplimit.Option{behindProxy, httplimit.WithKey(func(_ *http.Request, client string) string {
				got = client
				return client
			})}
			if c.option != nil {
				opts = append(opts, c.option)
			}
			r := httptest.NewRequest(http.MethodGet, "/", nil)
			r.RemoteAddr, r.Header = c.peer, http.Header{"X-Forwarded-For": c.forwarded, "X-Real-Ip": {"203.0.113.1"}}
			httplimit.ForRule(localRule(t, allot.Unlimited()), opts...)(ok).ServeHTTP(httptest.NewRecorder(), r)
			expect.Equal(t, "the client", got, c.want)
		})
	}
}

func TestCloudFrontsLastGroupIsThePort(t *testing.T) {
	for viewer, want := range map[string]string{
		"2001:db8:a::5:50001":      "2001:db8:a::5/128",
		"2001:db8:a::5:443":        "2001:db8:a::5/128",
		"2001:db8::4:5:6:7:8:8080": "2001:db8:0:4:5:6:7:8/128",
		"2001:db8:a:::443":         "2001:db8:a::/128",
		"[2001:db8:a::5]:443":      "2001:db8:a::5/128",
		"2001:db8:a::5":            "2001:db8:a::5/128",
		"192.0.2.1:443":            "192.0.2.1",
	} {
		var got string
		limit := httplimit.ForRule(localRule(t, allot.Unlimited()), behindProxy, httplimit.WithIPv6Prefix(128),
			httplimit.WithClientHeader("cloudfront-Viewer-Address"),
			httplimit.WithKey(func(_ *http.Request, client string) string {
				got = client
				return client
			}))
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = "10.0.0.1:80"
		r.Header.Set("CloudFront-Viewer-Address", viewer)
		limit(ok).ServeHTTP(httptest.NewRecorder(), r)
		expect.Equal(t, "the client of "+viewer, got, want)
	}
}

func TestNoHeaderIsTrustedByDefault(t *testing.T) {
	s := serve(t, httplimit.ForRule(localRule(t, allot.Cooldown(time.Hour)))(ok))
	s.expect(200, "GET /", "X-Forwarded-For: 192.0.2.1")
	s.expect(429, "GET /", "X-Forwarded-For: 192.0.2.2", "X-Real-IP: 192.0.2.2")
}

func TestKeyFunction(t *testing.T) {
	byAgent := httplimit.WithKey(func(r *http.Request, _ string) string { return r.UserAgent() })
	s := serve(t, httplimit.ForRule(localRule(t, allot.Cooldown(time.Hour)), byAgent)(ok))
	for _, status := range []int{200, 429} {
		s.expect(status, "GET /", "User-Agent: a")
		s.expect(status, "GET /", "User-Agent: b")
		s.expect(status, "GET /")
	}
}

func TestAProxyOnAUnixSocketCanBeTrusted(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Skip(err)
	}
	server := &http.Server{Handler: httplimit.ForRule(localRule(t, allot.Cooldown(time.Hour)), behindProxy)(ok)}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	s := &site{t: t, addrs: []net.Addr{listener.Addr()}}
	s.expect(200, "GET /", "X-Forwarded-For: 192.0.2.1")
	s.expect(200, "GET /", "X-Forwarded-For: 192.0.2.2")
	s.expect(429, "GET /", "X-Forwarded-For: 192.0.2.1")
}
