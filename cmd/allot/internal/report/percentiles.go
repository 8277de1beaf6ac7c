package report

import (
	"slices"
	"time"

	"github.com/allot/allot/cmd/allot/internal/ledger"
)

// Percentiles describes times, in microseconds, by nearest rank.
type Percentiles struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99.9"`
	Max  float64 `json:"max"`
}

func (r Run) percentiles(measure func(*ledger.Entry) time.Duration) Percentiles {
	var times []time.Duration
	for e := range r.answered {
		times = append(times, max(measure(e), 0))
	}
	if len(times) == 0 {
		return Percentiles{}
	}
	slices.Sort(times)
	at := func(thousandths int64) float64 {
		rank := (int64(len(times))*thousandths + 999) / 1000
		return float64(times[rank-1]) / float64(time.Microsecond)
	}
	return Percentiles{P50: at(500), P90: at(900), P99: at(990), P999: at(999), Max: at(1000)}
}
