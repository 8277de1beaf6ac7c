package leasesync

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// maxReports is the most reports of overdrafts that may be under way.
const maxReports = 1024

// Overdrafts tells Redis of what was admitted ahead of it, and brings back its view of those keys.
type Overdrafts struct {
	views   local.Overdrafts
	link    Link
	clock   *clock.Clock
	outbox  *Outbox
	job     *Job
	reports atomic.Int64 // under way

	// mu is held from taking an overdraft out of its view until it is in the outbox. Otherwise
	// Flush could find it in neither, and a refund could overtake it.
	mu sync.Mutex
}

func newOverdrafts(c Config, outbox *Outbox) *Overdrafts {
	o := &Overdrafts{views: c.Overdrafts, link: c.Link, clock: c.Clock, outbox: outbox}
	o.job = NewJob(reportEvery, o.report)
	return o
}

// Incurred has the overdrafts that are due reported.
func (o *Overdrafts) Incurred() { o.job.Hurry() }

// Behind reports whether overdrafts arise faster than Redis takes them in.
func (o *Overdrafts) Behind() bool { return o.reports.Load() >= maxReports }

// Flush puts the overdraft of one key in the outbox now.
func (o *Overdrafts) Flush(key local.Key) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if debt, ok := o.views.BeginReport(key); ok {
		o.send(debt, false)
	}
}

func (o *Overdrafts) report() (more bool) {
	if o.Behind() {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	debts, more := o.views.BeginReports(maxReports, o.link.Up)
	for _, debt := range debts {
		o.send(debt, more)
	}
	return more
}

// send reports one overdraft. more tells whether others are waiting for room. Until Redis has
// it, it counts against how far the node may go ahead.
func (o *Overdrafts) send(debt local.Debt, more bool) {
	end := func(c *Change) {
		var reply *local.Reply
		if c.Err == nil {
			reply = &c.Reply
		}
		again := o.views.EndReport(debt, o.clock.Read(), reply)
		if o.reports.Add(-1) == maxReports/2 || again || more {
			o.job.Hurry()
		}
	}
	repay := func(c *Change) { // like any debt of an outage, it waits for the server and ends with its period
		if debt.Request.Cost == 0 {
			end(c)
			return
		}
		repayment := local.Request{Op: local.Overdraw, Cost: debt.Request.Cost, Stamp: o.clock.Read().Date}
		if o.outbox.Enqueue(&Change{Target: debt.Target, Request: repayment, Durable: true, Done: end}) != nil {
			end(c)
		}
	}
	report := &Change{Target: debt.Target, Request: debt.Request}
	report.Done = func(c *Change) {
		if errors.Is(c.Err, remote.ErrUnsent) {
			repay(c)
		} else {
			end(c)
		}
	}
	o.reports.Add(1)
	if err := o.outbox.Enqueue(report); err != nil {
		report.Err = err
		repay(report)
	}
}
