package arima

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

// MinLength is the shortest series that is fitted.
const MinLength = 16

const (
	maxSteps   = 30
	leastGain  = 0.005 // in log-likelihood; a step that gains less is the last
	maxPartial = 0.999 // keeps roots off the unit circle
	leastSigma = 1e-9  // keeps the likelihood of a constant series finite
)

// Fit estimates a model of the given order.
func Fit(x []float64, o Order) (Model, error) { return Model{Order: o}.Refit(x) }

// Refit estimates a model of m's order, searching from m's coefficients.
func (m Model) Refit(x []float64) (Model, error) {
	if min(m.P, m.D, m.Q) < 0 || max(m.P, m.Q) > MaxOrder || m.D > 1 {
		return Model{}, fmt.Errorf("%v is not supported", m.Order)
	}
	if len(x) < MinLength {
		return Model{}, fmt.Errorf("%d values are too few; want %d", len(x), MinLength)
	}
	w := difference(x, m.D)
	center, spread := stat.MeanStdDev(w, nil)
	at := func(raw []float64) Model {
		c := Model{Order: m.Order, n: len(w)}
		copy(c.rawA[:], raw[:m.P])
		copy(c.rawM[:], raw[m.P:m.P+m.Q])
		c.AR, c.MA = stable(c.rawA), stable(c.rawM)
		floats.Scale(-1, c.MA[:])
		if m.Constant {
			c.Mean = center + spread*raw[m.P+m.Q]
		}
		return c
	}
	raw := slices.Concat(m.rawA[:m.P], m.rawM[:m.Q], []float64{0})[:m.parameters()]
	leastSquares(raw, len(w), func(e, raw []float64) { at(raw).innovations(e, w) })

	fitted, e, n := at(raw), make([]float64, len(w)), float64(len(w))
	scale := fitted.innovations(e, w)
	fitted.Sigma = max(math.Sqrt(floats.Dot(e, e)/n)/scale, leastSigma)
	fitted.LogLikelihood = -n * (math.Log(2*math.Pi)/2 + math.Log(fitted.Sigma*scale) + 0.5)
	if math.IsNaN(fitted.LogLikelihood) || math.IsInf(fitted.LogLikelihood, 0) {
		return Model{}, fmt.Errorf("%v has no finite likelihood", m.Order)
	}
	return fitted, nil
}

// stable maps any numbers to the coefficients of a stationary autoregression, by taking
// them for partial autocorrelations (the Durbin-Levinson recursion).
func stable(raw [MaxOrder]float64) (c [MaxOrder]float64) {
	for k, r := range raw {
		before := c
		c[k] = maxPartial * math.Tanh(r)
		for i := range k {
			c[i] -= c[k] * before[k-1-i]
		}
	}
	return c
}

// leastSquares moves x to where the n residuals are smallest, by Levenberg-Marquardt.
func leastSquares(x []float64, n int, residuals func(e, x []float64)) {
	k := len(x)
	if k == 0 {
		return
	}
	e, tried, trial := make([]float64, n), make([]float64, n), make([]float64, k)
	slopes, gradient, curvature := mat.NewDense(k, n, nil), mat.NewVecDense(k, nil), mat.NewSymDense(k, nil)
	residuals(e, x)
	sum, damping := floats.Dot(e, e), 1e-3

	for range maxSteps {
		for i := range k {
			const h = 1e-6
			row := slopes.RawRowView(i)
			copy(trial, x)
			trial[i] += h
			residuals(row, trial)
			floats.Sub(row, e)
			floats.Scale(1/h, row)
			gradient.SetVec(i, floats.Dot(row, e))
		}
		curvature.SymOuterK(1, slopes)

		before := sum
		for ; sum == before && damping < 1e3; damping *= 10 {
			damped := mat.DenseCopyOf(curvature)
			for i := range k {
				damped.Set(i, i, damped.At(i, i)+damping*sum)
			}
			var step mat.VecDense
			if step.SolveVec(damped, gradient) != nil {
				continue
			}
			residuals(tried, floats.SubTo(trial, x, step.RawVector().Data))
			if s := floats.Dot(tried, tried); s < sum {
				copy(x, trial)
				e, tried, sum, damping = tried, e, s, damping/100
			}
		}
		if sum == before || float64(n)/2*math.Log(before/sum) < leastGain {
			return
		}
	}
}
