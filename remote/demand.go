package remote

import (
	"context"
	"strings"
	"time"
)

// Contended is the notice that a record is short, and has requests with a priority or a tenant: report
// the demand for it.
const Contended NoticeKind = 's'

// DemandExchange is a node's report of the demand for a record, and what it gets in return.
type DemandExchange struct {
	Record string
	Report []byte
	Life   time.Duration // for which other nodes are given the report

	Others [][]byte // their reports
	Err    error
}

// demandKey names the hash of reports for a record. It is in the record's slot.
func (s Space) demandKey(record string) string {
	if !strings.Contains(record, "{") {
		record = "{" + record + "}"
	}
	return string(s) + "_:demand:" + record
}

// ExchangeDemand makes a node's exchanges in one round trip.
func (s *Store) ExchangeDemand(ctx context.Context, node string, exchanges []*DemandExchange) {
	calls := make([]*scriptCall, len(exchanges))
	for i, e := range exchanges {
		calls[i] = demandScript.callWith(ctx, []string{s.space.demandKey(e.Record)}, node, e.Report, e.Life.Milliseconds())
	}
	s.pipeline(ctx, calls...)
	for i, e := range exchanges {
		var values []any
		values, e.Err = calls[i].Slice()
		for _, value := range values {
			if report, ok := value.(string); ok {
				e.Others = append(e.Others, []byte(report))
			}
		}
	}
}
