package allot

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// steadyAfter is how long a server must answer for its outage to be over in the
	// log. One that flaps faster is logged once.
	steadyAfter = time.Second

	// relapse takes its place for an outage that begins this soon after the last.
	relapse = time.Minute
)

var errReplaced = errors.New("the client no longer uses this server")

// server is one Redis primary, and whether it answers. It is away after a
// connection or server error, or a whole timeout with no reply to any call, and
// back when a heartbeat is answered in time.
type server struct {
	link *link
	addr string
	tag  atomic.Int64 // of its fleet record; negative if it has none of its own

	session   atomic.Pointer[session] // nil while it is away
	heard     atomic.Int64            // when a request was last answered
	restoring atomic.Int64            // until when it is restoring quotas after a loss of data
	lost      chan struct{}           // tells the heartbeat that it is away
	retired   chan struct{}

	mu      sync.Mutex
	cause   error         // of the outage in the log; nil if there is none
	refuses bool          // whether it refused a request, which a heartbeat may not show
	since   time.Duration // the start of that outage
	back    time.Duration // the start of the session
	proof   time.Duration // how long the session must last to end the outage
	ended   bool
}

// session is a stretch in which a server answers. Each has a pipe of its own,
// because the workers of the last one may be stuck on dead connections.
type session struct {
	server *server
	pipe   *remote.Pipe
	ctx    context.Context // ends with the session
	cancel context.CancelCauseFunc
	soon   atomic.Pointer[context.Context] // see alarm
}

func newServer(k *link, addr string) *server {
	s := &server{link: k, addr: addr, lost: make(chan struct{}, 1), retired: make(chan struct{})}
	s.session.Store(s.newSession())
	return s
}

func (s *server) newSession() *session {
	n := &session{server: s}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.pipe = remote.NewPipe(n.exec, s.link.store.Yield)
	return n
}

// alarm returns a context that ends within half a timeout, or with the session. Nearly every
// wait is over by then, and so sets no timer of its own, which would wake another thread.
func (n *session) alarm() context.Context {
	if soon := n.soon.Load(); soon != nil && (*soon).Err() == nil {
		return *soon
	}
	soon, ring := context.WithCancel(n.ctx)
	time.AfterFunc(n.server.link.lim.timeout/2, ring)
	n.soon.Store(&soon)
	return soon
}

// open reports whether requests under p should go to the server.
func (s *server) open(p *plan, now time.Duration) bool {
	return s.session.Load() != nil && (p.spec.Kind != local.Quota || int64(now) >= s.restoring.Load())
}

// send queues calls, and returns the session that they are in.
func (s *server) send(calls ...*remote.Call) (*session, error) {
	n := s.session.Load()
	if n == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.cause == nil {
			return nil, remote.ErrPipeClosed
		}
		return nil, unsent{s.cause}
	}
	return n, n.pipe.Send(calls...)
}

// exec runs a batch, and learns from it how the server is.
func (n *session) exec(calls []*remote.Call) {
	k := n.server.link
	k.prepare(calls)
	// The callers may have contexts that end sooner, or be nobody at all.
	done, patience := make(chan struct{}), k.lim.newPatience(context.Background(), k.clock.Now())
	patience.watchdog = true
	callOff := context.AfterFunc(n.alarm(), func() { _ = patience.await(done, n) })
	k.store.Exec(n.ctx, calls)
	callOff()
	close(done)
	var failure error
	answered, failed := false, 0
	for _, c := range calls {
		if c.Err != nil && !c.Again() {
			failed++
		}
		switch {
		case c.Err == nil:
			answered = true
			k.note(c)
		case c.Again():
			answered = true
		case remote.OneKey(c.Err):
			answered = true
			k.complain(c)
		case errors.Is(c.Err, context.Canceled) && n.ctx.Err() != nil:
			c.Err = context.Cause(n.ctx) // it was not the caller's context that ended
		default:
			failure = c.Err
		}
	}
	k.measured(len(calls), failed, k.clock.Now()-patience.start)
	if answered {
		n.server.heard.Store(int64(k.clock.Now()))
	}
	if failure != nil {
		var refusal redis.Error
		n.fail(failure, errors.As(failure, &refusal))
	}
}

// timedOut ends the session if nothing has been answered since a call began.
// Otherwise only that call falls back.
func (n *session) timedOut(began time.Duration, cause error) {
	if n.server.heard.Load() < int64(began) {
		n.fail(cause, false)
	}
}

// fail ends the session: the server is away.
func (n *session) fail(cause error, refused bool) {
	s, k := n.server, n.server.link
	s.mu.Lock()
	if !s.session.CompareAndSwap(n, nil) {
		s.mu.Unlock()
		return
	}
	k.away.Add(1)
	news := s.cause == nil
	if s.cause, s.refuses = cause, refused; news {
		if s.since, s.proof = k.clock.Now(), steadyAfter; s.back > 0 && s.since-s.back < relapse {
			s.proof = relapse
		}
	}
	s.mu.Unlock()

	n.end(cause)
	select {
	case s.lost <- struct{}{}:
	default:
	}
	if news {
		k.log.Warn("allot: Redis is away; rules follow their outage policies",
			"server", s.label(), "cause", cause.Error(), "fleet_size", k.fleet.Size())
	}
}

func (n *session) end(cause error) {
	n.cancel(cause)
	n.pipe.Close(unsent{cause})
}

// answered notes a heartbeat that came back in time, and reports whether the
// server had been away.
func (s *server) answered(now time.Duration) (back bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ended:
	case s.session.Load() == nil:
		s.back = now
		s.session.Store(s.newSession())
		s.link.away.Add(-1)
		return true
	case s.cause != nil && now-s.back >= s.proof && (!s.refuses || s.heard.Load() > int64(s.back)):
		s.cause = nil
		s.link.log.Info("allot: Redis is back", "server", s.label(), "after", (s.back - s.since).Round(time.Millisecond))
	}
	return false
}

// retire stops the use of the server for good.
func (s *server) retire(cause error) {
	s.mu.Lock()
	s.ended = true
	n := s.session.Swap(nil)
	outage := s.cause != nil
	s.mu.Unlock()
	close(s.retired)
	if n != nil {
		n.end(cause)
	} else {
		s.link.away.Add(-1)
	}
	if outage && errors.Is(cause, errReplaced) {
		s.link.log.Info("allot: other Redis servers have taken over", "server", s.label())
	}
}

func (s *server) label() string {
	if s.addr == "" {
		return s.link.store.Addr()
	}
	return s.addr
}
