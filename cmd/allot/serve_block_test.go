package main

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// checkFor asks, as a proxy would, about a request from a client, and returns the status.
func (s *served) checkFor(client string) int {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+"/check", nil)
	expect.NoError(s.t, err)
	req.Header = http.Header{"X-Forwarded-For": {client}, "X-Forwarded-Method": {"GET"}, "X-Forwarded-Uri": {"/"}}
	resp, err := http.DefaultClient.Do(req)
	expect.NoError(s.t, err)
	expect.NoError(s.t, resp.Body.Close())
	return resp.StatusCode
}

func (s *served) awaitStatusFor(client string, status int) {
	s.t.Helper()
	redistest.Await(s.t, fmt.Sprint(status, " for ", client), func() bool { return s.checkFor(client) == status })
}

// serveRules starts a gateway behind a proxy on loopback, and waits until it has published the rule "api".
func serveRules(t *testing.T, server *redistest.Server, text string) *served {
	t.Helper()
	s := startServing(t, "--rules", writeFile(t, text), "--redis", server.Addr, "--trusted-proxies", "127.0.0.1")
	t.Cleanup(func() { _ = s.Wait() }) // the test's context has ended it
	client := server.Client(t)
	redistest.Await(t, "the rule to be published", func() bool { return client.HExists(t.Context(), "allot:1:_:limits", "api").Val() })
	return s
}

func TestGatewaysRefuseABlockedNetwork(t *testing.T) {
	t.Parallel()
	const text = "rules: [{name: api, by: ip, limit: 1000000/s}]"
	server := redistest.Start(t)
	running := serveRules(t, server, text)
	cases := []struct{ network, inside, outside string }{
		{"198.51.100.0/24", "198.51.100.7", "198.51.101.7"},
		{"203.0.113.0/25", "64:ff9b::203.0.113.7", "64:ff9b::203.0.113.128"},
		{"2001:db8:a::/48", "2001:db8:a:ffff::1", "2001:db8:b::1"},
	}
	for _, c := range cases {
		for range 200 { // so that the key has a lease
			expect.Equal(t, "the status before the block", running.checkFor(c.inside), 200)
		}
		start(t, "block api --for 1h --redis "+server.Addr, c.network).end(0)
		running.awaitStatusFor(c.inside, 429)
	}

	late := serveRules(t, server, text)
	for _, c := range cases {
		late.awaitStatusFor(c.inside, 429)
		expect.Equal(t, "the status for "+c.outside, late.checkFor(c.outside), 200)
		start(t, "reset api --redis "+server.Addr, c.network).end(0)
		running.awaitStatusFor(c.inside, 200)
		late.awaitStatusFor(c.inside, 200)
	}
}

func TestTheCommandsHeedTheLists(t *testing.T) {
	t.Parallel()
	const text = "{allow: {ip: 10.0.0.0/8}, deny: {ip: 203.0.113.9}, rules: [{name: api, by: ip, limit: 5/s}]}"
	server := redistest.Start(t)
	s := serveRules(t, server, text)
	for _, allowed := range []string{"10.1.2.3", "10.1.0.0/16"} {
		_, why := start(t, "block api --for 1h --redis "+server.Addr, allowed).end(exitError)
		mustContain(t, why, "on the allow list")
	}
	start(t, "block api 8.0.0.0/6 --for 1h --redis "+server.Addr).end(0)
	s.awaitStatusFor("9.0.0.1", 429)

	_, note := start(t, "inspect api 203.0.113.9 --redis "+server.Addr, "--rules", writeFile(t, text)).end(0)
	mustContain(t, note, "on the deny list")
}
