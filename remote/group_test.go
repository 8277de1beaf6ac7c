package remote_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redistest"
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
