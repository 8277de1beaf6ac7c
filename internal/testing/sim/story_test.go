package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	simChaos   = 6 * time.Second
	simOutlast = 40 * time.Second // longer than any lease
)

// newSimFleet draws a fleet and its two rules from a seed. Most calls go to the first.
func newSimFleet(t *testing.T, seed uint64) *simFleet {
	d := newSimDice(seed)
	// Redis's clock is far from the nodes', and strikes midnight during the run.
	offset := simPick(d, -72*time.Hour, 0, 48*time.Hour) - d.upTo(simChaos).Truncate(time.Microsecond)
	f := &simFleet{t: t, seed: seed, dice: d, start: time.Now(), redis: newSimRedis(offset), nodes: make([]*simNode, 2+d.IntN(3))}
	f.reach = simPick(d, remote.SameServer, remote.SameServer, remote.SameSlot, remote.OwnKey)
	f.maxKeys = simPick(d, 64, parkingAll)
	policy := simPick(d, allot.FailClosed, allot.FailClosed, allot.FailClosed, allot.LocalShare, allot.LocalShare, allot.EqualShare)
	for range 2 {
		r := newSimRule(d, policy, f.start.Add(offset))
		switch kind := r.limit.Kind(); {
		case (kind == allot.KindTokenBucket || kind == allot.KindFixedWindow) && d.chance(0.3):
			r.shards = simPick(d, 2, 3)
		case kind != allot.KindQuota && f.reach != remote.OwnKey && d.chance(0.2): // without receipts, a report may be lost
			r.overdraft = 2 * simMaxCost
		}
		f.rules = append(f.rules, r)
	}
	for i := range f.nodes {
		f.nodes[i] = f.boot()
	}
	return f
}

func newSimRule(d simDice, policy allot.OutagePolicy, date time.Time) *simRule {
	r := &simRule{policy: policy, burst: simPick[int64](d, 200, 400, 1200), refills: true}
	switch n := r.burst; d.IntN(8) {
	case 0:
		until := simPick(d, future, date.Add(simChaos/2))
		r.limit, r.judge, r.policy = allot.Quota(n, until), audit.Quota(n, until), allot.FailClosed
		r.dated, r.refills = true, false
	case 1:
		r.limit, r.judge = allot.Calendar(n, allot.Day, time.UTC), audit.Calendar(n, audit.Day, time.UTC)
		r.twice, r.dated, r.refills = audit.Calendar(2*n, audit.Day, time.UTC), true, false
	case 2, 3:
		per := simPick(d, 700*ms, 2*time.Second)
		r.limit, r.judge, r.dated = allot.FixedWindow(n, per), audit.FixedWindow(n, per), true
		r.twice = audit.FixedWindow(2*n, per)
	case 4:
		per := simPick(d, 2*time.Second, 4*time.Second)
		r.limit, r.judge = allot.SlidingWindow(n, per), audit.SlidingWindow(n, per)
		r.twice = audit.SlidingWindow(2*n, per)
	default:
		rate := simPick[int64](d, 100, 400, 1000)
		r.limit, r.judge = allot.TokenBucket(rate, time.Second).WithBurst(n), audit.Bucket(rate, time.Second, n)
		r.twice = audit.Bucket(2*rate, time.Second, 2*n)
	}
	return r
}

// play is one run: chaos, recovery, a blackout of the whole fleet, and the end.
func (f *simFleet) play() {
	f.chaos()
	f.checkRecovery()
	f.blackout()
	f.checkRecovery()
	f.close()
	f.checkNeverOver()
}

// simMix is how often each thing happens in a run's chaos. Most are left out of
// any one run, because the tokens that one fault wastes hide those that another creates.
type simMix struct {
	cut, pause, crash, restart, nodeClock, redisClock float64 // in a second
	together, wait, reserve, hasty, rush              float64 // of calls
	outlasting                                        bool    // whether a cut or a pause may outlast a long lease
}

// longestFault is how long a cut or a pause may be.
func (mix *simMix) longestFault(d simDice) time.Duration {
	if mix.outlasting && d.chance(0.3) {
		return simOutlast
	}
	return 2 * time.Second
}

