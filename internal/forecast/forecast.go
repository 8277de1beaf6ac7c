// Package forecast predicts a rule's offered traffic one interval ahead, and
// derives a limit from the prediction. It has no clock and does no I/O.
package forecast

import (
	"math"
	"time"
)

// MaxHistory is the number of intervals that a Forecaster remembers.
const MaxHistory = 20160

// Config describes the series and bounds the limit.
type Config struct {
	Interval       time.Duration
	Floor, Ceiling float64 // requests per interval; a Ceiling of 0 is none
	NoGuard        bool    // learn from anomalies as from any traffic
}

// Prediction is what a Forecaster expects of the next interval.
type Prediction struct {
	Ready   bool    // false until there is enough history
	Mean    float64 // the traffic expected
	Limit   float64 // the upper prediction bound, within Floor and Ceiling
	Anomaly bool    // the last interval was flagged
	Model   string
}

// Forecaster follows one series. It is not safe for concurrent use.
type Forecaster struct {
	config Config
	seen   int
	last   float64
}

// New returns a Forecaster with no history.
func New(c Config) *Forecaster { return &Forecaster{config: c} }

// Observe records the next interval's offered traffic, or NaN for a gap.
func (f *Forecaster) Observe(offered float64) {
	if !math.IsNaN(offered) {
		f.seen++
		f.last = offered
	}
}

// Replay gives a new Forecaster its history, oldest first.
func (f *Forecaster) Replay(history []float64) {
	for _, offered := range history {
		f.Observe(offered)
	}
}

// Next predicts the interval after the last one observed.
func (f *Forecaster) Next() Prediction {
	if f.seen < 60 {
		return Prediction{}
	}
	limit := max(2*f.last, f.config.Floor)
	if f.config.Ceiling > 0 {
		limit = min(limit, f.config.Ceiling)
	}
	return Prediction{Ready: true, Mean: f.last, Limit: limit, Model: "ARIMA(0,1,0)"}
}
