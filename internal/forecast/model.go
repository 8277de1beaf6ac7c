package forecast

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/allot/allot/internal/arima"
)

const (
	errorMemory   = 60    // intervals over which the recent error is averaged
	countingSigma = 0.5   // the deviation of the root of a Poisson count
	steadySigma   = 0.015 // of the root: leaves even constant traffic a tenth to spare
)

// smoothing is exponential smoothing. It stands in after a change of level for a model
// that was fitted to steady traffic, and would keep predicting the old level.
var smoothing = arima.Model{Order: arima.Order{D: 1, Q: 1}, MA: [arima.MaxOrder]float64{-0.75}}

// model is a daily season, an ARIMA model of what that leaves, and seasonal lags of
// what both leave.
type model struct {
	length  int // roots that it was fitted to
	season  season
	process arima.Model
	filter  arima.Filter
	lags    lags

	usual, recent float64 // mean squared errors
}

// band is a prediction of a root.
type band struct{ center, sigma, floor float64 }

func (b band) above(sigmas float64) float64 { return max(b.center+sigmas*b.sigma, b.floor) }

// fit returns a model that has learned roots, which start at the interval first. If
// their level has changed too recently for a fit to show it, keepUp is for follow; else 0.
func fit(roots []float64, first int, interval time.Duration, keepUp int) (*model, error) {
	var known samples
	for i, root := range roots {
		if !math.IsNaN(root) {
			known.at, known.roots = append(known.at, first+i), append(known.roots, root)
		}
	}
	daily, process, err := choose(known, float64(24*time.Hour)/float64(interval))
	if err != nil {
		return nil, err
	}
	m := &model{length: len(known.at), season: daily}
	m.use(process)
	if keepUp > 0 {
		m.follow(keepUp)
	}
	var unexplained float64
	m.lags, unexplained = chooseLags(known.at, m.process.Residuals(daily.remove(known)), interval)
	m.usual = process.Sigma * process.Sigma * unexplained
	m.recent = m.usual
	for i, at := range known.at {
		m.learn(at, known.roots[i])
	}
	return m, nil
}

// choose picks the season, which may be none, by AIC, and then the order for it.
func choose(known samples, period float64) (season, arima.Model, error) {
	var best season
	process, err := arima.Select(known.roots)
	if err != nil {
		return best, process, err
	}
	score := process.LogLikelihood
	for _, s := range seasons(known, period) {
		if m, err := process.Refit(s.remove(known)); err == nil && m.LogLikelihood-float64(len(s.weights)) > score {
			best, score = s, m.LogLikelihood-float64(len(s.weights))
		}
	}
	if best.harmonics() > 0 {
		process, err = arima.Select(best.remove(known))
	}
	return best, process, err
}

func (m *model) use(process arima.Model) {
	m.process, m.filter = process, process.Filter()
	m.lags.restart()
}

func (m *model) String() string {
	var parts []string
	if n := m.season.harmonics(); n > 0 {
		parts = append(parts, fmt.Sprintf("a daily season of %d harmonics", n))
	}
	if len(m.lags.terms) > 0 {
		parts = append(parts, m.lags.String())
	}
	if len(parts) == 0 {
		return m.process.String()
	}
	return m.process.String() + " with " + strings.Join(parts, ", and ")
}

// follow makes the model one that keeps up with a change of level within some intervals.
func (m *model) follow(intervals int) {
	if m.process.StepResponse(intervals) < 0.8 {
		m.use(smoothing)
	}
}

func (m *model) learn(at int, root float64) {
	residual := m.filter.Observe(root - m.season.value(at))
	lagged, _ := m.lags.predict(at)
	e := residual - lagged
	m.lags.record(at, residual)
	m.recent += (e*e - m.recent) / errorMemory
}

// predict gives the recent error as much weight as the usual one, so that the band
// widens in restless hours and does not close in quiet ones.
func (m *model) predict(at int) band {
	lagged, addedVariance := m.lags.predict(at)
	center := max(m.season.value(at)+m.filter.Predict()+lagged, 0)
	sigma := max(math.Sqrt((m.usual+m.recent)/2+addedVariance), countingSigma, steadySigma*center)
	// A dip of last week may not come again, so the lags lower the center but not the limit.
	return band{center: center, sigma: sigma + max(-lagged, 0)/limitSigmas}
}
