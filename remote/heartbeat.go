package remote

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

const (
	// BeatEvery is the time between a node's heartbeats to one server.
	BeatEvery = time.Second

	// A node beats faster at first, so that a fleet that starts together soon knows its size.
	firstBeat = 100 * time.Millisecond

	// While a server is down the heartbeat is the probe. It backs off between these
	// spans, each varied by half, so that nodes do not all return at once.
	firstProbe = 60 * time.Millisecond
	lastProbe  = 500 * time.Millisecond

	// maxStuck is how many of the client's connections may be stuck in heartbeats
	// to one server.
	maxStuck = 4

	// A server that has the node's last heartbeat has all that the node wrote before it. So only
	// the writes of this span before an outage can be lost without a heartbeat showing it.
	unreplicatedFor = 3 * BeatEvery
)

// heartbeat tells one server that the node is alive, and probes it while it is down. It
// writes, since a replica or a server out of memory still answers reads.
type heartbeat struct {
	*server
	stuck  atomic.Int32 // exchanges that are under way
	broken atomic.Int32 // connections that have failed them since one last succeeded
	warmed *session     // the last whose connections were opened ahead
}

// lastBeats is Redis's time at the node's latest heartbeat, by the tag of the fleet record.
// A server that has no trace of that heartbeat has lost data.
type lastBeats struct {
	mu    sync.Mutex
	byTag map[int]local.Micros
}

// raise takes in a heartbeat, if at is not zero, and returns the latest.
func (b *lastBeats) raise(tag int, at local.Micros) local.Micros {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byTag[tag] = max(b.byTag[tag], at)
	return b.byTag[tag]
}

// run beats, or probes, until the server is retired or the node leaves.
func (h *heartbeat) run() {
	k := h.link
	pause, backoff := firstBeat, firstProbe
	for first := true; ; first = false {
		// The server with no address stands for all of them until the client has found them.
		if h.addr != "" || h.findServers() {
			if first || h.inFleet() || h.state() != healthy || h.rosterAsked.Load() {
				h.learnEviction()
				h.beat()
				h.rosterAsked.Store(false)
			}
		}
		if first { // any sooner, it could take the connection of the heartbeat, which times the link
			go newUpkeep(h.server).run()
		}

		if h.state() == healthy {
			backoff = firstProbe
		}
		if h.state() != down && !h.sleep(pause, h.wake) {
			return
		}
		pause = min(2*pause, BeatEvery)
		if h.state() == down {
			k.refreshSoon()
			// Stuck probes are spread out, so that one is always about to come free.
			if !h.sleep(k.Clock.Jitter(backoff)+time.Duration(h.stuck.Load())*lastProbe/2, nil) {
				return
			}
			backoff = min(2*backoff, lastProbe)
		}
	}
}

// sleep reports false if the heartbeat should end.
func (h *heartbeat) sleep(d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-h.gone:
		return false
	case <-h.link.open.Done():
		return false
	}
	return true
}

// inFleet reports whether the node is in a fleet record on this server.
func (s *server) inFleet() bool { return s.tag.Load() >= 0 && !s.link.Transient }

func (s *server) place() Server {
	return Server{Addr: s.addr, Tag: int(max(s.tag.Load(), 0)), Lasting: s.lasting()}
}

// attempt runs an exchange with the server, and takes the server down if that fails or it
// answers nobody meanwhile. It reports whether the exchange succeeded within the timeout.
func (h *heartbeat) attempt(timeout time.Duration, exchange func(context.Context) error) bool {
	k := h.link
	if h.stuck.Load() >= maxStuck {
		return false
	}
	h.stuck.Add(1)
	n, began := h.session.Load(), k.Clock.Now()
	var failure error
	done := make(chan struct{})
	go func() {
		// The deadline only frees the goroutine of a client that heeds it.
		ctx, cancel := context.WithTimeout(untraced.Context(context.Background()), timeout+pingTimeout)
		defer cancel()
		failure = exchange(ctx)
		// A cut leaves the client's pool full of dead connections, each of which would cost a probe.
		for failure != nil && n == nil && !neverRan(failure) && h.broken.Add(1) <= maxLanes+1 {
			failure = exchange(ctx)
		}
		if failure == nil {
			h.broken.Store(0)
		}
		h.stuck.Add(-1)
		close(done)
	}()
	budget := NewBudget(k.open, k.Clock, began, timeout)
	switch late := budget.await(done, n); {
	case late == nil && failure == nil:
		return true
	case late == nil:
		h.fail(n, failure)
	case budget.spent && h.heard.Load() < int64(began):
		h.fail(n, late)
	}
	return false
}

// findServers keeps the link's list of servers fresh, and reports whether it has one.
func (h *heartbeat) findServers() bool {
	k := h.link
	if !isClosed(k.mapped) {
		return h.attempt(max(k.Timeout, BeatEvery), k.refreshTopology)
	}
	if k.refreshes.TryAcquire(1) { // it may ask a frozen server, and so is not waited for
		go func() {
			defer k.refreshes.Release(1)
			_ = k.refreshTopology(untraced.Context(k.open)) // each server's own heartbeat finds what is wrong
		}()
	}
	return true
}

// beat sends one heartbeat, and acts on what becomes of it.
func (h *heartbeat) beat() {
	k := h.link
	timeout, began := k.Timeout, k.Clock.Now()
	if h.state() != down { // nobody is waiting, so there is no hurry to call it an outage
		timeout = max(timeout, BeatEvery)
	}
	if !h.attempt(timeout, func(ctx context.Context) error { return h.exchange(ctx, timeout) }) {
		return
	}
	now := k.Clock.Now()
	if began, wasDown := h.answered(now); wasDown {
		k.OnRecovery(began - unreplicatedFor - k.Timeout)
	}
	if n := h.session.Load(); n != nil && n != h.warmed && now-began >= k.slowTrip() {
		h.warmed = n
		n.pipe.expect(now - began)
		n.warmUp()
	}
	go k.recoverLost(untraced.Context(k.open))
}

// exchange is the heartbeat itself. What a late reply says still holds.
func (h *heartbeat) exchange(ctx context.Context, timeout time.Duration) error {
	k, place := h.link, h.place()
	if h.tag.Load() < 0 { // it holds no keys
		return nil
	}
	sent, role, previous := k.Clock.Now(), k.role(), k.lastBeats.raise(place.Tag, 0)
	beat, err := k.Backend.Beat(ctx, place, Pulse{Node: k.Node, Last: previous, Role: role, Restoring: k.IsRestoring()})
	if err != nil {
		return err
	}

	now := k.Clock.Now()
	h.noteLoss(beat, previous == 0, now) // before the roster, which lets quotas sell
	h.noteBeat(role, beat, previous, sent)
	if role == Outsider {
		return nil
	}
	k.lastBeats.raise(place.Tag, beat.Now)
	k.fleet.observe(beat.Nodes, now)
	if now-sent <= timeout {
		k.Clock.SetDate(beat.Now, now)
	}
	return nil
}

// warmUp has the client open a connection for each lane, and the server load the script. On a
// slow link, a request that had to wait for either would run out of time.
func (n *session) warmUp() {
	k := n.link
	peek := local.Request{Op: local.Peek, Limit: &local.Limit{Kind: local.TokenBucket, N: 1, Per: 1, Burst: 1}, Cost: 1}
	for range maxLanes + 1 {
		step := &Step{Name: k.Space.own("warm", n.server.place().Tag), Request: peek}
		go k.Backend.Exec(n.ctx, []*Command{{Steps: []*Step{step}}})
	}
}
