package main

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/rules"
)

const operatedRules = `
rules:
  - name: api
    match: {path: /api}
    by: user
    kind: sliding-window
    limit: 5/hour
    overrides: [{match: {plan: daily}, limit: 3/day}, {match: {plan: trial}, limit: 2/hour}, {match: {plan: free}, limit: unlimited}]
  - {name: login, match: {path: /login}, by: ip, limit: 100/hour}
  - {name: pair, match: {path: /pair}, by: [ip, method], limit: 100/hour}
  - {name: trial, match: {path: /trial}, by: user, limit: 1/hour, shadow: true}
  - {name: masked, match: {path: /masked}, by: header:Authorization, limit: 100/hour}
  - {name: hashed, match: {path: /hashed}, by: header:Authorization, hash: true, limit: 100/hour}
`

// operated is a node with operatedRules, on a Redis of its own.
type operated struct {
	t    *testing.T
	addr string
	set  *rules.Set
}

func startOperated(t *testing.T) *operated {
	t.Parallel()
	addr := redistest.Start(t).Addr
	client := clientFor(t, addr)
	lim, err := allot.New(client, allot.WithTimeout(10*time.Second), allot.WithLogger(slog.New(slog.DiscardHandler)))
	expect.NoError(t, err)
	t.Cleanup(func() { _ = lim.Close() })
	c, err := rules.Parse("rules.yaml", []byte(operatedRules))
	expect.NoError(t, err)
	set, err := rules.New(lim, c, rules.WithLogger(slog.New(slog.DiscardHandler)))
	expect.NoError(t, err)
	redistest.Await(t, "the limits to be published", func() bool { return client.HExists(t.Context(), "allot:1:_:limits", "hashed").Val() })
	return &operated{t, addr, set}
}

func (o *operated) run(line string, args ...string) *session {
	return start(o.t, line+" --redis "+o.addr, args...)
}

// await makes a request until it gets the wanted answer.
func (o *operated) await(allowed bool, request rules.Attributes) {
	o.t.Helper()
	redistest.Await(o.t, "the answer to change", func() bool {
		result, err := o.set.Allow(o.t.Context(), request)
		return err == nil && result.Allowed == allowed && (allowed || result.Reason == allot.Blocked || request["plan"] != "")
	})
}

func TestInspectAndResetFindAnOverride(t *testing.T) {
	o := startOperated(t)
	for plan, capacity := range map[string]int64{"daily": 3, "trial": 2} {
		request := rules.Attributes{"path": "/api", "user": plan, "plan": plan}
		o.await(false, request)
		if s := o.run("inspect api --json", plan).state(); s.Allowed || s.Capacity != capacity {
			t.Errorf("got %+v; want a denial under the plan %s", s, plan)
		}
		o.run("reset api", plan).end(0)
		_, why := o.run("reset api", plan).end(exitError)
		mustContain(t, why, "nothing to reset", "no usage")
		o.await(true, request)
	}
}

func TestInspectAndResetFindAPlanOfAnotherKind(t *testing.T) {
	t.Parallel()
	addr := redistest.Mini(t).Addr()
	client := clientFor(t, addr)
	plan := runNode(t, client, map[string]allot.Limit{"api": allot.Unlimited()})["api"].With(allot.SlidingWindow(1, time.Hour))
	_, _ = plan.Allow(t.Context(), "k")
	redistest.Await(t, "the plan to be published", func() bool { return client.Exists(t.Context(), "allot:1:_:plans:api").Val() == 1 })
	expect.Equal(t, "allowed", start(t, "inspect api k --json --redis "+addr).state().Allowed, false)
	start(t, "reset api k --redis "+addr).end(0)
	expect.Equal(t, "reason", start(t, "block api 2001:db8::1 --for 1h --json --redis "+addr).state().Reason, "blocked")
	redistest.Await(t, "the reset and the block to hold", func() bool {
		reset, _ := plan.Peek(t.Context(), "k")
		blocked, _ := plan.Peek(t.Context(), "2001:db8::/56")
		return reset.Allowed && blocked.Reason == allot.Blocked
	})
	expect.Equal(t, "a neighbour allowed", start(t, "inspect api 2001:db8:0:1::1 --json --redis "+addr).state().Allowed, true)
	start(t, "reset api 2001:db8::1 --redis "+addr).end(0)
}