func (f *simFleet) chaos() {
	d := f.dice
	maybe := func(p float64) float64 { return simPick(d, 0, 0, 0, p/4, p) }
	f.setWeather(simWeather{
		lostRequest: maybe(0.1), lostReply: maybe(0.2), late: maybe(0.4), repeated: maybe(0.5),
		delay: simPick(d, 40*ms, 90*ms, 300*ms, 1400*ms),
	})
	mix := simMix{
		cut: maybe(3), pause: maybe(2), crash: maybe(1), restart: maybe(1), nodeClock: maybe(2), redisClock: maybe(1),
		together: maybe(0.8), wait: maybe(0.8), reserve: maybe(0.8), hasty: maybe(0.4), rush: maybe(0.04),
	}
	// What a node admits by itself goes by its own idea of the date, and is outside promise 1.
	// If that is wrong, an overdraft or a share's refund lands in the wrong window.
	if slices.ContainsFunc(f.rules, func(r *simRule) bool { return r.overdraft > 0 || r.policy != allot.FailClosed && mix.reserve > 0 }) {
		mix.nodeClock, mix.redisClock = 0, 0
	}
	for time.Since(f.start) < simChaos {
		if mix.together > 0 && d.chance(0.3) {
			f.ambush()
		}
		f.spell(&mix)
	}
	if d.chance(0.5) {
		f.slowDays(mix)
	}
	f.setWeather(simWeather{})
	for _, n := range f.nodes {
		n.cutOff(simWhole, 0)
		time.Sleep(n.pause())
	}
}

func (f *simFleet) setWeather(w simWeather) {
	f.weather = w
	for _, n := range f.nodes {
		n.set(func() { n.weather = w })
	}
}

// spell is a stretch of steady traffic with mishaps. A token that a fault creates shows
// only if the limit is used to the full, so a spell may turn into a flood.
func (f *simFleet) spell(mix *simMix) {
	d := f.dice
	gap, cost := simPick(d, 4*ms, 10*ms, 30*ms), simPick[int64](d, 1, 1, simMaxCost)
	busy := 1 + d.IntN(len(f.nodes)) // the keys of the others go cold
	span := d.upTo(1500 * ms)
	end := time.Now().Add(span)
	flood, flooded := end.Add(-d.upTo(span)), d.IntN(4) // that may be a rule, or none
	for time.Now().Before(end) {
		step := d.upTo(gap)
		time.Sleep(step)
		f.checkEscrow()
		f.checkPortions()
		if flooded < len(f.rules) && time.Now().After(flood) {
			f.flood(flooded)
		}
		f.mishap(mix, step.Seconds())
		n, calls := f.nodes[d.IntN(busy)], 1
		if d.chance(mix.rush) {
			calls = d.IntN(60)
		}
		for range calls {
			time.Sleep(d.upTo(20 * time.Microsecond))
			f.launch(n, f.drawCall(mix, cost))
		}
	}
	if d.chance(0.3) { // a lull, in which a bucket fills and leases run out
		for range d.IntN(24) {
			time.Sleep(d.upTo(100 * ms))
			f.checkEscrow()
		}
	}
}

// slowDays is traffic so light that leases are long, with faults that may outlast them. Now and
// then a flood calls in every token.
func (f *simFleet) slowDays(mix simMix) {
	d := f.dice
	mix.outlasting, mix.rush = true, 0
	gap, cost := simPick(d, 100*ms, 600*ms), simPick[int64](d, 1, 1, 2)
	for range 150 {
		step := d.upTo(gap)
		if d.chance(0.02) { // a lull, in which leases run out
			step = d.upTo(simOutlast)
		}
		for range 4 {
			time.Sleep(step / 4)
			f.checkEscrow()
		}
		f.mishap(&mix, gap.Seconds()/20)
		if d.chance(0.03) {
			f.flood(d.IntN(2))
		}
		f.launch(simPick(d, f.nodes...), f.drawCall(&mix, cost))
	}
}

// ambush has an AllowAll denied by one rule, and floods the other while its tokens
// are on their way back. A lull comes first, for keys to go cold and a bucket to fill.
func (f *simFleet) ambush() {
	d, weather := f.dice, f.weather
	time.Sleep(d.upTo(3 * time.Second))
	f.setWeather(simWeather{late: 1, delay: 40 * ms})
	defer f.setWeather(weather)
	flooded := d.IntN(2)
	f.drain(1 - flooded)
	f.launch(simPick(d, f.nodes...), simCall{rules: []int{0, 1}, cost: simPick[int64](d, simMaxCost, 50)})
	time.Sleep(d.upTo(80 * ms))
	for range 10 {
		f.flood(flooded)
		time.Sleep(d.upTo(20 * ms))
	}
}

