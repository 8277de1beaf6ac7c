package remote

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// health is the state of a server.
type health uint8

const (
	// healthy: requests go to it.
	healthy health = iota
	// down: a connection or the server failed, or a whole timeout passed with no reply to any
	// call. Requests follow their outage policies, and the heartbeat is a probe.
	down
	// recovering: a probe was answered in time, and requests go to it again. Its outage is not
	// over in the log until it has kept answering, so one that flaps is logged once.
	recovering
	// retired: the client no longer uses it, or the node has closed.
	retired
)

// How long a server stays recovering: briefly, unless it had another outage just before.
const probation, relapseProbation = time.Second, time.Minute

// server is one Redis primary, and its health.
type server struct {
	link *Link
	addr string
	tag  atomic.Int64 // of its fleet record; negative if it has none of its own

	session     atomic.Pointer[session] // nil while it is down or retired
	heard       atomic.Int64            // when a request was last answered
	failedAt    atomic.Int64            // when it last went down
	pausedUntil atomic.Int64            // when its quotas may sell again
	lostUntil   atomic.Int64            // the end of the pause after its latest loss of data
	roster      atomic.Pointer[roster]  // nil until a heartbeat is answered
	rosterAsked atomic.Bool             // whether a Transient node needs a fresh roster
	wake        chan struct{}           // has the heartbeat look at it now
	gone        chan struct{}           // closed when it is retired

	eviction atomic.Pointer[Eviction] // nil until it has answered the question
	recheck  chan struct{}            // has its upkeep ask again now

	mu     sync.Mutex
	health health
	outage outage // the latest
}

type outage struct {
	cause        error
	began, ended time.Duration
	probation    time.Duration
}

func newServer(k *Link, addr string) *server {
	s := &server{link: k, addr: addr, wake: make(chan struct{}, 1), gone: make(chan struct{}), recheck: make(chan struct{}, 1)}
	s.session.Store(newSession(s))
	return s
}

func (s *server) state() health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health
}

// current returns the session, or why there is none.
func (s *server) current() (*session, error) {
	if n := s.session.Load(); n != nil {
		return n, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.session.Load(); n != nil { // it has just come back
		return n, nil
	}
	return nil, s.outage.cause
}

// fail takes the server down, if n is still its session.
func (s *server) fail(n *session, cause error) {
	k := s.link
	s.mu.Lock()
	if n == nil || !s.session.CompareAndSwap(n, nil) {
		s.mu.Unlock()
		return
	}
	k.down.Add(1)
	s.failedAt.Store(int64(k.Clock.Now()))
	isNews := s.health == healthy
	s.health, s.outage.cause = down, cause
	if isNews {
		s.outage.began, s.outage.probation = k.Clock.Now(), probation
		if s.outage.ended > 0 && s.outage.began-s.outage.ended < relapseProbation {
			s.outage.probation = relapseProbation
		}
	}
	s.mu.Unlock()

	n.end(cause)
	s.nudge()
	if isNews {
		k.Log.Warn("allot: Redis is away; rules follow their outage policies",
			"server", s.label(), "cause", cause.Error(), "fleet_size", k.FleetSize())
	}
}

func (s *server) nudge() { signal(s.wake) }

// signal wakes the goroutine that waits on a channel with room for one, now or when it next looks.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// answered notes a heartbeat that came back in time, and reports whether the server had been down,
// and since when.
func (s *server) answered(now time.Duration) (began time.Duration, wasDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := &s.outage
	// A server may refuse requests and yet answer heartbeats.
	_, refused := errors.AsType[refusal](o.cause)
	switch {
	case s.health == down:
		s.health, o.ended = recovering, now
		s.session.Store(newSession(s))
		s.link.down.Add(-1)
		s.recheckEviction() // it may have restarted, or be another server
		return o.began, true
	case s.health == recovering && now-o.ended >= o.probation && (!refused || s.heard.Load() > int64(o.ended)):
		s.health = healthy
		s.link.Log.Info("allot: Redis is back", "server", s.label(), "after", (o.ended - o.began).Round(time.Millisecond))
	}
	return 0, false
}

// refusal is the cause of an outage in which a server answered a request with an error.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// retire stops the use of the server for good.
func (s *server) retire(cause error) {
	s.mu.Lock()
	was := s.health
	s.health, s.outage.cause = retired, cause
	n := s.session.Swap(nil)
	s.mu.Unlock()
	close(s.gone)
	if n != nil {
		n.end(cause)
	} else {
		s.link.down.Add(-1)
	}
	if was != healthy && errors.Is(cause, errReplaced) {
		s.link.Log.Info("allot: other Redis servers have taken over", "server", s.label())
	}
}

func (s *server) label() string {
	if s.addr == "" {
		return s.link.Backend.Addr()
	}
	return s.addr
}
