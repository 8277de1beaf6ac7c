package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var (
	ctx    = context.Background()
	future = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

const (
	ms   = time.Millisecond
	long = 100_000 * time.Hour // a period that no run sees the end of

	simKey     = "k"
	simTimeout = 100*ms + 14 // or it would tie with the library's other timers
	simMaxCost = 5
)

// simRule is a rule that every node has, and what has been admitted under it.
type simRule struct {
	limit     allot.Limit
	policy    allot.OutagePolicy
	shards    int
	overdraft int64
	judge     audit.Limit
	twice     audit.Limit // the judge of twice the limit, if it has shares
	burst     int64
	dated     bool // whether it goes by Redis's clock, and not by time elapsed
	refills   bool // within a minute

	granted []audit.Admission // by Redis or a lease
	shared  []audit.Admission // by the fallback
}

func (r *simRule) options() []allot.RuleOption {
	opts := []allot.RuleOption{allot.OnOutage(r.policy)}
	if r.shards > 0 {
		opts = append(opts, allot.Shards(r.shards))
	}
	if r.overdraft > 0 {
		opts = append(opts, allot.Overdraft(r.overdraft))
	}
	return opts
}

// simNode is a real limiter on a simulated wire.
type simNode struct {
	*allot.Limiter
	*simWire
	client *simClient
	rules  []*allot.Rule
}

// spendable is the leased tokens of a record that the node may spend now.
func (n *simNode) spendable(record string) (sum int64) {
	for holder := range n.client.leases.Of(record) {
		sum += holder.Lease.Spendable(n.client.clock.Now())
	}
	return sum
}

// simFleet is the nodes and Redis of one run, and the record of their calls.
type simFleet struct {
	t     *testing.T
	seed  uint64
	dice  simDice // only the test's own goroutine rolls it
	start time.Time
	redis *simRedis // nil if the one node is a NewLocal
	reach remote.Reach
	rules []*simRule
	nodes []*simNode

	maxKeys int // zero for a few
	weather simWeather
	booted  uint64
	running sync.WaitGroup

	mu        sync.Mutex
	decisions []string // by call, if they are being kept
	keep      bool
	tally     simTally
}

// simTally counts what happened, so that a simulation which does nothing cannot pass.
type simTally struct{ calls, leased, denied, fallbacks, together, waited, reserved, sharded, overdrawn int }

func (f *simFleet) boot() *simNode {
	f.booted++
	wire := &simWire{oneServer: oneServer{f.reach}, redis: f.redis, seed: f.seed, id: f.booted, weather: f.weather}
	n := &simNode{simWire: wire, client: &simClient{backend: wire, clock: clock.NewSeeded(newSimDice(f.seed, wire.id).Uint64())}}
	var err error
	if f.redis == nil {
		n.Limiter, err = allot.NewLocal()
	} else {
		n.Limiter, err = allot.New(n.client, allot.WithTimeout(simTimeout), allot.WithMaxKeys(cmp.Or(f.maxKeys, 64)),
			allot.WithFleetSize(len(f.nodes)), allot.WithLogger(slog.New(slog.DiscardHandler)))
	}
	expect.NoError(f.t, err)
	for i, r := range f.rules {
		rule, err := n.Rule(ruleName(i), r.limit, r.options()...)
		expect.NoError(f.t, err)
		n.rules = append(n.rules, rule)
	}
	time.Sleep(f.dice.upTo(ms)) // or the timers of all nodes would keep step
	return n
}

func ruleName(i int) string { return fmt.Sprint("r", i) }

// close ends a run.
func (f *simFleet) close() {
	for _, n := range f.nodes {
		expect.NoError(f.t, n.Close())
	}
	f.running.Wait()
	time.Sleep(15 * time.Second) // for the messages that are still on their way
}

// simCaller is the context of one call. The node consults it on its way, which is
// where a pause catches the caller. Callers who are woken together also go on one
// at a time from there, each after its own lag.
type simCaller struct {
	context.Context
	wire   *simWire
	lag    time.Duration
	seen   time.Time
	lagged time.Duration
	paused bool
}

func (c *simCaller) Done() <-chan struct{} {
	c.stall()
	return c.Context.Done()
}

func (c *simCaller) Err() error {
	c.stall()
	return c.Context.Err()
}

func (c *simCaller) stall() {
	if pause := c.wire.pause(); pause > 0 || time.Now().After(c.seen) {
		time.Sleep(pause + c.lag)
		c.seen, c.lagged, c.paused = time.Now(), c.lagged+c.lag, c.paused || pause > 0
	}
}

// simCall is one request: an AllowN, an AllowAll if it has several rules, a WaitN or a Reserve.
type simCall struct {
	rules    []int
	cost     int64
	wait     bool
	deadline time.Duration // zero for none
	cancel   bool          // whether the context ends then without having said so

	settleAfter time.Duration // above zero for a Reserve
	actual      int64         // the cost that it is settled to; zero cancels it
}

// launch makes a call on a goroutine of its own, unless the node is paused.
func (f *simFleet) launch(n *simNode, c simCall) {
	if n.pause() > 0 {
		return
	}
	f.mu.Lock()
	serial := f.tally.calls
	f.tally.calls++
	if f.keep {
		f.decisions = append(f.decisions, "")
	}
	f.mu.Unlock()
	f.running.Go(func() { f.call(n, c, serial) })
}

func (f *simFleet) call(n *simNode, c simCall, serial int) {
	before := time.Now()
	caller := &simCaller{Context: ctx, wire: n.simWire, lag: time.Duration(1 + serial%997), seen: before}
	if c.deadline > 0 {
		var cancel func()
		if c.cancel {
			caller.Context, cancel = context.WithCancel(ctx)
			defer time.AfterFunc(c.deadline, cancel).Stop()
		} else {
			caller.Context, cancel = context.WithTimeout(ctx, c.deadline)
		}
		defer cancel()
	}
	dateBefore, _ := f.redis.clock()
	d, reservation, err := n.ask(caller, c)
	after := time.Now()
	date, dateAfter := f.redis.clock()
	if date.Before(dateBefore) {
		dateBefore = date
	}
	f.checkCall(c, caller, after.Sub(before), err)
	if reservation != nil {
		time.Sleep(c.settleAfter)
		n.settle(reservation, c)
		c.cost = min(c.cost, c.actual) // a surcharge is allowed to go over
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keep {
		f.decisions[serial] = fmt.Sprintf("node %d, %+v, from %v to %v: %t from %v, %d left, retry %v, error %v",
			n.id, c, before.Sub(f.start), after.Sub(f.start), d.Allowed, d.Source, d.Remaining, d.RetryAfter, err)
	}
	f.tally.count(c, f.rules[c.rules[0]], d)
	if !d.Allowed || c.cost == 0 {
		return
	}
	for _, i := range c.rules {
		r, a := f.rules[i], testbed.Admission(before, after)
		if r.dated {
			a = testbed.Admission(dateBefore, dateAfter)
		}
		a.Cost = c.cost
		switch {
		case d.Source != allot.FromFallback || r.policy == allot.FailClosed:
			r.granted = append(r.granted, a)
		case len(c.rules) == 1: // AllowAll does not tell which of its checks fell back
			r.shared = append(r.shared, a)
		}
	}
}

func (n *simNode) ask(caller context.Context, c simCall) (d allot.Decision, reservation *allot.Reservation, err error) {
	var checks []allot.Check
	for _, i := range c.rules {
		checks = append(checks, allot.Check{Rule: n.rules[i], Key: simKey, N: c.cost})
	}
	switch first := checks[0].Rule; {
	case c.wait:
		err = first.WaitN(caller, simKey, c.cost)
		d.Allowed = err == nil
		if _, denied := errors.AsType[*allot.DeniedError](err); denied || errors.Is(err, allot.ErrQueueFull) {
			err = nil
		}
	case c.settleAfter > 0:
		reservation, d, err = n.Reserve(caller, checks...)
	case len(checks) == 1:
		d, err = first.AllowN(caller, simKey, c.cost)
	default:
		d, err = n.AllowAll(caller, checks...)
	}
	return d, reservation, err
}

// settle corrects a reservation. That fails only on a node that has closed, which leaves it charged.
func (n *simNode) settle(reservation *allot.Reservation, c simCall) {
	if c.actual == 0 {
		_ = reservation.Cancel(ctx)
		return
	}
	for _, i := range c.rules {
		_ = reservation.Settle(ctx, n.rules[i], c.actual)
	}
}

func (s *simTally) add(other simTally) {
	*s = simTally{
		s.calls + other.calls, s.leased + other.leased, s.denied + other.denied, s.fallbacks + other.fallbacks, s.together + other.together,
		s.waited + other.waited, s.reserved + other.reserved, s.sharded + other.sharded, s.overdrawn + other.overdrawn,
	}
}

func (s *simTally) count(c simCall, r *simRule, d allot.Decision) {
	switch {
	case d.Source == allot.FromFallback:
		s.fallbacks++
	case !d.Allowed:
		s.denied++
	case c.wait:
		s.waited++
	case c.settleAfter > 0:
		s.reserved++
	case len(c.rules) > 1:
		s.together++
	case r.shards > 0:
		s.sharded++
	case r.overdraft > 0:
		s.overdrawn++
	case d.Source == allot.FromMemory:
		s.leased++
	}
}

// drain takes all that Redis has free under a rule.
func (f *simFleet) drain(rule int) {
	r, a := f.rules[rule], testbed.Admission(time.Now(), time.Now())
	if r.dated {
		a = testbed.Admission(f.redis.clock())
	}
	for _, target := range f.redis.targetsOf(ruleName(rule)) {
		all := &local.Waiters{Runs: []local.Run{{Cost: 1, Count: target.Limit.Burst}}}
		a.Cost = f.redis.apply(target, local.Request{Op: local.Take, Cost: 1, Waiters: all}).Granted
		if a.Cost > 0 {
			f.mu.Lock()
			r.granted = append(r.granted, a)
			f.mu.Unlock()
		}
	}
}
