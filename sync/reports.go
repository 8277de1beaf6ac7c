package leasesync

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

const (
	// reportsAtOnce is how many a node has under way. All nodes report together, and could otherwise
	// keep Redis busy for so long that they take it to be away.
	reportsAtOnce = 64
	// settlePause is how often Report looks whether a lease has been renewed, or handed back.
	settlePause = 2 * time.Millisecond
)

// Report tells Redis what the node's leases and overdrafts have spent of some records. The leases
// go on. It returns nil only once Redis has heard it all.
func (r *Reconciler) Report(ctx context.Context, records []string) error {
	var changes []*Change
	for i, name := range records {
		changes = append(changes, r.reportsOf(name)...)
		if len(changes) < reportsAtOnce && i < len(records)-1 {
			continue
		}
		if err := r.deliver(ctx, changes); err != nil {
			return err
		}
		changes = nil
	}
	for unsettled := slices.Clone(records); ; {
		if unsettled = slices.DeleteFunc(unsettled, r.settle); len(unsettled) == 0 {
			return nil
		}
		select {
		case <-time.After(settlePause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// deliver sends changes, and waits until all have been made or one has failed.
func (r *Reconciler) deliver(ctx context.Context, changes []*Change) error {
	outcomes := make(chan error, len(changes))
	for _, change := range changes {
		change.Durable, change.Done = false, func(c *Change) { outcomes <- c.Err }
		if err := r.Outbox.Enqueue(change); err != nil {
			return err
		}
	}
	for range changes {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// settle sees to the leases of a record that a report cannot speak for: those that have lapsed, and
// those that have just ended. It reports whether there are none.
func (r *Reconciler) settle(name string) (settled bool) {
	settled = true
	for holder := range r.Leases.Of(name) {
		if holder.renewIfLapsed() {
			settled = false
		}
	}
	return settled && !r.Outbox.mayEndLease(name)
}

// renewIfLapsed reports whether the lease has lapsed, and then has it renewed.
func (h *Holder) renewIfLapsed() (lapsed bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lapsed = !h.retired && h.Lease.Lapsed(h.leases.clock.Now())
	if lapsed && h.renewal == nil && h.urged == notUrged {
		h.urged = toRenew
		h.Nudge()
	}
	return lapsed
}

// mayEndLease reports whether the end of a lease may be among a record's unfinished changes.
func (o *Outbox) mayEndLease(name string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.records[name]
	isEnd := func(c *Change) bool { return c.Request.Op == local.Renew }
	return q != nil && (q.calls > 0 && q.effect == mixed || slices.ContainsFunc(q.waiting, isEnd))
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
