package remote

import (
	"context"
	"time"
)

// alarm wakes the callers whose deadlines are near. Nearly every wait is over before it rings,
// and so sets no timer of its own, which would wake another thread.
type alarm struct {
	at   time.Duration
	rung <-chan struct{}
}

// alarmBefore returns a channel that is closed shortly before a deadline, or with the session. It
// returns nil if the session's alarm is set too late for that.
//
// An alarm that rang early would wake all the callers of a long queue at once, and they would
// take the CPU that their replies need.
func (n *session) alarmBefore(deadline time.Duration) <-chan struct{} {
	k := n.link
	current := n.alarm.Load()
	if current != nil && current.at >= deadline {
		return nil
	}
	if current != nil && current.at >= deadline-k.Timeout/4 {
		return current.rung
	}
	at := deadline - k.Timeout/8
	ctx, ring := context.WithCancel(n.ctx)
	time.AfterFunc(at-k.Clock.Now(), ring)
	n.alarm.Store(&alarm{at, ctx.Done()})
	return ctx.Done()
}
