package remote_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var rootIndex = string(space) + "_:ends:{0}"

func date() local.Micros { return local.Micros(time.Now().UnixMicro()) }

// quotaLiving returns a quota whose records end after life.
func quotaLiving(life local.Micros) *local.Limit {
	l := limit(local.Quota, 5, 0)
	l.Until = date() + life - local.QuotaGrace
	return l
}

// execLasting runs q for each key in one script call, as on a server that evicts keys with a TTL.
// The sender's date is behind, so that the entries in the index have no margin.
func execLasting(t *testing.T, store *remote.Store, index string, q *local.Request, keys ...string) []*remote.Step {
	t.Helper()
	c := &remote.Command{Index: index}
	for _, key := range keys {
		step := &remote.Step{Name: key, Request: *q, Date: date()}
		if q.Limit.Kind == local.Quota {
			step.Date -= minute
		}
		c.Steps = append(c.Steps, step)
	}
	store.Exec(t.Context(), []*remote.Command{c})
	expect.NoError(t, c.Err)
	for _, step := range c.Steps {
		expect.NoError(t, step.Err)
	}
	return c.Steps
}

func wantTTL(t *testing.T, client *redis.Client, want bool, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if ttl := client.PTTL(t.Context(), key).Val(); ttl == -2 || (ttl > 0) != want {
			t.Errorf("%s: PTTL is %v; want a TTL: %v", key, ttl, want)
		}
	}
}

func sweep(t *testing.T, store *remote.Store, tag int) time.Duration {
	t.Helper()
	due, err := store.Sweep(t.Context(), remote.Server{Tag: tag})
	expect.NoError(t, err)
	return due
}

func TestOnlyQuotasAndCalendarsLast(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for _, k := range kinds {
			q := take(limit(k.kind, 5, 1000*hour), 1)
			q.Member, q.Limit.Until = "m", date()+hour
			// Several new records in one call take a shorter way through the script.
			keys := []string{k.name + "old", k.name + "1", k.name + "2", k.name + "3", k.name + "4"}
			expect.NoError(t, exec(t, store, keys[0], q).Err)
			execLasting(t, store, rootIndex, q, keys...)
			wantTTL(t, client, k.kind != local.Quota && k.kind != local.Calendar, keys...)
		}
		execLasting(t, store, rootIndex, &local.Request{Op: local.Peek, Limit: quotaLiving(hour), Cost: 1}, "peeked")
		expect.Equal(t, "entries", client.ZCard(t.Context(), rootIndex).Val(), 10)
		wantTTL(t, client, false, rootIndex)
	})
}

func TestASweepDeletesOnlyWhatHasEnded(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store, ended, running := remote.NewStore(client, space), quotaLiving(0), quotaLiving(48*hour)
		execLasting(t, store, rootIndex, take(ended, 1), "ended", "taken over", "deleted", "damaged")
		execLasting(t, store, rootIndex, &local.Request{Op: local.Block, Limit: ended, BlockFor: hour}, "blocked")
		execLasting(t, store, rootIndex, take(running, 1), "running")
		time.Sleep(5 * time.Millisecond)
		wantLeft(t, exec(t, store, "taken over", take(running, 1)), 4) // as a node that sets TTLs
		client.Del(t.Context(), "deleted")
		client.Set(t.Context(), "damaged", "text", 0)

		expect.Between(t, "the next sweep", sweep(t, store, 0), 59*time.Minute, 61*time.Minute)
		expect.Equal(t, "ended records", client.Exists(t.Context(), "ended").Val(), 0)
		wantTTL(t, client, false, "blocked", "running")
		wantTTL(t, client, true, "taken over")
		expect.Equal(t, "entries", fmt.Sprint(client.ZRange(t.Context(), rootIndex, 0, -1).Val()), "[blocked running]")
	})
}

func TestAnUnsweptQuotaDoesNotCountInTheNextSale(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		execLasting(t, store, rootIndex, &local.Request{Op: local.Charge, Limit: quotaLiving(0), Cost: 5}, "sku")
		time.Sleep(5 * time.Millisecond)
		wantLeft(t, execLasting(t, store, rootIndex, take(quotaLiving(48*hour), 1), "sku")[0], 4)
	})
}

func TestAnIndexThatNoServerIsNamedAfterIsSwept(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	store := remote.NewStore(client, space)
	execLasting(t, store, string(space)+"_:ends:{7}", take(quotaLiving(300*ms), 1), "sku")
	sweep(t, store, 7)
	redistest.Await(t, "the sweep", func() bool { return sweep(t, store, 0) == local.Never })
	expect.Equal(t, "keys", client.DBSize(t.Context()).Val(), 0)
}

func TestAFullServerIsSweptInBatches(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	store, keys := remote.NewStore(client, space), make([]string, 300)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	execLasting(t, store, rootIndex, take(quotaLiving(0), 1), keys...)
	time.Sleep(5 * time.Millisecond)
	expect.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	expect.Equal(t, "the next sweep", sweep(t, store, 0), 0)
	expect.Equal(t, "entries", client.ZCard(t.Context(), rootIndex).Val(), 50)
	expect.Equal(t, "the next sweep", sweep(t, store, 0), local.Never)
	expect.Equal(t, "keys", client.DBSize(t.Context()).Val(), 0)
}

// beforeOutcomes is a hook that runs once a sweep has looked at its records.
type beforeOutcomes func()

func (beforeOutcomes) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (beforeOutcomes) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h beforeOutcomes) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if args := cmds[0].Args(); len(args) > 4 && args[3] == rootIndex {
			h()
		}
		return next(ctx, cmds)
	}
}

func TestARecordWrittenDuringASweepStaysInTheIndex(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	writer, client := remote.NewStore(server.Client(t), space), server.Client(t)
	execLasting(t, writer, rootIndex, take(quotaLiving(0), 1), "sku")
	time.Sleep(5 * time.Millisecond)
	client.AddHook(beforeOutcomes(func() { execLasting(t, writer, rootIndex, take(quotaLiving(hour), 1), "sku") }))
	expect.Between(t, "the next sweep", sweep(t, remote.NewStore(client, space), 0), 59*time.Minute, 61*time.Minute)
}

func TestTheFleetRecordLastsUntilTheLastNodeLeaves(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store, server, fleet := remote.NewStore(client, space), remote.Server{Lasting: true}, string(space)+"_:fleet:{0}"
		for _, node := range []string{"a", "b"} {
			_, err := store.Beat(t.Context(), server, remote.Pulse{Node: node, Role: remote.Member})
			expect.NoError(t, err)
		}
		leave := func(node string) {
			_, err := store.Beat(t.Context(), server, remote.Pulse{Node: node, Role: remote.Outsider})
			expect.NoError(t, err)
		}
		leave("a")
		wantTTL(t, client, false, fleet)
		leave("b")
		wantTTL(t, client, true, fleet)
	})
}

func TestWithoutPersistKeysKeepTheirTTLs(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client(t)
	store := remote.NewStore(client, space)
	expect.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-persist").Err())
	execLasting(t, store, rootIndex, take(quotaLiving(48*hour), 1), "sku")
	_, err := store.Beat(t.Context(), remote.Server{Lasting: true}, remote.Pulse{Node: "node"})
	expect.NoError(t, err)
	wantTTL(t, client, true, "sku", string(space)+"_:fleet:{0}")
}
