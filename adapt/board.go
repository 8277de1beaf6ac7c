package adapt

import (
	"context"
	"maps"
	"math"
	"time"

	"github.com/allot/allot/internal/forecast"
)

// board is where the nodes of a fleet meet about one limit.
type board interface {
	// exchange posts a node's report, and returns the news.
	exchange(ctx context.Context, r report) (news, error)
	// store replaces the state, and reports false if the node no longer leads.
	store(ctx context.Context, s state) (bool, error)

	// record stores the requests of the interval with the given number since the Unix
	// epoch. history returns those of the intervals before one, with NaN for gaps.
	record(ctx context.Context, length time.Duration, interval, requests int64) error
	history(ctx context.Context, length time.Duration, before int64) ([]float64, error)
}

// counts are a rule's decisions, and the tokens that it has charged, less refunds. They only grow.
type counts struct {
	Allowed int64 `json:"allowed"`
	Denied  int64 `json:"denied"`
	Tokens  int64 `json:"tokens"`
}

func (c counts) offered() int64 { return c.Allowed + c.Denied }

// report is what a node has seen.
type report struct {
	counts  // since it started
	signals map[string]float64
}

// news is the state and, if it is the node's turn to take a step, what that needs.
type news struct {
	state   state
	leading bool

	now     int64
	counts                     // by the whole fleet, ever
	signals map[string]float64 // the mean over the nodes
	fresh   bool               // whether no node is left from the last step
}

// localBoard serves a fleet of one.
type localBoard struct {
	state    state
	length   time.Duration
	recorded map[int64]int64
}

func (b *localBoard) exchange(_ context.Context, r report) (news, error) {
	now := time.Now().UnixMicro()
	due := now-b.state.At >= (stepEvery-tickEvery/2).Microseconds() || now < b.state.At
	return news{state: b.state, leading: due, now: now, counts: r.counts, signals: r.signals}, nil
}

func (b *localBoard) store(_ context.Context, s state) (bool, error) {
	b.state = s
	return true, nil
}

func (b *localBoard) record(_ context.Context, length time.Duration, interval, requests int64) error {
	if b.length != length {
		b.length, b.recorded = length, map[int64]int64{}
	}
	b.recorded[interval] = requests
	maps.DeleteFunc(b.recorded, func(old, _ int64) bool { return old <= interval-forecast.MaxHistory })
	return nil
}

func (b *localBoard) history(_ context.Context, length time.Duration, before int64) ([]float64, error) {
	if b.length != length {
		return nil, nil
	}
	return series(b.recorded, before), nil
}

// series lays out the intervals from the first that is recent enough up to before.
func series(recorded map[int64]int64, before int64) (values []float64) {
	for interval := before - forecast.MaxHistory; interval < before; interval++ {
		if requests, ok := recorded[interval]; ok {
			values = append(values, float64(requests))
		} else if values != nil {
			values = append(values, math.NaN())
		}
	}
	return values
}
