package local_test

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

const chaosEnds = 6 * second

// Promise 1. A token that a fault creates shows only if the limit is then used
// to the full, so each run has quiet spells and floods that take all there is.
func TestNeverOver(t *testing.T) {
	limits := map[string]func(dice) *local.Limit{
		"TokenBucket":   func(d dice) *local.Limit { return bucket(pick[int64](d, 100, 400), second, 400) },
		"FixedWindow":   func(d dice) *local.Limit { return limit(local.FixedWindow, 400, pick(d, 700*ms, 3*second)) },
		"Calendar":      func(dice) *local.Limit { return limit(local.Calendar, 800, 24*time.Hour) },
		"SlidingWindow": func(d dice) *local.Limit { return limit(local.SlidingWindow, 1200, pick(d, 2*second, 4*second)) },
	}
	for name, makeLimit := range limits {
		t.Run(name, func(t *testing.T) {
			var admitted, calls int64
			eachSeed(t, 200, func(t *testing.T, d dice) {
				f := newFleet(d, makeLimit(d), 2+d.IntN(3))
				f.faults = someFaults(d)
				f.watch = func() { f.checkEscrow(t) }
				for f.now < chaosEnds {
					f.spell()
				}
				f.runUntil(f.now + 5*second)
				if excess := judge(f.limit).Excess(f.admitted); excess > 0 {
					t.Fatalf("%d tokens over %+v with %+v", excess, *f.limit, f.faults)
				}
				admitted, calls = admitted+f.tokens, calls+int64(f.calls)
			})
			if !t.Failed() && admitted < calls {
				t.Errorf("%d tokens for %d calls: the model hardly leased", admitted, calls)
			}
		})
	}
}

// Chance rarely brings this about: a node still holds the last window's tokens
// when a reply that granted it a few of the next is lost. Its lease is then
// known, but has far less in escrow than the node reports.
func TestNeverOverWithALeaseThatIsOnlyPartlyKnown(t *testing.T) {
	eachSeed(t, 20, func(t *testing.T, d dice) {
		f := newFleet(d, limit(local.FixedWindow, 1000, 2*second), 1)
		n := f.nodes[0]
		for f.runUntil(1900 * ms); f.now < 1950*ms; f.runUntil(f.now + 200*time.Microsecond) {
			n.request(1)
		}
		f.unheard, n.wakesAt = 1, 2*second+d.upTo(300*ms).Truncate(ms)
		f.runUntil(n.wakesAt)
		others := 900 + d.Int64N(90)
		f.admit(f.now, others*f.record.Apply(date(f.now), take(f.limit, others)).Granted)
		f.runUntil(f.now + ms)
		n.renew(n.hot, false)
		f.runUntil(f.now + d.upTo(timeout).Truncate(ms) + ms)
		f.unheard = 0
		n.renew(n.hot, false)
		f.runUntil(f.now + ms)
		f.flood()
		if excess := judge(f.limit).Excess(f.admitted); excess > 0 {
			t.Fatalf("%d tokens over", excess)
		}
	})
}

// checkEscrow finds a token that is about to be created, whether or not a flood
// comes in time to spend it.
func (f *fleet) checkEscrow(t *testing.T) {
	for _, n := range f.nodes {
		if n.hot == nil {
			continue
		}
		if inHand, escrowed := n.hot.Spendable(f.now), f.record.Escrowed(&n.hot.Lease, date(f.now)); inHand > escrowed {
			t.Fatalf("at %v a node may spend %d tokens, but %d are in escrow; with %+v", f.now, inHand, escrowed, f.faults)
		}
	}
}

// someFaults leaves most faults out, because the tokens that one wastes would
// hide those that another creates.
func someFaults(d dice) faults {
	maybe := func(chance float64) float64 { return pick(d, 0, 0, 0, chance/4, chance) }
	return faults{
		lost: maybe(0.4), late: maybe(0.4), repeated: pick(d, 0, 0.5), delay: pick(d, 50*ms, 300*ms, 1500*ms),
		exploited: maybe(0.1), crash: maybe(0.005), pause: maybe(0.01), reserving: maybe(0.05), direct: maybe(0.05),
		unheard: pick(d, 0, 0, 0.7), rush: maybe(0.04), hasty: pick(d, 0, 0.05, 0.2),
	}
}

// spell is a stretch of steady traffic with mishaps, and then perhaps a flood.
func (f *fleet) spell() {
	gap, cost := pick(f.dice, 4*ms, 20*ms, 40*ms), pick[int64](f.dice, 1, 1, 5)
	for end := f.now + f.upTo(1500*ms); f.now < end; {
		f.runUntil(f.now + f.upTo(gap).Truncate(time.Microsecond))
		i := f.IntN(len(f.nodes))
		switch n := f.nodes[i]; {
		case f.chance(f.crash):
			n.wakesAt, f.nodes[i] = time.Hour, newNode(f)
		case f.chance(f.pause):
			n.wakesAt = f.now + f.upTo(2*second)
		case f.chance(f.rush):
			for range f.IntN(60) {
				n.request(cost)
			}
		case f.chance(f.hasty) && n.hot != nil && n.now >= n.wakesAt:
			n.renew(n.hot, f.chance(0.5))
		case f.chance(f.reserving):
			n.reserve(1+f.Int64N(20), f.upTo(pick(f.dice, 10*ms, 1500*ms)), f.chance(0.3))
		case f.chance(f.direct):
			n.takeDirect(waiter{f.now, cost})
		default:
			n.request(1 + f.Int64N(cost))
		}
	}
	if f.chance(0.3) { // a lull, in which a bucket fills
		f.runUntil(f.now + f.upTo(1200*ms).Truncate(time.Microsecond))
	}
	if f.chance(0.6) {
		f.flood()
	}
}

// flood spends, at one instant, every token in a hand and every one that is free.
func (f *fleet) flood() {
	for _, n := range f.nodes {
		if n.hot != nil {
			for range n.hot.Spendable(f.now) {
				n.request(1)
			}
		}
	}
	if reply := f.record.Apply(date(f.now), takeMany(f.limit, f.limit.Burst)); reply.Granted > 0 {
		f.admit(f.now, reply.Granted)
	}
}
