package allot_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

const (
	simKey     = "k"
	simTimeout = 100 * ms
	simMaxCost = 5
)

// simRule is a rule that every node has, and what has been admitted under it.
type simRule struct {
	limit   allot.Limit
	policy  allot.OutagePolicy
	judge   audit.Limit
	burst   int64
	dated   bool // whether it goes by Redis's clock, and not by time elapsed
	refills bool // within a minute

	granted []audit.Admission // by Redis or a lease
	shared  []audit.Admission // by the fallback
}

// simNode is a real limiter on a simulated wire.
type simNode struct {
	*allot.Limiter
	*simWire
	rules []*allot.Rule
}

// simFleet is the nodes and Redis of one run, and the record of their calls.
type simFleet struct {
	t     *testing.T
	seed  uint64
	dice  simDice // only the test's own goroutine rolls it
	start time.Time
	redis *simRedis
	rules []*simRule
	nodes []*simNode

	weather simWeather
	booted  uint64
	running sync.WaitGroup

	mu        sync.Mutex
	decisions []string // by call, if they are being kept
	keep      bool
	tally     simTally
}

// simTally counts what happened, so that a simulation which does nothing cannot pass.
type simTally struct{ calls, leased, denied, fallbacks, together, waited int }

func (f *simFleet) boot() *simNode {
	f.booted++
	n := &simNode{simWire: &simWire{redis: f.redis, seed: f.seed, id: f.booted, weather: f.weather}}
	var err error
	n.Limiter, err = allot.NewOnStore(n.simWire, fmt.Sprintf("n%d.", n.id), newSimDice(f.seed, n.id).Rand,
		allot.WithTimeout(simTimeout), allot.WithMaxKeys(64), allot.WithFleetSize(len(f.nodes)), allot.WithLogger(slog.New(slog.DiscardHandler)))
	must(f.t, err)
	for i, r := range f.rules {
		rule, err := n.Rule(fmt.Sprint("r", i), r.limit, allot.OnOutage(r.policy))
		must(f.t, err)
		rule.SeedHashes(f.dice.Rand)
		n.rules = append(n.rules, rule)
	}
	time.Sleep(f.dice.upTo(ms)) // or the timers of all nodes would keep step
	return n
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

// simCall is one request: an AllowN, an AllowAll if it has several rules, or a WaitN.
type simCall struct {
	rules    []int
	cost     int64
	wait     bool
	deadline time.Duration // zero for none
	cancel   bool          // whether the context ends then without having said so
}

// launch makes a call on a goroutine of its own, unless the node is paused.
func (f *simFleet) launch(n *simNode, c simCall) {
	if n.pause() > 0 {
		return
	}
	f.mu.Lock()
	serial := f.tally.calls
	if f.tally.calls++; f.keep {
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
	d, err := n.ask(caller, c)
	after := time.Now()
	date, dateAfter := f.redis.clock()
	if date.Before(dateBefore) {
		dateBefore = date
	}
	f.checkCall(c, caller, after.Sub(before), err)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keep {
		f.decisions[serial] = fmt.Sprintf("node %d, %+v, from %v to %v: %t from %v, %d left, retry %v, error %v",
			n.id, c, before.Sub(f.start), after.Sub(f.start), d.Allowed, d.Source, d.Remaining, d.RetryAfter, err)
	}
	f.tally.count(c, d)
	if !d.Allowed {
		return
	}
	for _, i := range c.rules {
		r, a := f.rules[i], admission(before, after)
		if r.dated {
			a = admission(dateBefore, dateAfter)
		}
		switch a.Cost = c.cost; {
		case d.Source != allot.FromFallback || r.policy == allot.FailClosed:
			r.granted = append(r.granted, a)
		case len(c.rules) == 1: // AllowAll does not tell which of its checks fell back
			r.shared = append(r.shared, a)
		}
	}
}

func (n *simNode) ask(caller context.Context, c simCall) (allot.Decision, error) {
	switch first := n.rules[c.rules[0]]; {
	case c.wait:
		err := first.WaitN(caller, simKey, c.cost)
		if _, denied := errors.AsType[*allot.DeniedError](err); denied || errors.Is(err, allot.ErrQueueFull) {
			return allot.Decision{}, nil
		}
		return allot.Decision{Allowed: err == nil}, err
	case len(c.rules) == 1:
		return first.AllowN(caller, simKey, c.cost)
	}
	var checks []allot.Check
	for _, i := range c.rules {
		checks = append(checks, allot.Check{Rule: n.rules[i], Key: simKey, N: c.cost})
	}
	return n.AllowAll(caller, checks...)
}

func (s *simTally) count(c simCall, d allot.Decision) {
	switch {
	case d.Source == allot.FromFallback:
		s.fallbacks++
	case !d.Allowed:
		s.denied++
	case c.wait:
		s.waited++
	case len(c.rules) > 1:
		s.together++
	case d.Source == allot.FromMemory:
		s.leased++
	}
}

// drain takes all that Redis has free under a rule, as a node with a perfect wire might.
func (f *simFleet) drain(rule int) {
	name, limit := f.nodes[0].rules[rule].Record(simKey)
	reply := f.redis.apply(name, &local.Request{Op: local.Take, Limit: limit, Cost: 1, Count: limit.Burst})
	r, a := f.rules[rule], admission(time.Now(), time.Now())
	if r.dated {
		a = admission(f.redis.clock())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.Cost = reply.Granted; a.Cost > 0 {
		r.granted = append(r.granted, a)
	}
}