func (f *simFleet) drawCall(mix *simMix, cost int64) simCall {
	d := f.dice
	c := simCall{rules: []int{simPick(d, 0, 0, 0, 0, 1)}, cost: 1 + d.Int64N(cost), cancel: d.chance(0.5)}
	switch {
	case d.chance(mix.together):
		c.rules = append(c.rules, 1-c.rules[0])
	case d.chance(mix.wait) && f.rules[c.rules[0]].policy == allot.FailClosed: // Wait does not tell a fallback
		c.wait, c.deadline = true, d.upTo(1500*ms)
	}
	if !c.wait && d.chance(mix.reserve) {
		c.settleAfter, c.actual = d.upTo(simPick(d, 10*ms, 3*time.Second)), d.Int64N(c.cost+2)
	}
	if d.chance(mix.hasty) {
		c.deadline = d.upTo(simPick(d, ms, simTimeout))
	}
	return c
}

// flood spends every token that is in a node's hand, and every one that is free.
func (f *simFleet) flood(rule int) {
	for _, n := range f.nodes {
		for _, target := range f.redis.targetsOf(ruleName(rule)) {
			cost, calls := n.spendable(target.Name), int64(1)
			if target.Limit.Whole != nil && f.dice.chance(0.9) { // one large cost has the shards merged
				cost, calls = min(cost, simMaxCost), cost/simMaxCost
			}
			for ; calls > 0 && cost > 0; calls-- {
				f.launch(n, simCall{rules: []int{rule}, cost: cost})
				time.Sleep(f.dice.upTo(time.Microsecond))
			}
		}
	}
	f.drain(rule)
}

// mishap perhaps brings about one of the faults that are not a single message's.
func (f *simFleet) mishap(mix *simMix, seconds float64) {
	d := f.dice
	i := d.IntN(len(f.nodes))
	switch n := f.nodes[i]; {
	case d.chance(mix.cut * seconds):
		n.cutOff(simPick(d, simRefused, simBlackHole, simDeaf), d.upTo(simPick(d, 30*ms, mix.longestFault(d))))
	case d.chance(mix.pause*seconds) && n.pause() == 0:
		n.set(func() { n.pausedUntil = time.Now().Add(d.upTo(simPick(d, 100*ms, mix.longestFault(d)))) })
	case d.chance(mix.crash * seconds):
		n.cutOff(simBlackHole, time.Hour)
		fallthrough
	case d.chance(mix.restart * seconds):
		f.running.Go(func() { expect.Equal(f.t, "error of Close", n.Close(), nil) })
		f.nodes[i] = f.boot()
	case d.chance(mix.nodeClock * seconds):
		date, _ := f.redis.clock()
		wrong := date.Add(simPick[time.Duration](d, -1, 1) * d.upTo(simPick(d, time.Second, time.Hour)))
		n.client.clock.SetDate(local.Micros(wrong.UnixMicro()), n.client.clock.Now()) // until the next heartbeat
	case d.chance(mix.redisClock * seconds):
		f.redis.stepBack(d.upTo(simPick(d, 50*ms, 2*time.Second)))
	}
}

// blackout cuts off every node under overload, and may let them back and do it again. Before that,
// the traffic may keep to some of them.
func (f *simFleet) blackout() {
	d := f.dice
	for busy, calls := f.nodes[:1+d.IntN(len(f.nodes))], simPick(d, 0, 100); calls > 0; calls-- {
		f.launch(simPick(d, busy...), simCall{rules: []int{0}, cost: 1})
		time.Sleep(d.upTo(30 * ms))
	}
	since := f.mark()
	for range 1 + d.IntN(2) {
		span := 300*ms + d.upTo(time.Second)
		for _, n := range f.nodes {
			n.cutOff(simPick(d, simRefused, simBlackHole, simDeaf), span)
		}
		cut := f.mark()
		for end := time.Now().Add(span - 8*ms); time.Now().Before(end); {
			f.launch(simPick(d, f.nodes...), simCall{rules: []int{0}, cost: simPick[int64](d, 1, simMaxCost, simMaxCost)})
			time.Sleep(d.upTo(8 * ms))
		}
		f.checkBlackout(since, cut)
		time.Sleep(8*ms + d.upTo(2*time.Second))
	}
}
