package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/fleet"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/cmd/allot/internal/node"
	"github.com/allot/allot/cmd/allot/internal/trace"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

const maxWeight = 1e9

// plan checks the flags and works out every request, before anything is started.
func (f *loadFlags) plan() (fleet.Plan, error) {
	if f.given("timeout") && f.timeout <= 0 {
		return fleet.Plan{}, fmt.Errorf("--timeout is %v; want more than 0", f.timeout)
	}
	limit, err := f.limitSpec()
	if err != nil {
		return fleet.Plan{}, err
	}
	weights, err := f.nodeWeights()
	if err != nil {
		return fleet.Plan{}, err
	}
	random := rand.New(rand.NewPCG(f.seed, 0))
	schedule, err := f.schedule(random)
	if err != nil {
		return fleet.Plan{}, err
	}

	switch {
	case len(schedule.Arrivals) == 0:
		return fleet.Plan{}, errors.New("no request falls within the run; raise --rate or --duration")
	case limit.Kind == limitspec.LeakyBucket && slices.ContainsFunc(schedule.Arrivals, func(a workload.Arrival) bool { return a.Cost > 1 }):
		return fleet.Plan{}, errors.New("a leaky bucket can be judged only on requests of cost 1; use a token bucket for this load")
	case f.given("kill-at") && len(weights) < 2:
		return fleet.Plan{}, errors.New("--kill-at needs at least 2 nodes")
	case f.given("kill-at") && (f.killAt <= 0 || f.killAt >= schedule.Length):
		return fleet.Plan{}, fmt.Errorf("--kill-at is %v; want a time within the run's %v", f.killAt, schedule.Length)
	}
	outage, err := f.outageWithin(schedule.Length)
	if err != nil {
		return fleet.Plan{}, err
	}
	return fleet.Plan{
		Config: node.Config{
			Limit: limit, NoLease: f.noLease, Timeout: f.timeout,
			FleetSize: len(weights), Keys: schedule.Keys, Length: schedule.Length,
		},
		Parts:       workload.Balancer{Weights: weights, InTurn: f.inTurn, LoseFirstAt: f.killAt}.Deal(schedule, random),
		KillFirstAt: f.killAt,
		Outage:      outage,
	}, nil
}

func (f *loadFlags) outageWithin(length time.Duration) (cable.Outage, error) {
	switch {
	case !f.given("outage"):
		return cable.Outage{}, nil
	case len(f.outage) != 2:
		return cable.Outage{}, errors.New("--outage takes its start and its end, such as 4s,6s")
	case f.outage[0] < 0 || f.outage[0] >= f.outage[1] || f.outage[1] > length:
		return cable.Outage{}, fmt.Errorf("--outage is %v,%v; want a start and a later end, within the run's %v", f.outage[0], f.outage[1], length)
	}
	return cable.Outage{From: f.outage[0], To: f.outage[1]}, nil
}

func (f *loadFlags) limitSpec() (limitspec.Spec, error) {
	afterAnyRun := time.Now().Add(2 * workload.MaxDuration)
	limit, err := limitspec.Parse(limitspec.Kind(f.kind), f.limit, afterAnyRun)
	switch {
	case err != nil:
		return limitspec.Spec{}, err
	case !f.given("burst"):
	case limit.Kind != limitspec.TokenBucket:
		return limitspec.Spec{}, fmt.Errorf("--burst applies to a token-bucket, not to a %s", limit.Kind)
	case f.burst < 1:
		return limitspec.Spec{}, fmt.Errorf("--burst is %d; want 1 or more", f.burst)
	default:
		limit.Burst = f.burst
	}
	return limit, limit.Check()
}

func (f *loadFlags) nodeWeights() ([]float64, error) {
	nodes := f.nodes
	if f.given("weights") {
		if nodes = len(f.weights); f.given("nodes") && f.nodes != nodes {
			return nil, fmt.Errorf("--nodes is %d, but --weights lists %d", f.nodes, nodes)
		}
	}
	if nodes < 1 || nodes > fleet.MaxNodes {
		return nil, fmt.Errorf("%d nodes; want 1 to %d", nodes, fleet.MaxNodes)
	}
	if !f.given("weights") {
		return slices.Repeat([]float64{1}, nodes), nil
	}
	for _, w := range f.weights {
		if !(w > 0 && w <= maxWeight) { // true of NaN too
			return nil, fmt.Errorf("--weights holds %v; want numbers above 0 and up to %.0f", w, maxWeight)
		}
	}
	return f.weights, nil
}

func (f *loadFlags) schedule(random *rand.Rand) (workload.Schedule, error) {
	switch {
	case f.given("trace"):
		return f.replay()
	case f.given("speed"):
		return workload.Schedule{}, errors.New("--speed applies only to a --trace")
	case f.cost < 1 || f.cost > trace.MaxCost:
		return workload.Schedule{}, fmt.Errorf("--cost is %d; want 1 to %d", f.cost, trace.MaxCost)
	}
	shape := workload.Shape(f.shape)
	stages, err := shape.Stages(f.rate, f.duration)
	if err != nil {
		return workload.Schedule{}, err
	}
	if f.given("flood-at") {
		if shape != workload.Flood || f.floodAt <= 0 || f.floodAt >= f.duration {
			return workload.Schedule{}, fmt.Errorf("--flood-at needs --shape flood, and a time within the run's %v", f.duration)
		}
		stages = []workload.Stage{{Length: f.floodAt, PerSecond: f.rate}, {Length: f.duration - f.floodAt, PerSecond: workload.Surge * f.rate}}
	}
	return workload.Synthetic{Stages: stages, Even: shape == workload.Even, Keys: f.keys, Cost: f.cost}.Schedule(random)
}

func (f *loadFlags) replay() (workload.Schedule, error) {
	for _, flag := range []string{"rate", "shape", "flood-at", "keys", "cost"} {
		if f.given(flag) {
			return workload.Schedule{}, fmt.Errorf("--%s describes synthetic load, and cannot go with --trace", flag)
		}
	}
	var cutoff time.Duration
	if f.given("duration") {
		if cutoff = f.duration; cutoff <= 0 {
			return workload.Schedule{}, fmt.Errorf("--duration is %v; want more than 0", cutoff)
		}
	}
	recorded, err := trace.ReadFile(f.trace)
	if err != nil {
		return workload.Schedule{}, err
	}
	if len(recorded.Ignored) > 0 { // one of them may be a misspelled cost
		tell(fmt.Sprintf("%s: ignoring the columns %.40q", f.trace, recorded.Ignored))
	}
	return workload.Replay(recorded.Rows, f.speed, cutoff)
}
