package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

func TestEverySpellingOfAPathSharesItsLimit(t *testing.T) {
	for _, pattern := range []string{"/a/signin", "/A/SignIn", "/{x}/SIGNIN", "/a/Sign*"} {
		s := load(t, localLimiter(t), fmt.Sprintf("rules: [{name: r, match: {path: %q}, limit: 2/h}]", pattern))
		expect.Equal(t, "passed under "+pattern, passes(t, s, 5, "path=/a/signIN;v=1"), 2)
		for path := range strings.FieldsSeq(`/a/signin /a/SignIn /A/%53ignin /a/signin;v=1 /a;x/signin; /a/signin/;x /b/..;/a/signin /;x/a/signin /a\signin /a%5csignin`) {
			expect.Equal(t, pattern+" for "+path, passes(t, s, 1, "path="+path), 0)
		}
	}
}

func TestOtherSpellingsGainNothingFromListsAndOverrides(t *testing.T) {
	s := load(t, localLimiter(t), `
allow: [{path: [/Health, /static/**]}, {ip: 10.0.0.0/8}]
deny: [{path: /admin/**}, {ip: 203.0.113.0/24}]
rules:
  - name: r
    by: path
    limit: 4/h
    overrides:
      - {match: {path: /export}, limit: 2/h}
      - {match: {path: /open}, limit: unlimited}
      - {match: {path: /bulk}, limit: 8/h}
      - {match: {path: /tight, ip: 192.0.2.0/24}, limit: 1/h}`)
	for text, want := range map[string]string{
		"path=/Health": "allowed", "path=/health": "r:/health", "path=/static/A;v=1": "allowed", "path=/static/..;/x": "r:/static/..;/x",
		"path=/Admin/x": "denied", "path=/admin;x": "denied",
		"ip=64:ff9b::203.0.113.9": "denied", "ip=2002:a00:1::": "r:",
	} {
		expect.Equal(t, text, meets(s, text), want)
	}
	for text, want := range map[string]int{
		"path=/export": 2, "path=/Export": 2, "path=/export;x": 2, "path=/open": 20, "path=/Open": 4, "path=/bulk": 8, "path=/BULK": 4,
		"path=/tight ip=64:ff9b::192.0.2.1": 1,
	} {
		expect.Equal(t, "passed for "+text, passes(t, s, 20, text), want)
	}
}

func TestWildcardsInText(t *testing.T) {
	for _, tc := range []struct {
		name, pattern string
		yes, no       []string
	}{
		{"header:user-agent", "*BadBot*", []string{"BadBot", "Mozilla/5.0 (BadBot/2.1)"}, []string{"badbot", "Bad Bot", ""}},
		{"user", "test-*-eu", []string{"test-1-eu", "test--eu"}, []string{"test-eu", "test-1-eu2"}},
		{"user", "a*b*b", []string{"abb", "a-b-b"}, []string{"ab"}},
		{"user", "**", []string{"ann"}, []string{""}},
		{"query:q", `\*`, []string{"*"}, []string{"a", `\*`}},
		{"user", `CORP\ann`, []string{`CORP\ann`}, []string{"CORPann"}},
		{"header:accept", "*/*", []string{"*/*"}, []string{"text/html"}},
		{"header:if-none-match", "*", []string{"*"}, []string{"abc"}},
		{"user", "Lee, Ann", []string{"Lee, Ann"}, []string{"Lee"}},
	} {
		s := load(t, localLimiter(t), fmt.Sprintf("rules: []\ndeny: {%q: %q}", tc.name, tc.pattern))
		for want, values := range map[rules.Listing][]string{rules.DenyListed: tc.yes, rules.Unlisted: tc.no} {
			for _, value := range values {
				_, listing, err := s.Explain(rules.Attributes{tc.name: value})
				expect.NoError(t, err)
				expect.Equal(t, tc.pattern+" for "+value, listing, want)
			}
		}
	}
}

func TestValuesThatCouldNeverMatchAreRefused(t *testing.T) {
	for _, tc := range []struct {
		name, want string
		values     []string
	}{
		{"path", "as a list", []string{"/login, /signup", "/login,/signup", "/login /signup", "/login|/signup", "/login; /signup", "/login,", "/login, signup", "/u/:id, /v", "/a/*, /b"}},
		{"path", "[/signin, /signin.*]", []string{"/signin(.:format)", "/signin.:format", "/a(/:id)", "/u/:id(/edit)", "/signin.{format}"}},
		{"path", "regular expression", []string{"/(login|signup)", "/login$", `/u/\d+`, "/api/.*", "/api/.+", "/v[0-9]/a", "/u/(.*)"}},
		{"path", "{name}", []string{"/u/<id>", "/u/<int:id>", "/u/[id]", "/files/*path", "/**/a", "/a**"}},
		{"path", "space", []string{"/login ", "/login\n"}},
		{"method", "as a list", []string{"POST.", "POST;", "GET/POST", "GET+POST", "!GET", "'POST'", "POST\n"}},
		{"method", "did you mean", []string{"PSOT", "delet", "OPTION", "GETT"}},
		{"method", "leave method out", []string{"ANY", "all"}},
		{"host", "only a name", []string{"https://shop.example", "shop.example/", ".shop.example", "a.example;b.example"}},
		{"user", `\*`, []string{"*"}},
		{"header:User-Agent", "regular expression", []string{".*BadBot.*", "^BadBot$", "^BadBot.*", "(?i)badbot", "~*badbot"}},
		{"header:User-Agent", "curly quotes", []string{"“*BadBot*”", "‘BadBot’"}},
		{"header:User-Agent", "space", []string{"BadBot ", " BadBot"}},
	} {
		for _, value := range tc.values {
			refused(t, fmt.Sprintf("rules: [{name: r, limit: 1/s, match: {%q: %q}}]", tc.name, value), tc.want)
			_, err := rules.New(localLimiter(t), &rules.Config{Deny: []rules.Match{{tc.name: {value}}}})
			if err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("%s %q in Go: got %v, want %q", tc.name, value, err, tc.want)
			}
		}
	}
	for _, match := range []string{"plan: pro, gold", "plan: pro,gold", "header:User-Agent: BadBot, EvilBot", "query:format: csv, xlsx", "{method: GET, POST}"} {
		refused(t, "rules: []\ndeny:\n  - "+match, "as a list")
	}
}

