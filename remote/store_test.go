package remote_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// execAll runs steps in one script call.
func execAll(ctx context.Context, store *remote.Store, steps ...*remote.Step) {
	command := &remote.Command{Steps: steps}
	store.Exec(ctx, []*remote.Command{command})
	for _, step := range steps {
		step.Err = cmp.Or(command.Err, step.Err)
	}
}

func exec(t *testing.T, store *remote.Store, key string, q *local.Request) *remote.Step {
	step := &remote.Step{Name: key, Request: *q, Date: local.Micros(time.Now().UnixMicro())}
	execAll(t.Context(), store, step)
	return step
}

func wantLeft(t *testing.T, step *remote.Step, left int64) {
	t.Helper()
	if step.Err != nil || step.Reply.Left != left {
		t.Fatalf("%s: got %+v, %v; want %d left", step.Name, step.Reply, step.Err, left)
	}
}

func TestScriptFlushIsSurvived(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for round := range int64(3) {
			var calls []*remote.Step
			for _, kind := range []local.Kind{local.TokenBucket, local.Calendar, local.SlidingWindow, local.Distinct} {
				q := take(limit(kind, 5, hour), 1)
				q.Member = fmt.Sprint(round)
				if q.Limit.Kind == local.Calendar {
					q.Limit.Per = local.CalendarMonth
				}
				calls = append(calls, &remote.Step{Name: space.Key("r", q.Limit, "k"), Request: *q, Date: local.Micros(time.Now().UnixMicro())})
			}
			execAll(t.Context(), store, calls...)
			for _, c := range calls {
				wantLeft(t, c, 4-round)
			}
			expect.NoError(t, client.ScriptFlush(t.Context()).Err())
		}
	})
}

func TestEveryKeyHasATTL(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for _, k := range kinds {
			for op := local.Take; op <= local.Reset; op++ {
				q := &local.Request{Op: op, Limit: limit(k.kind, 5, hour), Cost: 1, BlockFor: hour, Member: "m"}
				if op == local.Renew || op == local.Report {
					q.Lease = &local.Renewal{ID: "a", Seq: 1, Unit: 1, Need: 1, Demand: 1}
				}
				q.Limit.Until = epoch + local.Century
				expect.NoError(t, exec(t, store, space.Key("r", q.Limit, fmt.Sprint(op)), q).Err)
			}
		}
		_, err := store.Beat(t.Context(), remote.Server{}, remote.Pulse{Node: "node"})
		expect.NoError(t, err)
		expect.NoError(t, store.Check(t.Context()))

		keys := client.Keys(t.Context(), "*").Val()
		if len(keys) < 4*len(kinds) {
			t.Errorf("only these keys were written: %q", keys)
		}
		for _, key := range keys {
			if client.PTTL(t.Context(), key).Val() == -1 {
				t.Errorf("%s never expires", key)
			}
		}
	})
}

// lossyConn, once armed, ends just as the reply to a script arrives.
type lossyConn struct {
	net.Conn
	armed  *atomic.Bool
	doomed atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("eval")) && c.armed.Swap(false) {
		c.doomed.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed.Load() {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestScriptRunsOnceWhenItsReplyIsLost(t *testing.T) {
	redistest.Each(t, func(t *testing.T, addr string) {
		var armed atomic.Bool
		dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &lossyConn{Conn: conn, armed: &armed}, err
		}
		for name, client := range map[string]redis.UniversalClient{
			"single": redis.NewClient(&redis.Options{Addr: addr, Dialer: dial}),
			"ring":   redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr}, Dialer: dial}),
			"cluster": redis.NewClusterClient(&redis.ClusterOptions{Dialer: dial,
				ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
					return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: addr}}}}, nil
				}}),
		} {
			t.Run(name, func(t *testing.T) {
				defer client.Close()
				store, q := remote.NewStore(client, space), take(bucket(10, hour, 10), 1)
				wantLeft(t, exec(t, store, name, q), 9)
				armed.Store(true)
				if c := exec(t, store, name, q); c.Err == nil || remote.OneKey(c.Err) {
					t.Errorf("a lost reply gave %+v, %v", c.Reply, c.Err)
				}
				wantLeft(t, exec(t, store, name, q), 7)
			})
		}
	})
}

func TestAReceiptTellsWhatALostCallDid(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store, l := remote.NewStore(client, space), bucket(2, hour, 2)
		command := func(seq int64) []*remote.Command {
			c := &remote.Command{Receipt: remote.Receipt{Key: "receipts", Lane: 1, Seq: seq, Life: time.Minute}}
			for _, key := range []string{"a", "a", "a", "b"} {
				c.Steps = append(c.Steps, &remote.Step{Name: key, Request: *take(l, 1)})
			}
			return []*remote.Command{c}
		}
		ran, lookedUp := command(1), command(1)
		store.Exec(t.Context(), ran)
		store.Lookup(t.Context(), lookedUp)
		for i, got := range lookedUp[0].Steps {
			if want := ran[0].Steps[i].Reply; !errors.Is(got.Err, remote.ErrReplyLost) || got.Reply.Granted != want.Granted || got.Reply.Stamp != want.Stamp {
				t.Errorf("step %d: the receipt says %+v, %v; the reply was %+v", i, got.Reply, got.Err, want)
			}
		}

		late, givenUp := command(2), command(2)
		store.Lookup(t.Context(), givenUp)
		store.Exec(t.Context(), late)
		if !givenUp[0].Steps[0].Unsent() || late[0].Err == nil {
			t.Errorf("a call that had not run: %v; and when it came after all: %v", givenUp[0].Steps[0].Err, late[0].Err)
		}
		wantLeft(t, exec(t, store, "b", take(l, 1)), 0)
		if ttl := client.PTTL(t.Context(), "receipts").Val(); ttl <= 0 || ttl > time.Minute {
			t.Errorf("the receipts live %v", ttl)
		}
	})
}
