package remote

import (
	"errors"
	"sync"
	"time"
)

const (
	// Redis works on one pipeline while another is being written and a third read.
	pipeWorkers = 3
	maxBatch    = 256
	maxQueue    = 1 << 15 // more than Redis answers within any useful timeout

	// A round trip costs both ends as much as several calls do. So fewer than fairBatch
	// wait for those under way, unless a round trip takes slowTrip.
	fairBatch, slowTrip = 16, time.Millisecond

	// A call whose slot is moving is put off for 1 ms, then 2 ms and so on: 5 s in all.
	maxDeferrals = 100
)

// Errors from a Pipe.
var (
	ErrPipeClosed = errors.New("the connection was given up")
	ErrPipeFull   = errors.New("too many calls are waiting for Redis")
	errWithdrawn  = errors.New("the caller left")
)

// The states of a Call.
const (
	queued = iota
	taken
	withdrawn
)

// Withdraw keeps a call from being sent, and reports whether it was in time.
func (c *Call) Withdraw() bool { return c.state.CompareAndSwap(queued, withdrawn) }

// Again reports whether a call that has just failed will be sent again by its Pipe.
func (c *Call) Again() bool { return moving(c.Err) && c.deferred < maxDeferrals }

// Pipe gathers concurrent calls to one server into pipelines: whatever queued during
// the last round trip goes next.
type Pipe struct {
	exec  func([]*Call)
	yield func()

	mu     sync.Mutex
	work   sync.Cond
	queue  []*Call
	flying int       // calls in the workers' hands
	left   time.Time // when they last took any
	quick  bool      // whether the last round trip was
	woken  bool      // whether a worker has been told of the queue, and has not looked yet
	timing bool      // whether wake will be called again
	closed error     // why
}

// NewPipe starts a pipe that runs its batches with exec. After one with several calls it
// calls yield, so that those just answered can queue their next ones.
func NewPipe(exec func([]*Call), yield func()) *Pipe {
	p := &Pipe{exec: exec, yield: yield}
	p.work.L = &p.mu
	for range pipeWorkers {
		go p.run()
	}
	return p
}

// Send queues calls, side by side. Unless it returns an error, the Done of each
// is called later.
func (p *Pipe) Send(calls ...*Call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed != nil:
		return p.closed
	case len(p.queue) >= maxQueue:
		return ErrPipeFull
	}
	p.queue = append(p.queue, calls...)
	p.wake()
	return nil
}

// wake has a worker take the queue, now or soon.
func (p *Pipe) wake() {
	if !p.ready() {
		p.wakeLater()
	} else if !p.woken {
		p.woken = true
		p.work.Signal()
	}
}

// wakeLater keeps a batch that stalls from holding up the queue.
func (p *Pipe) wakeLater() {
	if p.timing || len(p.queue) == 0 {
		return
	}
	p.timing = true
	time.AfterFunc(2*slowTrip, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.timing = false
		p.wake()
	})
}

// ready reports whether a batch should leave.
func (p *Pipe) ready() bool {
	if len(p.queue) == 0 {
		return false
	}
	worthIt := p.flying == 0 || len(p.queue) >= min(max(p.flying, fairBatch), maxBatch)
	return worthIt || !p.quick || time.Since(p.left) >= slowTrip
}

// Close fails the calls that are queued, and all later ones, with cause. A worker
// that is waiting for Redis cannot be interrupted, and ends when the client gives up.
func (p *Pipe) Close(cause error) {
	p.mu.Lock()
	queue := p.queue
	p.queue, p.closed = nil, cause
	p.work.Broadcast()
	p.mu.Unlock()
	for _, c := range queue {
		c.Err = cause
		c.Done(c)
	}
}

func (p *Pipe) run() {
	var batch []*Call
	var quick bool
	for {
		if batch = p.next(batch, quick); len(batch) == 0 {
			return
		}
		live := batch[:0]
		for _, c := range batch {
			if c.state.CompareAndSwap(queued, taken) {
				live = append(live, c)
			} else {
				c.Err = errWithdrawn
				c.Done(c)
			}
		}
		if len(live) > 0 {
			began := time.Now()
			p.exec(live)
			quick = time.Since(began) < slowTrip
		}
		for _, c := range live {
			if c.Again() {
				p.putOff(c)
			} else {
				c.Done(c)
			}
		}
		if clear(batch); len(batch) > 1 {
			p.yield()
		}
	}
}

// putOff queues c again after a pause, which holds up no other call. Meanwhile its
// caller may withdraw it.
func (p *Pipe) putOff(c *Call) {
	c.deferred++
	c.state.Store(queued)
	time.AfterFunc(time.Duration(c.deferred)*time.Millisecond, func() {
		if err := p.Send(c); err != nil {
			c.Err = err
			c.Done(c)
		}
	})
}

// next waits for calls and returns them; the last batch becomes the queue. It
// returns none once the pipe is closed.
func (p *Pipe) next(last []*Call, quick bool) []*Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(last) > 0 {
		p.flying, p.quick = p.flying-len(last), quick
	}
	for p.woken = false; !p.ready() && p.closed == nil; p.woken = false {
		p.wakeLater()
		p.work.Wait()
	}
	batch := p.queue
	p.left = time.Now()
	if p.flying += min(len(batch), maxBatch); len(batch) <= maxBatch {
		p.queue = last[:0]
		return batch
	}
	p.queue = batch[maxBatch:]
	p.work.Signal()
	return batch[:maxBatch:maxBatch]
}
