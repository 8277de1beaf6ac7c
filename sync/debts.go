package leasesync

import (
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
)

// Debts tells Redis what the node's shares admitted without it.
type Debts struct {
	shares local.Shares
	link   Link
	clock  *clock.Clock
	outbox *Outbox
	job    *Job
	owing  atomic.Bool // whether the shares may hold any
}

func newDebts(c Config, outbox *Outbox) *Debts {
	d := &Debts{shares: c.Shares, link: c.Link, clock: c.Clock, outbox: outbox}
	d.job = NewJob(repayEvery, d.repay)
	return d
}

// Incurred must follow whatever is admitted from a share.
func (d *Debts) Incurred() {
	if !d.owing.Load() {
		d.owing.Store(true)
	}
	d.job.Schedule()
}

// Take removes the debt of one key, if it has any, so that it can go ahead of a request.
func (d *Debts) Take(key local.Key, now time.Duration) (local.Debt, bool) {
	if !d.owing.Load() {
		return local.Debt{}, false
	}
	return d.shares.TakeDebt(key, d.clock.Instant(now))
}

// Flush puts the debt of one key in the outbox now, unless its server is away. It would wait
// there at its full size, while in the share it shrinks as the limit refills.
func (d *Debts) Flush(target local.Target) {
	if !d.link.Up(target.Name) {
		return
	}
	if debt, owed := d.Take(target.Key, d.clock.Now()); owed {
		d.send(debt)
	}
}

// send has a debt paid, once its server is back if need be.
func (d *Debts) send(debt local.Debt) {
	_ = d.outbox.Enqueue(&Change{Target: debt.Target, Request: debt.Request, Durable: true}) // it has no other way to go
}

// payable reports whether a record's server is back, and has time for its rule.
func (d *Debts) payable(name string) bool { return d.link.Up(name) && !d.link.Overloaded(name) }

// repay sends some of the debts that are payable, and reports whether any is left.
func (d *Debts) repay() (more bool) {
	debts, more := d.shares.TakeDebts(d.clock.Read(), perTick, d.payable)
	for _, debt := range debts {
		d.send(debt)
	}
	d.owing.Store(more)
	return more
}
