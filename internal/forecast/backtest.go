package forecast

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// Result is how a Forecaster would have done. Its figures cover the intervals that have
// both a prediction and a value.
type Result struct {
	Model  string `json:"model"` // the last that was chosen
	Scored int    `json:"scored_intervals"`

	// Mean absolute errors of the forecast, and of repeating the last known value. Their
	// ratio is 1 if both are zero, and nil if only the naive one is.
	Error        float64  `json:"error"`
	NaiveError   float64  `json:"naive_error"`
	ErrorVsNaive *float64 `json:"error_vs_naive"`

	Offered      float64 `json:"offered"`
	Refused      float64 `json:"refused"` // what each interval had over its limit
	RefusedShare float64 `json:"refused_share"`
	MeanLimit    float64 `json:"mean_limit"`
	FixedLimit   float64 `json:"fixed_limit"` // the lowest that refuses at most FixedShare

	Anomalies int     `json:"anomalies"` // intervals that were flagged
	Alarms    int     `json:"alarms"`    // episodes that they fall into
	NextLimit float64 `json:"next_limit"`

	Steps []Step `json:"-"` // one for each value
}

// FixedShare is the share of requests that Result.FixedLimit may refuse.
const FixedShare = 0.001

// Step is one interval of a backtest.
type Step struct {
	Offered float64 // NaN in a gap
	Limit   float64 // NaN before there is a prediction
	Anomaly bool
}

// Backtest runs a Forecaster through values, predicting each from those before it.
func Backtest(ctx context.Context, c Config, values []float64) (Result, error) {
	f, r := New(c), Result{Steps: make([]Step, len(values))}
	var scored []float64
	var last float64
	for i, offered := range values {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		p, calm := f.Next(), len(f.guard.episode) == 0
		f.Observe(offered)
		r.Steps[i] = Step{offered, math.NaN(), f.guard.flagged}
		if p.Ready {
			r.Steps[i].Limit = p.Limit
		}
		if math.IsNaN(offered) {
			continue
		}
		if p.Ready {
			scored = append(scored, offered)
			r.Error += math.Abs(offered - p.Mean)
			r.NaiveError += math.Abs(offered - last)
			r.Offered += offered
			r.Refused += max(offered-p.Limit, 0)
			r.MeanLimit += p.Limit
		}
		if last = offered; f.guard.flagged {
			if r.Anomalies++; calm {
				r.Alarms++
			}
		}
	}
	if len(scored) == 0 {
		return Result{}, fmt.Errorf("too little history: a backtest needs more than %d intervals with traffic, and there are %d", MinHistory, f.busy)
	}

	n, next := float64(len(scored)), f.Next()
	r.Model, r.NextLimit, r.Scored = next.Model, next.Limit, len(scored)
	r.Error, r.NaiveError, r.MeanLimit = r.Error/n, r.NaiveError/n, r.MeanLimit/n
	if r.NaiveError > 0 {
		r.ErrorVsNaive = new(r.Error / r.NaiveError)
	} else if r.Error <= 1e-9*last { // rounding
		r.Error, r.ErrorVsNaive = 0, new(1.0)
	}
	if r.Offered > 0 {
		r.RefusedShare = r.Refused / r.Offered
	}
	r.FixedLimit = lowestFixed(scored, FixedShare*r.Offered)
	return r, nil
}

// lowestFixed returns the lowest limit that refuses no more than allowed. It sorts values.
func lowestFixed(values []float64, allowed float64) float64 {
	slices.Sort(values)
	limit, sum := 0.0, 0.0
	for i, v := range slices.Backward(values) {
		sum += v
		limit = max(limit, (sum-allowed)/float64(len(values)-i))
	}
	return limit
}
