package sim

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
)

// These tests are promise 2: a refusal is true, and so are RetryAfter and the stored usage.

// longestGuess is the longest wait that may be a guess: about tokens that are leased out, say.
const longestGuess = 3 * time.Second

// everydaySizes draws limits that refill during a run. Those with no burst get periods in
// which the network's delays do not count.
func everydaySizes(d simDice, s subject) (size int64, per time.Duration) {
	switch s.name {
	case "leaky", "cooldown":
		return simPick[int64](d, 2, 10, 100), simPick(d, 4*time.Second, time.Minute)
	case "distinct", "concurrency":
		return simPick[int64](d, 2, 10, 100), simPick(d, 2*time.Second, time.Minute)
	}
	return simPick[int64](d, 10, 100, 600, 2000), simPick(d, time.Second, 4*time.Second, time.Minute)
}

func TestHalfTheLimitIsNeverRefused(t *testing.T) {
	eachTrial(t, nil, everydaySizes, func(tr *trial) {
		d, client := tr.dice, newModestClient(tr)
		// Tokens cannot be recalled from a node that is cut off, and shards recall none.
		roams := tr.seed%2 == 0 && tr.rules[0].shards == 0
		for end := time.Now().Add(12 * time.Second); time.Now().Before(end); {
			time.Sleep(d.upTo(simPick(d, 2*ms, 20*ms, 400*ms)))
			switch {
			case d.chance(0.02):
				tr.setLimit(tr.size * simPick[int64](d, 1, 2, 50))
			case roams && d.chance(0.3):
				client.node = simPick(d, tr.nodes...)
			case !roams && d.chance(0.01):
				tr.cut()
			case d.chance(0.015):
				err := simPick(d, tr.nodes...).rules[0].Reset(ctx, simKey)
				expect.Equal(tr.t, "Reset works, or Redis is away", err == nil || errors.Is(err, allot.ErrUnavailable), true)
			}
			for range simPick(d, 1, 1, 4, 30, 300) {
				client.offer()
			}
		}
		tr.running.Wait()
		expect.Between(tr.t, "requests", client.offered, 1, 1e6)
	})
}

// modestClient uses one node at a time, and offers only what an exact limiter of half the size admits.
type modestClient struct {
	*trial
	node    *simNode
	fits    func(cost int64) bool
	slots   atomic.Int64
	offered int
}

func newModestClient(tr *trial) *modestClient {
	c := &modestClient{trial: tr, node: tr.nodes[0], fits: func(int64) bool { return true }}
	if tr.judge != nil {
		half := tr.judge(tr.size/2, tr.per).Exact()
		c.fits = func(cost int64) bool {
			tr.mu.Lock()
			defer tr.mu.Unlock()
			return half.Allow(tr.date().UnixNano(), cost)
		}
	}
	return c
}

// offer makes one request, on a goroutine of its own.
func (c *modestClient) offer() {
	d, node := c.dice, c.node
	r := node.rules[0]
	if d.chance(0.1) {
		r = r.With(r.Limit())
	}
	check, isSlot := c.check(r, 1+d.Int64N(c.largestCost()), c.size/2), c.name == "concurrency"
	if isSlot && c.slots.Load() == c.size/2 || !c.fits(check.N) {
		return
	}
	c.offered++
	if !isSlot && d.chance(0.8) {
		c.running.Go(func() { c.expectPass(c.ask(node, check)) })
		return
	}

	lateness, actual := d.upTo(simPick(d, 10*ms, 3*time.Second)), d.Int64N(2*check.N+1)
	c.slots.Add(1)
	c.running.Go(func() {
		defer c.slots.Add(-1)
		reservation, decision, err := node.Reserve(ctx, check)
		expect.Equal(c.t, "error of Reserve", err, nil)
		c.expectPass(decision)
		time.Sleep(lateness)
		if actual > check.N && !c.fits(actual-check.N) {
			actual = check.N
		}
		expect.Equal(c.t, "error of Settle", reservation.Settle(ctx, r, actual), nil)
		if isSlot { // if its node is cut off, Redis hears of it later
			time.Sleep(time.Until(node.backBy()))
		}
	})
}

// expectPass lets only a node's share refuse, which is less than half in a fleet of three.
func (c *modestClient) expectPass(d allot.Decision) {
	if !d.Allowed && d.Source != allot.FromFallback {
		c.failf("%v, offered half, refuses: %+v", c.rules[0].limit, d)
	}
}

func TestRetryAfterIsTrue(t *testing.T) {
	eachTrial(t, []string{"concurrency"}, everydaySizes, func(tr *trial) { // nobody knows when a slot will be released
		d := tr.dice
		for range 3 {
			tr.overload(0.2, simPick(d, 0.0, 0.02))
			time.Sleep(time.Second) // for a refund or a new limit to show on the other nodes
			tr.overload(0, 0)
			n := simPick(d, tr.nodes...)
			check := tr.check(n.rules[0], 1+d.Int64N(tr.largestCost()), 1e9)
			decision := tr.ask(n, check)
			for decision.Allowed {
				check = tr.check(check.Rule, check.N, 1e9)
				decision = tr.ask(n, check)
			}
			if !tr.followRetryAfter(n, check, decision) {
				return
			}
		}
	})
}

