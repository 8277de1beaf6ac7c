package remote_test

import (
	"net"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func TestDamagedKeyIsOneKeyAndCanBeReset(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for _, c := range []struct {
			name    string
			kind    local.Kind
			members bool
			damage  []any
		}{
			{"wrong type", local.TokenBucket, false, []any{"set", "x"}},
			{"bucket", local.TokenBucket, false, []any{"hset", "u", "1 x"}},
			{"counter", local.FixedWindow, false, []any{"hset", "u", "1 2 3"}},
			{"log", local.SlidingWindow, false, []any{"hset", "u", "1 2 3 x"}},
			{"log entries", local.SlidingWindow, false, []any{"hset", "u", "1 2 3 4 :"}},
			{"block", local.Cooldown, false, []any{"hset", "b", "soon"}},
			{"escrow", local.TokenBucket, false, []any{"hset", "e", "1"}},
			{"holder", local.TokenBucket, false, []any{"hset", "e", "1 1 1 1 1", "l:a", "x"}},
			{"members", local.Distinct, true, []any{"set", "x"}},
			{"sketch", local.ApproxDistinct, true, []any{"hset", "x", "y"}},
		} {
			t.Run(c.name, func(t *testing.T) {
				l := limit(c.kind, 1, local.Century)
				key := space.Key("r", l, c.name)
				damaged := key
				if c.members {
					expect.NoError(t, exec(t, store, key, take(l, 1)).Err)
					damaged = remote.MembersKey(key)
					expect.NoError(t, client.Del(t.Context(), damaged).Err())
				}
				expect.NoError(t, client.Do(t.Context(), append([]any{c.damage[0], damaged}, c.damage[1:]...)...).Err())

				if err := exec(t, store, key, take(l, 1)).Err; !remote.OneKey(err) {
					t.Errorf("not taken for the fault of one key: %v", err)
				}
				wantLeft(t, exec(t, store, key, &local.Request{Op: local.Reset, Limit: l}), 1)
				wantLeft(t, exec(t, store, key, take(l, 1)), 0)
			})
		}
	})
}

// wantAway checks that requests, heartbeats and Check all blame the server.
func wantAway(t *testing.T, client *redis.Client) {
	t.Helper()
	store := remote.NewStore(client, space)
	_, beat := store.Beat(t.Context(), remote.Server{}, remote.Pulse{Node: "node"})
	request := exec(t, store, "key", take(bucket(5, hour, 5), 1)).Err
	for call, err := range map[string]error{"request": request, "heartbeat": beat, "check": store.Check(t.Context())} {
		if err == nil || remote.OneKey(err) {
			t.Errorf("the %s does not blame the server: %v", call, err)
		}
	}
}

func TestServerFaultsAreNotOneKey(t *testing.T) {
	// The replica's primary is a listener that never speaks.
	primary, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer primary.Close()
	host, port, err := net.SplitHostPort(primary.Addr().String())
	expect.NoError(t, err)

	for name, command := range map[string][]any{
		"read-only":         {"replicaof", host, port},
		"out of memory":     {"config", "set", "maxmemory", "1"},
		"no scripts":        {"acl", "setuser", "default", "-@scripting"},
		"no TIME":           {"acl", "setuser", "default", "-time"},
		"no writes":         {"acl", "setuser", "default", "-hset", "-zadd"},
		"no keys":           {"acl", "setuser", "default", "resetkeys", "~other:*"},
		"password required": {"config", "set", "requirepass", "secret"},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			expect.NoError(t, server.Client(t).Do(t.Context(), command...).Err())
			wantAway(t, server.Client(t))
		})
	}
	t.Run("a command is missing", func(t *testing.T) {
		wantAway(t, redistest.Start(t, "--rename-command", "TIME", "").Client(t))
	})
	t.Run("wrong password", func(t *testing.T) {
		client := redis.NewClient(&redis.Options{Addr: redistest.Start(t, "--requirepass", "secret").Addr, Password: "guess"})
		defer client.Close()
		wantAway(t, client)
	})
}

// These states are slow or awkward to bring about, so miniredis recites them.
func TestPassingStatesAreNotOneKey(t *testing.T) {
	for _, text := range []string{
		"LOADING Redis is loading the dataset in memory",
		"BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
		"CLUSTERDOWN The cluster is down",
		"NOREPLICAS Not enough good replicas to write. script: 0, on @user_script:9.",
		"ERR Script attempted to execute a write command while the cluster is down script: 0, on @user_script:9.",
	} {
		server := redistest.Mini(t)
		client := connect(t, server.Addr())
		expect.NoError(t, client.Ping(t.Context()).Err())
		server.SetError(text)
		wantAway(t, client)
	}
}
