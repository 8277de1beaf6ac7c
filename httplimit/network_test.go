package httplimit_test

import (
	"net/http"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

func TestABlockedNetworkIsRefusedUntilItIsLifted(t *testing.T) {
	rule := localRule(t, allot.TokenBucket(100, time.Hour))
	set := load(local(t), "rules: [{name: api, by: ip, limit: 100/hour}]")
	hits, _, err := set.Explain(rules.Attributes{})
	expect.NoError(t, err)

	for name, entry := range map[string]struct {
		rule    *allot.Rule
		handler http.Handler
	}{
		"ForRule":  {rule, httplimit.ForRule(rule, behindProxy)(ok)},
		"ForRules": {hits[0].Rule, httplimit.ForRules(set, behindProxy)(ok)},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, entry.handler)
			for _, c := range []struct{ network, inside, outside string }{
				{"198.51.100.0/24", "198.51.100.255", "198.51.101.0"},
				{"198.51.100.0/24", "::ffff:198.51.100.7", "::ffff:198.51.101.7"},
				{"198.51.100.0/24", "64:ff9b::198.51.100.7", "64:ff9b::198.51.101.7"},
				{"2001:db8:a::/48", "2001:db8:a:ffff::1", "2001:db8:b::1"},
				{"2001:db8::1/128", "2001:db8::2", "2001:db8:0:1::1"}, // a client's key is its /64
			} {
				network := netip.MustParsePrefix(c.network)
				expect.NoError(t, entry.rule.BlockNetwork(t.Context(), network, 24*time.Hour))
				header, _ := s.expect(429, "GET /", "X-Forwarded-For: "+c.inside)
				if wait := must(strconv.Atoi(header.Get("Retry-After"))); wait < 23*3600 || wait > 24*3600 {
					t.Errorf("%s is told to wait %d s, want a day", c.inside, wait)
				}
				s.expect(200, "GET /", "X-Forwarded-For: "+c.outside)
				expect.NoError(t, entry.rule.BlockNetwork(t.Context(), network, 0))
				s.expect(200, "GET /", "X-Forwarded-For: "+c.inside)
			}
		})
	}
}
