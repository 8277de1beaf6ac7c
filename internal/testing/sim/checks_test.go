package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
)

// The checks whose failure shows that tokens were created.
const (
	simOver     = "over the limit"
	simUnbacked = "not in escrow"
	simPortions = "portions beyond the whole"
)

const (
	// simRecovery is how soon after the last fault every node must be back: a message
	// lost just before takes the read timeout to fail, and then come the probes.
	simRecovery = simReadTimeout + 2*time.Second

	// simRest is time enough for long leases to end, and every debt to be worked off.
	simRest = 90 * time.Second
)

// failf reports a run's first failure.
func (f *simFleet) failf(format string, args ...any) {
	if !f.t.Failed() {
		f.t.Errorf("seed %d, at %v: %s\nrepeat it with: go test ./internal/testing/sim -run %[4]s -sim.seed %[1]d",
			f.seed, time.Since(f.start), fmt.Sprintf(format, args...), f.t.Name())
	}
}

// checkNeverOver is promise 1. Each node that there has been may have used its overdraft.
func (f *simFleet) checkNeverOver() {
	for _, r := range f.rules {
		if excess := r.judge.Excess(r.granted); excess > int64(f.booted)*r.overdraft {
			f.failf("%s: %d more than %v", simOver, excess, r.limit)
		}
	}
}

// checkEscrow finds a token that could be spent twice, whether or not a flood comes
// in time to do it.
func (f *simFleet) checkEscrow() {
	for i, r := range f.rules {
		for _, target := range f.redis.targetsOf(ruleName(i)) {
			var spendable int64
			for _, n := range f.nodes {
				spendable += n.spendable(target.Name)
			}
			if out := f.redis.apply(target, local.Request{Op: local.Peek, Cost: 1}).Out; spendable > out {
				f.failf("%s: nodes may spend %d tokens of %v, and Redis holds %d for them", simUnbacked, spendable, r.limit, out)
			}
		}
	}
}

// checkPortions finds shares above the equal one that add up to more than the whole.
func (f *simFleet) checkPortions() {
	const hugeFleet = 1_000_000 // its equal share is next to nothing, which leaves only the portions
	for i := range f.rules {
		for _, target := range f.redis.targetsOf(ruleName(i)) {
			var sum float64
			for _, n := range f.nodes {
				sum += float64(local.FullWeight) / float64(n.client.portions.Weight(target.Name, n.client.clock.Now(), hugeFleet))
			}
			if sum > 1.001 {
				f.failf("%s: those of %s add up to %.3f", simPortions, target.Name, sum)
			}
		}
	}
}

// checkCall is the first half of promise 4: no wait past the timeout or the context.
func (f *simFleet) checkCall(c simCall, caller *simCaller, took time.Duration, err error) {
	ended := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	if err != nil && !errors.Is(err, allot.ErrClosed) && (!ended || c.deadline == 0) {
		f.failf("%+v: %v", c, err)
	}
	most := simTimeout
	if c.wait || c.deadline > 0 && c.deadline < most {
		most = c.deadline
	}
	if !caller.paused && took-caller.lagged > most {
		f.failf("%+v took %v", c, took)
	}
}

// simMark is a place in the record of the first rule's admissions.
type simMark struct{ granted, shared int }

func (f *simFleet) mark() simMark {
	f.mu.Lock()
	defer f.mu.Unlock()
	return simMark{len(f.rules[0].granted), len(f.rules[0].shared)}
}

// checkBlackout is the second half of promise 4. Equal shares add up to one limit, and others to
// under two, with room for a request on each node and shard, however often Redis has come back
// since the first cut. With what leases were left at the last cut, the fleet is at most a burst over.
func (f *simFleet) checkBlackout(first, last simMark) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.rules[0]
	room := int64(len(f.nodes)*max(r.shards, 1)) * simMaxCost
	shared := slices.Clone(r.shared[first.shared:])
	if r.dated {
		for i := range shared { // a node's date lags Redis's by the time that a reply took
			shared[i].Before -= int64(ms)
		}
	}
	judge := r.judge
	if r.policy == allot.LocalShare {
		judge = r.twice
	}
	if excess := judge.Excess(shared); excess > room {
		f.failf("the shares of %d nodes admitted %d more than %v", len(f.nodes), excess, r.limit)
	}
	all := slices.Concat(shared[last.shared-first.shared:], r.granted[last.granted:])
	if excess := judge.Excess(all); excess > max(r.burst, room) {
		f.failf("a fleet that was cut off admitted %d more than %v", excess, r.limit)
	}
}

// checkRecovery follows the end of the faults. Every node must soon be back, and in
// time the whole limit too.
func (f *simFleet) checkRecovery() {
	time.Sleep(simRecovery)
	for _, n := range f.nodes {
		for _, r := range n.rules {
			if d, err := r.Peek(ctx, fmt.Sprint(time.Now().UnixNano())); err != nil || d.Source != allot.FromRedis {
				f.failf("node %d is not back: it answers from %v, with the error %v", n.id, d.Source, err)
			}
		}
	}
	time.Sleep(simRest)
	for i, r := range f.rules {
		remaining := testbed.Left(f.t, f.nodes[0].rules[i], simKey)
		if r.refills && remaining != r.burst {
			f.failf("after a rest, %d are left of %v", remaining, r.limit)
		}
		if i == 0 {
			f.checkServed(r, remaining/2)
		}
	}
}

// checkServed makes calls that all fit, and expects promise 2's share of them to pass.
func (f *simFleet) checkServed(r *simRule, calls int64) {
	before := f.mark()
	for range calls {
		f.launch(simPick(f.dice, f.nodes...), simCall{rules: []int{0}, cost: 1})
		time.Sleep(f.dice.upTo(4 * ms))
	}
	f.running.Wait()
	if served := simTokens(r.granted[before.granted:]); served < calls*97/100 {
		f.failf("after a rest, %d of %d calls passed under %v", served, calls, r.limit)
	}
}

func simTokens(admissions []audit.Admission) (n int64) {
	for _, a := range admissions {
		n += a.Cost
	}
	return n
}
