package forecast

import (
	"compress/gzip"
	"encoding/csv"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

const day = 1440 // minutes

// The recorded series.
const (
	nasa   = "nasa-july-per-minute"
	taxi   = "taxi-per-half-hour"
	tweets = "tweets-per-5-minutes"
)

var intervals = map[string]time.Duration{nasa: time.Minute, taxi: 30 * time.Minute, tweets: 5 * time.Minute}

// recorded reads the values of a series. None of the files has a gap.
func recorded(t testing.TB, name string) (values []float64) {
	t.Helper()
	file, err := os.Open("testdata/" + name + ".csv.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(text).ReadAll()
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

// steady returns n counts around level, as noisy as Poisson arrivals.
func steady(level float64, n int) []float64 {
	random, values := rand.New(rand.NewPCG(1, uint64(n))), make([]float64, n)
	for i := range values {
		values[i] = math.Round(max(level+math.Sqrt(level)*random.NormFloat64(), 0))
	}
	return values
}

func trained(c Config, history []float64) *Forecaster {
	f := New(c)
	f.Replay(history)
	return f
}

// clone returns a Forecaster that goes on by itself.
func (f *Forecaster) clone() *Forecaster {
	c := *f
	c.model, c.roots, c.guard.episode = new(*f.model), slices.Clone(f.roots), slices.Clone(f.guard.episode)
	c.model.lags.past = slices.Clone(f.model.lags.past)
	c.jobs.surges = maps.Clone(f.jobs.surges)
	return &c
}

// offer observes factor times each value, and returns the prediction after each.
func offer(f *Forecaster, factor float64, values []float64) (after []Prediction) {
	for _, v := range values {
		f.Observe(factor * v)
		after = append(after, f.Next())
	}
	return after
}

func highestLimit(predictions []Prediction) (limit float64) {
	for _, p := range predictions {
		limit = max(limit, p.Limit)
	}
	return limit
}

func flagged(p Prediction) bool { return p.Anomaly }

// refusedShare is the share of values that is over the limits predicted for them.
func refusedShare(values []float64, predictions []Prediction) float64 {
	var offered, refused float64
	for i, v := range values {
		offered, refused = offered+v, refused+max(v-predictions[i].Limit, 0)
	}
	return refused / offered
}
