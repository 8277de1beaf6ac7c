package remote

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// Config is what a Link works with. The callbacks must not block.
type Config struct {
	Backend   Backend
	Space     Space
	Clock     *clock.Clock
	Log       *slog.Logger
	Node      string        // a name that no other node has
	Timeout   time.Duration // for a reply
	Assumed   int           // the size of the fleet, until Redis has told it
	Transient bool          // whether the node stays out of the fleet

	BeforeSend  func(*Step)         // may add what the node knows to a request
	AfterReply  func(*Step)         // sees every reply
	OnRoundTrip func(time.Duration) // is told how long each took
	OnNotice    func(Notice)        // is given those of other nodes
	OnLoss      func(Loss)          // is told of each loss of data
	IsRestoring func() bool         // tells whether the node has more of that to put back
	// OnRecovery is told that a server is back, was replaced, or may have freed slots. What the
	// node has written from some time on may be lost.
	OnRecovery func(doubtfulFrom time.Duration)
}

// Link is a node's connection to Redis. It is safe for concurrent use.
type Link struct {
	Config

	spare    *server                            // takes the records whose server is not known; a plain client's only one
	servers  atomic.Pointer[map[string]*server] // by address
	down     atomic.Int32                       // how many of them are
	sessions atomic.Int64                       // that there have been
	lost     lostCommands
	notifier notifier
	follower follower

	mapped    chan struct{} // closed once the servers are known
	urgent    atomic.Bool   // whether a server has failed since they were last looked for
	refreshes *semaphore.Weighted
	mu        sync.Mutex // held while servers changes

	fleet      fleetSize
	lastBeats  lastBeats
	longSlots  longSlots
	heartbeats sync.WaitGroup

	dataLosses     atomic.Int64
	hasPaused      atomic.Bool  // whether any server's quotas ever have
	allPausedUntil atomic.Int64 // when those of every server may sell again

	traffic       traffic
	damagedKeyLog rate.Sometimes
	shedLog       rate.Sometimes

	evictionWarning evictionWarning

	open context.Context // ends when the node leaves
	stop context.CancelFunc
}

// NewLink returns a link that takes calls. It finds its servers once it is started.
func NewLink(c Config) *Link {
	k := &Link{
		Config: c, mapped: make(chan struct{}), refreshes: semaphore.NewWeighted(maxStuck),
		lastBeats: lastBeats{byTag: map[int]local.Micros{}}, damagedKeyLog: rate.Sometimes{Interval: time.Minute},
		shedLog: rate.Sometimes{Interval: time.Minute},
	}
	k.open, k.stop = context.WithCancel(context.Background())
	k.notifier.link, k.follower.link, k.follower.wake = k, k, make(chan struct{}, 1)
	k.fleet.size.Store(int64(c.Assumed))
	k.spare = newServer(k, "")
	k.servers.Store(&map[string]*server{"": k.spare})
	return k
}

// Start begins the heartbeats, and subscribes to notices.
func (k *Link) Start() {
	k.heartbeats.Go((&heartbeat{server: k.spare}).run)
	if !k.Transient {
		go k.follower.listen()
		go k.follower.readLog()
	}
}

// sleep waits for d, and reports whether the node is still in the fleet.
func (k *Link) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-k.open.Done():
		return false
	}
}

// slowTrip is the round trip from which on a link needs more lanes.
func (k *Link) slowTrip() time.Duration { return k.Timeout / 4 }

func (k *Link) server(name string) *server {
	if servers := *k.servers.Load(); len(servers) > 1 {
		if s := servers[k.Backend.Locate(name)]; s != nil {
			return s
		}
	}
	return k.spare
}

// Submit queues a call. If it returns an error, which is then [ErrUnsent], Done is not called.
func (k *Link) Submit(c *Call) error {
	n, err := k.server(c.Steps[0].Name).current()
	if err != nil {
		return unsent{err}
	}
	return n.pipe.send(c)
}

// Locate returns the address of the server that holds a record.
func (k *Link) Locate(name string) string { return k.server(name).addr }

// Slow reports whether two round trips in a row could take too much of the timeout.
func (k *Link) Slow(roundTrip time.Duration) bool { return roundTrip >= k.slowTrip() }

// Together reports whether one call can have steps for both records.
func (k *Link) Together(a, b string) bool {
	tagA, reach := k.Backend.Reach(a)
	tagB, _ := k.Backend.Reach(b)
	return reach == SameServer && tagA == tagB
}

