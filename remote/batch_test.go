package remote_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// router, like a careless proxy, runs each command on the server that its first
// key hashes to.
type router struct {
	servers []*redis.Client
}

func (r *router) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *router) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *router) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			_ = r.servers[int(crc32.ChecksumIEEE(fmt.Append(nil, cmd.Args()[3]))>>7)%len(r.servers)].Process(ctx, cmd)
		}
		return nil
	}
}

func outcomes(steps []*remote.Step) (text string) {
	for _, s := range steps {
		text += fmt.Sprint(s.Reply.Granted, s.Reply.Left, s.Reply.Status, s.Reply.Retry > 0, remote.OneKey(s.Err), "; ")
	}
	return text
}

func TestEachTakeOfACallHasItsOwnAnswer(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store, l := remote.NewStore(client, space), limit(local.TokenBucket, 2, 1000*hour)
		exec(t, store, "leased", &local.Request{Op: local.Renew, Limit: l, Lease: &local.Renewal{ID: "h", Seq: 1, Unit: 1, Need: 1, Demand: 1}})
		exec(t, store, "blocked", &local.Request{Op: local.Block, Limit: l, BlockFor: hour})
		expect.NoError(t, client.Set(t.Context(), "string", "x", 0).Err())
		expect.NoError(t, client.HSet(t.Context(), "corrupt", "u", "x").Err())

		var steps []*remote.Step
		for _, key := range []string{"a", "leased", "a", "string", "blocked", "a", "corrupt", "b", "c"} {
			steps = append(steps, &remote.Step{Name: key, Request: *take(l, 1)})
		}
		execAll(t.Context(), store, steps...)
		const want = "1 1 0 false false; 1 0 0 false false; 1 0 0 false false; 0 0 0 false true; " +
			"0 2 1 true false; 0 0 0 true false; 0 0 0 false true; 1 1 0 false false; 1 1 0 false false; "
		if got := outcomes(steps); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestTiedTakesAreGrantedTogetherOrNotAtAll(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for _, k := range kinds[3:] {
			gate, other := bucket(1, 1000*hour, 1), limit(k.kind, 5, 1000*hour)
			other.Until = epoch + local.Century
			for _, member := range []string{"first", "second"} {
				steps := []*remote.Step{
					{Name: k.name, Request: local.Request{Op: local.Take, Limit: other, Cost: 1, Member: member, WithNext: true}},
					{Name: k.name + "gate", Request: *take(gate, 1)},
				}
				steps[0].Date = local.Micros(time.Now().UnixMicro())
				execAll(t.Context(), store, steps...)
				wantLeft(t, exec(t, store, k.name, &local.Request{Op: local.Peek, Limit: other, Cost: 1}), 4)
			}
		}
	})
}

// The limits refill too slowly to show, so a call of many steps and calls of one must be answered alike.
func TestManyStepsMatchSingleOnes(t *testing.T) {
	client := redistest.Start(t).Client(t) // miniredis lets keys expire within a script
	store := remote.NewStore(client, space)
	limits := []*local.Limit{bucket(1, 100*hour, 200), limit(local.FixedWindow, 200, 100_000*hour), limit(local.SlidingWindow, 200, 100*hour)}
	eachSeed(t, 6, func(t *testing.T, d dice) {
		for seq := range int64(8) {
			var steps []*remote.Step
			cost, keys := d.upTo(60), pick(d, 4, 1000)
			for i := range int64(20) {
				q := local.Request{Op: local.Take, Limit: pick(d, limits[0], limits[seq%3], pick(d, limits...)), Cost: cost}
				if d.oneIn(4) {
					q.Op, q.Lease = local.Renew, &local.Renewal{
						ID: pick(d, "a", "b"), Seq: 20*seq + i + 1, Spent: seq, Held: d.Int64N(9), Unit: 1, Want: d.upTo(30), Demand: d.Int64N(4),
					}
				}
				steps = append(steps, &remote.Step{Name: fmt.Sprint(t.Name(), q.Limit.Kind, "/", d.IntN(keys)), Request: q})
			}
			execAll(t.Context(), store, steps...)
			for _, step := range steps {
				alone := exec(t, store, step.Name+"alone", &step.Request)
				expect.NoError(t, errors.Join(step.Err, alone.Err))
				if got, want := timeless(step.Reply), timeless(alone.Reply); got != want {
					t.Fatalf("%+v\namong others: %+v\nalone:        %+v", step.Request, got, want)
				}
			}
			for _, step := range steps {
				if ttl, want := client.TTL(t.Context(), step.Name).Val(), client.TTL(t.Context(), step.Name+"alone").Val(); (ttl - want).Abs() > time.Minute {
					t.Fatalf("%s lives %v, want %v", step.Name, ttl, want)
				}
			}
		}
	})
}

func timeless(r local.Reply) local.Reply {
	r.Now, r.Stamp = 0, 0
	r.Reset, r.Retry, r.Wait = (r.Reset+hour/2)/hour, (r.Retry+hour/2)/hour, (r.Wait+hour/2)/hour
	return r
}

func TestAProbeTellsAServerFromAProxy(t *testing.T) {
	r := new(router)
	for _, want := range []remote.Reach{remote.SameServer, remote.OwnKey} {
		r.servers = append(r.servers, connect(t, redistest.Mini(t).Addr()))
		front := connect(t, r.servers[0].Options().Addr)
		front.AddHook(r)
		for range 3 { // all servers soon have the script
			store := remote.NewStore(front, space)
			expect.NoError(t, store.RefreshTopology(t.Context(), false))
			if _, got := store.Reach("key"); got != want {
				t.Fatalf("%d servers have the reach %d, want %d", len(r.servers), got, want)
			}
		}
	}
}
