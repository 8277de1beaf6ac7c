// Package forecast predicts a rule's offered traffic one interval ahead, and
// derives a limit from the prediction. It has no clock and does no I/O.
//
// It models the square root of the traffic, whose noise depends little on its level.
// Such values are called roots here.
package forecast

import (
	"math"
	"time"
)

// Lengths of history, in intervals.
const (
	MinHistory = 60    // with traffic in them, before there is a prediction
	MaxHistory = 20160 // remembered: two weeks of minutes
)

// MaxOffered is the most traffic that an interval is taken to have had.
const MaxOffered = 1e15

const (
	limitSigmas = 3.09 // the 99.9% point of a normal distribution
	refitEvery  = 1440 // intervals, at most
)

// Config describes the series and bounds the limit.
type Config struct {
	Interval       time.Duration // a minute, unless positive
	Floor, Ceiling float64       // requests per interval; a Ceiling of 0 is none
	NoGuard        bool          // learn from anomalies as from any traffic
}

// Prediction is what a Forecaster expects of the next interval.
type Prediction struct {
	Ready   bool    // false until there is enough history
	Mean    float64 // the traffic expected, anomalies aside
	Limit   float64 // the upper prediction bound, within Floor and Ceiling
	Anomaly bool    // the last interval was flagged
	Model   string
}

// Forecaster follows one series. It is not safe for concurrent use.
type Forecaster struct {
	config Config
	guard  guard
	jobs   jobs
	model  *model // nil until there is enough history

	roots  []float64 // of the latest intervals; NaN where nothing was learned
	now    int       // intervals so far, which is the number of the next
	busy   int       // those with traffic
	silent bool      // in a run of zeros that is taken for an outage

	unfitted int // intervals learned since the last fit
	settled  int // the interval from which a fit shows the last accepted change of level
}

// New returns a Forecaster with no history.
func New(c Config) *Forecaster {
	if c.Interval <= 0 {
		c.Interval = time.Minute
	}
	return &Forecaster{config: c, guard: newGuard(c.Interval), jobs: newJobs(c.Interval)}
}

// Observe records the next interval's offered traffic, or NaN for a gap. A negative or
// infinite value is a gap too. It refits the model when that is due, which may take
// some tenths of a second.
func (f *Forecaster) Observe(offered float64) {
	f.record(offered)
	if f.model == nil || f.unfitted >= f.refitAfter() {
		f.refit()
	}
}

// Replay gives a new Forecaster its history, oldest first. It is Observe for each value
// with fewer refits on the way, so its predictions are close to those, not equal.
func (f *Forecaster) Replay(history []float64) {
	for _, offered := range history {
		f.record(offered)
		if f.model == nil || f.unfitted >= 2*f.model.length {
			f.refit()
		}
	}
	if f.unfitted > 0 {
		f.refit()
	}
}

// Next predicts the interval after the last one observed.
func (f *Forecaster) Next() Prediction {
	if f.model == nil {
		return Prediction{}
	}
	b := f.band()
	p := Prediction{Ready: true, Mean: b.center * b.center, Anomaly: f.guard.flagged, Model: f.model.String()}
	if f.silent {
		p.Mean = 0
	}
	p.Limit = f.config.Floor
	if limit := max(f.guard.restrain(b.above(limitSigmas)), f.jobs.bound(f.now, b.sigma)); limit > b.floor {
		p.Limit = limit * limit
	}
	if f.config.Ceiling > 0 {
		p.Limit = min(p.Limit, f.config.Ceiling)
	}
	return p
}

func (f *Forecaster) band() band {
	b := f.model.predict(f.now)
	b.floor = math.Sqrt(max(f.config.Floor, 0))
	return b
}

func (f *Forecaster) record(offered float64) {
	lessons := f.lessons(offered)
	if len(f.roots) == 2*MaxHistory {
		f.roots = append(f.roots[:0], f.roots[MaxHistory:]...)
	}
	f.roots = append(f.roots, math.NaN())
	f.jobs.forget(f.now-MaxHistory, f.now-MaxHistory)
	f.now++
	for i, root := range lessons {
		ago := len(lessons) - i
		f.roots[len(f.roots)-ago] = root
		if f.model != nil && !math.IsNaN(root) {
			f.model.learn(f.now-ago, root)
			f.unfitted++
		}
	}
}

// lessons returns the roots to learn now, for the intervals that end with this one.
func (f *Forecaster) lessons(offered float64) []float64 {
	if !(offered >= 0) || math.IsInf(offered, 0) {
		f.guard.skip()
		return nil
	}
	root := math.Sqrt(min(offered, MaxOffered))
	if root > 0 {
		f.busy++
	}
	if f.model == nil {
		if f.busy == 0 { // the rule is not in use yet
			return nil
		}
		return []float64{root}
	}
	b, lessons := f.band(), []float64{root}
	if !f.config.NoGuard {
		lessons = f.screen(root, b)
	}
	// To learn from an outage would refuse the traffic when it comes back.
	if f.silent = root == 0 && (f.silent || b.center > limitSigmas*b.sigma); f.silent {
		return nil
	}
	return lessons
}

// screen is lessons for a root that may be an anomaly, or the run of a job.
func (f *Forecaster) screen(root float64, b band) []float64 {
	if root > b.above(limitSigmas) && root <= f.jobs.bound(f.now, b.sigma) {
		f.jobs.record(f.now, root)
		f.guard.skip()
		return nil
	}
	lessons, accepted := f.guard.judge(root, b)
	switch {
	case accepted:
		f.jobs.forget(f.now-len(lessons)+1, f.now) // it was too long for a job
		f.settled = f.now + f.refitAfter()
		f.model.follow(f.guard.patience)
	case f.guard.flagged:
		f.jobs.record(f.now, root)
	}
	return lessons
}

func (f *Forecaster) refitAfter() int { return min(f.model.length/4, refitEvery) }

// refit keeps the model that there is if the history allows no other.
func (f *Forecaster) refit() {
	if f.busy < MinHistory {
		return
	}
	f.unfitted = 0
	roots, keepUp := f.roots[max(len(f.roots)-MaxHistory, 0):], 0
	if f.now < f.settled {
		keepUp = f.guard.patience
	}
	if m, err := fit(roots, f.now-len(roots), f.config.Interval, keepUp); err == nil {
		f.model = m
	}
}
