package arima

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// states is the size of the state vector, in Harvey's form of an ARMA process.
const states = MaxOrder + 1

// A vector and a matrix have a last row and column of zeros, so that a shift needs no
// special case.
type (
	vector [states + 1]float64
	matrix [states + 1]vector
)

// innovations fills e with the Kalman filter's standardized prediction errors for w,
// scaled so that the exact likelihood is greatest where their sum of squares is least.
// It returns the scale.
func (m Model) innovations(e, w []float64) float64 {
	var ar, noise, a vector
	copy(ar[:], m.AR[:])
	copy(noise[1:], m.MA[:])
	noise[0] = 1

	t, logDet := 0, 0.0
	for p := stationaryCovariance(ar, noise); t < len(w) && (t < states || p[0][0] > 1+1e-9); t++ {
		variance, first := p[0][0], p[0]
		x := w[t] - m.Mean
		v := x - a[0]
		e[t] = v / math.Sqrt(variance)
		logDet += math.Log(variance)
		for i := range states {
			gain := first[i+1] / variance
			a[i] = ar[i]*x + a[i+1] + gain*v
			for j := range states {
				p[i][j] = p[i+1][j+1] - gain*first[j+1] + noise[i]*noise[j]
			}
		}
	}
	for ; t < len(w); t++ { // the gain has settled
		x := w[t] - m.Mean
		e[t] = x - a[0]
		for i := range MaxOrder {
			a[i] = ar[i]*x + a[i+1] + noise[i+1]*e[t]
		}
	}
	scale := math.Exp(logDet / float64(2*len(w)))
	floats.Scale(scale, e)
	return scale
}

// stationaryCovariance solves P = T P T' + R R' for the transition T and the noise R.
func stationaryCovariance(ar, noise vector) (p matrix) {
	const size = states * states
	transition, shock := mat.NewDense(states, states, nil), mat.NewVecDense(size, nil)
	for i := range states {
		transition.Set(i, 0, ar[i])
		if i > 0 {
			transition.Set(i-1, i, 1)
		}
	}
	var system mat.Dense
	system.Kronecker(transition, transition)
	for i := range size {
		system.Set(i, i, system.At(i, i)-1)
		shock.SetVec(i, -noise[i/states]*noise[i%states])
	}
	var solution mat.VecDense
	if solution.SolveVec(&system, shock) != nil {
		p[0][0] = math.NaN() // too near a unit root; the search rejects the step
		return p
	}
	for i := range size {
		p[i/states][i%states] = solution.AtVec(i)
	}
	return p
}
