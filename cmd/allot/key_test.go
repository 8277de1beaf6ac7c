package main

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/internal/testing/redistest"
)

// runNode starts a node with these rules, and returns them once it has published them.
func runNode(t *testing.T, client redis.UniversalClient, limits map[string]allot.Limit) map[string]*allot.Rule {
	t.Helper()
	lim, err := allot.New(client, allot.WithTimeout(10*time.Second), allot.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = lim.Close() })
	rules := map[string]*allot.Rule{}
	for name, limit := range limits {
		if rules[name], err = lim.Rule(name, limit); err != nil {
			t.Fatal(err)
		}
	}
	redistest.Await(t, "the limits to be published", func() bool {
		return len(client.HGetAll(t.Context(), "allot:1:_:limits").Val()) == len(limits)
	})
	return rules
}

func clientFor(t *testing.T, url string) redis.UniversalClient {
	t.Helper()
	client, err := target.Client(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *session) state() (state keyState) {
	s.t.Helper()
	stdout, _ := s.end(0)
	if err := json.Unmarshal([]byte(stdout), &state); err != nil {
		s.t.Fatalf("%v in %s", err, stdout)
	}
	return state
}

func TestEveryKindIsFoundByItsPublishedLimit(t *testing.T) {
	t.Parallel()
	const week = 7 * 24 * time.Hour
	tokyo, _ := time.LoadLocation("Asia/Tokyo")
	addr := redistest.Mini(t).Addr()
	rules := runNode(t, clientFor(t, addr), map[string]allot.Limit{
		"bucket": allot.TokenBucket(1, time.Hour).WithBurst(5), "leaky": allot.LeakyBucket(1, time.Hour), "cooldown": allot.Cooldown(time.Hour),
		"fixed": allot.FixedWindow(5, week), "sliding": allot.SlidingWindow(5, week), "calendar": allot.Calendar(5, allot.Month, tokyo),
		"anchored": allot.Calendar(5, allot.Week, tokyo).From(time.Now().Add(time.Hour)),
		"quota":    allot.Quota(5, time.Now().Add(week)), "slots": allot.Concurrency(5),
		"distinct": allot.Distinct(5, week), "approximate": allot.Distinct(5, week).Approximate(),
	})
	for name, rule := range rules {
		switch rule.Limit().Kind() {
		case allot.KindDistinct:
			_, _ = rule.AllowValue(t.Context(), "k", "v")
		case allot.KindConcurrency:
			_, _, _ = rule.Acquire(t.Context(), "k")
		default:
			_, _ = rule.Allow(t.Context(), "k")
		}
		if s := start(t, "inspect --json --redis "+addr, name, "k").state(); s.Remaining != s.Capacity-1 || s.Limit != describe(rule.Limit()) {
			t.Errorf("%s: got %+v; want one taken of %v", name, s, rule.Limit())
		}
	}
}

func TestAKeyWithItsOwnBillingDayIsFound(t *testing.T) {
	t.Parallel()
	addr, plan, anchor := redistest.Mini(t).Addr(), allot.Calendar(5, allot.Month, time.UTC), time.Now().Add(time.Hour)
	rules := runNode(t, clientFor(t, addr), map[string]allot.Limit{"api": plan, "bucket": allot.TokenBucket(1, time.Hour)})
	_, _ = rules["api"].With(plan.From(anchor)).AllowN(t.Context(), "k", 3)

	flags := " --json --redis " + addr + " --from " + anchor.Format(time.RFC3339)
	if s := start(t, "inspect api k"+flags).state(); s.Remaining != 2 || *s.ResetAfter > 3600 {
		t.Errorf("got %+v; want 2 left for up to an hour", s)
	}
	redistest.Await(t, "a key that is over half used to be found without --from", func() bool {
		return start(t, "inspect api k --json --redis "+addr).state().Remaining == 2
	})
	_, advice := start(t, "reset api other --redis "+addr).end(exitError)
	mustContain(t, advice, "give that with --from")
	if s := start(t, "reset api k"+flags).state(); s.Remaining != 5 {
		t.Errorf("got %+v; want 5 left", s)
	}
	_, problem := start(t, "inspect bucket k"+flags).end(1)
	mustContain(t, problem, "--from applies only to a calendar")
}

func TestKeysAreFormedAsRulesFormThem(t *testing.T) {
	t.Parallel()
	flags := " --json --redis " + redistest.Mini(t).Addr()
	file := " --rules " + writeFile(t, `
ipv6-prefix: 56
rules:
  - {name: login, match: {path: /login}, by: [ip], limit: 2/hour}
  - {name: api, by: [user, method], limit: 5/hour, overrides: [{match: {plan: pro}, limit: 50/hour}]}
`)
	if s := start(t, "block login 2001:db8::1 --for 1d"+flags+file).state(); s.Key != "2001:db8::/56" {
		t.Errorf("blocked the key %q", s.Key)
	}
	if s := start(t, "inspect login 2001:db8::/56 --limit 2/hour"+flags).state(); s.Reason != "blocked" || *s.RetryAfter < 86000 {
		t.Errorf("got %+v; want a day's block", s)
	}
	if s := start(t, "inspect api --request user=a|b --request method=get --request plan=pro"+flags+file).state(); s.Key != `a\|b|GET` || s.Capacity != 50 {
		t.Errorf("got the key %q under %s", s.Key, s.Limit)
	}
	stdout, stderr := start(t, "inspect login 2001:db8::1 --limit 2/hour"+flags).end(0)
	mustContain(t, stdout+stderr, `"key":"2001:db8::/56"`, `"reason":"blocked"`, "no node of the fleet")
}

func TestNoAnswerIsMadeUp(t *testing.T) {
	t.Parallel()
	m, file := redistest.Mini(t), writeFile(t, loginRules)
	m.HSet("allot:1:_:limits", "free", `{"kind":"Unlimited"}`, "local", `{"kind":"Calendar","n":5,"per_us":86400000000,"zone":"Local"}`)
	_ = m.Set("allot:1:t:api:damaged", "text")
	refuses := func(line, want string) {
		t.Helper()
		if stdout, stderr := start(t, line, "--redis", "redis://"+m.Addr()).end(exitError); stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q printed %q and %q; want only an error with %q", line, stdout, stderr, want)
		}
	}
	for line, want := range map[string]string{
		"inspect api k":                                 `published a rule named "api"`,
		"inspect local k":                               "time zone",
		"inspect api damaged --limit 5/s":               "damaged",
		"inspect api":                                   "takes RULE and KEY",
		"inspect api k --kind quota":                    "need --limit",
		"inspect api k --kind quota --limit 5":          "--until",
		"block api k":                                   "needs --for",
		"block api k --for 0s":                          "needs --for",
		"block api k --for 15":                          "needs --for",
		"reset api k --rules " + file:                   `no rule named "api"`,
		"reset global k --rules " + file:                "one global key",
		"reset login --request user=al --rules " + file: "add --request ip=VALUE",
	} {
		refuses(line, want)
	}
	_, why := start(t, "reset free k --redis "+m.Addr()).end(exitError)
	mustContain(t, why, "nothing to reset", "unlimited")
	start(t, "reset api damaged --limit 5/s --redis "+m.Addr()).end(0)
	m.SetError("ERR out of order")
	for _, line := range []string{"top", "inspect api k --limit 5/s", "reset api k --limit 5/s", "block api k --limit 5/s --for 1m"} {
		refuses(line, "cannot read Redis")
	}
}

func TestAKeyIsFormedAsItsRuleFormsIt(t *testing.T) {
	path := writeFile(t, "rules: [{name: mail, by: query:email, fold: true, limit: 1/h}, {name: ip, by: ip, limit: 1/h}]")
	command := "inspect --json --rules " + path + " --redis " + redistest.Mini(t).Addr()
	for _, c := range []struct{ rule, typed, want string }{
		{"mail", " Kim@Example.com", "kim@example.com"},
		{"ip", "64:ff9b::192.0.2.1", "192.0.2.1"},
	} {
		if got := start(t, command, c.rule, c.typed).state().Key; got != c.want {
			t.Errorf("%q became the key %q, want %q", c.typed, got, c.want)
		}
	}
}
