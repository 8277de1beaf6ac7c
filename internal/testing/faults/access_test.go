package faults

import (
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// documentedACL returns the commands that set up the user in docs/failures.md: the
// first for any server, the second for pub/sub, and the third for a Cluster or a Ring.
func documentedACL(t *testing.T) (commands [][]any) {
	t.Helper()
	page, err := os.ReadFile("../../../docs/failures.md")
	expect.NoError(t, err)
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, "ACL SETUSER ") {
			var command []any
			for word := range strings.FieldsSeq(strings.Replace(line, "PASSWORD", password, 1)) {
				command = append(command, word)
			}
			commands = append(commands, command)
		}
	}
	if len(commands) != 3 {
		t.Fatalf("the page has %d ACL lines", len(commands))
	}
	return commands
}

// useEverything makes each kind of call on each kind of limit, and wants no outage, and only
// the given lines in the log.
func useEverything(t *testing.T, n *node, logged ...string) {
	t.Helper()
	expect.NoError(t, n.Ping(ctx))
	limits := map[string]allot.Limit{
		"bucket": allot.TokenBucket(1000, time.Hour), "leaky": allot.LeakyBucket(1000, time.Second),
		"cooldown": allot.Cooldown(ms), "window": allot.FixedWindow(1000, time.Hour),
		"calendar": allot.Calendar(1000, allot.Day, time.UTC), "quota": allot.Quota(1000, future),
		"sliding": allot.SlidingWindow(1000, time.Hour), "distinct": allot.Distinct(3, time.Hour),
		"sketch": allot.Distinct(3, time.Hour).Approximate(), "slots": allot.Concurrency(3),
	}
	for name, limit := range limits {
		r, key := n.rule(name, limit), "}{"+name+"}"
		for range 50 { // enough for a lease
			check := allot.Check{Rule: r, Key: key, N: 1}
			if name == "distinct" || name == "sketch" {
				check.Value = freshKey()
			}
			booked, d, err := n.Reserve(ctx, check)
			if expect.NoError(t, err); d.Source == allot.FromFallback {
				t.Fatalf("%s fell back", name)
			}
			if d.Allowed && d.Remaining%2 == 0 {
				expect.NoError(t, booked.Cancel(ctx))
			}
		}
		expect.NoError(t, r.Block(ctx, key, time.Hour))
		expect.NoError(t, r.Reset(ctx, key))
	}
	expect.NoError(t, n.Close())
	n.log.wantLines(t, logged...)
}

// wantRecall has one node ask for all that is left of a key, while another has leased some of it.
func wantRecall(t *testing.T, nodes []*node) {
	t.Helper()
	api := rules(nodes, "recalled", allot.TokenBucket(10_000, year))
	await(t, "a lease to be recalled", func() bool { // the nodes may yet have to subscribe
		key := freshKey()
		ask(t, 100, key, api[0])
		peeked, err := api[1].Peek(ctx, key)
		expect.NoError(t, err)
		d, err := api[1].AllowN(ctx, key, 9900)
		expect.NoError(t, err)
		return peeked.Remaining < 9900 && d.Allowed
	})
}

// wantLongLease has one node take a long lease, which another's Peek and Block must reach.
func wantLongLease(t *testing.T, nodes []*node) {
	t.Helper()
	api := rules(nodes, "steady", allot.FixedWindow(100_000, year))
	var key string
	lease := func() (spent int64) {
		for source := allot.FromRedis; source != allot.FromMemory; spent++ {
			if spent == 15 { // with 20 in a second it would be busy
				t.Fatal("a steady key is not leased")
			}
			time.Sleep(300 * ms)
			source = testbed.Take(t, api[0], key, 1).Source
		}
		return spent
	}
	await(t, "Peek to know what a long lease has spent", func() bool { // a busy machine may miss the recall's 20 ms
		key = freshKey()
		return 100_000-lease() == testbed.Left(t, api[1], key)
	})
	lease()
	expect.NoError(t, api[1].Block(ctx, key, time.Hour))
	time.Sleep(time.Second)
	expect.Equal(t, "reason", testbed.Take(t, api[0], key, 1).Reason, allot.Blocked)
}

