package rules_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

func TestMatch(t *testing.T) {
	for _, tc := range []struct{ match, yes, no string }{
		{"path: /a/login", "/a/login /a//login /a/login/ /a/./login /b/../a/login /a/%6cogin /a%2Flogin /a/login?x=/ /a/%2e%2e/../login", "/a/logins /a/login/x /a /a/%256cogin"},
		{"path: /", "/ // /a/..", "/a"},
		{"path: /api/**", "/api /api/ /api/a/b /api/../x /api%2F../x", "/apix /"},
		{"path: /api/*", "/api/a /api/a/b /api// /api/ /api", "/apix"},
		{"path: ['/{$}', '/a/{$}']", "/ /a/", "/login /a/b"},
		{"path: '/u/{id}/posts'", "/u/1/posts /u/a%2Fb/posts /u/../posts", "/u/posts /u/1/2/posts"},
		{"path: ['/u/:id', '/v/*/x', '/w/{rest...}']", "/u/1 /v/1/x /w /w/1/2", "/u/1/2 /v/x"},
		{"path: '/v1/jobs:cancel'", "/v1/jobs:cancel /v1/jobs%3Acancel", "/v1/jobs"},
		{"path: /**", "/ /a", ""},
		{"path: /signin.*", "/signin.json /SignIn.JSON /signin%2Ejson /signin.json/ /signin.", "/signin /signing /a/signin.json"},
		{"path: /signin*", "/signin /signin.json /signin-now /signin/otp", "/sign /a/signin"},
		{"path: ['/v*/u/*.php', '/%2E*']", "/v1/u/a.php /v/u/.php /.git/config", "/v1/u/a.php/b /v1/x/u/a.php /v1/u/php /git"},
		{"ip: [10.0.0.0/8, 192.0.2.1, '2001:DB8::/32']", "10.1.2.3 10.1.2.3:80 ::ffff:10.0.0.1 192.0.2.1 [2001:db8::1]:443 2001:db8::1%eth0", "11.0.0.1 192.0.2.2 ::1 unix"},
		{"method: [get, Post]", "GET post HEAD", "PUT"},
		{"host: Shop.Example", "shop.example SHOP.example:443 shop.example.", "x.shop.example"},
		{"user: [ann, 7]", "ann 7", "Ann 07"},
	} {
		s, name := load(t, localLimiter(t), "rules: [{name: r, limit: 1/s, match: {"+tc.match+"}}]"), strings.Split(tc.match, ":")[0]
		for value := range strings.FieldsSeq(tc.yes) {
			expect.Equal(t, tc.match+" for "+value, meets(s, name+"="+value), "r:")
		}
		for _, value := range append(strings.Fields(tc.no), "") {
			expect.Equal(t, tc.match+" for "+value, meets(s, name+"="+value), "")
		}
	}
}

func TestKeysAndLists(t *testing.T) {
	s := load(t, localLimiter(t), `
allow: [{path: /health/**}, {ip: 10.0.0.0/8}]
deny: [{ip: 10.6.6.6}]
rules:
  - {name: ip, match: {t: ip}, by: ip, limit: 1/s}
  - {name: path, match: {t: path}, by: path, limit: 1/s}
  - {name: pair, match: {t: pair}, by: [a, b], limit: 1/s}
  - {name: share, match: {t: missing}, by: user, limit: 1/s}
  - {name: skip, match: {t: missing}, by: user, missing: skip, limit: 1/s}
  - {name: anonymous, match: {t: missing, user: ""}, limit: 1/s}
  - {name: reject, match: {t: reject}, by: user, missing: reject, limit: 1/s}
  - {name: cost, match: {t: cost}, cost: n, limit: 9/s}
`)
	for text, want := range map[string]string{
		"t=ip ip=192.0.2.1:1000": "ip:192.0.2.1", "t=ip ip=[::FFFF:192.0.2.1]:1001": "ip:192.0.2.1",
		"t=ip ip=2001:DB8:0:0:1::5": "ip:2001:db8::/64", "t=ip": "ip:",
		"t=path path=/a//%62/": "path:/a/b",
		"t=pair a=x b=y|z":     `pair:x|y\|z`, "t=pair a=x|y b=z": `pair:x\|y|z`, `t=pair a=x\ b=z`: `pair:x\\|z`,
		"t=missing": "share: anonymous:", "t=missing user=ann": "share:ann skip:ann",
		"t=reject": `rules: bad request: rule "reject" needs user`, "t=cost n=3": "cost:",
		"t=cost":      `rules: bad request: rule "cost" needs n to be a whole number above 0`,
		"t=cost n=-1": `rules: bad request: rule "cost" needs n to be a whole number above 0`,

		"t=ip ip=10.0.0.1": "allowed", "t=ip ip=10.6.6.6": "denied", "t=ip path=/health/db": "allowed",
		"t=ip path=/health/../admin": "ip:", "t=ip path=/admin/../health": "ip:",
	} {
		expect.Equal(t, text, meets(s, text), want)
	}
}