// overload is some seconds of calls on all nodes, with chances of a correction for each call and
// of a cut at each step. It returns when they have ended.
func (tr *trial) overload(corrections, cuts float64) {
	d, wasCut := tr.dice, false
	for end := time.Now().Add(d.upTo(2 * time.Second)); time.Now().Before(end); {
		time.Sleep(d.upTo(40 * ms))
		switch {
		case d.chance(corrections / 10):
			tr.setLimit(tr.size * simPick[int64](d, 1, 1, 3, 20))
		case d.chance(cuts):
			tr.cut()
			wasCut = true
		case d.chance(corrections / 20):
			_ = simPick(d, tr.nodes...).rules[0].Reset(ctx, simKey) // it fails in a cut
		}
		n := simPick(d, tr.nodes...)
		for range simPick(d, 1, 4, 40) {
			check := tr.check(n.rules[0], 1+d.Int64N(tr.largestCost()), 1e9)
			lateness, actual, reserves := d.upTo(time.Second), d.Int64N(2*check.N+1), d.chance(corrections)
			tr.running.Go(func() {
				if !reserves {
					tr.ask(n, check)
					return
				}
				reservation, _, _ := n.Reserve(ctx, check)
				time.Sleep(lateness)
				expect.Equal(tr.t, "error of Settle", reservation.Settle(ctx, check.Rule, actual), nil)
			})
		}
	}
	tr.running.Wait()
	tr.setLimit(tr.size)
	if wasCut {
		tr.settleDown()
	}
}

// followRetryAfter waits as a refusal says, while nobody else calls. It reports false if that
// would take too long.
func (tr *trial) followRetryAfter(n *simNode, check allot.Check, refusal allot.Decision) bool {
	for began := time.Now(); !refusal.Allowed; {
		wait := refusal.RetryAfter
		if wait > longestGuess {
			tenth := min(wait/10, time.Minute)
			time.Sleep(tenth)
			if tr.ask(n, check).Allowed {
				tr.failf("%v passes %v after %+v", check.Rule.Limit(), tenth, refusal)
			}
			wait -= tenth
		}
		if wait > time.Hour || tr.t.Failed() {
			return false
		}
		time.Sleep(wait)
		next, mayBeAGuess := tr.ask(n, check), !tr.isLocal() && time.Since(began) < longestGuess
		if !next.Allowed && !mayBeAGuess {
			tr.failf("%v still refuses after the wait of %+v: %+v", check.Rule.Limit(), refusal, next)
		}
		refusal = next
	}
	return true
}

func TestChargedIsWhatWasAdmitted(t *testing.T) {
	lasting := func(d simDice, _ subject) (int64, time.Duration) { return simPick[int64](d, 300, 20_000), 8 * long }
	eachTrial(t, []string{"leaky", "cooldown", "distinct", "concurrency"}, lasting, func(tr *trial) {
		time.Sleep(3 * time.Minute) // past midnight
		var admitted atomic.Int64
		var open []*allot.Reservation
		for range 3 {
			open = append(open, tr.spend(&admitted)...)
			tr.settleDown()
			if tr.rules[0].shards == 0 { // a long lease ends after a whole life without a request
				time.Sleep(2 * local.LongLife.Duration())
			}
			if charged := tr.charged(); charged != admitted.Load() {
				tr.failf("%v has charged %d for %d", tr.rules[0].limit, charged, admitted.Load())
			}
			if tr.dice.chance(0.5) {
				expect.NoError(tr.t, tr.nodes[0].rules[0].Reset(ctx, simKey))
				admitted.Store(0)
				time.Sleep(time.Second)
				for _, reservation := range open { // they have nothing left to give back
					tr.running.Go(func() {
						time.Sleep(time.Second)
						expect.Equal(tr.t, "error of Cancel", reservation.Cancel(ctx), nil)
					})
				}
				open = nil
			}
		}
		tr.running.Wait()
	})
}

// spend makes calls on all nodes, through cuts and changes of limit, and counts what they come
// to. It returns some reservations that it has left open.
func (tr *trial) spend(admitted *atomic.Int64) (open []*allot.Reservation) {
	d := tr.dice
	for end := time.Now().Add(d.upTo(4 * time.Second)); time.Now().Before(end); {
		time.Sleep(d.upTo(simPick(d, 4*ms, 100*ms)))
		switch {
		case d.chance(0.02):
			tr.setLimit(tr.size * simPick[int64](d, 1, 2))
		case d.chance(0.04):
			tr.cut()
		}
		n := simPick(d, tr.nodes...)
		for range simPick(d, 1, 4, 30) {
			check := tr.check(n.rules[0], 1+d.Int64N(tr.largestCost()), 1)
			lateness, actual, way := d.upTo(2*time.Second), d.Int64N(2*check.N+1), d.IntN(20)
			tr.running.Go(func() {
				if way > 4 {
					if tr.ask(n, check).Allowed {
						admitted.Add(check.N)
					}
					return
				}
				reservation, _, _ := n.Reserve(ctx, check)
				switch {
				case reservation == nil:
				case way == 0:
					admitted.Add(check.N)
					tr.mu.Lock()
					defer tr.mu.Unlock()
					open = append(open, reservation)
				default:
					time.Sleep(lateness)
					admitted.Add(actual)
					expect.Equal(tr.t, "error of Settle", reservation.Settle(ctx, check.Rule, actual), nil)
				}
			})
		}
	}
	tr.running.Wait()
	return open
}

// charged is the usage of the key, even where that is above its limit.
func (tr *trial) charged() (sum int64) {
	if tr.isLocal() {
		roomy := tr.limit(100*tr.size, tr.per)
		return roomy.Burst() - testbed.Left(tr.t, tr.nodes[0].rules[0].With(roomy), simKey)
	}
	for _, target := range tr.redis.targetsOf(ruleName(0)) {
		if reply := tr.redis.apply(target, local.Request{Op: local.Peek, Cost: 1}); reply.Status != local.Moved {
			sum += target.Limit.Burst - reply.Left
		}
	}
	return sum
}
