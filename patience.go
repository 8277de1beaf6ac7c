package allot

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

const (
	// starvedAfter is how late a goroutine must run to know that it was starved.
	starvedAfter = 5 * time.Millisecond
	maxReprieves = 10
)

// patience is the time for which one call may wait on Redis, however many replies
// it waits for.
type patience struct {
	ctx       context.Context
	rule      string // that is being waited for
	clock     *clock
	timeout   time.Duration
	start     time.Duration
	deadline  time.Duration
	reprieves int
	watchdog  bool // whether it stands for calls that were sent at start
	spent     bool
}

func (l *Limiter) newPatience(ctx context.Context, now time.Duration) patience {
	return patience{ctx: ctx, clock: l.clock, timeout: l.timeout, start: now, deadline: now + l.timeout}
}

// await waits until done is closed by a reply from s, or says why it stopped. If s
// has answered nobody for the whole timeout, it is away from then on.
func (p *patience) await(done <-chan struct{}, s *session) (err error) {
	if end := traceWait(p.ctx, p.rule); end != nil {
		defer func() { end(err) }()
	}
	if closed(done) {
		return nil
	}
	var gone <-chan struct{}
	began := p.clock.Now()
	if s != nil {
		if gone = s.ctx.Done(); began-p.start < p.timeout/2 {
			select {
			case <-done:
				return nil
			case <-s.alarm().Done():
			case <-p.ctx.Done():
				return p.ctx.Err()
			}
		}
	}
	timer := time.NewTimer(p.deadline - p.clock.Now())
	defer timer.Stop()
	for !p.spent {
		select {
		case <-done:
			return nil
		case <-gone:
			return context.Cause(s.ctx)
		case <-p.ctx.Done():
			return p.ctx.Err()
		case <-timer.C:
		}
		if more := p.reprieve(); more > 0 {
			timer.Reset(more)
		} else if p.spent = true; closed(done) {
			return nil
		}
	}
	err = fmt.Errorf("no reply in %v", p.timeout)
	if s != nil && (p.watchdog || began-p.start < p.timeout/8) { // one who came later has not given it a whole timeout
		s.timedOut(p.start, err)
	}
	return err
}

// reprieve returns more time to wait, if the process has been starved of CPU. The
// reply may then be there, with nobody having had the chance to read it. Taking
// that for an outage would loosen the limit just when the node is busiest.
func (p *patience) reprieve() time.Duration {
	runtime.Gosched()
	now := p.clock.Now()
	starved := now - p.deadline
	if starved <= starvedAfter || p.reprieves == maxReprieves {
		return 0
	}
	more := min(2*starved, p.timeout)
	p.deadline = now + more
	p.reprieves++
	return more
}

// answered counts an answer from memory, other than a hot key's.
func (l *Limiter) answered() {
	if l.link != nil && l.answers.Add(1)%1024 == 0 {
		l.yield()
	}
}

// yield lets other goroutines run. Callers who are answered from memory never block,
// and could keep the replies from Redis from being read. If nobody else wanted to
// run, the next few yields are skipped.
func (l *Limiter) yield() {
	if l.spared.Add(-1) >= 0 {
		return
	}
	before := l.clock.Now()
	runtime.Gosched()
	if l.clock.Now()-before < 50*time.Microsecond {
		l.spared.Store(31)
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