func TestOddValuesThatMatchStillLoad(t *testing.T) {
	for match, req := range map[string]rules.Attributes{
		"path: /my file":                        {"path": "/my%20file"},
		"path: /Products(1)/$value":             {"path": "/Products(1)/$value"},
		"path: /map/1,2":                        {"path": "/map/1,2"},
		"path: /a;b":                            {"path": "/a;b"},
		"path: /u/%5Bid%5D/%2A":                 {"path": "/u/[id]/*"},
		"path: /u/:id(.:format)":                {"path": "/u/7.json"},
		`path: /u/:id(\d+)`:                     {"path": "/u/7"},
		"method: [PURGE, M-SEARCH, tools/call]": {"method": "m-search"},
		"host: '[::1]:80'":                      {"host": "[::1]"},
		"query:fields: a,b":                     {"query:fields": "a,b"},
		"header:Accept-Encoding: gzip, br":      {"header:accept-encoding": "gzip, br"},
		"header:User-Agent: A (B, like C)":      {"header:user-agent": "A (B, like C)"},
	} {
		_, listing, err := load(t, localLimiter(t), "rules: []\ndeny:\n  - "+match).Explain(req)
		expect.NoError(t, err)
		expect.Equal(t, match, listing, rules.DenyListed)
	}
}

func TestFold(t *testing.T) {
	s := load(t, localLimiter(t), `rules:
  - {name: exact, by: "query:email", limit: 9/h}
  - name: folded
    match: {query:action: Reset}
    by: ["query:email", path]
    fold: true
    missing: skip
    limit: 2/h
    overrides: [{match: {query:email: "*@Spam.example"}, limit: 1/h}]
  - {name: names, kind: distinct, of: "query:email", fold: true, limit: 9/h}`)
	explain := func(email string) []rules.Hit {
		hits, _, err := s.Explain(rules.Attributes{"query:email": email, "query:action": " RESET", "path": "/Reset;x"})
		expect.NoError(t, err)
		return hits
	}
	for _, email := range []string{"kim s@example.com", "Kim S@example.com", " kim s@example.com", "KIM \t ſ@EXAMPLE.COM\u00a0\n"} {
		hits := explain(email)
		expect.Equal(t, "the exact key", hits[0].Key, email)
		expect.Equal(t, "the folded key", hits[1].Key, "kim s@example.com|/reset")
		expect.Equal(t, "the folded value", hits[2].Value, "kim s@example.com")
	}
	expect.Equal(t, "the override", explain("a@SPAM.example ")[1].Rule.Limit().Burst(), 1)
	expect.Equal(t, "rules for a blank value", len(explain("  ")), 2)
}

func TestAnIPv4ClientInsideIPv6IsKeyedByItsIPv4Address(t *testing.T) {
	s, err := rules.New(localLimiter(t), &rules.Config{Rules: []rules.Rule{{Name: "r", By: []string{"ip"}, Limit: allot.Unlimited()}}})
	expect.NoError(t, err)
	for _, ip := range []string{
		"64:ff9b::192.0.2.33", "[64:FF9B::c000:221]:443", "64:ff9b:1:abc::192.0.2.33",
		"64:ff9b:1:c000:2:2100::", "64:ff9b:1:3c0:0:221::", "64:ff9b:1:344:c0:2:2100:0",
		"2002:c000:221:7::1", "2001:0:4136:e378:8000:63bf:3fff:fdde", "::192.0.2.33", "::ffff:0:192.0.2.33",
	} {
		expect.Equal(t, ip, meets(s, "ip="+ip), "r:192.0.2.33")
	}
	for ip, key := range map[string]string{
		"::1": "::/64", "2001:db8::192.0.2.33": "2001:db8::/64", "2001:db8::5efe:192.0.2.33": "2001:db8::/64",
		"2001:db8:a::5:50001": "2001:db8:a::/64", "2001:db8:a:0:0:0:0:5:443": "2001:db8:a::/64",
	} {
		expect.Equal(t, ip, meets(s, "ip="+ip), "r:"+key)
	}
}
