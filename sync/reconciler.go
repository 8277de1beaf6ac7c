// Package leasesync reconciles a node with Redis in the background. It is a part of the
// library, not its API, and may change in any release.
//
// Each job has a type of its own: [Leases] renews and returns leases, [Recalls] asks for those
// of others back, [Debts] repays what was admitted in an outage, [Overdrafts] reports what was
// admitted ahead of Redis, [Slots] keeps slots alive, [Releases] frees them, and [Recovery]
// puts usage back after a loss of data. All but renewals and recalls go through the [Outbox], which
// keeps the changes to a record in order. None of them waits for Redis: replies come back as callbacks.
//
// The [Mirror] follows the fleet list, and [Seeds] asks the program for usage that Redis lacks.
package leasesync

import (
	"log/slog"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// The jobs' intervals differ, so that they do not keep step.
	reviewEvery  = 50 * time.Millisecond
	repayEvery   = 51 * time.Millisecond
	resendEvery  = 53 * time.Millisecond
	reportEvery  = 47 * time.Millisecond
	restoreEvery = 49 * time.Millisecond
	slotsEvery   = 59 * time.Millisecond
	releaseEvery = 61 * time.Millisecond
	forgetEvery  = 997 * time.Millisecond

	// perTick keeps each kind of catching up after an outage to about 5,000 calls a second.
	perTick = 250
)

// Link is the way to the records in Redis, as [remote.Link] describes it.
type Link interface {
	Up(name string) bool
	Overloaded(records ...string) bool
	ServersDown() int
	Outage(name string) error
	Submit(*remote.Call) error
	Slow(roundTrip time.Duration) bool
	Notify(remote.Notice)
	CanNotify() bool
	HasNotices() bool
	RelyOnNotices(span time.Duration)
}

// Config is what a Reconciler works with.
type Config struct {
	Link       Link
	Clock      *clock.Clock
	Timeout    time.Duration // after which a renewal is given up for lost
	MaxKeys    int           // that the node may keep
	Shares     local.Shares
	Overdrafts local.Overdrafts
	Mirror     *Mirror
	Log        *slog.Logger
	// Delivered is given each change that has its outcome, and must see that it is finished.
	Delivered func(*Change)
	// WantLongSlots, if set, is told when the node holds many slots, and when no longer.
	WantLongSlots func(bool)
}

// Reconciler is all of a node's background jobs. It is safe for concurrent use.
type Reconciler struct {
	Outbox     *Outbox
	Leases     *Leases
	Recalls    *Recalls
	Debts      *Debts
	Overdrafts *Overdrafts
	Slots      *Slots
	Releases   *Releases
	Recovery   *Recovery
}

// Start begins the background work, which goes on until Stop.
func Start(c Config) *Reconciler {
	outbox := NewOutbox(c.Link, c.Clock, c.Delivered)
	leases := newLeases(c, outbox)
	return &Reconciler{
		Outbox: outbox, Leases: leases, Recalls: newRecalls(c, leases), Debts: newDebts(c, outbox),
		Overdrafts: newOverdrafts(c, outbox), Recovery: newRecovery(c, outbox),
		Slots: newSlots(c.Clock, outbox, c.WantLongSlots), Releases: newReleases(c.Clock, outbox),
	}
}

// Resume starts to catch up with a server that is back, and may lack the writes from some time on.
func (r *Reconciler) Resume(doubtfulFrom time.Duration) {
	r.Outbox.job.Run()
	r.Slots.renewAll()
	r.Recovery.doubt(doubtfulFrom, func(string) bool { return true })
}

// Restore starts to put back what a server has lost.
func (r *Reconciler) Restore(loss remote.Loss) {
	r.Slots.renewAll()
	r.Recovery.lost(loss)
}

// Stop ends the background work, hands back every lease and pays what is owed.
// It returns when giveUp is closed, or when Redis has heard it all and others is closed: until
// then, more changes may be put in the outbox.
func (r *Reconciler) Stop(others, giveUp <-chan struct{}) {
	for _, job := range []*Job{r.Outbox.job, r.Recalls.job, r.Debts.job, r.Overdrafts.job, r.Slots.job, r.Releases.job, r.Recovery.job} {
		job.Stop()
	}
	r.Leases.stop(giveUp)
	r.flush(giveUp)
	<-others
	r.flush(giveUp)
}

func (r *Reconciler) flush(giveUp <-chan struct{}) {
	for settled := 0; settled < 2; { // an answer to one look's requests may leave more for the next
		r.Outbox.resend()
		r.Debts.repay()
		r.Overdrafts.report()
		if r.Outbox.underWay() == 0 && r.Leases.renewing.Load() == 0 {
			settled++
			continue
		}
		settled = 0
		select {
		case <-time.After(100 * time.Microsecond):
		case <-giveUp:
			return
		}
	}
}
