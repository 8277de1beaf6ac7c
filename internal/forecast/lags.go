package forecast

import (
	"math"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/allot/allot/internal/arima"
)

// lag is a seasonal autoregressive term.
type lag struct {
	name      string
	intervals int
	weight    float64
}

// residual is what the season and the ARIMA model left of an interval's root.
type residual struct {
	at     int
	value  float64
	capped bool
}

// lags predict a residual from those a day and a week before it, as the seasonal part of
// a multiplicative ARIMA model does. A residual that is not known counts as zero, so
// gaps and anomalies do not come back. The zero value has no terms.
type lags struct {
	terms []lag
	sigma float64    // of the residuals
	past  []residual // a ring, as long as the longest term

	next int // the interval after the last one recorded
	run  int // intervals in a row before next
}

func (l *lags) String() string {
	names := make([]string, len(l.terms))
	for i, term := range l.terms {
		names[i] = term.name
	}
	if len(names) == 1 {
		return "a lag of " + names[0]
	}
	return "lags of " + strings.Join(names, " and ")
}

// followsGap reports whether the ARIMA model, which passes over gaps, predicts an
// interval from others than those just before it. Its residual is then not the usual one.
func (l *lags) followsGap(at int) bool { return at != l.next || l.run < arima.MaxOrder }

// restart treats the next intervals as following a gap, as they do for a new filter.
func (l *lags) restart() { l.run = 0 }

// record caps the size of a residual, so that one odd interval has little effect.
func (l *lags) record(at int, value float64) {
	if len(l.past) > 0 && !l.followsGap(at) {
		bound := limitSigmas * l.sigma
		l.past[at%len(l.past)] = residual{at, min(max(value, -bound), bound), math.Abs(value) > bound}
	}
	if at != l.next {
		l.restart()
	}
	l.next, l.run = at+1, l.run+1
}

// recorded returns the residual of an interval, or zero, and whether that is its true value.
func (l *lags) recorded(at int) (value float64, exact bool) {
	if at < 0 || l.past[at%len(l.past)].at != at {
		return 0, false
	}
	r := l.past[at%len(l.past)]
	return r.value, !r.capped
}

// predict returns the expected residual of an interval, and the variance that gaps and
// odd intervals add to its error.
func (l *lags) predict(at int) (expected, addedVariance float64) {
	for _, term := range l.terms {
		earlier, exact := l.recorded(at - term.intervals)
		expected += term.weight * earlier
		if !exact || l.followsGap(at) {
			addedVariance += term.weight * term.weight * l.sigma * l.sigma
		}
	}
	return expected, addedVariance
}

// chooseLags picks a day, a week, both or neither by BIC, for the residuals of the given
// intervals. It also returns the share of their variance that the choice leaves.
func chooseLags(at []int, residuals []float64, interval time.Duration) (best lags, unexplained float64) {
	day := lag{name: "a day", intervals: int(math.Round(float64(24*time.Hour) / float64(interval)))}
	week := lag{name: "a week", intervals: int(math.Round(float64(7*24*time.Hour) / float64(interval)))}
	n, span := len(at), at[len(at)-1]-at[0]
	sigma := floats.Norm(residuals, 2) / math.Sqrt(float64(n))

	unexplained, lowest := 1.0, 0.0 // those of no terms
	for _, terms := range [][]lag{{day}, {week}, {day, week}} {
		shortest, longest := terms[0].intervals, terms[len(terms)-1].intervals
		if shortest <= arima.MaxOrder || longest > span-MinHistory { // within ARIMA's reach, or too seldom seen
			continue
		}
		candidate := lags{terms: terms, sigma: sigma, past: make([]residual, longest)}
		left, ok := candidate.fit(at, residuals)
		if score := arima.BIC(-float64(n)/2*math.Log(left), len(terms), n); ok && score < lowest {
			best, unexplained, lowest = candidate, left, score
		}
	}
	return best, unexplained
}

// fit sets the weights by least squares, and returns the share of the residuals' variance
// that they leave.
func (l *lags) fit(at []int, residuals []float64) (unexplained float64, ok bool) {
	history := lags{sigma: l.sigma, past: slices.Clone(l.past)}
	design := mat.NewDense(len(at), len(l.terms), nil)
	for i, now := range at {
		for j, term := range l.terms {
			earlier, _ := history.recorded(now - term.intervals)
			design.Set(i, j, earlier)
		}
		history.record(now, residuals[i])
	}
	var weights, fitted mat.VecDense
	if weights.SolveVec(design, mat.NewVecDense(len(at), residuals)) != nil {
		return 1, false
	}
	for j := range l.terms {
		l.terms[j].weight = weights.AtVec(j)
	}
	fitted.MulVec(design, &weights)
	left := floats.Distance(residuals, fitted.RawVector().Data, 2) / floats.Norm(residuals, 2)
	return left * left, true
}
