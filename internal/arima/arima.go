// Package arima fits ARIMA models by exact maximum likelihood, selects their orders,
// and predicts one step ahead. A series has no gaps and only finite values.
package arima

import (
	"fmt"
	"math"
)

// MaxOrder is the most AR or MA terms that a model has.
const MaxOrder = 3

// Order is the form of a model: P autoregressive terms, D differences (0 or 1), and Q
// moving-average terms.
type Order struct {
	P, D, Q  int
	Constant bool // the differenced series has a mean
}

func (o Order) String() string { return fmt.Sprintf("ARIMA(%d,%d,%d)", o.P, o.D, o.Q) }

// parameters counts those that are searched for; Sigma follows from them.
func (o Order) parameters() int {
	if o.Constant {
		return o.P + o.Q + 1
	}
	return o.P + o.Q
}

// Model says of w, the differenced series less Mean, that
//
//	w[t] = AR[0]*w[t-1] + ... + e[t] + MA[0]*e[t-1] + ...
//
// where e is normal noise of deviation Sigma. It is stationary and invertible.
type Model struct {
	Order
	AR, MA        [MaxOrder]float64
	Mean, Sigma   float64
	LogLikelihood float64

	n          int               // values of w that were fitted
	rawA, rawM [MaxOrder]float64 // AR and MA as the search saw them
}

// BIC is the Bayesian information criterion of a fit to n values. Lower is better.
func BIC(logLikelihood float64, parameters, n int) float64 {
	return float64(parameters)*math.Log(float64(n)) - 2*logLikelihood
}

func (m Model) bic() float64 { return BIC(m.LogLikelihood, m.parameters(), m.n) }

// StepResponse is the share of a change of level that is predicted after n values.
func (m Model) StepResponse(n int) float64 {
	m.Mean = 0
	f := Filter{model: m, started: true}
	for range n {
		f.Observe(1)
	}
	return f.Predict()
}

// Residuals returns by how much each value of x exceeds its prediction.
func (m Model) Residuals(x []float64) []float64 {
	f, e := m.Filter(), make([]float64, len(x))
	for i, v := range x {
		e[i] = f.Observe(v)
	}
	return e
}

// Filter follows a series under a model.
type Filter struct {
	model   Model
	w, e    [MaxOrder]float64 // newest first
	last    float64
	started bool
}

// Filter returns a filter at the start of a series.
func (m Model) Filter() Filter { return Filter{model: m} }

// Predict returns the expected next value.
func (f *Filter) Predict() float64 {
	next := f.model.Mean + float64(f.model.D)*f.last
	for i := range MaxOrder {
		next += f.model.AR[i]*f.w[i] + f.model.MA[i]*f.e[i]
	}
	return next
}

// Observe takes the next value, and returns by how much it exceeds the prediction.
func (f *Filter) Observe(x float64) float64 {
	if !f.started {
		f.started, f.last = true, x-f.model.Mean
	}
	e := x - f.Predict()
	copy(f.w[1:], f.w[:])
	copy(f.e[1:], f.e[:])
	f.w[0], f.e[0], f.last = x-float64(f.model.D)*f.last-f.model.Mean, e, x
	return e
}

func difference(x []float64, d int) []float64 {
	w := make([]float64, len(x)-d)
	for i := range w {
		w[i] = x[i+d] - float64(d)*x[i]
	}
	return w
}
