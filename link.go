package allot

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// store is Redis, as remote.Store presents it, or a simulation of it.
type store interface {
	Exec(ctx context.Context, calls []*remote.Call)
	Beat(ctx context.Context, s remote.Server, node string, last local.Micros) (remote.Beat, error)
	Leave(ctx context.Context, s remote.Server, node string) error
	Check(ctx context.Context) error
	Yield()

	Addr() string
	Sharded() bool
	Locate(name string) string
	Servers() []remote.Server
	Remap(ctx context.Context)
}

// link is a node's connection to Redis: which server holds which record.
type link struct {
	store      store
	lim        *Limiter
	clock      *clock
	log        *slog.Logger
	jitter     *jitter
	fleet      *leasesync.Fleet
	background *leasesync.Reconciler

	only       *server                            // unless the client has several
	servers    atomic.Pointer[map[string]*server] // by address; "" takes the records of unknown ones
	away       atomic.Int32                       // how many of them are
	restoring  atomic.Bool                        // whether any has ever lost data
	losses     atomic.Int64                       // how often that has been found
	complained atomic.Int64                       // when a bad record was last logged

	traffic redisTraffic

	stop     chan struct{}
	watchers sync.WaitGroup

	mu       sync.Mutex
	surveyed time.Duration
	beats    map[int]local.Micros // Redis's time at the latest heartbeat, by fleet record
}

func newLink(s store, l *Limiter, j *jitter) *link {
	k := &link{
		store: s, lim: l, clock: l.clock, log: l.log, jitter: j, fleet: leasesync.NewFleet(l.fleetSize),
		stop: make(chan struct{}), beats: map[int]local.Micros{},
	}
	first := newServer(k, "")
	k.servers.Store(&map[string]*server{"": first})
	if !s.Sharded() {
		k.only = first
	}
	return k
}

func (k *link) start(background *leasesync.Reconciler) {
	k.background = background
	k.watchers.Go((*k.servers.Load())[""].watch)
}

func (k *link) server(name string) *server {
	if k.only != nil {
		return k.only
	}
	servers := *k.servers.Load()
	if s := servers[k.store.Locate(name)]; s != nil {
		return s
	}
	return servers[""]
}

// troubled is false if every server is open, which spares finding a record's own.
func (k *link) troubled() bool { return k.away.Load() > 0 || k.restoring.Load() }

// survey brings the list of servers in line with the client's.
func (k *link) survey() {
	if k.only != nil {
		return
	}
	var gone []*server
	defer func() {
		for _, s := range gone {
			s.retire(errReplaced)
		}
	}()
	k.mu.Lock()
	defer k.mu.Unlock()
	old, now := *k.servers.Load(), k.clock.Now()
	if closed(k.stop) || len(old) > 1 && now-k.surveyed < beatEvery/2 {
		return
	}
	k.surveyed = now
	servers := map[string]*server{"": old[""]}
	spareTag := -1
	for _, found := range k.store.Servers() {
		s := old[found.Addr]
		if found.Addr == "" {
			spareTag = found.Tag
		} else if s == nil {
			s = newServer(k, found.Addr)
			defer k.watchers.Go(s.watch)
		}
		s.tag.Store(int64(found.Tag))
		servers[found.Addr] = s
	}
	servers[""].tag.Store(int64(spareTag))
	k.servers.Store(&servers)
	for addr, s := range old {
		if servers[addr] == nil {
			gone = append(gone, s)
		}
	}
	if len(gone) > 0 { // their successors may have less data
		k.background.Restore()
	}
}

// Up implements leasesync.Store.
func (k *link) Up(name string) bool {
	return k.away.Load() == 0 || k.server(name).session.Load() != nil
}

// Send implements leasesync.Store.
func (k *link) Send(name string, q *local.Request, done func(*local.Reply, error)) bool {
	_, err := k.server(name).send(&remote.Call{
		Key: name, Request: *q, Done: func(c *remote.Call) {
			if c.Err == nil && c.Reply.Layout.Epoch != 0 && c.Request.Op >= local.Charge {
				k.lim.forward(c)
			}
			done(&c.Reply, classify(c.Err))
		},
	})
	return err == nil
}

// prepare adds what the node knows to calls that are about to leave.
func (k *link) prepare(calls []*remote.Call) {
	date := k.clock.Read(k.clock.Now()).Date
	for _, c := range calls {
		if c.Date = date; c.Request.Limit.Kind == local.Quota {
			c.Request.Marks = k.background.Marks.Get(c.Key, date)
		}
	}
}

// note keeps what must outlive a reply.
func (k *link) note(c *remote.Call) {
	if l := c.Request.Limit; l.Kind == local.Quota {
		k.background.Marks.Note(c.Key, l, c.Reply.Marks)
		k.lim.remembered()
	}
}

// complain logs a record that Redis cannot use, once a minute at most.
func (k *link) complain(c *remote.Call) {
	now, last := int64(k.clock.Now()), k.complained.Load()
	if (last == 0 || now-last >= int64(time.Minute)) && k.complained.CompareAndSwap(last, now) {
		k.log.Warn("allot: Redis cannot use a key, which follows its rule's outage policy until it is reset",
			"key", c.Key, "cause", c.Err.Error())
	}
}

// leave stops the heartbeats and takes the node out of the fleet. The channel is
// closed when that is done, or ctx ends.
func (k *link) leave(ctx context.Context) <-chan struct{} {
	k.mu.Lock()
	close(k.stop)
	k.mu.Unlock()
	left, done := context.WithCancel(ctx)
	go func() {
		defer done()
		k.watchers.Wait() // or a heartbeat could come after
		var leaving sync.WaitGroup
		for s := range maps.Values(*k.servers.Load()) {
			if s.counts() && s.session.Load() != nil {
				leaving.Go(func() { _ = k.store.Leave(ctx, s.place(), k.lim.node) }) // failing that, it times out of the fleet
			}
		}
		leaving.Wait()
	}()
	return left.Done()
}

func (k *link) close() {
	for _, s := range *k.servers.Load() {
		s.retire(ErrClosed)
	}
}