func TestAnACLWithoutPubSubIsLoggedOnce(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	s.Do(documentedACL(t)[0]...)
	n := newNode(t, redis.NewClient(&redis.Options{Addr: s.Addr, Username: "allot", Password: password}))
	useEverything(t, n, "+publish +subscribe &allot:1:*")
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	acl := documentedACL(t)
	t.Run("server", func(t *testing.T) {
		s := redistest.Start(t)
		s.Do(acl[0]...)
		s.Do(acl[1]...)
		connect := func() redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: s.Addr, Username: "allot", Password: password})
		}
		useEverything(t, newNode(t, connect()))
		wantRecall(t, newFleet(t, 2, connect))
		wantLongLease(t, newFleet(t, 2, connect))
	})
	t.Run("ring", func(t *testing.T) {
		slow(t)
		s := redistest.Start(t)
		other := redistest.Start(t)
		for _, command := range acl {
			s.Do(command...)
			other.Do(command...)
		}
		connect := func() redis.UniversalClient {
			return redis.NewRing(&redis.RingOptions{
				Addrs: map[string]string{"a": s.Addr, "b": other.Addr}, Username: "allot", Password: password, HeartbeatFrequency: 10 * ms,
			})
		}
		n := newNode(t, connect())
		time.Sleep(time.Second / 2) // for the Ring to judge its servers
		useEverything(t, n)
		wantRecall(t, newFleet(t, 2, connect))
		wantLongLease(t, newFleet(t, 2, connect))
	})
	t.Run("cluster", func(t *testing.T) {
		slow(t)
		c := redistest.StartCluster(t, calm...)
		for _, s := range c.Primaries {
			for _, command := range acl {
				s.Do(command...)
			}
		}
		connect := func() redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Username: "allot", Password: password})
		}
		useEverything(t, newNode(t, connect()))
		wantRecall(t, newFleet(t, 2, connect))
		wantLongLease(t, newFleet(t, 2, connect))
		api := newNode(t, connect()).rule("api", allot.TokenBucket(5, year))
		key := keyOn(t, c, c.Primaries[0], "t:api")()
		c.Migrate(slotOf(t, c, "t:api", key), c.Primaries[0], c.Primaries[1], func() {
			wantTally(t, "in a slot that is moving", ask(t, 6, key, api), tally{5, 0})
		})
	})
}

func TestPingMissesNoPermission(t *testing.T) {
	t.Parallel()
	s, acl := redistest.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"), documentedACL(t)[0]
	for _, word := range acl {
		command, ok := strings.CutPrefix(word.(string), "+")
		if !ok {
			continue
		}
		s.Do(acl...)
		s.Do("acl", "setuser", "allot", "-"+command)
		s.Do("script", "flush")
		n := newNode(t, redis.NewClient(&redis.Options{Addr: s.Addr, Username: "allot", Password: password}))
		switch err := n.Ping(ctx); {
		case command == "info":
			expect.NoError(t, err) // it cannot see the policy
		case command == "persist":
			expect.ErrorIs(t, err, allot.ErrEvicts) // only a volatile policy needs it
		case !errors.Is(err, allot.ErrUnavailable) || !strings.Contains(strings.ToLower(err.Error()), command):
			t.Errorf("without %s, Ping returns %v", command, err)
		}
		n.Close()
	}
}

func TestPingNamesTheMisconfiguration(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		args   []string
		client redis.Options
		is     error
		named  string
	}{
		{"no password", []string{"--requirepass", password}, redis.Options{}, allot.ErrUnavailable, "NOAUTH"},
		{"wrong password", []string{"--requirepass", "other"}, redis.Options{Password: password}, allot.ErrUnavailable, "WRONGPASS"},
		{"unknown user", nil, redis.Options{Username: "nobody", Password: password}, allot.ErrUnavailable, "WRONGPASS"},
		{ // the server quotes the arguments of a command that it does not know
			"no AUTH command", []string{"--rename-command", "HELLO", "", "--rename-command", "AUTH", ""},
			redis.Options{Password: password}, allot.ErrUnavailable, "unknown command",
		},
		{"no such database", nil, redis.Options{DB: 99}, allot.ErrUnavailable, "DB index"},
		{"other keys", []string{"--user", "default", "on", "nopass", "~other:*", "+@all"}, redis.Options{}, allot.ErrUnavailable, "NOPERM"},
		{"cluster without slots", []string{"--cluster-enabled", "yes"}, redis.Options{}, allot.ErrUnavailable, "CLUSTERDOWN"},
		{"evicts any key", []string{"--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"}, redis.Options{}, allot.ErrEvicts, "allkeys-lru"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.client.Addr = redistest.Start(t, c.args...).Addr
			n := newNode(t, redis.NewClient(&c.client))
			err := n.Ping(ctx)
			if !errors.Is(err, c.is) {
				t.Fatalf("Ping: %v", err)
			}
			if wantNamed(t, err.Error(), c.named); errors.Is(err, allot.ErrEvicts) {
				return
			}
			if err = n.rule("api", allot.Cooldown(year)).Reset(ctx, "key"); !errors.Is(err, allot.ErrUnavailable) {
				t.Fatalf("Reset: %v", err)
			}
			wantNamed(t, err.Error(), c.named)
			await(t, "the log", func() bool { return n.log.count(awayLine) > 0 })
			wantNamed(t, n.log.String(), c.named)
		})
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s, addr, config := redistest.StartTLS(t)
	connect := func(config *tls.Config) *node {
		return newNode(t, redis.NewClient(&redis.Options{Addr: addr, TLSConfig: config}))
	}
	useEverything(t, connect(config))

	err := connect(&tls.Config{}).Ping(ctx)
	if !errors.Is(err, allot.ErrUnavailable) {
		t.Fatalf("Ping with an unknown certificate: %v", err)
	}
	wantNamed(t, err.Error(), "certificate")

	api := connect(config).rule("api", allot.TokenBucket(10, year))
	awaitRedis(t, freshKey, api)
	s.Kill()
	wantTally(t, "with the server down", ask(t, 1, "key", api), tally{1, 1})
	s.Restart()
	awaitRedis(t, freshKey, api)
}
