package leasesync

import (
	"maps"
	"sync"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// recallPause is how soon a request that waits for recalled tokens first asks Redis again.
	recallPause = 500 * time.Microsecond
	// recallPatience is for how long it goes on asking. Holders that are alive need two round trips.
	recallPatience = 20 * time.Millisecond

	// repeatRecall is the least time between a node's notices about one record.
	repeatRecall = 5 * time.Millisecond

	// A key that is still short of tokens after maxNotices is over its limit, and its holders
	// need them as much. The node recalls no more until the key has been calm for calmFor.
	maxNotices = 8
	calmFor    = time.Second

	maxRecalls = 10_000 // records with a recent recall; further ones have none
)

// Recalls asks for leased tokens back when a request needs them. It is safe for concurrent use.
type Recalls struct {
	link   Link
	clock  *clock.Clock
	leases *Leases
	job    *Job

	mu      sync.Mutex
	records map[string]recall
}

// recall is a run of notices about one record.
type recall struct {
	notices  int
	sentAt   time.Duration // the latest
	forgetAt time.Duration
}

func newRecalls(c Config, leases *Leases) *Recalls {
	r := &Recalls{link: c.Link, clock: c.Clock, leases: leases, records: map[string]recall{}}
	r.job = NewJob(forgetEvery, r.forget)
	return r
}

// Observe marks a reply to a Take or Renew as recallable, if the tokens that are out are worth
// asking for.
func (r *Recalls) Observe(name string, reply *local.Reply) {
	short := reply.Granted == 0 || reply.Share > 0
	// Others may hold no tokens, and yet have a share of those that are free.
	othersHold := reply.Out > 0 || reply.Share > 0 && reply.Share < local.WholeShare
	if reply.Status != local.Open || reply.Out == 0 && !short {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	switch run := r.current(name, now); {
	case r.allows(run):
		reply.Recallable = othersHold && r.link.CanNotify()
	case short && run.notices > 0:
		run.forgetAt = now + calmFor
		r.records[name] = run
	}
}

// current needs r.mu.
func (r *Recalls) current(name string, now time.Duration) recall {
	if run := r.records[name]; now < run.forgetAt {
		return run
	}
	return recall{}
}

// Send gives a recall to the holders of its record, apart from asker.
func (r *Recalls) Send(notice remote.Notice, asker *Holder) {
	r.mu.Lock()
	name, now := notice.Record, r.clock.Now()
	run := r.current(name, now)
	due := run.notices == 0 || now >= run.sentAt+repeatRecall
	if due {
		r.records[name] = recall{run.notices + 1, now, now + calmFor}
	}
	r.mu.Unlock()
	if !due {
		return
	}
	r.job.Schedule()
	r.link.Notify(notice)
	for holder := range r.leases.Of(name) { // the node may hold it under other limits too
		if holder != asker {
			holder.Recall(notice.Kind)
		}
	}
}

// Collect repeats a request that needs the reports of a record's long leases, and recalls those
// meanwhile. ask makes the request, and reports whether it found any; patient tells it whether it
// will be called again if so. The last call is not patient if a holder has not answered in time.
func (r *Recalls) Collect(b *remote.Budget, name string, ask func(patient bool) (unreported bool)) {
	if !ask(true) {
		return
	}
	for began := r.clock.Now(); r.mayRecall(name); {
		r.Send(remote.Notice{Kind: remote.RecallLong, Record: name}, nil)
		if pause, hopeful := RecallWait(b, r.clock.Now()-began); !hopeful || !b.Pause(pause) {
			break
		}
		if !ask(true) {
			r.end(name)
			return
		}
	}
	ask(false)
}

func (r *Recalls) mayRecall(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allows(r.current(name, r.clock.Now()))
}

// allows reports whether a run may have another notice. It needs r.mu.
func (r *Recalls) allows(run recall) bool {
	return run.notices < maxNotices && (run.notices > 0 || len(r.records) < maxRecalls)
}

// RecallWait returns how long a request that has waited so long for recalled tokens should pause
// before it asks again, and whether there is time for that.
func RecallWait(b *remote.Budget, waited time.Duration) (pause time.Duration, hopeful bool) {
	return max(waited/2, recallPause), waited < recallPatience && !b.HalfSpent()
}

// Served notes that a request passed after a recall. Unless the limit could have refilled by its
// cost meanwhile, the recall was what served it, and is no sign of overload.
func (r *Recalls) Served(target local.Target, cost int64) {
	if l := target.Limit; l.Kind.IsCounter() || l.Refill(cost).Duration() > recallPatience {
		r.end(target.Name)
	}
}

// end forgets a run of notices that has done its work.
func (r *Recalls) end(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.records, name)
}

func (r *Recalls) forget() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := r.clock.Now()
	maps.DeleteFunc(r.records, func(_ string, run recall) bool { return now >= run.forgetAt })
	return len(r.records) > 0
}
