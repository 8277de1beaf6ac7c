package arima

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// Select chooses the order and fits it. The series is differenced, without drift, if
// the KPSS test finds that its level wanders. Then, from one term of each kind, terms
// are added or dropped for as long as that lowers the BIC.
func Select(x []float64) (Model, error) {
	start := Order{P: 1, Q: 1, Constant: true}
	if wanders(x) {
		start.D, start.Constant = 1, false
	}
	best, err := Fit(x, start)
	if err != nil {
		return Model{}, err
	}
	tried := map[Order]bool{start: true}
	for from := (Model{}); from.Order != best.Order; {
		from = best
		for _, move := range [][2]int{{-1, 0}, {0, -1}, {-1, -1}, {1, 0}, {0, 1}} {
			next := from
			next.P, next.Q = from.P+move[0], from.Q+move[1]
			if tried[next.Order] {
				continue
			}
			tried[next.Order] = true
			if m, err := next.Refit(x); err == nil && m.bic() < best.bic() {
				best = m
			}
		}
	}
	return best, nil
}

// wanders reports whether the KPSS test rejects a steady level, at 5%.
func wanders(x []float64) bool {
	const critical = 0.463
	if len(x) < MinLength {
		return false
	}
	e, n := append([]float64(nil), x...), float64(len(x))
	floats.AddConst(-stat.Mean(x, nil), e)

	variance, lags := floats.Dot(e, e), int(4*math.Pow(n/100, 0.25))
	for lag := 1; lag <= lags; lag++ {
		variance += 2 * (1 - float64(lag)/float64(lags+1)) * floats.Dot(e[lag:], e[:len(e)-lag])
	}
	floats.CumSum(e, e)
	return variance > n*leastSigma*leastSigma && floats.Dot(e, e) > critical*n*variance
}
