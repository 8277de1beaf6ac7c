package allot

import (
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// maxSplits is the most split keys that a node keeps track of. It finds a forgotten one
// again at the price of two round trips.
const maxSplits = 1024

// splits is the keys that a node knows to be split, or to have been lately.
type splits struct {
	size  atomic.Int32
	known atomic.Pointer[map[local.Key]*split] // copied on each change
	mu    sync.Mutex

	// hints is the names of keys that a background request has found to be split.
	hints  sync.Map
	hinted atomic.Int32
}

// takeHint reports, once, whether a claim's key has been found to be split.
func (s *splits) takeHint(c *claim) bool {
	if s.hinted.Load() == 0 {
		return false
	}
	_, found := s.hints.LoadAndDelete(c.name())
	if found {
		s.hinted.Add(-1)
	}
	return found
}

// forward passes a change that nobody is waiting for on from a home to its shards.
func (l *Limiter) forward(call *remote.Call) {
	if s := &l.splits; s.hinted.Add(1) > maxSplits {
		s.hints.Clear()
		s.hinted.Store(0)
	} else if _, known := s.hints.LoadOrStore(call.Key, struct{}{}); known {
		s.hinted.Add(-1)
	}
	names := newLayout(call.Key, call.Reply.Layout).names
	q := call.Request
	q.Limit = new(q.Limit.Shard(int64(len(names)), call.Reply.Layout.Epoch))
	for i, part := range spread(call.Request.Cost, len(names)) {
		if q.Cost = part; part > 0 {
			l.background.Post(names[i], q)
		}
	}
}

func (s *splits) find(id local.Key) *split {
	if known := s.known.Load(); known != nil {
		return (*known)[id]
	}
	return nil
}

// count is the number of shards of a key, or zero.
func (s *splits) count(id local.Key) int {
	if found := s.find(id); found != nil {
		if l := found.layout.Load(); l != nil {
			return len(l.names)
		}
	}
	return 0
}

// live is the number of keys that are split now.
func (s *splits) live() (n int) {
	if known := s.known.Load(); known != nil {
		for id := range *known {
			n += min(s.count(id), 1)
		}
	}
	return n
}

// open finds or adds the entry for a claim's key.
func (s *splits) open(c *claim) *split {
	id := c.homeID()
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.find(id); found != nil {
		return found
	}
	added := &split{id: id, rule: c.rule, print: c.print}
	if c.home != nil {
		added.name = c.split.name
	} else {
		added.name = c.name()
	}
	added.used.Store(int64(c.rule.lim.clock.Now()))
	s.change(func(known map[local.Key]*split) {
		for other := range known {
			if len(known) < maxSplits {
				break
			}
			delete(known, other)
		}
		known[id] = added
	})
	go added.tend(c.homePlan())
	return added
}

func (s *splits) forget(gone *split) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.find(gone.id) == gone {
		s.change(func(known map[local.Key]*split) { delete(known, gone.id) })
	}
}

func (s *splits) change(edit func(map[local.Key]*split)) {
	known := map[local.Key]*split{}
	if old := s.known.Load(); old != nil {
		known = maps.Clone(*old)
	}
	edit(known)
	s.known.Store(&known)
	s.size.Store(int32(len(known)))
}

// layout is the shards of one split of a key.
type layout struct {
	epoch local.Micros
	names []string
	plans atomic.Pointer[shardPlans] // for the limit that was last used
}

type shardPlans struct {
	home  *plan
	plans []plan
}

func newLayout(home string, l local.Layout) *layout {
	tags := strings.SplitN(l.Tags, ",", hotkey.MaxShards)
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = remote.ShardKey(home, i, tag)
	}
	return &layout{epoch: l.Epoch, names: names}
}

// plan returns a shard's fraction of a plan.
func (l *layout) plan(home *plan, shard int) *plan {
	cached := l.plans.Load()
	if cached == nil || !cached.home.same(home) {
		cached = &shardPlans{home, make([]plan, len(l.names))}
		for i := range cached.plans {
			p := &cached.plans[i]
			*p = *home
			count := int64(len(l.names))
			p.spec, p.splittable, p.overdraft = home.spec.Shard(count, l.epoch), false, 0
			if p.spec.Burst = (home.spec.Burst + int64(i)) / count; p.spec.Kind == local.FixedWindow { // the last get the remainder
				p.spec.N = p.spec.Burst
			}
			p.maxCost = p.spec.MaxCost()
			p.capacity, p.hotCost = p.maxCost, uint64(p.maxCost)
			salt := maphash.Comparable(saltSeed, [2]int64{int64(l.epoch), int64(i)})
			p.recordSalt, p.limitSalt = p.recordSalt^salt, p.limitSalt^salt
		}
		l.plans.Store(cached)
	}
	return &cached.plans[shard]
}
