package leasesync

import (
	"math"
	"sync/atomic"

	"github.com/allot/allot/local"
)

// Report tells Redis what the node's leases and overdrafts have spent of some records. The leases
// go on. It calls done, which must not block, once Redis has heard or could not be told.
func (r *Reconciler) Report(records []string, done func()) {
	var open atomic.Int64
	finish := func(*Change) {
		if open.Add(-1) == 0 {
			done()
		}
	}
	open.Add(1) // until all are on their way
	for _, name := range records {
		for _, change := range r.reportsOf(name) {
			change.Durable, change.Done = false, finish
			open.Add(1)
			if r.Outbox.Enqueue(change) != nil {
				finish(change)
			}
		}
	}
	finish(nil)
}

// reportsOf returns the changes after which Redis knows all that the node has spent of a record.
func (r *Reconciler) reportsOf(name string) (changes []*Change) {
	for holder := range r.Leases.Of(name) {
		if report := holder.Report(math.MaxInt64); report != nil {
			changes = append(changes, report)
		}
	}
	key := local.KeyOf(name)
	if limit := r.Overdrafts.views.LimitOf(key); limit != nil {
		r.Overdrafts.Flush(key)
		// The outbox keeps a Peek behind that report, and behind any that was on its way already.
		changes = append(changes, &Change{Target: local.NewTarget(name, limit), Request: local.Request{Op: local.Peek, Cost: 1}})
	}
	return changes
}
