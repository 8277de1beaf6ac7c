// Package report turns the ledgers of a run into a verdict on the limiter.
package report

import (
	"time"

	"github.com/allot/allot/cmd/allot/internal/cable"
	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/cmd/allot/internal/target"
)

// Run is the record of a finished run.
type Run struct {
	Target  string
	Skew    target.Skew
	Limit   limitspec.Spec
	NoLease bool
	Keys    []string
	Start   time.Time
	Length  time.Duration
	Ledgers []ledger.Ledger // one for each node

	// KilledFirstAt, unless 0, is when the first node was killed.
	KilledFirstAt time.Duration
	Outage        cable.Outage
}

// Report is what a run showed. Its JSON form is the output of "allot load --json".
type Report struct {
	Target  string  `json:"target"`
	Limit   string  `json:"limit"`
	NoLease bool    `json:"no_lease"`
	Keys    int     `json:"keys"`
	Seconds float64 `json:"seconds"`

	Outage []float64 `json:"outage_seconds,omitempty"` // its start and end

	Offered    Amount `json:"offered"`    // what was asked and answered
	Unanswered int64  `json:"unanswered"` // planned, but its node was killed or fell too far behind
	Admitted   Amount `json:"admitted"`
	Exact      Exact  `json:"exact"`
	Excess     Excess `json:"excess"`

	// Unfairness is how far from 1 the furthest node's OfFleet is.
	Unfairness float64 `json:"unfairness"`
	Nodes      []Node  `json:"nodes"`

	Sources Sources     `json:"sources"`
	Redis   Redis       `json:"redis"`
	Latency Percentiles `json:"latency_us"` // from a call to its return
	Lag     Percentiles `json:"lag_us"`     // from a request's due time to its call
	Series  Series      `json:"series"`
}

// Amount is a number of requests and the sum of their costs.
type Amount struct {
	Requests int64 `json:"requests"`
	Tokens   int64 `json:"tokens"`
}

func (a *Amount) add(cost int64) {
	a.Requests++
	a.Tokens += cost
}

// Redis is the fleet's traffic to Redis during the load, heartbeats included.
type Redis struct {
	Calls        int64   `json:"calls"` // each command of a pipeline counts
	RoundTrips   int64   `json:"round_trips"`
	CallsPer1000 float64 `json:"calls_per_1000_decisions"`
}

// Judge works out the report.
func (r Run) Judge() Report {
	whole := r.Tally(0, forever)
	report := Report{
		Target: r.Target, Limit: r.Limit.String(), NoLease: r.NoLease, Keys: len(r.Keys), Seconds: r.Length.Seconds(),
		Offered: whole.Offered, Admitted: whole.Admitted, Sources: whole.Sources,
		Unanswered: -whole.Offered.Requests,
		Series:     r.Series(seriesInterval(r.Length)),
	}
	if r.Outage.To > 0 {
		report.Outage = []float64{r.Outage.From.Seconds(), r.Outage.To.Seconds()}
	}
	for _, book := range r.Ledgers {
		report.Unanswered += int64(len(book.Entries))
		report.Redis.Calls += book.Traffic.Commands.Load()
		report.Redis.RoundTrips += book.Traffic.RoundTrips.Load()
	}
	report.Redis.CallsPer1000 = 1000 * ratio(report.Redis.Calls, whole.Offered.Requests)
	report.Exact, report.Excess = r.audit()
	report.Exact.Ratio = against(float64(whole.Admitted.Tokens), float64(report.Exact.Admitted.Tokens))
	report.Nodes, report.Unfairness = r.fairness()
	report.Latency = r.percentiles(func(e *ledger.Entry) time.Duration { return time.Duration(e.After - e.Before) })
	report.Lag = r.percentiles(func(e *ledger.Entry) time.Duration { return r.calledAt(e) - e.Due })
	return report
}

// ratio is part/whole, or 0 if there is no whole.
func ratio(part, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// against is got/expected, or 1 if nothing was expected.
func against(got, expected float64) float64 {
	if expected == 0 {
		return 1
	}
	return got / expected
}
