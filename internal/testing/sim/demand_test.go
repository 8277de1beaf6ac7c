package sim

import (
	"context"
	"maps"
	"slices"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// simReport is a node's report of the demand for a record.
type simReport struct {
	data []byte
	ends local.Micros
}

// exchangeDemand is the twin of lua/demand.lua.
func (r *simRedis) exchangeDemand(node string, e *remote.DemandExchange) (others [][]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.demand[e.Record] == nil {
		r.demand[e.Record] = map[string]simReport{}
	}
	reports := r.demand[e.Record]
	reports[node] = simReport{e.Report, r.now() + local.Ceil(e.Life)}
	for _, other := range slices.Sorted(maps.Keys(reports)) {
		if other != node && reports[other].ends > r.now() {
			others = append(others, reports[other].data)
		}
	}
	return others
}

func (w *simWire) ExchangeDemand(_ context.Context, node string, exchanges []*remote.DemandExchange) {
	err := w.trip(7, func(_, heard bool) {
		for _, e := range exchanges {
			if others := w.redis.exchangeDemand(node, e); heard {
				e.Others = others
			}
		}
	})
	for _, e := range exchanges {
		e.Err = err
	}
}

func (*forgetfulRedis) ExchangeDemand(context.Context, string, []*remote.DemandExchange) {}
