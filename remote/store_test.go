package remote_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func exec(t *testing.T, store *remote.Store, key string, q *local.Request) *remote.Call {
	c := &remote.Call{Key: key, Request: *q}
	store.Exec(t.Context(), []*remote.Call{c})
	return c
}

func wantLeft(t *testing.T, c *remote.Call, left int64) {
	t.Helper()
	if c.Err != nil || c.Reply.Left != left {
		t.Fatalf("%s: got %+v, %v; want %d left", c.Key, c.Reply, c.Err, left)
	}
}

// The calls carry no date, so the calendar's is also a sender with a wrong clock.
func TestScriptFlushIsSurvived(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for round := range int64(3) {
			var calls []*remote.Call
			for _, kind := range []local.Kind{local.TokenBucket, local.Calendar, local.SlidingWindow, local.Distinct} {
				q := take(limit(kind, 5, hour), 1)
				q.Member = fmt.Sprint(round)
				if q.Limit.Kind == local.Calendar {
					q.Limit.Per = local.CalendarMonth
				}
				calls = append(calls, &remote.Call{Key: space.Key("r", q.Limit, "k"), Request: *q})
			}
			store.Exec(t.Context(), calls)
			for _, c := range calls {
				wantLeft(t, c, 4-round)
			}
			// Only the first script is known next time, and it must not run twice.
			must(t, client.ScriptFlush(t.Context()).Err())
			must(t, exec(t, store, "other", take(bucket(5, hour, 5), 1)).Err)
		}
	})
}

func TestEveryKeyHasATTL(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		store := remote.NewStore(client, space)
		for _, k := range kinds {
			for op := local.Take; op <= local.Reset; op++ {
				q := &local.Request{Op: op, Limit: limit(k.kind, 5, hour), Cost: 1, Patience: hour, Member: "m",
					Lease: local.Renewal{ID: "a", Seq: 1, Unit: 1, Need: 1, Demand: 1}}
				q.Limit.Until = epoch + local.Century
				must(t, exec(t, store, space.Key("r", q.Limit, fmt.Sprint(op)), q).Err)
			}
		}
		_, err := store.Beat(t.Context(), remote.Server{}, "node", 0)
		must(t, err)
		must(t, store.Check(t.Context()))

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
