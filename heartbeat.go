package allot

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/allot/allot/remote"
)

const (
	beatEvery = time.Second

	// A node beats faster at first, so that a fleet that starts together soon knows its size.
	firstBeat = 100 * time.Millisecond

	// While a server is away the heartbeat is the probe. It backs off between these
	// spans, each varied by half, so that nodes do not all return at once.
	firstProbe = 60 * time.Millisecond
	lastProbe  = 500 * time.Millisecond

	// maxProbes is how many of the client's connections may be stuck in heartbeats
	// to one server.
	maxProbes = 4
)

// watch beats, or probes, until the server is retired or the node leaves.
func (s *server) watch() {
	k := s.link
	probes := make(chan struct{}, maxProbes)
	beat, probe := firstBeat, firstProbe
	for first := true; ; first = false {
		// A server without a fleet record is only probed, and the first probe lets a
		// cluster client find its servers.
		if first || s.counts() || !s.steady() {
			s.beat(probes)
		}
		k.survey()

		pause := beat
		if beat = min(2*beat, beatEvery); s.steady() {
			probe = firstProbe
		}
		if s.session.Load() != nil && !s.sleep(pause, s.lost) {
			return
		}
		if s.session.Load() == nil {
			// Stuck probes are spread out, so that one is always about to come free.
			if !s.sleep(k.jitter.around(probe)+time.Duration(len(probes))*lastProbe/2, nil) {
				return
			}
			probe = min(2*probe, lastProbe)
		}
	}
}

// sleep reports false if the heartbeat should end.
func (s *server) sleep(d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-s.retired:
		return false
	case <-s.link.stop:
		return false
	}
	return true
}

// counts reports whether the node is in a fleet record on this server.
func (s *server) counts() bool { return s.tag.Load() >= 0 && !s.link.lim.transient }

func (s *server) place() remote.Server {
	return remote.Server{Addr: s.addr, Tag: int(max(s.tag.Load(), 0))}
}

// steady reports whether the server's last outage is over.
func (s *server) steady() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause == nil
}

// beat sends one heartbeat, and acts on what becomes of it.
func (s *server) beat(probes chan struct{}) {
	k := s.link
	select {
	case probes <- struct{}{}:
	default:
		return
	}
	session, now := s.session.Load(), k.clock.Now()
	wait := k.lim.newPatience(context.Background(), now)
	if session != nil { // nobody is waiting, so there is no hurry to call it an outage
		wait.timeout = max(wait.timeout, beatEvery)
		wait.deadline = now + wait.timeout
	}

	var failure error
	done := make(chan struct{})
	go func() {
		failure = s.exchange(wait.timeout)
		<-probes
		close(done)
	}()
	switch late := wait.await(done, session); {
	case late == nil && failure == nil:
		if s.answered(k.clock.Now()) {
			k.background.Restore()
		}
		return
	case late == nil && session != nil:
		session.fail(failure, false)
	}
	if s.addr != "" {
		k.store.Remap(context.Background())
	}
}

// exchange is the heartbeat itself. What a late reply says still holds.
func (s *server) exchange(timeout time.Duration) error {
	k := s.link
	// The deadline only frees the goroutine of a client that heeds it.
	ctx, cancel := context.WithTimeout(context.Background(), timeout+pingTimeout)
	defer cancel()
	if s.addr == "" && k.only == nil {
		// Find the servers first, so that a dead one does not stand for them all.
		k.store.Remap(ctx)
		if k.survey(); s.tag.Load() < 0 {
			return nil
		}
	}
	place := s.place()
	if k.lim.transient {
		return k.store.Leave(ctx, place, k.lim.node)
	}
	k.mu.Lock()
	last := k.beats[place.Tag]
	k.mu.Unlock()
	sent := k.clock.Now()
	beat, err := k.store.Beat(ctx, place, k.lim.node, last)
	if err != nil {
		return err
	}

	now := k.clock.Now()
	k.mu.Lock()
	k.beats[place.Tag] = max(k.beats[place.Tag], beat.Now)
	k.mu.Unlock()
	k.fleet.Observe(beat.Nodes, now)
	if now-sent <= timeout {
		k.clock.set(beat.Now, now)
	}
	if beat.Restoring > 0 {
		k.restoring.Store(true)
		s.restore(now, now+beat.Restoring.Duration())
	}
	return nil
}

// restore pauses the server's quotas, and reports what the node knows of them. Each
// node that notices a loss prolongs the pause, and so does a second loss.
func (s *server) restore(now, until time.Duration) {
	k := s.link
	last := time.Duration(s.restoring.Swap(int64(until)))
	if last == 0 || now-last > 2*beatEvery {
		k.log.Warn("allot: Redis has lost data; quotas pause while the nodes restore them", "server", s.label())
	}
	if until-last > beatEvery/2 {
		k.losses.Add(1)
		k.background.Restore()
	}
}

// jitter is a node's source of randomness in time.
type jitter struct {
	mu     sync.Mutex
	random *rand.Rand
}

func newJitter() *jitter { return &jitter{random: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))} }

// around returns from half of d to one and a half times d.
func (j *jitter) around(d time.Duration) time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return d/2 + time.Duration(j.random.Int64N(int64(d)+1))
}
