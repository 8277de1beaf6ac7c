package remote

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/allot/allot/internal/clock"
)

const (
	// starvedAfter is how late a goroutine must run to know that it was starved of CPU.
	starvedAfter  = 5 * time.Millisecond
	maxExtensions = 10
)

// Budget is the time for which one caller may wait on Redis, however many replies it waits
// for. It runs on the library's own timer, because a go-redis client does not stop reading
// when a context ends.
type Budget struct {
	ctx        context.Context
	clock      *clock.Clock
	timeout    time.Duration
	deadline   time.Duration
	extensions int
	spent      bool
}

// Budget returns a whole timeout, counted from start, for a caller with the given context.
func (k *Link) Budget(ctx context.Context, start time.Duration) Budget {
	return NewBudget(ctx, k.Clock, start, k.Timeout)
}

// NewBudget returns a timeout that is counted from start.
func NewBudget(ctx context.Context, c *clock.Clock, start, timeout time.Duration) Budget {
	return Budget{ctx: ctx, clock: c, timeout: timeout, deadline: start + timeout}
}

// Context is the caller's.
func (b *Budget) Context() context.Context { return b.ctx }

// HalfSpent reports whether less is left than has been used, so that as long a wait would not fit.
func (b *Budget) HalfSpent() bool { return b.spent || b.deadline-b.clock.Now() <= b.timeout/2 }

// Left is the time that remains.
func (b *Budget) Left() time.Duration {
	if b.spent {
		return 0
	}
	return max(b.deadline-b.clock.Now(), 0)
}

// FirstQuarter returns a budget for a wait that must leave most of this one to others.
func (b *Budget) FirstQuarter() Budget {
	return NewBudget(b.ctx, b.clock, b.deadline-b.timeout, b.timeout/4)
}

// Pause waits for d, or what is left of the budget, and reports whether the caller is still there.
func (b *Budget) Pause(d time.Duration) bool {
	timer := time.NewTimer(min(d, b.deadline-b.clock.Now()))
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-b.ctx.Done():
		return false
	}
}

// Await waits until done is closed, or says why it stopped.
func (b *Budget) Await(done <-chan struct{}) error { return b.await(done, nil) }

// Await is [Budget.Await] for a reply about a record. It also stops if the record's server
// is found to be down.
func (k *Link) Await(b *Budget, name string, done <-chan struct{}) error {
	return k.await(b, name, done, nil)
}

// await is [Link.Await] for the reply to c, unless that is nil. A call in a flood gets no more time
// when the process is starved: it is such calls that starve it.
func (k *Link) await(b *Budget, name string, done <-chan struct{}, c *Call) error {
	if isClosed(done) {
		return nil
	}
	n, err := k.server(name).current()
	if err != nil {
		return err
	}
	if rung := n.alarmBefore(b.deadline); rung != nil && !b.spent {
		select {
		case <-done:
			return nil
		case <-rung:
		case <-b.ctx.Done():
			return b.ctx.Err()
		}
	}
	if c.inFlood() {
		b.extensions = maxExtensions
	}
	return b.await(done, n)
}

// await also stops when a session ends, unless that is nil.
func (b *Budget) await(done <-chan struct{}, n *session) error {
	var ended <-chan struct{}
	if n != nil {
		ended = n.ctx.Done()
	}
	timer := time.NewTimer(b.deadline - b.clock.Now())
	defer timer.Stop()
	for !b.spent && !isClosed(done) {
		select {
		case <-done:
		case <-ended:
			return context.Cause(n.ctx)
		case <-b.ctx.Done():
			return b.ctx.Err()
		case <-timer.C:
			timer.Reset(b.extendIfStarved())
		}
	}
	if isClosed(done) {
		return nil
	}
	return fmt.Errorf("no reply in %v", b.timeout)
}

// extendIfStarved follows the deadline. It returns more time to wait if the process has been
// starved of CPU, and otherwise marks the budget as spent. The reply may be there, with nobody
// having had the chance to read it. Taking that for an outage would loosen the limit just when
// the node is busiest.
func (b *Budget) extendIfStarved() time.Duration {
	if b.extensions < maxExtensions {
		runtime.Gosched()
	}
	now := b.clock.Now()
	starved := now - b.deadline
	if starved <= starvedAfter || b.extensions == maxExtensions {
		b.spent = true
		return b.timeout
	}
	more := min(2*starved, b.timeout)
	b.deadline = now + more
	b.extensions++
	return more
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
