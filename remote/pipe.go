package remote

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// As a rule three batches are under way at most: Redis works on one while another is being
	// written and a third read. On a slow link more are, evenly spaced, or a call would spend
	// its timeout in the queue. go-redis keeps ten connections for pipelines.
	usualLanes, maxLanes = 3, 9
	spacedBatches        = maxLanes - 2 // in each round trip of a slow link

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

	backlogged atomic.Bool // whether the queue had flows when the last batch left

	mu        sync.Mutex
	work      sync.Cond
	queue     queue
	throttle  throttle
	floods    floods
	purgeAt   int                 // the length of the queue at which it is next purged
	busy      int                 // lanes that are running a batch
	inFlight  int                 // steps in those
	batches   [maxLanes]departure // the last of each lane
	departed  time.Time           // when the last batch left
	roundTrip time.Duration       // the last one; zero until there has been one
	signalled bool                // whether a lane has been told of the queue, and has not looked yet
	timerSet  bool                // whether wake will be called again
	closed    error               // why
}

// departure is the steps of a batch, and of all that were under way once it had left.
type departure struct{ steps, load int }

// newPipe starts a pipe that runs its batches with exec. After one with several calls it
// calls yield, so that those just answered can queue their next ones.
func newPipe(exec func(lane int, batch []*Call), yield func(), slowTrip, timeout time.Duration) *pipe {
	p := &pipe{
		exec: exec, yield: yield, slowTrip: slowTrip,
		queue: queue{timeout: timeout}, throttle: newThrottle(timeout), floods: floods{timeout, map[ruleSet]*flood{}},
	}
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
	if size := p.queue.size; size >= p.purgeAt && size >= maxBatch {
		p.purge()
	}
	if p.closed != nil {
		return unsent{p.closed}
	}
	if added := p.queue.add(c, p.throttle.steps); !added {
		return unsent{errPipeFull}
	}
	p.wake()
	return nil
}

// overloaded reports whether a request for the records should be shed.
func (p *pipe) overloaded(records []string) bool {
	if !p.backlogged.Load() {
		return false
	}
	id := flowID{rules: rulesOf(records)}
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.queue.flows[id]
	roundTrip := min(p.roundTrip, p.throttle.longestTrip()) // a longer one will not last
	return f != nil && p.floods.sheds(f, max(p.queue.timeout-roundTrip, 0))
}

// purge drops the calls whose callers have left. A server that has stopped answering would
// otherwise have the queue fill up with them.
func (p *pipe) purge() {
	gone := p.queue.removeIf(func(c *Call) bool { return c.state.Load() == withdrawn })
	p.purgeAt = 2 * p.queue.size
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
	case p.queue.size == 0 || p.busy == maxLanes || p.busy >= usualLanes && p.roundTrip < p.slowTrip:
		return untilALaneIsFree
	case p.busy >= usualLanes:
		gap = p.roundTrip / spacedBatches
	case p.busy == 0 || p.queue.size >= min(max(p.inFlight, fairBatch), p.throttle.steps) || p.roundTrip == 0 || p.roundTrip >= quickTrip:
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
	calls := p.queue.removeIf(func(*Call) bool { return true })
	p.closed = cause
	p.work.Broadcast()
	p.mu.Unlock()
	for _, c := range calls {
		c.abort(cause)
	}
}

func (p *pipe) run(lane int) {
	for batch := p.next(lane, nil); len(batch) > 0; batch = p.next(lane, batch) {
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

// timed notes how long a lane's batch took on the wire.
func (p *pipe) timed(lane int, roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roundTrip = max(roundTrip, 1)
	batches := usualLanes
	if roundTrip >= p.slowTrip {
		batches = spacedBatches
	}
	p.throttle.observe(roundTrip, p.batches[lane].load, batches)
}

// next ends the last batch, whose memory it reuses, and waits for the next. It returns none
// once the pipe is closed.
func (p *pipe) next(lane int, last []*Call) []*Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(last) > 0 {
		p.busy--
		p.inFlight -= p.batches[lane].steps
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
	batch, steps := p.queue.take(last, p.throttle.steps)
	p.backlogged.Store(len(p.queue.turns) > 0)
	p.busy++
	p.inFlight += steps
	p.batches[lane] = departure{steps: steps, load: p.inFlight}
	p.departed = time.Now()
	p.wake()
	return batch
}