// Up reports whether the server that holds a record is thought to answer.
func (k *Link) Up(name string) bool {
	return k.down.Load() == 0 || k.server(name).session.Load() != nil
}

// Outage returns why the server that holds a record is down, or nil.
func (k *Link) Outage(name string) error {
	_, err := k.server(name).current()
	return err
}

// LastUp is when the server that holds a record was last thought to answer.
func (k *Link) LastUp(name string, now time.Duration) time.Duration {
	if k.Up(name) {
		return now
	}
	return time.Duration(k.server(name).failedAt.Load())
}

// ServersDown is how many servers are.
func (k *Link) ServersDown() int { return int(k.down.Load()) }

// FleetSize is the number of nodes, as heartbeats tell it.
func (k *Link) FleetSize() int64 { return k.fleet.size.Load() }

// Tags returns a hash tag on each primary, lowest first. It waits until they are known.
func (k *Link) Tags(b *Budget) (tags []int, err error) {
	if err := k.Await(b, "", k.mapped); err != nil {
		return nil, err
	}
	return k.fleetTags(), nil
}

// refreshSoon has the link look for a primary that replaces a failed one.
func (k *Link) refreshSoon() {
	if len(*k.servers.Load()) > 1 && !k.urgent.Swap(true) {
		k.spare.nudge()
	}
}

// refreshTopology brings the list of servers in line with the client's.
func (k *Link) refreshTopology(ctx context.Context) error {
	if err := k.Backend.RefreshTopology(ctx, k.urgent.Swap(false)); err != nil {
		return err
	}
	tags := k.fleetTags()
	gone := k.updateServers()
	k.followTags(tags)
	for _, s := range gone {
		s.retire(errReplaced)
	}
	if len(gone) > 0 { // their successors may have less data
		k.OnRecovery(0)
	}
	return nil
}

// updateServers starts to use the backend's servers, and returns those that it no longer has.
func (k *Link) updateServers() (gone []*server) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.open.Err() != nil {
		return nil
	}
	old, servers := *k.servers.Load(), map[string]*server{"": k.spare}
	spareTag := -1
	var added []*server
	for _, found := range k.Backend.Servers() {
		s := old[found.Addr]
		switch s {
		case nil:
			s = newServer(k, found.Addr)
			added = append(added, s)
		case k.spare:
			spareTag = found.Tag
		}
		s.tag.Store(int64(found.Tag))
		servers[found.Addr] = s
	}
	k.spare.tag.Store(int64(spareTag))
	k.servers.Store(&servers)
	for _, s := range added {
		k.heartbeats.Go((&heartbeat{server: s}).run)
	}
	if !isClosed(k.mapped) {
		close(k.mapped)
	}
	for addr, s := range old {
		if servers[addr] == nil {
			gone = append(gone, s)
		}
	}
	return gone
}

// Leave stops the heartbeats and takes the node out of the fleet. Failing that, the node
// times out of it. It may outlast ctx, with a client that pays no heed to that.
func (k *Link) Leave(ctx context.Context) error {
	k.mu.Lock()
	k.stop()
	k.mu.Unlock()
	k.heartbeats.Wait() // or a heartbeat could come after
	ctx = untraced.Context(ctx)
	var leaving errgroup.Group
	for _, s := range *k.servers.Load() {
		if s.inFleet() && s.session.Load() != nil {
			leaving.Go(func() error { return s.leave(ctx) })
		}
	}
	k.recoverLost(ctx)
	return leaving.Wait()
}

// Close fails the calls that are queued, and all later ones, with cause.
func (k *Link) Close(cause error) {
	k.mu.Lock()
	k.stop()
	k.mu.Unlock()
	for _, s := range *k.servers.Load() {
		s.retire(cause)
	}
}

// Traffic is a node's calls to Redis so far.
type Traffic struct {
	Requests, Errors, RoundTrips int64
	Time                         time.Duration // of all the round trips
}

type traffic struct{ requests, errors, roundTrips, time atomic.Int64 }

func (t *traffic) add(requests, errors int, took time.Duration) {
	t.requests.Add(int64(requests))
	t.errors.Add(int64(errors))
	t.roundTrips.Add(1)
	t.time.Add(int64(took))
}

// Traffic returns the figures, which leave out heartbeats.
func (k *Link) Traffic() Traffic {
	t := &k.traffic
	return Traffic{t.requests.Load(), t.errors.Load(), t.roundTrips.Load(), time.Duration(t.time.Load())}
}
