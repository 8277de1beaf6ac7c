package remote_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func TestADeathFreesOnlyTheLongSlotsFromBeforeIt(t *testing.T) {
	eachTwin(t, func(t *testing.T, fresh func(*testing.T) record) {
		r, l := fresh(t), limit(local.Concurrency, 100, local.SlotLife)
		a, b := nodeNames[0], nodeNames[1]
		hold := func(at local.Micros, member string, aliveUntil local.Micros) {
			r.Apply(epoch+at, &local.Request{Op: local.KeepSlot, Limit: l, Cost: 1, Member: member, Liveness: &local.Liveness{AliveUntil: epoch + aliveUntil}})
		}
		held := func(at local.Micros, deaths ...local.Death) int64 {
			return l.N - r.Apply(epoch+at, &local.Request{Op: local.Peek, Limit: l, Cost: 1, Liveness: &local.Liveness{Deaths: deaths}}).Left
		}
		hold(0, a+"old", 5*second)
		hold(0, a+"renewed", 5*second)
		hold(0, b+"other", 5*second)
		hold(5*second-1, a+"last", 5*second)
		hold(5*second, a+"late", 5*second) // too late to be long
		hold(5*second, a+"renewed", 10*second)
		expect.Equal(t, "slots", held(6*second), 5)

		death := local.Death{Node: a, At: epoch + 5*second}
		expect.Equal(t, "after the death", held(6*second, death), 3)
		expect.Equal(t, "once the short one has expired", held(10*second, death), 2)
		expect.Equal(t, "after a death that is no news", held(10*second, local.Death{Node: b, At: death.At}), 2)
		expect.Equal(t, "after another", held(11*second, local.Death{Node: b, At: epoch + 11*second}, death), 1)
		expect.Equal(t, "just before the last expires", held(5*second+local.LongSlotLife-1), 1)
		expect.Equal(t, "afterwards", held(5*second+local.LongSlotLife), 0)
	})
}

func TestADeathFreesThousandsOfSlotsOfOneKey(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		r, l := newScripted(t, client), limit(local.Concurrency, 10_000, local.SlotLife)
		var members []redis.Z
		for i := range 2400 {
			members = append(members, redis.Z{Member: fmt.Sprint(nodeNames[i%2], i), Score: float64(epoch + minute)})
		}
		expect.NoError(t, client.ZAdd(t.Context(), remote.MembersKey(r.key), members...).Err())
		q := take(l, 1)
		q.Liveness = &local.Liveness{Deaths: []local.Death{{Node: nodeNames[0], At: epoch}}}
		expect.Equal(t, "slots", l.N-r.Apply(epoch, q).Left, 1201)
	})
}

func TestBeatReportsTheDeathsOfSlotHolders(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		beat := func(node string, at local.Micros, role remote.Role) remote.Beat {
			t.Helper()
			got, err := remote.BeatAt(t.Context(), client, "fleet", node, 0, epoch+at, role)
			expect.NoError(t, err)
			return got
		}
		wantDeaths := func(at local.Micros, want ...local.Death) {
			t.Helper()
			if got := beat("watcher", at, remote.Outsider).Deaths; !slices.Equal(got, want) {
				t.Fatalf("at %d the deaths are %v, want %v", at, got, want)
			}
		}
		beat("plain", 0, remote.Member)
		beat("killed", 0, remote.SlotHolder)
		beat("idle", 0, remote.SlotHolder)
		beat("idle", second, remote.Member)
		expect.Equal(t, "nodes", beat("closed", second, remote.SlotHolder).Nodes, 4)
		beat("closed", 2*second, remote.Outsider)
		beat("closed", 3*second, remote.SlotHolder) // it was overtaken

		killed, closed := local.Death{Node: "killed", At: epoch + 5*second}, local.Death{Node: "closed", At: epoch + 6*second}
		wantDeaths(5*second - 1)
		wantDeaths(5*second, killed)
		wantDeaths(6*second, closed, killed)
		beat("killed", 7*second, remote.Member)
		wantDeaths(6*second+local.LongSlotLife-1, closed)
		wantDeaths(6*second + local.LongSlotLife)

		for i := range local.Micros(remote.MaxDeaths + 2) {
			beat(fmt.Sprint("node", i), 10*minute+i, remote.SlotHolder)
		}
		deaths := beat("plain", 11*minute, remote.Member).Deaths
		expect.Equal(t, "deaths", len(deaths), remote.MaxDeaths)
		expect.Equal(t, "the first", deaths[0].Node, fmt.Sprint("node", remote.MaxDeaths+1))
		expect.ErrorIs(t, client.ZScore(t.Context(), "fleet", "!slots:closed").Err(), redis.Nil)
	})
}