func TestABlockRefusesItsClientUntilItIsReset(t *testing.T) {
	o := startOperated(t)
	const secret = "Bearer-hunter2"
	for _, c := range []struct {
		rule, key, listed string
		request           rules.Attributes
	}{
		{"login", "198.51.100.0/24", "198.51.100.0/24", rules.Attributes{"ip": "198.51.100.7"}},
		{"login", "2001:db8:a::/48", "2001:db8:a::/48", rules.Attributes{"ip": "2001:db8:a:5::1"}},
		{"login", "2001:db8::1", "2001:db8::/64", rules.Attributes{"ip": "2001:db8::2"}},
		{"pair", "2001:db8::1|get", "2001:db8::/64|GET", rules.Attributes{"ip": "2001:db8::2", "method": "GET"}},
		{"api", "kim\x1b[2J", "kim\x1b[2J", rules.Attributes{"user": "kim\x1b[2J", "plan": "free"}},
		{"masked", secret, summary.Mask(secret), rules.Attributes{"header:authorization": secret}},
		{"hashed", secret, summary.Mask(secret), rules.Attributes{"header:authorization": secret}},
	} {
		c.request["path"] = "/" + c.rule
		blocked, _ := o.run("block --for 1h", c.rule, c.key).end(0)
		o.await(false, c.request)
		table, _ := o.run("blocks").end(0)
		if shown := blocked + table; strings.Contains(shown, secret) || strings.Contains(shown, "\x1b") || !strings.Contains(table, c.rule) {
			t.Errorf("printed %q", shown)
		}
		var list blockList
		text, _ := o.run("blocks --json --rule " + c.rule).end(0)
		expect.NoError(t, json.Unmarshal([]byte(text), &list))
		if len(list.Blocks) != 1 || list.Blocks[0].Key != c.listed || time.Until(list.Blocks[0].Until).Round(time.Minute) != time.Hour {
			t.Fatalf("listed %s, want %q for an hour", text, c.listed)
		}
		o.run("reset", c.rule, c.listed).end(0)
		o.await(true, c.request)
	}
}

func TestAKeyIsFoundByItsMask(t *testing.T) {
	o := startOperated(t)
	const secret = "Bearer hunter2:*"
	request := rules.Attributes{"path": "/masked", "header:authorization": secret}
	o.await(true, request)
	state := o.run("inspect masked --json", summary.Mask(secret)).state()
	if state.Remaining != 99 || state.Key != summary.Mask(secret) {
		t.Errorf("got %+v; want the mask, with one request used", state)
	}
	o.run("block masked --for 1h", summary.Mask(secret)).end(0)
	o.await(false, request)
}

func TestAMaskIsTheKeyOfAProgramThatMasksItsOwn(t *testing.T) {
	t.Parallel()
	addr, key := redistest.Mini(t).Addr(), allot.Mask("hunter2")
	api := runNode(t, clientFor(t, addr), map[string]allot.Limit{"api": allot.TokenBucket(5, time.Hour)})["api"]
	start(t, "block api --for 1h --redis "+addr, key).end(0)
	redistest.Await(t, "the block to hold", func() bool {
		d, _ := api.Peek(t.Context(), key)
		return d.Reason == allot.Blocked
	})
}

// reload gives the node other rules, and waits until it has published those of the rule "masked".
func (o *operated) reload(text string) {
	o.t.Helper()
	c, err := rules.Parse("rules.yaml", []byte(text))
	expect.NoError(o.t, err)
	client := clientFor(o.t, o.addr)
	plans := func() int64 { return client.ZCard(o.t.Context(), "allot:1:_:plans:masked").Val() }
	before := plans()
	expect.NoError(o.t, o.set.Load(c))
	redistest.Await(o.t, "the change to be published", func() bool { return plans() > before })
}

func TestABlockedKeyStaysMaskedAfterItsRuleHasChanged(t *testing.T) {
	o := startOperated(t)
	o.run("block masked hunter2 --for 1h").end(0)
	o.reload("rules: []")
	removed, _ := o.run("inspect masked hunter2").end(0)

	o.reload("rules: [{name: masked, by: ip, limit: 100/hour}]")
	client := clientFor(t, o.addr)
	redistest.Await(t, "the keys to be open", func() bool {
		return !strings.Contains(client.HGet(t.Context(), "allot:1:_:limits", "masked").Val(), string(summary.Masked))
	})
	o.run("block masked 192.0.2.7 --for 1h").end(0)
	table, _ := o.run("blocks").end(0)
	mustContain(t, table, summary.Mask("hunter2"), "192.0.2.7")
	lifted, _ := o.run("reset masked", summary.Mask("hunter2")).end(0)
	if shown := removed + table + lifted; strings.Contains(shown, "hunter2") {
		t.Errorf("the secret shows in:\n%s", shown)
	}
}

