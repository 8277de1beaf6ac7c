package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

func TestAllAreChargedOrNone(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		s := load(t, b.Node().Limiter, `rules:
  - {name: group, limit: 10/day}
  - {name: route, match: {path: /a}, limit: 3/day}`)
		expect.Equal(t, "passed on the route", passes(t, s, 5, "path=/a"), 3)
		expect.Equal(t, "the rule that denies", allow(t, s, "path=/a").Rule.Name(), "route")
		expect.Equal(t, "passed elsewhere", passes(t, s, 20, "path=/b"), 7)
	})
}

func TestOverridesShareTheCounters(t *testing.T) {
	s := load(t, localLimiter(t), `rules:
  - name: api
    by: user
    limit: 4/day
    cost: 2
    overrides:
      - {match: {user: root}, limit: unlimited}
      - {match: {plan: pro}, limit: 10/day}
      - {match: {plan: closed}, limit: 0}`)
	expect.Equal(t, "free", passes(t, s, 20, "user=ann"), 2)
	expect.Equal(t, "after an upgrade", passes(t, s, 20, "user=ann plan=pro"), 3)
	expect.Equal(t, "the first that matches", passes(t, s, 20, "user=root plan=pro"), 20)
	expect.Equal(t, "zero", passes(t, s, 20, "user=bob plan=closed"), 0)
}

func TestValuesAndSlots(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		s := load(t, b.Node().Limiter, `rules:
  - {name: jobs, kind: concurrency, limit: 1}
  - {name: users, kind: distinct, of: user, limit: 2/day}
  - {name: rate, limit: 3/day}`)
		first := allow(t, s, "user=ann")
		expect.Equal(t, "while one is running", allow(t, s, "user=bob").Rule.Name(), "jobs")
		first.Done()
		first.Done()
		allow(t, s, "user=cat").Done()
		expect.Equal(t, "a third user", allow(t, s, "user=bob").Rule.Name(), "users")
		allow(t, s, "user=ann").Done()
		expect.Equal(t, "Done gives no tokens back", allow(t, s, "user=ann").Reason, allot.Exhausted)
	})
}

func TestLists(t *testing.T) {
	s := load(t, localLimiter(t), "{rules: [{name: r, limit: 0}], allow: {user: ann}, deny: {user: bob}}")
	expect.Equal(t, "allowed", allow(t, s, "user=ann").Allowed, true)
	r := allow(t, s, "user=bob")
	expect.Equal(t, "denied", !r.Allowed && r.Listing == rules.DenyListed && r.RetryAfter == allot.Never, true)
}

func TestShadow(t *testing.T) {
	var log testbed.Journal
	s, err := rules.New(localLimiter(t), parse(t, `rules:
  - {name: real, limit: 5/day}
  - {name: trial, limit: 2/day, shadow: true}
  - {name: costly, limit: 2/day, cost: n, shadow: true}`), rules.WithLogger(log.Logger()))
	expect.NoError(t, err)
	for i := range 6 {
		r := allow(t, s, "")
		expect.Equal(t, "allowed", r.Allowed, i < 5)
		expect.Equal(t, "shadowed", len(r.Shadowed) == 1, i >= 2 && i < 5)
		expect.Equal(t, "rule", r.Rule.Name(), "real")
	}
	expect.Equal(t, "log lines", strings.Count(log.Drain(), "rule=trial"), 1)
}

func TestBansLengthen(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		var sets []*rules.Set
		for _, node := range b.Fleet(2) {
			sets = append(sets, load(t, node.Limiter, "rules: [{name: r, by: ip, limit: 2/s, ban: {after: 3/min, for: [5s, 20s], forget: 1m}}]"))
		}
		offend := func(want time.Duration) {
			t.Helper()
			for i := range 4 {
				expect.Equal(t, "allowed", allow(t, sets[i%len(sets)], "ip=192.0.2.1").Allowed, i < 2)
			}
			r := allow(t, sets[0], "ip=192.0.2.1")
			expect.Equal(t, "reason", r.Reason, allot.Blocked)
			expect.Equal(t, "ban", r.RetryAfter, want)
			expect.Equal(t, "another key", passes(t, sets[0], 1, "ip=192.0.2.2"), 1)
			time.Sleep(want - time.Second)
			expect.Equal(t, "passed near its end", passes(t, sets[len(sets)-1], 10, "ip=192.0.2.1"), 0)
			time.Sleep(time.Second)
		}
		offend(5 * time.Second)
		offend(20 * time.Second)
		offend(20 * time.Second)
		time.Sleep(time.Minute)
		offend(5 * time.Second)
	})
}

func TestOneBurstEarnsOneBan(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		const text = "rules: [{name: r, by: ip, limit: 2/h, ban: {after: 3/min, for: [1m, 1d]}}]"
		sets := []*rules.Set{load(t, b.Node().Limiter, text), load(t, b.Node().Limiter, text)}
		for i := range 30 {
			time.Sleep(time.Millisecond)
			allow(t, sets[i%2], "ip=192.0.2.1")
		}
		time.Sleep(61 * time.Second)
		expect.Equal(t, "reason", allow(t, sets[0], "ip=192.0.2.1").Reason, allot.Exhausted)
	})
}

func TestLoadKeepsUsage(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		node.MustRule("taken", allot.Unlimited())
		s := load(t, node.Limiter, "rules: [{name: r, limit: 5/h}]")
		for _, step := range []struct {
			rules string
			pass  int
		}{
			{"[{name: r, limit: 5/h}]", 5}, {"[{name: r, limit: 5/h}]", 0}, {"[{name: r, limit: 8/h, lease: no}]", 3},
			{"[]", 20}, {"[{name: r, limit: 8/h}]", 0}, {"[{name: r, kind: sliding-window, limit: 4/h}]", 4},
		} {
			expect.NoError(t, s.Load(parse(t, "rules: "+step.rules)))
			expect.Equal(t, step.rules, passes(t, s, 20, ""), step.pass)
		}
		for _, bad := range []*rules.Config{nil, {Rules: []rules.Rule{{Name: "r"}}}, parse(t, "rules: [{name: taken, limit: 9/s}]")} {
			expect.Equal(t, "refused", s.Load(bad) != nil, true)
			expect.Equal(t, "passed under the old rules", passes(t, s, 1, ""), 0)
		}
	})
}
