package report

import (
	"time"

	"github.com/allot/allot/cmd/allot/internal/ledger"
)

// Series is the run in equal intervals from its start: the tokens offered and
// admitted in each, by the time of the call.
type Series struct {
	IntervalSeconds float64 `json:"interval_seconds"`
	Offered         []int64 `json:"offered"`
	Admitted        []int64 `json:"admitted"`
}

// seriesInterval is 100 ms, or as many times that as keeps a series to 600 points.
func seriesInterval(length time.Duration) time.Duration {
	return 100 * time.Millisecond * max((length+time.Minute-1)/time.Minute, 1)
}

// Series covers the run's length; calls made after that fall in the last
// interval. It may be called while the nodes are running.
func (r Run) Series(interval time.Duration) Series {
	n := max((r.Length+interval-1)/interval, 1)
	s := Series{IntervalSeconds: interval.Seconds(), Offered: make([]int64, n), Admitted: make([]int64, n)}
	for e := range r.answered {
		i := min(r.calledAt(e)/interval, n-1)
		s.Offered[i] += e.Cost
		if e.Outcome().Is(ledger.Admitted) {
			s.Admitted[i] += e.Cost
		}
	}
	return s
}
