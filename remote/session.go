package remote

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// A call that cannot run yet is put off for 1 ms, then 2 ms and so on: 5 s in all.
const maxRetries = 100

// session is a stretch in which a server answers. Each has a pipe of its own,
// because the lanes of the last one may be stuck on dead connections.
type session struct {
	link   *Link
	server *server
	pipe   *pipe
	ctx    context.Context // ends with the session
	cancel context.CancelCauseFunc

	receipts string // the purpose in the names of its receipts
	seq      atomic.Int64
	inFlight [maxLanes]atomic.Pointer[[]*Command]
	takes    [maxLanes]map[string]stepPlace // by record, while a lane plans a batch

	silentSince atomic.Int64 // when the first batch since the last reply left; zero if none has
	watched     atomic.Bool
	listCalls   *semaphore.Weighted   // bounds those that may be stuck
	alarm       atomic.Pointer[alarm] // the latest
}

func newSession(s *server) *session {
	k := s.link
	n := &session{link: k, server: s, receipts: fmt.Sprintf("receipts:%s.%d", k.Node, k.sessions.Add(1))}
	n.ctx, n.cancel = context.WithCancelCause(untraced.Context(context.Background()))
	n.listCalls = semaphore.NewWeighted(2 * maxStuck)
	n.pipe = newPipe(n.exec, k.Clock.Yield, k.slowTrip(), k.Timeout)
	return n
}

// end aborts the calls that are queued. Those that are under way count as lost from now on.
func (n *session) end(cause error) {
	n.cancel(cause)
	n.pipe.close(cause)
	for lane := range n.inFlight {
		if commands := n.inFlight[lane].Load(); commands != nil {
			n.link.lost.add(*commands...)
		}
	}
}

// exec runs a batch, and learns from it how the server is.
func (n *session) exec(lane int, calls []*Call) {
	k := n.link
	sent := k.Clock.Now()
	n.expectReply(sent)
	n.learnEvictionFor(calls)
	commands := n.plan(lane, calls, sent)
	n.inFlight[lane].Store(&commands)
	answered := k.Backend.Exec(n.ctx, commands)
	n.inFlight[lane].Store(nil)
	took := k.Clock.Now() - sent

	var finished []*Command
	var fault error
	var steps, failed int
	for i, c := range commands {
		steps += len(c.Steps)
		switch {
		case answered[i] || n.absorb(c):
			finished = append(finished, c)
			for _, step := range c.Steps {
				if step.Err != nil && !misplaced(step.Err) {
					failed++
					fault = n.blame(step, fault)
				}
			}
		case c.Err != nil:
			failed += len(c.Steps)
			fault = c.Err
		}
	}
	k.traffic.add(steps, failed, took)
	k.OnRoundTrip(took)
	switch {
	case fault == nil:
		n.pipe.timed(lane, took)
		n.silentSince.Store(0)
		n.server.heard.Store(int64(sent + took))
	case isReply(fault):
		n.server.fail(n, refusal{fault})
	default:
		n.server.fail(n, fault)
	}
	for _, c := range finished {
		k.finish(c)
	}
}

// absorb deals with a command that Exec did not answer, and reports whether its steps have
// their outcome now. If it may have run and has a receipt, that comes later.
func (n *session) absorb(c *Command) bool {
	switch err := c.Err; {
	case err == nil: // a look at its receipt came first
		return false
	case !neverRan(err) && c.Receipt.Key != "":
		n.link.lost.add(c)
		return false
	case !c.Claim():
		return false
	case errors.Is(err, context.Canceled) && n.ctx.Err() != nil: // it was not the caller's context that ended
		failSteps(c.Steps, context.Cause(n.ctx))
	default:
		failSteps(c.Steps, err)
	}
	return true
}

// blame logs the error of a step if it is its key's fault. It returns the server's fault: the
// error, or else the one that was known.
func (n *session) blame(step *Step, known error) (fault error) {
	err := step.Err
	if OneKey(err) {
		n.link.damagedKeyLog.Do(func() {
			n.link.Log.Warn("allot: Redis cannot use a key, which follows its rule's outage policy until it is reset",
				"key", step.Name, "cause", err.Error())
		})
		return known
	}
	if neverRan(err) {
		step.Err = unsent{err}
	}
	return err
}

// expectReply notes that a call has left which some caller waits for.
func (n *session) expectReply(sent time.Duration) {
	if n.silentSince.CompareAndSwap(0, int64(sent)) && !n.watched.Swap(true) {
		go n.watch()
	}
}

// watch ends the session once a batch has left, and nothing has been answered for a whole
// timeout since. A call that is slow while others are answered falls back alone.
func (n *session) watch() {
	for {
		since := n.silentSince.Load()
		if since == 0 {
			n.watched.Store(false)
			if n.silentSince.Load() == 0 || n.watched.Swap(true) {
				return
			}
			continue
		}
		budget := n.link.Budget(context.Background(), time.Duration(since)-n.link.Clock.TieBreak())
		err := budget.await(nil, n)
		if n.ctx.Err() != nil || n.silentSince.Load() == since {
			n.server.fail(n, err)
			return
		}
	}
}

// finish ends the calls of a command whose steps have their outcome, or sends them again.
func (k *Link) finish(c *Command) {
	k.learnDate(c)
	withhold(c.Steps)
	for _, step := range c.Steps {
		step.shareOutcome()
	}
	for _, call := range c.calls {
		if k.settle(call) {
			call.Done(call)
			continue
		}
		call.retries++
		call.state.Store(queued) // meanwhile its caller may withdraw it
		if call.alone {
			time.AfterFunc(time.Duration(call.retries)*time.Millisecond, func() { k.submitOrAbort(call) })
		} else {
			k.submitOrAbort(call)
		}
	}
}

func (k *Link) submitOrAbort(c *Call) {
	if err := k.Submit(c); err != nil {
		c.abort(err)
	}
}

// learnDate takes Redis's time from a timely reply, if no heartbeat has told it yet.
func (k *Link) learnDate(c *Command) {
	if k.Transient || k.Clock.HasDate() {
		return
	}
	if first, now := c.Steps[0], k.Clock.Now(); first.Err == nil && now-c.sent <= k.Timeout {
		k.Clock.SetDate(first.Reply.Now, now)
	}
}

// settle reports whether all of a call's steps are finished. Those that did not run because
// their slot is moving or their date was wrong are not, nor are the takes that were tied to them.
func (k *Link) settle(call *Call) bool {
	again := false
	for i := range call.Steps {
		switch step := &call.Steps[i]; {
		case step.finished:
		case step.Err == nil && step.Reply.Status == local.OffDate:
			step.Date, step.Err, again = step.Reply.Now, errOffDate, true
		case misplaced(step.Err):
			call.alone, again = true, true
		}
	}
	again = again && call.retries < maxRetries
	for i := range call.Steps {
		step := &call.Steps[i]
		tied := step.Request.WithNext || i > 0 && call.Steps[i-1].Request.WithNext
		if step.finished || again && (step.Err != nil || tied) {
			continue
		}
		step.finished = true
		if step.Err == nil {
			k.AfterReply(step)
		}
	}
	return !again
}
