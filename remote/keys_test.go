package remote_test

import (
	"strings"
	"testing"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var space = remote.NewSpace("allot")

func TestKeyNames(t *testing.T) {
	for _, c := range []struct {
		limit     *local.Limit
		key, want string
	}{
		{bucket(5, second, 5), "alice", "allot:1:t:api:alice"},
		{limit(local.FixedWindow, 5, minute), "::1", "allot:1:w60:api:%3A%3A1"},
		{limit(local.SlidingWindow, 5, 1500*ms), "{a b}", "allot:1:s1500000u:api:%7Ba%20b%7D"},
		{limit(local.Calendar, 5, 0), "", "allot:1:k86400:api:"},
		{limit(local.Quota, 5, hour), "sku", "allot:1:q:api:sku"},
		{limit(local.Distinct, 5, hour), "ip", "allot:1:d3600:{api:ip}"},
		{limit(local.Concurrency, 5, hour), "ip", "allot:1:n:{api:ip}"},
		{bucket(5, second, 5), strings.Repeat("x", 65), "allot:1:t:api:" + remote.Digest(strings.Repeat("x", 65))},
	} {
		if got := space.Key("api", c.limit, c.key); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

// The pieces are those from which a careless scheme would make two names alike.
func TestKeysNeverCollide(t *testing.T) {
	long := strings.Repeat("x", 65)
	pieces := []string{"", "", "x", ":", "%3A", "%", "{", "}", "+", "1", "t", "_", "\x00", long, remote.Digest(long)}
	type identity struct {
		prefix, rule, key string
		kind              local.Kind
		span              local.Micros
		members           bool
	}
	eachSeed(t, 2, func(t *testing.T, d dice) {
		text := func() string { return pick(d, pieces...) + pick(d, pieces...) }
		seen := map[string]identity{}
		for range 50_000 {
			l := limit(pick(d, kinds...).kind, 1, pick(d, 1, second, 1_000_000*second))
			id := identity{pick(d, "p", "p:1", "p:1:t", "p:1:t:x"), text(), text(), l.Kind, l.Span(), l.Kind.IsSet() && d.oneIn(2)}
			name := remote.NewSpace(id.prefix).Key(id.rule, l, id.key)
			if id.members {
				name = remote.MembersKey(name)
			}
			if other, taken := seen[name]; taken && other != id {
				t.Fatalf("%q names both %+v and %+v", name, id, other)
			}
			if tags := strings.Count(name, "{"); len(name) > 170 || tags > 1 || (tags == 1) != l.Kind.IsSet() {
				t.Fatalf("%q is too long, or has the wrong hash tags", name)
			}
			seen[name] = id
		}
	})
}
