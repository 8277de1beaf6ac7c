package allot_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestChargeMayGoOver(t *testing.T) {
	eachKind(t, testbed.Everywhere, 100, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		hungUp, cancel := context.WithCancel(ctx)
		cancel()
		expect.NoError(t, r.Charge(hungUp, "k", 60))
		expect.Equal(t, "left", left(t, r, "k"), 40)
		expect.NoError(t, r.Charge(ctx, "k", 150))
		expect.Equal(t, "allowed", take(t, r, "k", 1).Allowed, false)
		expect.NoError(t, r.Refund(ctx, "k", 115))
		expect.Equal(t, "left after a refund", left(t, r, "k"), 5)

		stats := node.Stats().Rules[0]
		expect.Equal(t, "tokens", stats.Tokens, 210)
		expect.Equal(t, "decisions", stats.Allowed+stats.Denied, 1)
	})
}

func TestAReservationIsChargedUnderItsOwnLimit(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		node := b.Node()
		r, other := node.MustRule("r", monthly(5)), node.MustRule("other", monthly(5))
		plan := r.With(monthly(100).From(time.Date(1999, 1, 15, 0, 0, 0, 0, time.UTC)))
		reservation, _, err := node.Reserve(ctx, allot.Check{Rule: plan, Key: "k", N: 10})
		expect.NoError(t, err)
		expect.NoError(t, reservation.Charge(ctx, r, 30))
		expect.NoError(t, reservation.Cancel(ctx))
		expect.Equal(t, "left of the plan", left(t, plan, "k"), 70)
		expect.Equal(t, "left of the rule's own limit", left(t, r, "k"), 5)
		expect.ErrorIs(t, reservation.Charge(ctx, r, 0), allot.ErrCost)
		expect.Equal(t, "an error for another rule", reservation.Charge(ctx, other, 1) != nil, true)
	})
}

func TestChargeRefusesMisuse(t *testing.T) {
	lim := must(allot.NewLocal())
	r := must(lim.Rule("r", monthly(5)))
	expect.ErrorIs(t, r.Charge(ctx, "k", 0), allot.ErrCost)
	expect.ErrorIs(t, must(lim.Rule("slots", allot.Concurrency(1))).Charge(ctx, "k", 1), allot.ErrKind)
	expect.NoError(t, r.With(allot.Unlimited()).Charge(ctx, "k", 7))
	expect.Equal(t, "left", left(t, r, "k"), 5)
	lim.Close()
	expect.ErrorIs(t, r.Charge(ctx, "k", 1), allot.ErrClosed)
}

func TestStreamedChargesStayInMemory(t *testing.T) {
	eachKind(t, testbed.Mini, 1e7, func(t *testing.T, b *testbed.Bed, limit allot.Limit) {
		node := b.Node()
		r := node.MustRule("r", limit)
		for range 2000 {
			expect.NoError(t, r.Charge(ctx, "k", 3))
			time.Sleep(ms)
		}
		stats := node.Stats()
		if limit.Kind() != allot.KindQuota { // which is never leased
			expect.Between(t, "calls", stats.RedisCalls, 1, 80)
		}
		expect.Equal(t, "tokens", stats.Rules[0].Tokens, 6000)
		expect.Equal(t, "decisions", stats.Rules[0].Allowed, 0)
		node.Close()
		expect.Between(t, "used", 1e7-left(t, b.Node().MustRule("r", limit), "k"), 5999, 6000)
	})
}

func TestChargesAreMadeOnceThroughFaults(t *testing.T) {
	const charges = 12_000 // more than the outbox holds
	for name, limit := range map[string]allot.Limit{"share": monthly(1e6), "fail closed": allot.Quota(1e6, future)} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				nodes := b.Fleet(2)
				rules := testbed.Rules(nodes, "r", limit)
				nodes[0].ResetAfterNextCall()
				expect.NoError(t, rules[0].Charge(ctx, "k", 500))
				time.Sleep(3 * time.Second)
				expect.Equal(t, "after a lost reply", left(t, rules[1], "k"), 1e6-500)

				nodes[0].Refuse()
				for range charges {
					expect.NoError(t, rules[0].Charge(ctx, "k", 2))
					time.Sleep(ms / 10)
				}
				nodes[0].Heal()
				time.Sleep(5 * time.Second)
				expect.Equal(t, "after an outage", left(t, rules[1], "k"), 1e6-500-2*charges)
			})
		})
	}
}

func TestALateChargeStaysOutOfTheNextWindow(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		wire := b.Wire()
		r := b.NodeOn(wire).MustRule("r", allot.FixedWindow(100, 10*time.Second))
		time.Sleep(9 * time.Second)
		take(t, r, "k", 1)
		wire.Freeze()
		expect.NoError(t, r.Charge(ctx, "k", 200))
		time.Sleep(1500 * ms)
		wire.Heal()
		time.Sleep(4 * time.Second)
		expect.Equal(t, "left", left(t, r, "k"), 100)
	})
}

func TestChargeAddsToRestoredUsage(t *testing.T) {
	testbed.Run(t, testbed.Everywhere, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", monthly(100), allot.Restore(func(context.Context, string) (int64, error) { return 50, nil }))
		expect.NoError(t, r.Charge(ctx, "k", 10))
		expect.Equal(t, "left", left(t, r, "k"), 40)
	})
}

func TestChargeIsSpreadOverShards(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		r := b.Node().MustRule("r", allot.FixedWindow(4000, long), allot.Shards(4))
		take(t, r, "k", 1)
		expect.NoError(t, r.Charge(ctx, "k", 3990))
		expect.Equal(t, "allowed", passes(t, 30, "k", r), 9)
	})
}

func TestConcurrentChargesAddUpOnACluster(t *testing.T) {
	client := redistest.StartCluster(t).Client(t)
	var lims []*allot.Limiter
	var checks []allot.Check
	for range 3 {
		lim := must(allot.New(client, allot.WithTimeout(5*time.Second)))
		defer lim.Close()
		lims, checks = append(lims, lim), append(checks, allot.Check{Rule: must(lim.Rule("r", allot.FixedWindow(10_000, long)))})
	}
	redistest.Await(t, "the fleet to form", func() bool { return lims[0].Stats().FleetSize == 3 })
	for _, want := range []int64{7200, 14_400} { // under the limit, and then over it
		var streams sync.WaitGroup
		for i := range 12 {
			streams.Go(func() {
				for range 200 {
					expect.NoError(t, checks[i%3].Rule.Charge(ctx, "", 3))
				}
			})
		}
		streams.Wait()
		expect.Equal(t, "used", must(lims[0].Usage(ctx, checks[0]))[0].Used, want)
	}
}

func BenchmarkCharge(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(b).Addr})
	defer client.Close()
	lim := must(allot.New(client))
	defer lim.Close()
	for name, opts := range map[string][]allot.RuleOption{"leased": nil, "direct": {allot.NoLease()}} {
		r := must(lim.Rule(name, monthly(1e12), opts...))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := r.Charge(ctx, "k", 3); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
