package leasesync

import (
	"errors"
	"time"

	"github.com/allot/allot/local"
)

// maxReports is the most overdraft reports that may be under way.
const maxReports = 1024

// Owe notes that something was admitted from a share.
func (r *Reconciler) Owe() {
	if !r.owing.Load() {
		r.owing.Store(true)
		r.busy()
	}
}

// Repayment removes the debt of one key, if it has any, and returns the request
// that pays it.
func (r *Reconciler) Repayment(key local.Key, now time.Duration) (local.Request, bool) {
	if !r.owing.Load() {
		return local.Request{}, false
	}
	clock := r.Clock.Read(now)
	d := r.Shares.TakeDebt(key, clock)
	return repayment(d, clock), d.Cost > 0
}

func repayment(d local.Debt, now local.Clock) local.Request {
	q := local.Request{Op: local.Repay, Limit: d.Limit, Cost: d.Cost}
	if d.Limit != nil && d.Limit.Kind.IsCounter() {
		q.Stamp = now.Date // should it be held up, it is not charged to a later window
	}
	return q
}

// repay tells Redis of some of what was admitted without it.
func (r *Reconciler) repay(now time.Duration) (more bool) {
	if !r.owing.Swap(false) {
		return false
	}
	clock := r.Clock.Read(now)
	debts, more := r.Shares.TakeDebts(clock, perTick, r.Store.Up)
	if more {
		r.owing.Store(true)
	}
	for _, d := range debts {
		r.Post(d.Name, repayment(d, clock))
	}
	return more
}

// Behind reports whether overdrafts arise faster than Redis takes them in.
func (r *Reconciler) Behind() bool { return r.reports.Load() >= maxReports }

// reportOverdrafts tells Redis of what was admitted ahead of it, and brings back
// its view of those keys.
func (r *Reconciler) reportOverdrafts() (more bool) {
	if r.Behind() {
		return true
	}
	r.reporting.Lock()
	defer r.reporting.Unlock()
	debts, more := r.Overdrafts.BeginReports(maxReports, r.Store.Up)
	for _, d := range debts {
		r.report(d, more)
	}
	return more
}

// Report sends the overdraft of one key now, unless a report of it is under way.
func (r *Reconciler) Report(key local.Key) {
	r.reporting.Lock()
	defer r.reporting.Unlock()
	if d, ok := r.Overdrafts.BeginReport(key); ok {
		r.report(d, false)
	}
}

func (r *Reconciler) report(d local.Debt, more bool) {
	end := func(reply *local.Reply, err error) {
		now := r.Clock.Read(r.Clock.Now())
		if err != nil {
			reply = nil
		}
		if errors.Is(err, ErrUnsent) && d.Cost > 0 {
			r.Post(d.Name, repayment(d, now))
		}
		again := r.Overdrafts.EndReport(d, now, reply)
		if r.reports.Add(-1) == maxReports/2 || again || more {
			r.Wake()
		}
	}
	q := local.Request{Op: local.Repay, Limit: d.Limit, Cost: d.Cost}
	if r.reports.Add(1); !r.Tell(d.Name, &q, end) {
		end(nil, ErrUnsent)
	}
}
