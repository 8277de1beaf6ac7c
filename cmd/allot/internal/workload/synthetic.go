package workload

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"
)

// Shape is how load varies over a run.
type Shape string

// The shapes. All but Even have Poisson arrivals.
const (
	Steady Shape = "steady" // the base rate throughout
	Spikes Shape = "spikes" // a surge for 200 ms of every 2 s, first at 1 s
	Flood  Shape = "flood"  // a surge for the last quarter of the run
	Even   Shape = "even"   // the base rate, evenly spaced
)

// Surge is how many times the base rate a spike or a flood brings.
const Surge = 20

const (
	firstSpike  = time.Second
	spikeLength = 200 * time.Millisecond
	spikePeriod = 2 * time.Second
)

// Stage is a stretch of constant load.
type Stage struct {
	Length    time.Duration
	PerSecond float64
}

// Stages returns the stretches that make up a run of the given length at a
// base rate in requests a second.
func (s Shape) Stages(base float64, length time.Duration) ([]Stage, error) {
	if length <= 0 || length > MaxDuration {
		return nil, fmt.Errorf("the duration is %v; want more than 0 and at most %v", length, MaxDuration)
	}
	var stages []Stage
	left := length
	add := func(d time.Duration, perSecond float64) {
		if d = min(d, left); d > 0 {
			stages = append(stages, Stage{d, perSecond})
			left -= d
		}
	}
	switch s {
	case Steady, Even:
		add(length, base)
	case Flood:
		add(length*3/4, base)
		add(left, Surge*base)
	case Spikes:
		add(firstSpike, base)
		for left > 0 {
			add(spikeLength, Surge*base)
			add(spikePeriod-spikeLength, base)
		}
	default:
		return nil, fmt.Errorf("unknown shape %q; want steady, spikes, flood or even", s)
	}
	return stages, nil
}

// Synthetic describes made-up load, spread uniformly over its keys.
type Synthetic struct {
	Stages []Stage
	Even   bool // equal gaps in place of Poisson arrivals
	Keys   int
	Cost   int64 // of every request
}

// Schedule draws the requests, or refuses a load that is over the limits.
func (s Synthetic) Schedule(random *rand.Rand) (Schedule, error) {
	if s.Keys < 1 || s.Keys > MaxKeys {
		return Schedule{}, fmt.Errorf("%d keys; want 1 to %d", s.Keys, MaxKeys)
	}
	var requests, peak float64
	for _, stage := range s.Stages {
		if !(stage.PerSecond > 0) { // true of NaN too
			return Schedule{}, fmt.Errorf("the offered load is %v requests/s; want more than 0", stage.PerSecond)
		}
		requests += stage.PerSecond * stage.Length.Seconds()
		peak = max(peak, stage.PerSecond)
	}
	if err := checkSize(requests, peak); err != nil {
		return Schedule{}, err
	}

	plan := Schedule{Keys: make([]string, s.Keys), Arrivals: make([]Arrival, 0, int(requests*1.01))}
	for i := range plan.Keys {
		plan.Keys[i] = "key-" + strconv.Itoa(i)
	}
	// Time within a stage is counted in mean gaps, which keeps even load exact.
	first, gap := random.ExpFloat64, random.ExpFloat64
	if s.Even {
		first, gap = func() float64 { return 0 }, func() float64 { return 1 }
	}
	for _, stage := range s.Stages {
		for gaps := first(); gaps < stage.PerSecond*stage.Length.Seconds(); gaps += gap() {
			at := plan.Length + time.Duration(gaps*float64(time.Second)/stage.PerSecond)
			plan.Arrivals = append(plan.Arrivals, Arrival{At: at, Key: random.IntN(s.Keys), Cost: s.Cost})
		}
		plan.Length += stage.Length
	}
	return plan, nil
}
