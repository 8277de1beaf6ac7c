package report_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/cmd/allot/internal/report"
	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/internal/rate"
)

const (
	ms      = time.Millisecond
	granted = ledger.Admitted | ledger.FromRedis
	denied  = ledger.FromMemory
)

var start = time.Unix(1_800_000_000, 0)

// call was due 1 ms before it was made, and took 2 ms.
func call(at time.Duration, key int32, cost int64, outcome ledger.Outcome) ledger.Entry {
	e := ledger.Entry{Due: at - ms, Key: key, Cost: cost}
	e.Answer(start.Add(at).UnixNano(), start.Add(at+2*ms).UnixNano(), outcome)
	return e
}

// run is 300 ms under a fixed window of 2 a second.
func run(nodes ...[]ledger.Entry) report.Run {
	r := report.Run{
		Limit: limitspec.Spec{Kind: limitspec.FixedWindow, Rate: rate.Rate{N: 2, Per: time.Second}},
		Keys:  []string{"a", "b\x1b[2J"}, Start: start, Length: 300 * ms,
	}
	for _, entries := range nodes {
		r.Ledgers = append(r.Ledgers, ledger.Ledger{Entries: entries, Traffic: new(ledger.Traffic)})
	}
	return r
}

func TestEveryFigureOfASmallRun(t *testing.T) {
	r := run(
		[]ledger.Entry{call(10*ms, 0, 1, granted), call(110*ms, 0, 1, denied), {Cost: 1}},
		[]ledger.Entry{call(20*ms, 1, 2, granted), call(400*ms, 0, 1, granted)},
	)
	r.Ledgers[1].Traffic.Commands.Store(3)
	r.Ledgers[1].Traffic.RoundTrips.Store(2)
	want := report.Report{
		Limit: "fixed-window 2/s", Keys: 2, Seconds: 0.3,
		Offered: report.Amount{Requests: 4, Tokens: 5}, Unanswered: 1, Admitted: report.Amount{Requests: 3, Tokens: 4},
		Exact:      report.Exact{Admitted: report.Amount{Requests: 3, Tokens: 4}, Ratio: 1, Differing: 2},
		Unfairness: 0.375,
		Nodes: []report.Node{
			{Offered: report.Amount{Requests: 2, Tokens: 2}, Admitted: report.Amount{Requests: 1, Tokens: 1}, Fraction: 0.5, OfFleet: 0.625},
			{Offered: report.Amount{Requests: 2, Tokens: 3}, Admitted: report.Amount{Requests: 2, Tokens: 3}, Fraction: 1, OfFleet: 1.2499999999999998},
		},
		Sources: report.Sources{Memory: 1, Redis: 3},
		Redis:   report.Redis{Calls: 3, RoundTrips: 2, CallsPer1000: 750},
		Latency: report.Percentiles{P50: 2000, P90: 2000, P99: 2000, P999: 2000, Max: 2000},
		Lag:     report.Percentiles{P50: 1000, P90: 1000, P99: 1000, P999: 1000, Max: 1000},
		Series:  report.Series{IntervalSeconds: 0.1, Offered: []int64{3, 1, 1}, Admitted: []int64{3, 0, 1}},
	}
	if got := r.Judge(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func TestExcessIsFoundAcrossNodesAndFallbackIsSetApart(t *testing.T) {
	got := run(
		[]ledger.Entry{call(10*ms, 1, 2, granted), call(20*ms, 0, 2, granted)},
		[]ledger.Entry{call(30*ms, 1, 1, granted), call(40*ms, 0, 2, ledger.Admitted|ledger.FromFallback)},
	).Judge()
	if want := (report.Excess{Tokens: 1, Key: "b\x1b[2J", WithFallback: 2}); got.Excess != want {
		t.Errorf("got %#v, want %#v", got.Excess, want)
	}
	if text := got.String(); strings.Contains(text, "\x1b") || !strings.Contains(text, `"b\x1b[2J"; 2 counting fallback`) {
		t.Errorf("the key is missing or not inert:\n%q", text)
	}
}

func TestWindowsAreJudgedOnRedissClock(t *testing.T) {
	r := run([]ledger.Entry{call(10*ms, 0, 2, granted), call(250*ms, 0, 2, granted)})
	if got := r.Judge().Excess.Tokens; got != 2 {
		t.Errorf("on one clock the excess is %d, want 2", got)
	}
	r.Skew = target.Skew{Least: 800 * ms, Most: 801 * ms}
	if got := r.Judge(); got.Excess.Tokens != 0 || got.Exact.Differing != 0 {
		t.Errorf("with a window's edge between the calls: %+v, %+v", got.Excess, got.Exact)
	}
}

func TestAKillDoesNotPassForUnfairness(t *testing.T) {
	r := run(
		[]ledger.Entry{call(10*ms, 0, 1, granted)},
		[]ledger.Entry{call(20*ms, 0, 1, granted), call(200*ms, 0, 1, denied)},
	)
	r.KilledFirstAt = 100 * ms
	if got := r.Judge(); got.Unfairness != 0 || got.Nodes[0].KilledAtSeconds != 0.1 {
		t.Errorf("got %+v", got)
	}
}
