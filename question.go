package allot

import (
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// question is a call to Redis that a caller waits for.
type question struct {
	remote.Call
	lim  *Limiter
	id   local.Key
	sent time.Duration
	done chan struct{}
	// over is set by the first of the reply and the caller's leaving.
	over atomic.Bool
}

// send sends a request about the claim's key, for receive to collect. Any others go
// just before it, and so does the key's debt from an outage.
func (c *claim) send(now time.Duration, request local.Request, others ...local.Request) {
	lim := c.rule.lim
	if c.tentative && request.Op == local.Take && c.spec.Kind.IsBucket() {
		// A bucket drains, so a refund could return a token that has already come back.
		c.member = lim.newID()
		request.Op, request.Lease.ID = local.Hold, c.member
	}
	q := &question{lim: lim, id: c.id(), sent: now, done: make(chan struct{})}
	q.Key, q.Request, q.Done = c.name(), request, q.answered
	c.question = q

	calls := make([]*remote.Call, 0, 2)
	for _, other := range others {
		calls = append(calls, &remote.Call{Key: q.Key, Request: other, Done: func(*remote.Call) {}})
	}
	debt, owed := lim.background.Repayment(q.id, now)
	if owed {
		calls = append(calls, &remote.Call{Key: q.Key, Request: debt, Done: func(*remote.Call) {}})
	}
	var err error
	if c.session, err = c.server().send(append(calls, &q.Call)...); err != nil {
		if owed {
			lim.background.Post(q.Key, debt)
		}
		q.Err = err
		q.answered(&q.Call)
	}
}

func (q *question) answered(*remote.Call) {
	if !q.over.Swap(true) {
		close(q.done)
	} else if q.Err == nil && q.Reply.Granted > 0 {
		q.returnLate()
	}
}

// returnLate gives back what Redis granted after the caller had left. A bucket's
// tokens may have drained by now, and would come back twice, so they stay spent and
// count toward what the node's share admitted in their place.
func (q *question) returnLate() {
	asked, kind := &q.Request, q.Request.Limit.Kind
	back := local.Request{Op: local.Refund, Limit: asked.Limit, Member: asked.Member}
	switch {
	case asked.Op == local.Hold:
		back = endHold(asked.Limit, asked.Lease.ID, asked.Cost)
	case asked.Op != local.Take || kind.IsSet() && q.Reply.Stamp == 0:
		return
	case kind.IsBucket():
		q.lim.table.Paid(q.id, q.Reply.Granted*asked.Cost)
		return
	case kind.IsSet():
		back.Stamp = q.Reply.Stamp
	default:
		back.Cost, back.Stamp = q.Reply.Granted*asked.Cost, q.Reply.Now
	}
	q.lim.background.Post(q.Key, back)
}

// endHold is the request that ends a hold: back tokens return, and the rest are spent.
func endHold(l *local.Limit, id string, back int64) local.Request {
	return local.Request{Op: local.Renew, Limit: l, Lease: local.Renewal{ID: id, Seq: 1, Back: back}}
}

// receive waits for the reply to send, and remembers it. If the request never left
// the node, the error is leasesync.ErrUnsent.
func (c *claim) receive(p *patience) (*local.Reply, error) {
	q := c.question
	p.rule = c.rule.name
	if err := p.await(q.done, c.session); err != nil && !q.over.Swap(true) {
		if changes := q.Request.Op > local.Hold; changes && p.ctx.Err() != nil {
			return nil, err // it goes ahead without its caller
		}
		if q.Withdraw() {
			return nil, unsent{err}
		}
		return nil, err
	}
	if q.Err != nil {
		return nil, classify(q.Err)
	}

	lim, now := c.rule.lim, c.rule.lim.clock.Now()
	if c.home != nil && c.hot == nil {
		c.split.calls.Add(1)
	}
	word := local.NewWord(&q.Request, &q.Reply, local.Exchange{Sent: q.sent, Received: now, Steady: lim.clock.Steady(now)})
	switch {
	case q.Request.Op == local.Renew || q.Request.Op >= local.Divide: // the end of a hold, or a step of a split
	case c.hot != nil:
		c.hot.Remember(&word)
	case q.Request.Op == local.Peek && c.spec.Kind == local.Distinct:
	default:
		lim.memo.remember(c, word, &q.Reply)
		lim.remembered()
	}
	return &q.Reply, nil
}

// unsent is the cause of a request's never leaving the node.
type unsent struct{ error }

func (u unsent) Unwrap() []error { return []error{u.error, leasesync.ErrUnsent} }

func classify(err error) error {
	if err == nil {
		return nil
	}
	failed, _ := errors.AsType[*net.OpError](err)
	if errors.Is(err, remote.ErrPipeClosed) || errors.Is(err, remote.ErrPipeFull) || failed != nil && failed.Op == "dial" {
		return unsent{err}
	}
	return err
}
