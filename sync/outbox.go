package leasesync

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// MaxWaiting is the most changes that wait to be sent. Further ones are refused.
	MaxWaiting = 10_000

	maxSteps = 128 // in one call
)

var errOutboxFull = errors.New("too many changes are waiting for Redis")

// Change is a request that alters a record, and its outcome.
type Change struct {
	local.Target
	Request local.Request // it is sent under the target's limit
	// Durable means that it waits for a server that is away. Others then fail.
	Durable bool
	// Hops is how often it has followed its key to or from shards.
	Hops int
	// Done, if set, is called by Finish. It must not block.
	Done func(*Change)

	Sent  time.Duration
	Reply local.Reply
	Err   error
}

// ReplyLost reports whether the change was made, but little is known of Redis's reply.
func (c *Change) ReplyLost() bool { return errors.Is(c.Err, remote.ErrReplyLost) }

// Finish ends a change that has its outcome.
func (c *Change) Finish() {
	if c.Done != nil {
		c.Done(c)
	}
}

// Outbox sends the changes to each record in their order, and each at most once. Redis can
// only take off usage that it knows of, and calls that are under way together may run in any
// order. So a change waits for those before it, unless the order makes no difference.
type Outbox struct {
	link      Link
	clock     *clock.Clock
	delivered func(*Change)
	job       *Job

	mu      sync.Mutex
	records map[string]*recordQueue
	stalled []*recordQueue // those whose servers were away
	waiting int
	calls   int // under way
}

// recordQueue is the changes to one record.
type recordQueue struct {
	name    string
	waiting []*Change
	calls   int    // under way
	effect  effect // of those
	stalled bool
}

// effect is what some changes do to a record's usage.
type effect uint8

const (
	mixed effect = iota // their order matters
	adds
	removes
)

func effectOf(changes []*Change) effect {
	of := func(c *Change) effect {
		switch c.Request.Op {
		case local.Charge, local.Overdraw, local.Repay, local.Report, local.KeepSlot, local.Confirm, local.KeepPart, local.DeferPart:
			return adds
		case local.Refund:
			return removes
		default:
			return mixed
		}
	}
	first := of(changes[0])
	if slices.ContainsFunc(changes, func(c *Change) bool { return of(c) != first }) {
		return mixed
	}
	return first
}

// NewOutbox returns an outbox that gives each change to delivered once it has its outcome.
func NewOutbox(link Link, c *clock.Clock, delivered func(*Change)) *Outbox {
	o := &Outbox{link: link, clock: c, delivered: delivered, records: map[string]*recordQueue{}}
	o.job = NewJob(resendEvery, o.resend)
	return o
}

// Enqueue sends changes to one record, after all earlier ones. If it returns an error, it has
// taken none of them.
func (o *Outbox) Enqueue(changes ...*Change) error {
	name := changes[0].Name
	o.mu.Lock()
	defer o.mu.Unlock()
	switch outage := o.link.Outage(name); {
	case outage != nil && !changes[len(changes)-1].Durable:
		return outage
	case o.waiting >= MaxWaiting && (o.records[name] != nil || outage != nil):
		return errOutboxFull
	}
	q := o.records[name]
	if q == nil {
		q = &recordQueue{name: name}
		o.records[name] = q
	}
	q.waiting = append(q.waiting, changes...)
	o.waiting += len(changes)
	o.send(q)
	return nil
}

// Withdraw keeps a change from being sent, and reports whether it was in time.
func (o *Outbox) Withdraw(c *Change) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.records[c.Name]
	if q == nil || !slices.Contains(q.waiting, c) {
		return false
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(other *Change) bool { return other == c })
	o.waiting--
	return true
}

// send has the changes of q leave, if they may. It needs o.mu.
func (o *Outbox) send(q *recordQueue) {
	if len(q.waiting) == 0 {
		if q.calls == 0 && o.records[q.name] == q {
			delete(o.records, q.name)
		}
		return
	}
	batch := slices.Clip(q.waiting[:min(len(q.waiting), maxSteps)])
	effect := effectOf(batch)
	if q.calls > 0 && (effect == mixed || effect != q.effect) {
		return
	}
	call := &remote.Call{Steps: make([]remote.Step, len(batch)), Done: func(c *remote.Call) { o.arrived(q, batch, c) }}
	for i, c := range batch {
		c.Request.Limit, c.Sent = c.Limit, o.clock.Now()
		call.Steps[i].Name, call.Steps[i].Request = c.Name, c.Request
	}
	if o.link.Submit(call) != nil {
		o.stall(q)
		return
	}
	q.waiting, q.effect = q.waiting[len(batch):], effect
	q.calls++
	o.calls++
	o.waiting -= len(batch)
}

func (o *Outbox) stall(q *recordQueue) {
	if !q.stalled {
		q.stalled = true
		o.stalled = append(o.stalled, q)
		o.job.Schedule()
	}
}

// arrived takes in the outcome of a batch. The record's next changes leave only after these
// have been delivered, so that replies are seen in their order.
func (o *Outbox) arrived(q *recordQueue, batch []*Change, call *remote.Call) {
	var again []*Change
	for i, c := range batch {
		c.Reply, c.Err = call.Steps[i].Reply, call.Steps[i].Err
		c.Request.Liveness = call.Steps[i].Request.Liveness                              // the link has added it
		harmless := c.Request.Op == local.Renew && c.Err != nil && !remote.OneKey(c.Err) // the end of a lease can be repeated
		if c.Durable && (call.Steps[i].Unsent() || harmless) {
			again = append(again, c)
		} else {
			o.delivered(c)
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	q.calls--
	o.calls--
	if again == nil {
		o.send(q)
		return
	}
	q.waiting = append(again, q.waiting...)
	o.waiting += len(again)
	o.stall(q)
}

// resend tries some of the records whose servers are back, and reports whether any is left.
func (o *Outbox) resend() (more bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	stalled, tried := o.stalled, 0
	o.stalled = nil
	for _, q := range stalled {
		q.stalled = false
		if tried < perTick && o.link.Up(q.name) {
			tried++
			o.send(q)
		} else {
			o.stall(q)
		}
	}
	return len(o.stalled) > 0
}

// underWay is the number of calls that Redis has yet to answer.
func (o *Outbox) underWay() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.calls
}
