package remote_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// router counts commands and, like a careless proxy, runs each on the server that its first
// key hashes to.
type router struct {
	servers  []*redis.Client
	commands atomic.Int64
}

func (r *router) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *router) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *router) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		r.commands.Add(int64(len(cmds)))
		for _, cmd := range cmds {
			_ = r.servers[int(crc32.ChecksumIEEE(fmt.Append(nil, cmd.Args()[3]))>>7)%len(r.servers)].Process(ctx, cmd)
		}
		return nil
	}
}

func TestGroupedTakesAreAnsweredAsSingleOnes(t *testing.T) {
	redistest.Each(t, func(t *testing.T, addr string) {
		server, front := redis.NewClient(&redis.Options{Addr: addr}), redis.NewClient(&redis.Options{Addr: addr})
		defer server.Close()
		defer front.Close()
		r := &router{servers: []*redis.Client{server}}
		front.AddHook(r)
		store, l := remote.NewStore(front, remote.NewSpace("t")), limit(local.TokenBucket, 2, 1000*hour)
		if !store.Probe(t.Context()) {
			t.Fatal("one server failed the probe")
		}
		store.Exec(t.Context(), []*remote.Call{
			{Key: "held", Request: local.Request{Op: local.Hold, Limit: l, Cost: 1, Lease: local.Renewal{ID: "h"}}},
			{Key: "blocked", Request: local.Request{Op: local.Block, Limit: l, Patience: hour}},
		})
		must(t, server.Set(t.Context(), "string", "x", 0).Err())
		must(t, server.HSet(t.Context(), "corrupt", "u", "x").Err())

		var calls []*remote.Call
		for _, key := range []string{"a", "held", "a", "string", "blocked", "a", "corrupt", "b"} {
			calls = append(calls, &remote.Call{Key: key, Request: *take(l, 1)})
		}
		before := r.commands.Load()
		store.Exec(t.Context(), calls)
		var got string
		for _, c := range calls {
			got += fmt.Sprint(c.Reply.Granted, c.Reply.Left, c.Reply.Status, c.Reply.Retry > 0, remote.OneKey(c.Err), "; ")
		}
		const want = "1 1 0 false false; 1 0 0 false false; 1 0 0 false false; 0 0 0 false true; " +
			"0 2 1 true false; 0 0 0 true false; 0 0 0 false true; 1 1 0 false false; "
		if commands := r.commands.Load() - before; got != want || commands != 3 {
			t.Errorf("got  %s in %d commands\nwant %s in 3", got, commands, want)
		}
	})
}

// The limit refills too slowly to show, so grouped calls and single ones must be answered alike.
func TestGroupsMatchSingleCalls(t *testing.T) {
	client := redistest.Start(t).Client(t) // miniredis lets keys expire within a script
	store, l := remote.NewStore(client, remote.NewSpace("t")), limit(local.TokenBucket, 1, 100*hour)
	if l.Burst = 200; !store.Probe(t.Context()) {
		t.Fatal("one server failed the probe")
	}
	eachSeed(t, 6, func(t *testing.T, d dice) {
		for seq := range int64(8) {
			var grouped []*remote.Call
			op, cost, keys := pick(d, local.Take, local.Renew), d.upTo(60), pick(d, 4, 1000)
			for i := range int64(10) {
				q := local.Request{Op: op, Limit: l, Cost: cost, Lease: local.Renewal{
					ID: pick(d, "a", "b"), Seq: 10*seq + i + 1, Held: d.Int64N(9), Back: d.Int64N(3), Unit: 1, Want: d.upTo(30), Demand: d.Int64N(4),
				}}
				grouped = append(grouped, &remote.Call{Key: fmt.Sprint(t.Name(), "/", d.IntN(keys)), Request: q})
			}
			store.Exec(t.Context(), grouped)
			for _, c := range grouped {
				alone := &remote.Call{Key: c.Key + "alone", Request: c.Request}
				store.Exec(t.Context(), []*remote.Call{alone})
				must(t, errors.Join(c.Err, alone.Err))
				if got, want := timeless(c.Reply), timeless(alone.Reply); got != want {
					t.Fatalf("%+v\ngrouped: %+v\nalone:   %+v", c.Request, got, want)
				}
				if ttl, want := client.TTL(t.Context(), c.Key).Val(), client.TTL(t.Context(), alone.Key).Val(); ttl < want-time.Minute && op == local.Take {
					t.Fatalf("%s lives %v, want %v", c.Key, ttl, want)
				}
			}
		}
	})
}

func timeless(r local.Reply) local.Reply {
	r.Now, r.Reset, r.Retry = 0, (r.Reset+hour/2)/hour, (r.Retry+hour/2)/hour
	return r
}

func TestNothingIsGroupedBehindAProxy(t *testing.T) {
	r := new(router)
	for range 2 {
		server := redis.NewClient(&redis.Options{Addr: redistest.Mini(t).Addr()})
		defer server.Close()
		r.servers = append(r.servers, server)
	}
	front := redis.NewClient(&redis.Options{Addr: r.servers[0].Options().Addr})
	defer front.Close()
	front.AddHook(r)
	store := remote.NewStore(front, remote.NewSpace("t"))
	for range 3 { // both servers soon have the script
		if store.Probe(t.Context()) {
			t.Fatal("two servers passed the probe")
		}
	}
}
