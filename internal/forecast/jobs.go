package forecast

import (
	"math"
	"time"
)

const (
	jobRuns  = 3           // in a row, before the next is expected
	jobSlack = time.Minute // by which a run may be early or late; at least an interval
	jobRise  = 1.2         // a run may be this many times the smallest of the last ones
)

// jobs expects short surges that come back every hour or day. The guard keeps those from
// the model, which would therefore never learn them.
type jobs struct {
	periods []float64 // in intervals; need not be whole
	slack   int       // intervals

	surges map[int]float64 // roots by interval, as far back as MaxHistory
}

func newJobs(interval time.Duration) jobs {
	j := jobs{slack: int(math.Ceil(float64(jobSlack) / float64(interval))), surges: map[int]float64{}}
	for _, length := range []time.Duration{time.Hour, 24 * time.Hour} {
		// The runs must be apart, and all be in the history from which another node takes over.
		period := float64(length) / float64(interval)
		if period > float64(2*j.slack+1) && jobRuns*period+float64(j.slack) <= MaxHistory {
			j.periods = append(j.periods, period)
		}
	}
	return j
}

// record remembers an interval's root as part of a surge.
func (j *jobs) record(at int, root float64) { j.surges[at] = root }

// forget drops the intervals from first to last.
func (j *jobs) forget(first, last int) {
	for at := first; at <= last; at++ {
		delete(j.surges, at)
	}
}

// bound returns the highest root that a job explains in an interval, or zero if none is
// due. sigma is the noise of the other traffic.
func (j *jobs) bound(at int, sigma float64) float64 {
	expected := 0.0
	for _, period := range j.periods {
		smallest := math.Inf(1)
		for run := 1; run <= jobRuns; run++ {
			smallest = min(smallest, j.peakNear(at-int(math.Round(float64(run)*period))))
		}
		expected = max(expected, smallest)
	}
	if expected == 0 {
		return 0
	}
	return expected*math.Sqrt(jobRise) + limitSigmas*sigma
}

func (j *jobs) peakNear(at int) (peak float64) {
	for near := at - j.slack; near <= at+j.slack; near++ {
		peak = max(peak, j.surges[near])
	}
	return peak
}
