// Package shard spreads a very hot key over several records, and routes requests to them. A
// shard is then a key like any other: it has its own limit, lease, known denials and fallback.
// local/split.go explains the steps by which a key is split and merged.
package shard

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// maxSplits is the most split keys that a node keeps track of. It finds a forgotten one
// again at the price of two round trips.
const maxSplits = 1024

// Key is a key that may be split.
type Key struct {
	local.Target     // its home record, under its whole limit
	Shards       int // that its rule asks for; zero to split it only if it costs too much
}

// Router is the keys that a node knows to be split, or to have been lately. It is safe for
// concurrent use.
type Router struct {
	link    *remote.Link
	recalls *leasesync.Recalls
	// forgotten is told of a split key that the node no longer uses.
	forgotten func(home local.Target, shards []local.Target)
	closing   <-chan struct{}
	lot       uint64 // picks the node's own shard of any key
	jobs      singleflight.Group

	size  atomic.Int32
	known atomic.Pointer[map[local.Key]*split] // copied on each change
	mu    sync.Mutex
}

// NewRouter returns a router whose background work ends when closing is closed.
func NewRouter(link *remote.Link, recalls *leasesync.Recalls, closing <-chan struct{}, forgotten func(home local.Target, shards []local.Target)) *Router {
	r := &Router{link: link, recalls: recalls, forgotten: forgotten, closing: closing, lot: link.Clock.Random()}
	r.known.Store(&map[local.Key]*split{})
	return r
}

// Any reports whether any key may be split. It is false for nearly every node.
func (r *Router) Any() bool { return r.size.Load() > 0 }

func (r *Router) find(key local.Key) *split { return (*r.known.Load())[key] }

// Shards returns those of a key under its limit, or nil if it is not known to be split.
func (r *Router) Shards(key Key) []local.Target {
	if s := r.find(key.Key); s != nil {
		if l := s.layout.Load(); l != nil {
			return l.under(key.Limit)
		}
	}
	return nil
}

// Count is the number of shards of a key, or zero.
func (r *Router) Count(key local.Key) int {
	if s := r.find(key); s != nil {
		if l := s.layout.Load(); l != nil {
			return len(l.names)
		}
	}
	return 0
}

// Live is the number of keys that are split now.
func (r *Router) Live() (n int) {
	for key := range *r.known.Load() {
		n += min(r.Count(key), 1)
	}
	return n
}

// NoteCall counts a call to a shard. A key stays split while its shards get enough.
func (r *Router) NoteCall(shard string) {
	if s := r.find(local.KeyOf(remote.HomeKey(shard))); s != nil {
		s.calls.Add(1)
	}
}

// Home returns the key that a target is, or is a shard of.
func Home(target local.Target) local.Target {
	if target.Limit.Whole == nil {
		return target
	}
	return local.NewTarget(remote.HomeKey(target.Name), target.Limit.Whole)
}

// open finds or adds the entry for a key.
func (r *Router) open(key Key) *split {
	r.mu.Lock()
	defer r.mu.Unlock()
	if found := r.find(key.Key); found != nil {
		return found
	}
	added := &split{Router: r}
	added.use(key, r.link.Clock.Now())
	known := maps.Clone(*r.known.Load())
	for other := range known {
		if len(known) < maxSplits {
			break
		}
		delete(known, other)
	}
	known[key.Key] = added
	r.publish(known)
	go added.tend()
	return added
}

func (r *Router) forget(gone *split) {
	key := gone.key.Load()
	if l := gone.layout.Load(); l != nil {
		r.forgotten(key.Target, l.under(key.Limit))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.find(key.Key) == gone {
		known := maps.Clone(*r.known.Load())
		delete(known, key.Key)
		r.publish(known)
	}
}

func (r *Router) publish(known map[local.Key]*split) {
	r.known.Store(&known)
	r.size.Store(int32(len(known)))
}

// layout is the shards of one split of a key.
type layout struct {
	epoch   local.Micros
	names   []string
	targets atomic.Pointer[[]local.Target] // under the limit that was last used
}

func newLayout(home string, l local.Layout) *layout {
	tags := strings.SplitN(l.Tags, ",", hotkey.MaxShards)
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = remote.ShardKey(home, i, tag)
	}
	return &layout{epoch: l.Epoch, names: names}
}

// under returns the shards, each with its fraction of a limit.
func (l *layout) under(whole *local.Limit) []local.Target {
	if cached := l.targets.Load(); cached != nil && *(*cached)[0].Limit.Whole == *whole {
		return *cached
	}
	targets := make([]local.Target, len(l.names))
	for i, name := range l.names {
		targets[i] = local.NewTarget(name, new(whole.Shard(i, len(l.names), l.epoch)))
	}
	l.targets.Store(&targets)
	return targets
}
