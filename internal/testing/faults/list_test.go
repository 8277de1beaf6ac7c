package faults

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// deployment is some Redis servers, and the ways in which they fail.
type deployment struct {
	connect func() redis.UniversalClient
	first   *redistest.Server
	// lose makes them lose all that has been written since the deployment began.
	lose func()
}

var deployments = map[string]func(*testing.T) deployment{
	"restart": func(t *testing.T) deployment {
		s := redistest.Start(t)
		return deployment{func() redis.UniversalClient { return s.Client(t) }, s, s.Restart}
	},
	"flush": func(t *testing.T) deployment {
		s := redistest.Start(t)
		return deployment{func() redis.UniversalClient { return s.Client(t) }, s, func() { s.Do("flushall") }}
	},
	"cluster": func(t *testing.T) deployment {
		c := redistest.StartCluster(t, calm...)
		return deployment{func() redis.UniversalClient { return c.Client(t) }, c.Primaries[0], func() {
			for _, s := range c.Primaries {
				s.Do("flushall")
			}
		}}
	},
	"sentinel": func(t *testing.T) deployment {
		primary := redistest.Start(t)
		replica := redistest.StartReplica(t, primary)
		sentinel := redistest.StartSentinel(t, "main", primary)
		replica.Do("config", "set", "masterauth", "wrong") // so that it falls behind
		primary.Do("client", "kill", "type", "replica")
		connect := func() redis.UniversalClient {
			return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
		}
		return deployment{connect, primary, primary.Kill}
	},
}

// shop is the rules of one node.
type shop struct {
	*node
	api, plan, stock *allot.Rule
}

func newShop(t *testing.T, client redis.UniversalClient, opts ...allot.Option) *shop {
	n := newNode(t, client, opts...)
	return &shop{n, n.rule("api", allot.TokenBucket(1000, time.Second)), n.rule("plan", allot.Calendar(1000, allot.Month, time.UTC)), n.rule("stock", allot.Quota(50, future))}
}

func (s *shop) awaitLeft(r *allot.Rule, key string, left int64) {
	s.t.Helper()
	await(s.t, "the usage of "+key, func() bool {
		d, err := r.Peek(ctx, key)
		return err == nil && d.Source == allot.FromRedis && d.Reason != allot.Unavailable && d.Remaining == left
	})
}

func TestBlocksPlansAndStockOutlastADeployAndALoss(t *testing.T) {
	t.Parallel()
	keys := []string{"a", "b", "c", "d", "e", "f"} // so that each primary has some
	for name, deploy := range deployments {
		t.Run(name, func(t *testing.T) {
			slow(t)
			d := deploy(t)
			old := newShop(t, d.connect())
			for _, key := range keys {
				expect.NoError(t, old.api.Block(ctx, key, time.Hour))
				wantTally(t, "sold", ask(t, 51, key, old.stock), tally{50, 0})
			}
			wantTally(t, "sold of the other item", ask(t, 7, "some", old.stock), tally{7, 0})
			successor := newShop(t, d.connect())
			expect.NoError(t, old.Close())
			for _, key := range keys {
				_, err := successor.plan.AllowN(ctx, key, 300)
				expect.NoError(t, err)
			}
			time.Sleep(1500 * ms) // for a heartbeat, and the list

			d.lose()
			if name == "restart" || name == "sentinel" { // a node that starts before any other is back cannot tell
				await(t, "the loss to be logged", func() bool { return successor.log.count(lostLine) > 0 })
			}
			newcomer := newShop(t, d.connect())
			for _, key := range keys {
				expect.Equal(t, "sold again", ask(t, 5, key, newcomer.stock, successor.stock).allowed, 0)
			}
			newcomer.awaitLeft(newcomer.stock, "some", 43)
			expect.Equal(t, "the log tells of the blocks", successor.log.count(`lost="usage and blocks" blocks=6`) > 0, true)
			expect.NoError(t, successor.Close())

			job := newShop(t, d.connect(), allot.Transient())
			for _, key := range keys {
				job.awaitLeft(job.plan, key, 700)
				expect.Equal(t, "passed", ask(t, 2, key, job.api, job.stock).allowed, 0)
			}
		})
	}
}

func TestAnOutageOfEveryPrimaryIsBarelyFelt(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	nodes := clusterFleet(t, c, 4)
	api := rules(nodes, "api", allot.TokenBucket(100, time.Second))
	expect.NoError(t, api[0].Block(ctx, "banned", time.Hour))
	offer := func(span time.Duration) (got tally, calls int) { // each user asks for up to half of the limit
		for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(20 * ms) {
			for user := range 8 {
				one := ask(t, 1, strconv.Itoa(user), api[user%4])
				got, calls = tally{got.allowed + one.allowed, got.fallback + one.fallback}, calls+1
			}
		}
		return got, calls
	}
	offer(4 * time.Second)
	for _, s := range c.Primaries {
		s.Kill()
	}
	offer(3 * time.Second)
	got, calls := offer(2 * time.Second)
	wantTally(t, "users who keep to one node", got, tally{calls, calls})
	expect.Equal(t, "passed of the blocked key", ask(t, 8, "banned", api...).allowed, 0)
}

func TestABlockIsSetWhileTheListIsAway(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	nodes := clusterFleet(t, c, 2, allot.WithTimeout(time.Second))
	api := rules(nodes, "api", allot.TokenBucket(100, time.Second))
	owner, err := c.Client(t).MasterForKey(ctx, "{0}")
	expect.NoError(t, err)
	for i, s := range c.Primaries {
		if s.Addr != owner.Options().Addr {
			continue
		}
		key := keyOn(t, c, without(c, i)[0], "t:api")()
		s.Freeze()
		await(t, "the outage", func() bool { return nodes[0].Stats().ServersAway > 0 })
		expect.NoError(t, api[0].Block(ctx, key, time.Hour))
		expect.Equal(t, "passed", ask(t, 2, key, api...).allowed, 0)
		s.Thaw()
		await(t, "the block to be listed", func() bool { return ask(t, 1, key, api[1].With(allot.Unlimited())).allowed == 0 })
	}
}

func TestOtherSubscribersAreNoSignOfALoss(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	newShop(t, s.Client(t))
	await(t, "the subscription", func() bool { return strings.Contains(s.Do("pubsub", "channels"), "notices") })
	monitor := s.Client(t).PSubscribe(ctx, "*")
	defer monitor.Close()
	_, err := monitor.Receive(ctx)
	expect.NoError(t, err)
	other := newShop(t, redis.NewClient(&redis.Options{Addr: s.Addr, DB: 1}))
	wantTally(t, "sold", ask(t, 1, "item", other.stock), tally{1, 0})
}
