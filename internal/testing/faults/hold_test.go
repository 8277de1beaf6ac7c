package faults

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

// till is a node of a shop.
type till struct {
	*node
	stock, perUser *allot.Rule
}

func newTill(n *node, units int64) till {
	return till{n, n.rule("stock", allot.Quota(units, future)), n.rule("user", allot.Quota(1, future))}
}

// hold has a user order one unit, under the user's name.
func (s till) hold(user string, ttl time.Duration) bool {
	d, err := s.Hold(ctx, user, ttl, allot.Check{Rule: s.stock, Key: "sku"}, allot.Check{Rule: s.perUser, Key: user})
	if err != nil || d.Reason == allot.Unavailable {
		s.t.Errorf("holding for %s: %+v, %v", user, d, err)
	}
	return d.Allowed
}

func TestHoldsAcrossServersAndThroughACacheFlood(t *testing.T) {
	t.Parallel()
	eachEvictingTopology(t, "volatile-ttl", func(t *testing.T, servers []*redistest.Server, connect func() redis.UniversalClient) {
		const units, users, ttl = 12, 20, 3 * time.Second
		var tills []till
		for _, n := range newFleet(t, 3, connect) {
			expect.NoError(t, n.Ping(ctx))
			tills = append(tills, newTill(n, units))
		}
		var held [users]atomic.Int64
		var all sync.WaitGroup
		for i := range users * 6 {
			all.Go(func() {
				if tills[i%3].hold(strconv.Itoa(i/6), ttl) {
					held[i/6].Add(1)
				}
			})
		}
		all.Wait()
		ends := time.Now().Add(ttl)
		tills[0].Close()

		client := connect()
		defer client.Close()
		ask(t, 1, "canary", tills[1].rule("api", allot.TokenBucket(1, year)))
		floodCache(t, client, servers, "allot:1:t:*")
		for _, s := range servers {
			s.Do("config", "set", "maxmemory", "50mb")
		}

		var holders, sold []string
		for user := range held {
			if held[user].Load() > 0 {
				holders = append(holders, strconv.Itoa(user))
			}
		}
		expect.Equal(t, "holds", len(holders), units)
		for i, user := range holders[:8] {
			switch {
			case i%2 == 0:
				expect.NoError(t, tills[1].Release(ctx, user))
			case tills[2].Commit(ctx, user) == nil:
				sold = append(sold, user)
			case time.Now().Before(ends.Add(-ttl / 2)):
				t.Errorf("the hold of %s was lost", user)
			}
		}
		tills[1].Close()
		tills[2].Close()

		time.Sleep(time.Until(ends))
		late := newTill(newNode(t, connect(), allot.Transient()), units)
		expect.Equal(t, "sold and left", int64(len(sold))+testbed.Left(t, late.stock, "sku"), units)
		var bought int64
		for user := range users {
			bought += 1 - testbed.Left(t, late.perUser, strconv.Itoa(user))
		}
		expect.Equal(t, "bought", bought, int64(len(sold)))
		expect.Equal(t, "sets of parts", len(keysOf(servers, "*+{*")), 0)
	})
}

// The replica has the holds, but not that they have ended.
func TestAStaleReplicaFreesNoHoldThatHasEnded(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(till) error{
		"commit":  func(s till) error { return s.Commit(ctx, "ann") },
		"release": func(s till) error { return s.Release(ctx, "ann") },
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			const ttl = 3 * time.Second
			primary := redistest.Start(t)
			replica, c := redistest.StartReplica(t, primary), newCable(primary.Addr)
			s := newTill(newNode(t, c.client()), 10)
			awaitFleet(t, primary, 1)
			testbed.Take(t, s.stock, "sku", 5)
			s.hold("ann", ttl)
			replica.CatchUp(primary)
			replica.Do("replicaof", "no", "one")
			expect.NoError(t, end(s))
			want := testbed.Left(t, s.stock, "sku")
			primary.Kill()
			c.target.Store(&replica.Addr)

			time.Sleep(ttl + time.Second)
			await(t, "the sale to go on", func() bool {
				d, err := s.stock.Peek(ctx, "sku")
				return err == nil && d.Allowed
			})
			expect.Equal(t, "left", testbed.Left(t, s.stock, "sku"), want)
		})
	}
}
