package main

import (
	"strings"
	"testing"

	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/redistest"
)

const loginRules = `
rules:
  - {name: global, limit: 1000/s}
  - {name: login, match: {path: /login}, by: [ip], limit: 2/hour}
deny: [{ip: 198.51.100.0/24}]
`

func TestRulesCheck(t *testing.T) {
	good, bad := writeFile(t, loginRules), writeFile(t, "rules:\n  - name: a\n    limit: fast\n    brust: 5\n")
	stdout, _ := start(t, "rules check", good).end(0)
	mustContain(t, stdout, "ok; rules: 2")
	_, stderr := start(t, "rules check", good, bad).end(exitError)
	mustContain(t, stderr, bad+`:3: rule "a": limit`, bad+`:4: rule "a": unknown field "brust"`)
	if lines := strings.Count(stderr, "\n"); lines != 2 {
		t.Errorf("got %d lines, want one for each error", lines)
	}
}

func TestRulesExplain(t *testing.T) {
	path := writeFile(t, loginRules)
	stdout, _ := start(t, "rules explain", path, "IP=[2001:db8::1]:80", "path=//login").end(0)
	mustContain(t, stdout, "global", `"2001:db8::/64"`, "TokenBucket 2 per 1h")
	stdout, _ = start(t, "rules explain --json", path, "ip=198.51.100.9").end(0)
	mustContain(t, stdout, `{"list":"deny","rules":[]}`)
	_, stderr := start(t, "rules explain", path, "ip").end(exitError)
	mustContain(t, stderr, "NAME=VALUE")
}

func TestRulesExplainMasksCredentials(t *testing.T) {
	for _, use := range []string{"by", "tenant", "kind: distinct, of"} {
		path := writeFile(t, "rules: [{name: a, "+use+": 'header:X-Api-Key', limit: 1/s}]")
		stdout, _ := start(t, "rules explain", path, "header:X-Api-Key=hunter2").end(0)
		mustContain(t, stdout, summary.Mask("hunter2"))
	}
}

func TestRulesPush(t *testing.T) {
	m := redistest.Mini(t)
	start(t, "rules push --wait 0 --prefix shop --redis "+m.Addr(), writeFile(t, loginRules)).end(0)
	start(t, "rules push --wait 0 --prefix shop --redis "+m.Addr(), writeFile(t, "rules:")).end(exitError)
	if got := m.HGet("shop:1:_:rules", "text"); got != loginRules {
		t.Errorf("Redis has %q", got)
	}
}

func TestCheckAndPushNameUnknownAttributes(t *testing.T) {
	path := writeFile(t, `rules:
  - {name: a, match: {paht: /login, method: POST}, by: [client_ip, header:X-Key], limit: 1/s}
  - {name: b, cost: header:Content-Length, limit: 9/s}`)
	for _, command := range []string{"rules check", "rules push --wait 0 --redis " + redistest.Mini(t).Addr()} {
		_, stderr := start(t, command, path).end(0)
		mustContain(t, stderr, "unknown attributes: client_ip, paht;", "header:content-length")
		if _, stderr := start(t, command, writeFile(t, loginRules)).end(0); stderr != "" {
			t.Errorf("%s of a file with only known attributes printed %q", command, stderr)
		}
	}
}
