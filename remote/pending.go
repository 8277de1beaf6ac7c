package remote

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

// Pending is a call that a caller waits for, and may stop waiting for.
type Pending struct {
	Call
	// Finally, if set, is told of every outcome, and whether the caller had left by then. It
	// must not block.
	Finally func(c *Call, callerLeft bool)
	Sent    time.Duration

	done  chan struct{}
	over  atomic.Bool // set by the first of the outcome and the caller's leaving
	left  error       // why the caller left
	first [1]Step
}

// NewPending returns a call with no steps yet.
func NewPending() *Pending {
	p := &Pending{done: make(chan struct{})}
	p.Steps, p.Done = p.first[:0], p.finish
	return p
}

// Add appends a step.
func (p *Pending) Add(name string, q *local.Request) {
	p.Steps = append(p.Steps, Step{Name: name, Request: *q})
}

func (p *Pending) finish(c *Call) {
	callerLeft := p.over.Swap(true)
	if p.Finally != nil {
		p.Finally(c, callerLeft)
	}
	close(p.done)
}

// Send submits p. A failure shows in its steps.
func (k *Link) Send(p *Pending, now time.Duration) {
	p.Sent = now
	k.submitOrAbort(&p.Call)
}

// Wait waits for the outcome of p. Unless it returns an error, the steps may then be read.
func (k *Link) Wait(b *Budget, p *Pending) error {
	if p.left != nil {
		return p.left
	}
	err := k.await(b, p.Steps[0].Name, p.done, &p.Call)
	if err == nil || p.over.Swap(true) {
		return nil
	}
	p.left = err
	p.Withdraw()
	return err
}

// Ask sends a request to each target at once, and waits a whole timeout for the replies. It
// returns the first error, if there is any; the other replies still hold.
func (k *Link) Ask(targets []local.Target, request func(i int) local.Request) (replies []local.Reply, err error) {
	now, calls := k.Clock.Now(), make([]*Pending, len(targets))
	for i, target := range targets {
		q := request(i)
		q.Limit = target.Limit
		calls[i] = NewPending()
		calls[i].Add(target.Name, &q)
		k.Send(calls[i], now)
	}
	budget := k.Budget(context.Background(), now+k.Clock.TieBreak())
	replies = make([]local.Reply, len(targets))
	for i, call := range calls {
		failure := k.Wait(&budget, call)
		if failure == nil {
			replies[i], failure = call.Steps[0].Reply, call.Steps[0].Err
		}
		if err == nil {
			err = failure
		}
	}
	return replies, err
}