func TestAnAddressInABlockedNetworkSaysSo(t *testing.T) {
	o := startOperated(t)
	o.run("block login 198.51.100.0/24 --for 1h").end(0)
	expect.Equal(t, "the network", o.run("inspect login 198.51.100.7 --json").state().BlockedNetwork, "198.51.100.0/24")
	for _, inside := range []string{"198.51.100.7", "198.51.100.0/25"} {
		_, why := o.run("reset login", inside).end(exitError)
		mustContain(t, why, "stays blocked with the network 198.51.100.0/24")
	}
	expect.Equal(t, "the network behind a longer block", o.run("block login 198.51.100.7 --for 2h --json").state().BlockedNetwork, "")
}

func TestABlockThatWouldRefuseNobodyIsAnError(t *testing.T) {
	o := startOperated(t)
	allowing := writeFile(t, "allow: [{ip: 10.0.0.0/8}]"+operatedRules)
	stale := writeFile(t, `rules:
  - {name: trial, by: user, limit: 1/hour}
  - {name: login, by: ip, hash: true, limit: 100/hour}
  - {name: pair, by: ip, limit: 100/hour}`)
	for line, want := range map[string]string{
		"login kim":                          "not an address",
		"login 198.51.100.0/33":              "not an address",
		"login 64:ff9b::/96":                 "IPv4 addresses",
		"login 10.0.0.1 --rules " + allowing: "allow list",
		"api 198.51.100.0/24":                "keyed by user",
		"pair 198.51.100.0/24|GET":           "ip alone",
		"pair 198.51.100.7":                  "ip|method",
		"trial kim --rules " + stale:         "shadow",
		"login 192.0.2.7 --rules " + stale:   "leave out --rules",
		"pair 192.0.2.7 --rules " + stale:    "leave out --rules",
		"#deny 192.0.2.7":                    "allot rules push",
		"trial kim":                          "shadow",
		"masked " + summary.Mask("other"):    "give the key itself",
	} {
		_, why := o.run("block --for 1h " + line).end(exitError)
		mustContain(t, why, want)
	}
	o.reload("rules: []")
	_, why := o.run("block masked kim --for 1h").end(exitError)
	mustContain(t, why, "no longer")
	table, _ := o.run("blocks").end(0)
	mustContain(t, table, "Nothing is blocked")
	_, note := o.run("blocks --prefix alot").end(0)
	mustContain(t, note, `no node runs with the prefix "alot"`)
}

func TestABlockUnderARuleThatADeployHasDroppedIsAnError(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr
	client := clientFor(t, addr)
	deploy := func(rule string) *allot.Limiter {
		lim := runNode(t, client, map[string]allot.Limit{rule: allot.TokenBucket(9, time.Hour)})[rule].Limiter()
		redistest.Await(t, "the limit to be published", func() bool { return client.HExists(t.Context(), "allot:1:_:limits", rule).Val() })
		return lim
	}
	old := deploy("old")
	deploy("new")
	start(t, "block old kim --for 1h --redis "+addr).end(0)
	expect.NoError(t, old.Close())
	_, why := start(t, "block old ann --for 1h --redis "+addr).end(exitError)
	mustContain(t, why, `no running node has rule "old"`)
	start(t, "block old ann --for 1h --limit 9/hour --redis "+addr).end(0)
}

func TestAnErrorKeepsItsHintAndHidesThePassword(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"blocks --redis redis://:hunter2#@127.0.0.1:x":            "want redis://[user:password@]host:port[/db]",
		"rules check redis://kim:hunter2@host":                    "redis://***@host",
		"rules check redis+sentinel://host?password=hunter2&db=1": "password=***&db=1",
	} {
		if _, why := start(t, line).end(exitError); !strings.Contains(why, want) || strings.Contains(why, "hunter2") {
			t.Errorf("%q printed %q; want %q and no password", line, why, want)
		}
	}
}
