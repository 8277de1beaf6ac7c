package series

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

// table is a file with one column of values, which are step seconds apart.
func table(column string, step int, values string) *strings.Reader {
	text := "time," + column + "\n"
	for i, v := range strings.Fields(values) {
		text += fmt.Sprintf("%d,%s\n", 1710334800+step*i, v)
	}
	return strings.NewReader(text)
}

func TestKindsBecomeCounts(t *testing.T) {
	nan := math.NaN()
	for name, c := range map[string]struct {
		kind   Kind
		column string
		step   int
		values string
		want   []float64
	}{
		"counter":                   {Counter, "n", 60, "900 910 910 940", []float64{10, 0, 30}},
		"reset":                     {Counter, "n", 60, "900 910 4 24", []float64{10, nan, 20}},
		"one server of a sum":       {Counter, "n", 60, "900 910 600 620", []float64{10, nan, 20}},
		"server missing from a sum": {Counter, "n", 60, "900 910 600 610 940 950 1300", []float64{10, nan, 10, nan, 10, 350}},
		"minutes per minute":        {"", "req/min", 60, "1.5 2.5", []float64{1.5, 2.5}},
		"missed scrape":             {Counter, "n", 60, "900 910 null 930 950", []float64{10, nan, nan, 20}},
		"rate":                      {Rate, "n", 60, "1.5 null 2", []float64{90, nan, 120}},
		"rate of half an hour":      {Rate, "n", 1800, "0.5 2", []float64{900, 3600}},
		"rising counts":             {Counts, "n", 60, "1 2 3 4 5 6", []float64{1, 2, 3, 4, 5, 6}},
		"growth with a dip":         {"", "n", 60, "10 20 30 29 40 50 60", []float64{10, 20, 30, 29, 40, 50, 60}},
		"rate of each second":       {"", "rps", 1, "1.5 0.5", []float64{1.5, 0.5}},
		"increase":                  {"", "increase(hits[1m])", 60, "1.5 0.5", []float64{1.5, 0.5}},
		"not named as a rate":       {"", "rate_limited /search", 60, "3 2", []float64{3, 2}},
	} {
		s, err := Options{Values: c.kind}.Read(table(c.column, c.step, c.values))
		if err != nil || fmt.Sprint(s.Values) != fmt.Sprint(c.want) {
			t.Errorf("%s: got %v, %v; want %v", name, s.Values, err, c.want)
		}
	}
}

func TestOtherKindsAreNotTakenForCounts(t *testing.T) {
	for _, c := range []struct {
		kind                 Kind
		column, values, want string
	}{
		{"", "n", "900 910 910 920 null 940 950 960", "--values counter"},
		{"", "n", "900 910 920 930 5 15 25 35", "--values counter"},
		{"", "n", "900 910 920 930 700 710 720 730", "--values counter"},
		{"", "n", "0 0 0 1.8 1.65 2", "--values rate"},
		{"", "sum(rate(hits[5m]))", "3 2", "--values rate"},
		{"", "Requests/s", "3 2", "--values rate"},
		{"", "api_rps", "3 2", "--values rate"},
		{"", "requests_per_second", "3 2", "--values rate"},
		{"", "sum(increase(hits[5m]))", "3 2", "each value covers 5m0s"},
		{"", "requests per hour", "3 2", "each value covers 1h0m0s"},
		{Counter, "n", "9 5 8 4 7 3 9 2", "fall 4 times and rise 3 times"},
		{Rate, "n", "1.2K 1.3K", "Formatted data"},
		{Rate, "n", "1e15 1", "beyond the limit"},
	} {
		if _, err := (Options{Values: c.kind}).Read(table(c.column, 60, c.values)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestNamedSpan(t *testing.T) {
	for want, columns := range map[time.Duration][]string{
		time.Second:     {`sum(irate(hits{path="/api/m"}[5m]))`, "request rate", "qps", "req / s", "hits (req/sec)", "hits_per_second"},
		time.Minute:     {"rpm", "req/min", "rate per minute"},
		5 * time.Minute: {`sum(increase(hits{path="/s"}[5m]))`},
		0:               {"/s/abc", "/api/rate", "get /search", "migrate(x)", "per_section", "super secret", "corps", "increase(hits[$__interval])"},
	} {
		for _, column := range columns {
			if got := namedSpan(column); got != want {
				t.Errorf("%s: got %v, want %v", column, got, want)
			}
		}
	}
}
