package workload_test

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/cmd/allot/internal/trace"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

const ms = time.Millisecond

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func synthetic(shape workload.Shape, base float64, length time.Duration, keys int) (workload.Schedule, error) {
	stages, err := shape.Stages(base, length)
	if err != nil {
		return workload.Schedule{}, err
	}
	return workload.Synthetic{Stages: stages, Even: shape == workload.Even, Keys: keys, Cost: 1}.Schedule(seeded())
}

func perSecond(plan workload.Schedule, from, to time.Duration) float64 {
	n := 0
	for _, a := range plan.Arrivals {
		if from <= a.At && a.At < to {
			n++
		}
	}
	return float64(n) / (to - from).Seconds()
}

func TestShapes(t *testing.T) {
	tests := []struct {
		shape           workload.Shape
		from, to        time.Duration
		want, tolerance float64
	}{
		{workload.Steady, 0, 4000 * ms, 5000, 0.05},
		{workload.Even, 100 * ms, 101 * ms, 5000, 0},
		{workload.Spikes, 1000 * ms, 1200 * ms, 100_000, 0.05},
		{workload.Spikes, 1200 * ms, 3000 * ms, 5000, 0.05},
		{workload.Spikes, 3000 * ms, 3200 * ms, 100_000, 0.05},
		{workload.Flood, 0, 3000 * ms, 5000, 0.05},
		{workload.Flood, 3000 * ms, 4000 * ms, 100_000, 0.05},
	}
	for _, tt := range tests {
		plan, err := synthetic(tt.shape, 5000, 4*time.Second, 3)
		if err != nil || plan.Length != 4*time.Second {
			t.Fatalf("%s: length %v, error %v", tt.shape, plan.Length, err)
		}
		if got := perSecond(plan, tt.from, tt.to); math.Abs(got/tt.want-1) > tt.tolerance {
			t.Errorf("%s from %v to %v: %.0f/s, want %.0f/s", tt.shape, tt.from, tt.to, got, tt.want)
		}
	}
}

func TestReplayShiftsSpeedsUpAndCutsOff(t *testing.T) {
	rows := []trace.Row{
		{Seconds: 100, Key: "a", Cost: 1}, {Seconds: 105, Key: "b", Cost: 2},
		{Seconds: 110, Key: "a", Cost: 3}, {Seconds: 200, Key: "c", Cost: 4},
	}
	want := workload.Schedule{
		Keys:     []string{"a", "b"},
		Arrivals: []workload.Arrival{{At: 0, Key: 0, Cost: 1}, {At: 500 * ms, Key: 1, Cost: 2}, {At: time.Second, Key: 0, Cost: 3}},
		Length:   time.Second,
	}
	if got, err := workload.Replay(rows, 10, 2*time.Second); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestRefusals(t *testing.T) {
	failure := func(_ workload.Schedule, err error) error { return err }
	day := []trace.Row{{Seconds: 0}, {Seconds: 86_400}}
	for want, err := range map[string]error{
		`unknown shape "wavy"`:  failure(synthetic("wavy", 1, time.Second, 1)),
		"at most 1h":            failure(synthetic(workload.Steady, 1, 2*time.Hour, 1)),
		"0 keys":                failure(synthetic(workload.Steady, 1, time.Second, 0)),
		"NaN requests/s":        failure(synthetic(workload.Steady, math.NaN(), time.Second, 1)),
		"2000000 requests/s":    failure(synthetic(workload.Flood, 100_000, time.Second, 1)),
		"make 60000000 request": failure(synthetic(workload.Steady, 1e6, time.Minute, 1)),
		"speed is 0":            failure(workload.Replay(day, 0, 0)),
		"would take 86400 s":    failure(workload.Replay(day, 1, 0)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func TestDealFollowsWeightsAndDrainsALostNode(t *testing.T) {
	plan, err := synthetic(workload.Even, 20_000, 2*time.Second, 1)
	if err != nil {
		t.Fatal(err)
	}
	want := [][2]float64{{14_000, 0}, {4000, 40_000.0 / 3}, {2000, 20_000.0 / 3}}
	for inTurn, tolerance := range map[bool]float64{true: 2, false: 250} {
		balancer := workload.Balancer{Weights: []float64{70, 20, 10}, InTurn: inTurn, LoseFirstAt: time.Second}
		for node, part := range balancer.Deal(plan, seeded()) {
			for second, want := range want[node] {
				from := time.Duration(second) * time.Second
				if got := perSecond(part, from, from+time.Second); math.Abs(got-want) > min(tolerance, want) {
					t.Errorf("in turn %t: node %d got %.0f in second %d, want %.0f", inTurn, node, got, second, want)
				}
			}
		}
	}
}
