package allot_test

import (
	"fmt"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

var (
	office  = netip.MustParsePrefix("198.51.100.0/24")
	hosting = netip.MustParsePrefix("2001:db8:a::/48")
)

func ExampleRule_BlockNetwork() {
	lim, _ := allot.NewLocal()
	defer lim.Close()
	login, _ := lim.Rule("login", allot.TokenBucket(5, time.Minute))

	_ = login.BlockNetwork(ctx, netip.MustParsePrefix("198.51.100.0/24"), time.Hour)
	d, _ := login.Allow(ctx, "198.51.100.7")
	fmt.Println(d.Allowed, d.Reason)
	// Output: false blocked
}

func TestABlockedNetworkDeniesTheKeysInIt(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.FixedWindow(100, long))
		here, there := rules[0], rules[len(rules)-1]
		for _, network := range []netip.Prefix{office, hosting, netip.MustParsePrefix("2001:db8:b::1/128")} {
			expect.NoError(t, here.BlockNetwork(ctx, network, time.Hour))
			expect.Equal(t, "passed on that node", passes(t, 1, network.Addr().String(), here), 0)
		}
		redistest.Await(t, "the blocks to hold", func() bool { return take(t, there, "2001:db8:b::1", 1).Reason == allot.Blocked })
		for key, want := range map[string]int{
			"198.51.100.7": 0, "198.51.100.7:443": 0, "::ffff:198.51.100.7": 0, "64:ff9b::198.51.100.7": 0,
			"2001:db8:a:1::5": 0, "2001:db8:a:1::/64": 0, "2001:db8:b::/64": 0,
			"198.51.101.7": 4, "2001:db8:b::2": 4, "2001:db8:c::/64": 4, "198.51.100.7|GET": 4, "kim": 4, "": 4,
		} {
			expect.Equal(t, "passed of "+key, passes(t, 4, key, underOtherLimits(there)...), want)
		}
		expect.Between(t, "RetryAfter", must(there.Peek(ctx, "198.51.100.7")).RetryAfter, 59*time.Minute, time.Hour)
		expect.Equal(t, "passed under another rule", passes(t, 1, "198.51.100.7", nodes[0].MustRule("other", allot.Unlimited())), 1)
		first := must(nodes[0].Blocks(ctx))[0]
		expect.Equal(t, "the first listed", first, allot.BlockedKey{Rule: "r", Key: office.String(), Until: first.Until, IsNetwork: true})

		expect.NoError(t, here.Reset(ctx, "198.51.100.7"))
		expect.Equal(t, "passed after a Reset of the key", passes(t, 1, "198.51.100.7", here), 0)
		expect.NoError(t, there.BlockNetwork(ctx, office, 0))
		expect.Equal(t, "passed after the lift", passes(t, 1, "198.51.100.7", there), 1)
		redistest.Await(t, "the lift to hold", func() bool { return passes(t, 1, "198.51.100.7", here) == 1 })
	})
}

// A client may choose its own key, and earn it a ban.
func TestAKeyThatLooksLikeANetworkBlocksOnlyItself(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.FixedWindow(100, long))
		for _, key := range []string{"0.0.0.0/0", "#0.0.0.0/0"} {
			expect.NoError(t, r.Block(ctx, key, time.Hour))
			expect.Equal(t, "passed", passes(t, 1, "198.51.100.7", r), 1)
		}
	})
}

func TestABlockedNetworkStopsLeasesAndHoldsInAnOutage(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		const key = "2001:db8:a:1::/64"
		nodes := b.Fleet(2)
		rules := testbed.Rules(nodes, "r", allot.TokenBucket(1e6, time.Second))
		keepBusy := func() (allowed int) {
			for range 300 {
				allowed += passes(t, 2, key, rules...)
				time.Sleep(10 * ms)
			}
			return allowed
		}
		keepBusy()
		expect.Equal(t, "the source", take(t, rules[1], key, 1).Source, allot.FromMemory)
		expect.NoError(t, rules[0].BlockNetwork(ctx, hosting, time.Hour))
		expect.Equal(t, "passed on that node", passes(t, 1, key, rules[0]), 0)
		time.Sleep(20 * ms)
		expect.Equal(t, "passed from leases", keepBusy(), 0)

		nodes[1].Refuse()
		expect.Equal(t, "passed in an outage", keepBusy()+passes(t, 1, "2001:db8:a:2::/64", rules[1]), 0)
		nodes[1].Heal()
		time.Sleep(time.Minute) // the key is no longer hot
		expect.NoError(t, rules[0].BlockNetwork(ctx, hosting, 0))
		time.Sleep(time.Second)
		nodes[1].Refuse()
		expect.Equal(t, "passed after the lift", passes(t, 2, key, rules...), 2)
	})
}

func TestNewNodesHeedABlockedNetworkAtOnceAndAfterALoss(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.Unlimited())
		for i := range 250 { // more than two lookups read
			expect.NoError(t, r.Block(ctx, strconv.Itoa(i), time.Hour))
		}
		expect.NoError(t, r.BlockNetwork(ctx, office, time.Hour))
		isBlockedOnANewNode := func() bool {
			return take(t, b.Node(allot.Transient()).MustRule("r", allot.Unlimited()), "198.51.100.7", 1).Reason == allot.Blocked
		}
		expect.Equal(t, "blocked", isBlockedOnANewNode(), true)

		client := b.Client()
		expect.NoError(t, client.FlushAll(ctx).Err())
		redistest.Await(t, "the list to be put back", func() bool { return client.ZCard(ctx, "allot:1:_:list:order:{0}").Val() == 252 })
		expect.Equal(t, "blocked after a loss", isBlockedOnANewNode(), true)
	})
}

func TestAWaiterPassesWhenItsNetworkIsLifted(t *testing.T) {
	testbed.Run(t, testbed.Virtual, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.TokenBucket(100, time.Second))
		expect.NoError(t, r.BlockNetwork(ctx, office, time.Hour))
		began := time.Now()
		time.AfterFunc(time.Minute, func() { expect.NoError(t, r.BlockNetwork(ctx, office, 0)) })
		expect.NoError(t, r.Wait(ctx, "198.51.100.7"))
		expect.Between(t, "the wait", time.Since(began), time.Minute, time.Minute+1100*ms)
	})
}
