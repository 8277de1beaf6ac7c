package arima

import (
	"encoding/csv"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

func near(t *testing.T, name string, got, want, within float64) {
	t.Helper()
	t.Logf("%s is %.4f, for %.4f", name, got, want)
	if !(math.Abs(got-want) <= within) {
		t.Errorf("%s is off by more than %g", name, within)
	}
}

// wholesalePrices reads the series of Stata's example.
func wholesalePrices(t *testing.T) (values []float64) {
	t.Helper()
	file, err := os.Open("testdata/wpi.csv")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		value, err := strconv.ParseFloat(row[1], 64)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
	return values
}

func TestFitMatchesStata(t *testing.T) {
	m, err := Fit(wholesalePrices(t), Order{P: 1, D: 1, Q: 1, Constant: true})
	if err != nil {
		t.Fatal(err)
	}
	near(t, "AR", m.AR[0], 0.8742, 0.02)
	near(t, "MA", m.MA[0], -0.4120, 0.02)
	near(t, "the mean", m.Mean, 0.7498, 0.02)
	near(t, "sigma", m.Sigma, 0.7250, 0.02)
	near(t, "the log-likelihood", m.LogLikelihood, -135.351, 0.02)
}

// simulate draws from m, with noise of deviation 1.
func simulate(m Model, n int) []float64 {
	random := rand.New(rand.NewPCG(1, 2))
	x, w, e := make([]float64, n), make([]float64, n), make([]float64, n)
	for t := MaxOrder; t < n; t++ {
		e[t] = random.NormFloat64()
		w[t] = e[t]
		for i := range MaxOrder {
			w[t] += m.AR[i]*w[t-1-i] + m.MA[i]*e[t-1-i]
		}
		x[t] = float64(m.D)*x[t-1] + m.Mean + w[t]
	}
	return x[MaxOrder:]
}

func TestSelectFindsTheProcess(t *testing.T) {
	type terms = [MaxOrder]float64
	for _, want := range []Model{
		{Order: Order{Constant: true}, Mean: 50},
		{Order: Order{P: 2, Constant: true}, AR: terms{0.9, -0.5}, Mean: 50},
		{Order: Order{Q: 2, Constant: true}, MA: terms{0.6, 0.4}},
		{Order: Order{D: 1}},
		{Order: Order{D: 1, Q: 1}, MA: terms{-0.7}},
		{Order: Order{P: 1, D: 1, Q: 1}, AR: terms{0.7}, MA: terms{0.4}},
	} {
		t.Run(want.String(), func(t *testing.T) {
			x := simulate(want, 4000)
			got, err := Select(x)
			if err != nil || got.Order != want.Order {
				t.Fatalf("got %v, %v", got.Order, err)
			}
			for i := range MaxOrder {
				near(t, "AR", got.AR[i], want.AR[i], 0.05)
				near(t, "MA", got.MA[i], want.MA[i], 0.05)
			}
			near(t, "the mean", got.Mean, want.Mean, 0.1)
			filter, sum := got.Filter(), 0.0
			for _, v := range x {
				sum += math.Pow(filter.Observe(v), 2)
			}
			near(t, "the filter's squared error", sum/float64(len(x)), 1, 0.07)
		})
	}
}

func TestConstantSeries(t *testing.T) {
	m, err := Select(slices.Repeat([]float64{7.3}, 100))
	if err != nil {
		t.Fatal(err)
	}
	filter := m.Filter()
	near(t, "the prediction", filter.Predict(), 7.3, 1e-9)
}

func TestWhatCannotBeFitted(t *testing.T) {
	for name, x := range map[string][]float64{"empty": nil, "short": {1, 2, 3}, "NaN": append(make([]float64, 50), math.NaN())} {
		if m, err := Select(x); err == nil {
			t.Errorf("%s: got %+v", name, m)
		}
	}
	if m, err := Fit(make([]float64, 50), Order{D: 2}); err == nil {
		t.Errorf("two differences: got %+v", m)
	}
}
