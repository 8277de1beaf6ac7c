package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

// loggingNode returns a set on real Redis, whose limiter logs to the same journal.
func loggingNode(t *testing.T, server *redistest.Server, text string) (*rules.Set, *testbed.Journal) {
	log := new(testbed.Journal)
	lim, err := allot.New(server.Client(t), allot.WithLogger(log.Logger()), allot.WithTimeout(5*time.Second))
	expect.NoError(t, err)
	t.Cleanup(func() { lim.Close() })
	s, err := rules.New(lim, parse(t, text), rules.WithLogger(log.Logger()))
	expect.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s, log
}

func TestBanAndShadowLinesNameTheKey(t *testing.T) {
	const value = "kim-1234"
	for _, c := range []struct {
		by, hash, logged string
		inRedis          bool
	}{
		{"user", "false", value, true},
		{"header:x-api-key", "false", summary.Mask(value), true}, // where it was before there were masks
		{"user", "true", summary.Mask(value), false},
	} {
		server := redistest.Start(t)
		s, log := loggingNode(t, server, fmt.Sprintf(`rules:
  - {name: trial, by: "%s", hash: %s, limit: 1/h, shadow: true}
  - {name: real, by: "%[1]s", hash: %[2]s, limit: 2/h, ban: {after: 2/h, for: 1h}}`, c.by, c.hash))
		expect.Equal(t, "allowed", passes(t, s, 4, c.by+"="+value), 2)
		redistest.Await(t, "the ban", func() bool { return strings.Contains(log.String(), "is banned") })
		for _, want := range []string{"rule=trial key=" + c.logged, "rule=real key=" + c.logged} {
			expect.Equal(t, want+" in "+log.String(), strings.Contains(log.String(), want), true)
		}
		names := strings.Join(server.Client(t).Keys(ctx, "*").Val(), " ")
		expect.Equal(t, "the key is in "+names, strings.Contains(names, value), c.inRedis)
		expect.Equal(t, "a client that sends the mask passes", allow(t, s, c.by+"="+summary.Mask(value)).Allowed, true)
	}
}

func TestADamagedRecordIsLoggedWithoutItsSecret(t *testing.T) {
	server := redistest.Start(t)
	server.Do("set", "allot:1:t:api:hunter2", "not a record")
	s, log := loggingNode(t, server, `rules: [{name: api, by: "query:access_token", limit: 5/s}]`)
	allow(t, s, "query:access_token=hunter2")
	redistest.Await(t, "the warning", func() bool { return strings.Contains(log.String(), "cannot use a key") })
	if text := log.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "api:"+summary.Mask("hunter2")) {
		t.Errorf("got the log %s", text)
	}
}

func TestAReloadMasksTheKeysThatWereCountedBefore(t *testing.T) {
	lim := localLimiter(t)
	s := load(t, lim, "rules: [{name: api, by: user, limit: 5/s}]")
	passes(t, s, 3, "user=kim")
	expect.Equal(t, "before", lim.HotKeys()[0].Key, "kim")
	expect.NoError(t, s.Load(parse(t, "rules: [{name: api, by: user, hash: true, limit: 5/s}]")))
	expect.Equal(t, "after", lim.HotKeys()[0].Key, summary.Mask("kim"))
}

func TestAReloadDoesNotUnmaskALeasedKey(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		lim := b.Node().Limiter
		s := load(t, lim, `{deny: {ip: 10.0.0.0/8}, rules: [{name: api, by: "header:x-api-key", limit: 100000/s}]}`)
		passes(t, s, 30, "header:x-api-key=hunter2")
		time.Sleep(10 * time.Millisecond)
		passes(t, s, 2, "header:x-api-key=hunter2") // its lease has yet to count these
		for i := range 50_000 {                     // these push it out of the sketch
			allow(t, s, fmt.Sprintf("ip=10.0.%d.%d", i/250, i%250))
		}
		expect.NoError(t, s.Load(parse(t, "rules: [{name: api, by: ip, limit: 100000/s}]")))
		expect.Equal(t, "shown", strings.Contains(fmt.Sprint(lim.HotKeys()), "hunter2"), false)
	})
}

func TestErrorsDoNotQuoteACredential(t *testing.T) {
	for _, value := range []string{`"hunter2 "`, `hunter2,hunter2`, `“hunter2”`, `"^hunter2.*$"`} {
		_, err := rules.Parse("rules.yaml", []byte("rules: []\ndeny:\n  header:X-Api-Key: "+value))
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "rules.yaml:3") {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

func TestDenyListRefusalsAreCounted(t *testing.T) {
	lim := localLimiter(t)
	s := load(t, lim, "{deny: {ip: 2001:db8::/32}, rules: []}")
	passes(t, s, 2, "ip=192.0.2.1")
	expect.Equal(t, "rules before a refusal", len(lim.Stats().Rules), 0)
	passes(t, s, 3, "ip=2001:db8::1")
	r, k := lim.Stats().Rules[0], lim.HotKeys()[0]
	expect.Equal(t, "counted", fmt.Sprint(r.Name, r.Decisions), fmt.Sprint("#deny", []allot.DecisionCount{{Source: allot.FromMemory, Reason: allot.Blocked, Count: 3}}))
	expect.Equal(t, "listed", k.Rule+" "+k.Key, "#deny 2001:db8::/64")
}

func TestSecretKeysCostNoAllocation(t *testing.T) {
	s := load(t, localLimiter(t), `rules:
  - {name: masked, by: "header:authorization", limit: 1000000000/s}
  - {name: hashed, by: user, hash: true, limit: 1000000000/s}`)
	plain := load(t, localLimiter(t), "rules: [{name: a, by: header:from, limit: 1000000000/s}, {name: b, by: user, limit: 1000000000/s}]")
	req := request("header:authorization=hunter2 header:from=kim user=kim")
	allocations := func(s *rules.Set) float64 { return testing.AllocsPerRun(100, func() { _, _ = s.Allow(ctx, req) }) }
	expect.Equal(t, "allocations", allocations(s), allocations(plain))
}
