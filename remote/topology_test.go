package remote_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func TestBeatCountsLiveNodesAndNoticesLostData(t *testing.T) {
	const lose = "the server loses its data"
	eachServer(t, func(t *testing.T, client *redis.Client) {
		last := map[string]local.Micros{}
		for _, c := range []struct {
			node             string
			at               local.Micros
			nodes            int64
			restoring, young local.Micros
			missing          bool
		}{
			{"a", 0, 1, 0, 4 * second, false}, {"b", second, 2, 0, 3 * second, false}, {"b", 3 * second, 2, 0, second, false},
			{"b", 4 * second, 1, 0, 0, false}, // a has been silent too long
			{"a", minute, 1, 0, 0, false},
			{node: lose},
			{"a", minute + second, 1, 4 * second, 4 * second, true},
			{"new", minute + 2*second, 2, 3 * second, 3 * second, false},
			{"a", minute + 5*second, 2, 0, 0, false},
			{"b", 2 * hour, 1, 0, 0, false}, // its last beat would have been forgotten anyway
		} {
			if c.node == lose {
				expect.NoError(t, client.Del(t.Context(), "fleet").Err())
				continue
			}
			got, err := remote.BeatAt(t.Context(), client, "fleet", c.node, last[c.node], epoch+c.at, remote.Member)
			expect.NoError(t, err)
			if want := (remote.Beat{Now: epoch + c.at, Nodes: c.nodes, Restoring: c.restoring, Young: c.young, Missing: c.missing}); !reflect.DeepEqual(got, want) {
				t.Fatalf("%s got %+v, want %+v", c.node, got, want)
			}
			last[c.node] = got.Now
		}
	})
}

func TestLeaveShrinksTheFleet(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		server := store.Servers()[0]
		beat := func(node string, want int64) {
			t.Helper()
			if got, err := store.Beat(t.Context(), server, remote.Pulse{Node: node}); err != nil || got.Nodes != want {
				t.Fatalf("%s got %+v, %v; want %d nodes", node, got, err, want)
			}
		}
		beat("a", 1)
		beat("b", 2)
		_, err := store.Beat(t.Context(), server, remote.Pulse{Node: "a", Role: remote.Outsider})
		expect.NoError(t, err)
		beat("b", 1)
		if late, err := store.Beat(t.Context(), server, remote.Pulse{Node: "a", Last: local.Micros(time.Now().UnixMicro())}); err != nil || late.Nodes != 1 || late.Restoring != 0 {
			t.Errorf("a beat that was overtaken by its node's leaving got %+v, %v", late, err)
		}
	})
}

func TestRingHasAFleetRecordOnEachServer(t *testing.T) {
	a, b := redistest.Mini(t), redistest.Mini(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr(), "b": b.Addr()}})
	defer ring.Close()
	store := remote.NewStore(ring, space)
	expect.NoError(t, store.RefreshTopology(t.Context(), false))
	for _, server := range store.Servers() {
		_, err := store.Beat(t.Context(), server, remote.Pulse{Node: "node"})
		expect.NoError(t, err)
	}
	if len(a.Keys()) != 1 || len(b.Keys()) != 1 {
		t.Fatalf("the servers hold %q and %q", a.Keys(), b.Keys())
	}
	for i := range 20 {
		l := limit(local.Distinct, 5, hour)
		key := space.Key("r", l, fmt.Sprint("{same}", i))
		wantLeft(t, exec(t, store, key, take(l, 1)), 4)
		if onA := store.Locate(key) == a.Addr(); a.Exists(key) != onA {
			t.Errorf("%s is not on %s", key, store.Locate(key))
		}
	}
	if len(a.Keys()) == 1 || len(b.Keys()) == 1 {
		t.Error("braces in the keys put them all on one server")
	}
}

func TestSlotsAreTheServers(t *testing.T) {
	client := redistest.Start(t, "--cluster-enabled", "yes").Client(t)
	for _, key := range []string{"", "123456789", "allot:1:t:api:alice", "a{b}c{d}", "a{}{b}", "}{a", "{{a}}", "\xff\x00\x80"} {
		want, err := client.ClusterKeySlot(t.Context(), key).Result()
		if expect.NoError(t, err); remote.SlotOf(key) != int(want) {
			t.Errorf("%q is in slot %d, not %d", key, want, remote.SlotOf(key))
		}
	}
}

// Some servers list no slots for a dead primary, and the client then guesses.
func TestSlotsStayWithADeadPrimary(t *testing.T) {
	var addrs [3]string
	for i := range addrs {
		addrs[i] = redistest.Mini(t).Addr()
	}
	var listed atomic.Int64
	listed.Store(3)
	client := redis.NewClusterClient(&redis.ClusterOptions{ClusterSlots: func(context.Context) (slots []redis.ClusterSlot, _ error) {
		for i := range int(listed.Load()) {
			slots = append(slots, redis.ClusterSlot{Start: i * 6000, End: min(i*6000+5999, 16383), Nodes: []redis.ClusterNode{{Addr: addrs[i]}}})
		}
		return slots, nil
	}})
	defer client.Close()
	store := remote.NewStore(client, space)
	expect.NoError(t, store.RefreshTopology(t.Context(), true))
	before := store.Servers()

	listed.Store(2)
	expect.NoError(t, store.RefreshTopology(t.Context(), true))
	if after := store.Servers(); len(before) != 3 || !slices.Equal(after, before) {
		t.Errorf("the servers were %v, and are %v", before, after)
	}
	for i := range 1000 {
		if key := fmt.Sprint("key", i); store.Locate(key) != addrs[remote.SlotOf(key)/6000] {
			t.Fatalf("%s has gone to %q", key, store.Locate(key))
		}
	}
}

func TestCheckLeavesNothingBehind(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		expect.NoError(t, remote.NewStore(client, space).Check(t.Context()))
		if keys := client.Keys(t.Context(), "*").Val(); len(keys) > 0 {
			t.Errorf("it left %q", keys)
		}
	})
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	client := redistest.Start(t, "--maxmemory-policy", "allkeys-lru", "--maxmemory", "100mb").Client(t)
	store := remote.NewStore(client, space)
	if err := store.Check(t.Context()); !errors.Is(err, remote.ErrEvicts) {
		t.Errorf("with an eviction policy: %v", err)
	}
	expect.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-pfadd").Err())
	if err := store.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "PFADD") {
		t.Errorf("without PFADD: %v", err)
	}
}
