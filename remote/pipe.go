package remote

import (
	"slices"
	"sync"
	"time"
)

const (
	// As a rule three batches are under way at most: Redis works on one while another is being
	// written and a third read. On a slow link more are, evenly spaced, or a call would spend
	// its timeout in the queue. go-redis keeps ten connections for pipelines.
	usualLanes, maxLanes = 3, 9

	maxBatch = 256     // steps, unless one call has more
	maxQueue = 1 << 15 // more calls than Redis answers within any useful timeout

	// A round trip costs both ends as much as several calls do. So fewer than fairBatch
	// wait for those under way, unless a round trip takes quickTrip or more.
	fairBatch, quickTrip = 16, time.Millisecond
)

// pipe gathers concurrent calls to one server into batches: whatever queued during
// the last round trip goes next. Each lane is a goroutine that runs one batch at a time.
type pipe struct {
	exec     func(lane int, batch []*Call)
	yield    func()
	slowTrip time.Duration // from which on a link is slow

	mu        sync.Mutex
	work      sync.Cond
	queue     []*Call
	purgeAt   int           // the length of the queue at which it is next purged
	busy      int           // lanes that are running a batch
	inFlight  int           // calls in those
	departed  time.Time     // when the last batch left
	roundTrip time.Duration // the last one; zero until there has been one
	signalled bool          // whether a lane has been told of the queue, and has not looked yet
	timerSet  bool          // whether wake will be called again
	closed    error         // why
}

// newPipe starts a pipe that runs its batches with exec. After one with several calls it
// calls yield, so that those just answered can queue their next ones.
func newPipe(exec func(lane int, batch []*Call), yield func(), slowTrip time.Duration) *pipe {
	p := &pipe{exec: exec, yield: yield, slowTrip: slowTrip}
	p.work.L = &p.mu
	for lane := range maxLanes {
		go p.run(lane)
	}
	return p
}

// send queues a call. Unless it returns an error, the call is run or aborted later.
func (p *pipe) send(c *Call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if size := len(p.queue); size >= p.purgeAt && size >= maxBatch {
		p.purge()
	}
	switch {
	case p.closed != nil:
		return unsent{p.closed}
	case len(p.queue) >= maxQueue:
		return unsent{errPipeFull}
	}
	p.queue = append(p.queue, c)
	p.wake()
	return nil
}

// purge drops the calls whose callers have left. A server that has stopped answering would
// otherwise have the queue fill up with them.
func (p *pipe) purge() {
	var gone []*Call
	p.queue = slices.DeleteFunc(p.queue, func(c *Call) bool {
		if c.state.Load() != withdrawn {
			return false
		}
		gone = append(gone, c)
		return true
	})
	p.purgeAt = 2 * len(p.queue)
	go func() { // what follows an abort may send another call
		for _, c := range gone {
			c.abort(errWithdrawn)
		}
	}()
}

// expect tells the pipe how long a round trip takes, before it has had one.
func (p *pipe) expect(roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.roundTrip == 0 {
		p.roundTrip = roundTrip
	}
}

// wake has a lane take the queue, now or when that is due.
func (p *pipe) wake() {
	if p.signalled {
		return
	}
	switch hold := p.holdFor(); {
	case hold == 0:
		p.signalled = true
		p.work.Signal()
	case hold > 0 && !p.timerSet:
		p.timerSet = true
		time.AfterFunc(max(hold, 2*quickTrip), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.timerSet = false
			p.wake()
		})
	}
}

// untilALaneIsFree is the hold of a queue that no timer can help.
const untilALaneIsFree = -1

// holdFor returns how long the queue should wait before it leaves.
func (p *pipe) holdFor() time.Duration {
	var gap time.Duration // since the last batch left
	switch {
	case len(p.queue) == 0 || p.busy == maxLanes || p.busy >= usualLanes && p.roundTrip < p.slowTrip:
		return untilALaneIsFree
	case p.busy >= usualLanes:
		gap = p.roundTrip / (maxLanes - 2)
	case p.busy == 0 || len(p.queue) >= min(max(p.inFlight, fairBatch), maxBatch) || p.roundTrip == 0 || p.roundTrip >= quickTrip:
		return 0
	default:
		gap = quickTrip // so that a batch that stalls does not hold up the queue
	}
	return max(gap-time.Since(p.departed), 0)
}

// close aborts the calls that are queued, and refuses all later ones, with cause. A lane
// that is waiting for Redis cannot be interrupted, and ends when the client gives up.
func (p *pipe) close(cause error) {
	p.mu.Lock()
	queue := p.queue
	p.queue, p.closed = nil, cause
	p.work.Broadcast()
	p.mu.Unlock()
	for _, c := range queue {
		c.abort(cause)
	}
}

func (p *pipe) run(lane int) {
	for batch := p.next(nil); len(batch) > 0; batch = p.next(batch) {
		live := batch[:0]
		for _, c := range batch {
			if c.state.CompareAndSwap(queued, taken) {
				live = append(live, c)
			} else {
				c.abort(errWithdrawn)
			}
		}
		if len(live) > 0 {
			p.exec(lane, live)
		}
		clear(batch)
		if len(batch) > 1 {
			p.yield()
		}
	}
}

// timed notes how long a batch took on the wire.
func (p *pipe) timed(roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roundTrip = max(roundTrip, 1)
}

// next ends the last batch, whose memory it reuses, and waits for the next. It returns none
// once the pipe is closed.
func (p *pipe) next(last []*Call) []*Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(last) > 0 {
		p.busy--
		p.inFlight -= len(last)
	}
	p.signalled = false
	for p.closed == nil && p.holdFor() != 0 {
		p.wake()
		if p.signalled { // the hold has just ended
			p.signalled = false
			break
		}
		p.work.Wait()
		p.signalled = false
	}
	size := 0
	for steps := 0; size < len(p.queue) && steps < maxBatch; size++ {
		steps += len(p.queue[size].Steps)
	}
	batch := p.queue
	if size == len(batch) {
		p.queue = last[:0]
	} else {
		batch, p.queue = batch[:size:size], batch[size:]
	}
	p.busy++
	p.inFlight += size
	p.departed = time.Now()
	p.wake()
	return batch
}
