package sim

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/remote"
)

// subject is a kind of limit, at any size, beside the exact limiter of that kind.
type subject struct {
	name  string
	limit func(n int64, per time.Duration) allot.Limit
	judge func(n int64, per time.Duration) audit.Limit // nil for the kinds that count members
}

var subjects = []subject{
	{"bucket", allot.TokenBucket, func(n int64, per time.Duration) audit.Limit { return audit.Bucket(n, per, n) }},
	{"leaky", allot.LeakyBucket, func(n int64, per time.Duration) audit.Limit { return audit.Bucket(n, per, 1) }},
	{
		"cooldown", func(n int64, per time.Duration) allot.Limit { return allot.Cooldown(per / time.Duration(n)) },
		func(n int64, per time.Duration) audit.Limit { return audit.Bucket(n, per, 1) },
	},
	{"window", allot.FixedWindow, audit.FixedWindow},
	{"sliding", allot.SlidingWindow, audit.SlidingWindow},
	{
		"calendar", func(n int64, _ time.Duration) allot.Limit { return allot.Calendar(n, allot.Day, time.UTC) },
		func(n int64, _ time.Duration) audit.Limit { return audit.Calendar(n, audit.Day, time.UTC) },
	},
	{
		"quota", func(n int64, _ time.Duration) allot.Limit { return allot.Quota(n, future) },
		func(n int64, _ time.Duration) audit.Limit { return audit.Quota(n, future) },
	},
	{"distinct", allot.Distinct, nil},
	{"concurrency", func(n int64, _ time.Duration) allot.Limit { return allot.Concurrency(n) }, nil},
}

// trial is a fleet on a sound network, or a NewLocal, with one rule of a subject's.
type trial struct {
	*simFleet
	subject
	size int64 // of its limit, at first
	per  time.Duration
}

// eachTrial runs a test for each seed and subject, apart from those that it excludes by name.
func eachTrial(t *testing.T, excluded []string, draw func(simDice, subject) (size int64, per time.Duration), test func(*trial)) {
	onOneThread(t)
	first, last := simRange(30)
	for _, s := range subjects {
		if slices.Contains(excluded, s.name) {
			continue
		}
		for seed := first; seed <= last; seed++ {
			t.Run(fmt.Sprint(s.name, "/seed=", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					d := newSimDice(seed, uint64(len(s.name)), uint64(s.name[0]))
					tr := &trial{simFleet: &simFleet{t: t, seed: seed, dice: d, reach: remote.SameServer}, subject: s}
					tr.size, tr.per = draw(d, s)
					tr.begin()
					defer tr.close()
					test(tr)
				})
			})
		}
	}
}

func (tr *trial) begin() {
	d, r := tr.dice, &simRule{limit: tr.limit(tr.size, tr.per), policy: allot.LocalShare}
	switch tr.name {
	case "bucket", "window":
		r.shards = simPick(d, 0, 0, 4)
	case "quota":
		r.policy = allot.FailClosed
	}
	tr.start, tr.rules, tr.nodes = time.Now(), []*simRule{r}, make([]*simNode, 1)
	if d.chance(0.8) { // Redis strikes midnight within some minutes
		tr.redis, tr.nodes = newSimRedis(-d.upTo(3*time.Minute).Truncate(time.Microsecond)), make([]*simNode, 1+d.IntN(4))
	}
	for i := range tr.nodes {
		tr.nodes[i] = tr.boot()
	}
	time.Sleep(time.Second)
}

func (tr *trial) isLocal() bool { return tr.redis == nil }

// date is the time that the limit goes by.
func (tr *trial) date() time.Time {
	if tr.isLocal() {
		return time.Now()
	}
	now, _ := tr.redis.clock()
	return now
}

// largestCost is the most that a test should ask for at once.
func (tr *trial) largestCost() int64 {
	if tr.judge == nil {
		return 1
	}
	return max(min(tr.rules[0].limit.Burst()/8, simMaxCost), 1)
}

// check returns a request for the subject. Under a Distinct limit, its value is one of so many.
func (tr *trial) check(r *allot.Rule, cost, values int64) allot.Check {
	c := allot.Check{Rule: r, Key: simKey, N: cost}
	if tr.name == "distinct" {
		c.Value = strconv.FormatInt(tr.dice.Int64N(values), 10)
	}
	return c
}

// ask makes a request, by one of the calls that suit it.
func (tr *trial) ask(n *simNode, c allot.Check) (d allot.Decision) {
	var err error
	switch {
	case c.Value != "":
		d, err = c.Rule.AllowValue(ctx, c.Key, c.Value)
	case c.N%2 == 1:
		d, err = c.Rule.AllowN(ctx, c.Key, c.N)
	default:
		d, err = n.AllowAll(ctx, c)
	}
	expect.Equal(tr.t, "error", err, nil)
	return d
}

// setLimit changes the size of the limit on every node, a moment apart.
func (tr *trial) setLimit(size int64) {
	for _, n := range tr.nodes {
		expect.NoError(tr.t, n.rules[0].SetLimit(tr.limit(size, tr.per)))
		time.Sleep(tr.dice.upTo(10 * ms))
	}
}

// cut cuts a node off for up to two seconds.
func (tr *trial) cut() {
	if d := tr.dice; !tr.isLocal() {
		simPick(d, tr.nodes...).cutOff(simPick(d, simRefused, simBlackHole, simDeaf), d.upTo(2*time.Second))
	}
}

// settleDown waits until all calls have ended, every node is back, and Redis has heard from them.
func (tr *trial) settleDown() {
	tr.running.Wait()
	time.Sleep(2*time.Second + simRecovery + 2*time.Second)
}