// FuzzMatcher compares the indexes with trying each rule in turn.
func FuzzMatcher(f *testing.F) {
	for seed := range uint64(200) {
		f.Add(seed, "/a/b/../%2e/c")
	}
	f.Fuzz(func(t *testing.T, seed uint64, wildPath string) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		path := func(segments ...string) (p string) {
			for range random.IntN(4) {
				p += "/" + pick(segments...)
			}
			return p
		}
		values := map[string]func() string{
			"user": func() string { return pick("ann", "bob", "") },
			"ip":   func() string { return fmt.Sprintf("10.0.0.%d/%d", random.IntN(8), 29+random.IntN(4)) },
			"path": func() string { return cmp.Or(path("a", "b", "{x}")+pick("", "", "/*", "/**"), "/") },
		}
		var c rules.Config
		for i := range 20 {
			m := rules.Match{}
			for _, name := range []string{"user", "ip", "path"} {
				for range random.IntN(3) {
					m[name] = append(m[name], values[name]())
				}
			}
			c.Rules = append(c.Rules, rules.Rule{Name: fmt.Sprint(i), Match: m, Limit: allot.Unlimited()})
		}
		s, err := rules.New(localLimiter(t), &c)
		expect.NoError(t, err)

		for range 20 {
			a := rules.Attributes{"user": values["user"](), "ip": fmt.Sprint("10.0.0.", random.IntN(8)), "path": path("a", "b", "c") + "/"}
			var want []string
			for _, r := range c.Rules {
				if selects(r.Match, a) {
					want = append(want, r.Name+":")
				}
			}
			expect.Equal(t, fmt.Sprint(a), meets(s, "user="+a["user"]+" ip="+a["ip"]+" path="+a["path"]), strings.Join(want, " "))
		}

		hits, _, err := s.Explain(rules.Attributes{"path": wildPath, "ip": wildPath})
		expect.NoError(t, err)
		for i, h := range hits {
			if slices.ContainsFunc(hits[:i], func(o rules.Hit) bool { return o.Rule == h.Rule }) {
				t.Errorf("%q meets rule %s twice", wildPath, h.Rule.Name())
			}
		}
	})
}

func selects(m rules.Match, a rules.Attributes) bool {
	asRegexp := strings.NewReplacer("/**", "(/.+)?", "/*", "(/.+)?", "{x}", "[^/]+")
	for name, values := range m {
		if !slices.ContainsFunc(values, func(value string) bool {
			switch name {
			case "ip":
				return netip.MustParsePrefix(value).Contains(netip.MustParseAddr(a[name]))
			case "path":
				return regexp.MustCompile("^" + asRegexp.Replace(strings.TrimSuffix(value, "/")) + "$").MatchString(strings.TrimSuffix(a[name], "/"))
			}
			return value == a[name]
		}) {
			return false
		}
	}
	return true
}
