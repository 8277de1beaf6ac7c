package shard

import (
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// maxTries is how many shards a request tries before it is denied.
	maxTries = 8
	// MaxDetours is how often a request may find that its key has been split or merged.
	MaxDetours = 3
)

// Place is where a request has been routed.
type Place uint8

// The places.
const (
	AtHome  Place = iota
	AtShard       // one that it picked, or a further one after a denial
	// Pinned: at a shard that its caller named, and routed nowhere else.
	Pinned
	// Lost: the key has moved, and the request could not find out where to.
	Lost
	// TooLarge: no shard holds its cost, and the key could not be merged.
	TooLarge
)

// Trail is how far one request has got among the shards of its key. It starts as zero.
type Trail struct {
	Place  Place
	layout *layout
	shard  uint8
	own    bool // whether shard is the one that this node keeps to

	tries, detours uint8
	// The shortest and the longest wait that the shards it tried have named.
	soonest, latest time.Duration
}

// Shards is the number that the key had when the request was routed to one.
func (t *Trail) Shards() int64 { return int64(len(t.layout.names)) }

// Denied reports whether a shard has denied the request already.
func (t *Trail) Denied() bool { return t.tries > 0 }

// Route returns the record that a request should go to next. It waits for Redis only if the key
// must first be split or merged.
func (r *Router) Route(b *remote.Budget, key Key, cost int64, t *Trail) local.Target {
	if t.Place == Lost {
		return key.Target
	}
	t.Place, t.layout = AtHome, nil
	s, now := r.find(key.Key), r.link.Clock.Now()
	if key.Shards > 0 && (s == nil || s.layout.Load() == nil && s.mayDivide(now)) && hotkey.Shards(key.Shards, 1, 1, key.Limit.Burst, cost) > 1 {
		s = r.open(key)
		_ = s.await(b, key, cost, divide) // failing that, the request goes home
	}
	if s == nil {
		return key.Target
	}
	l := s.layout.Load()
	if l != nil && !hotkey.Fits(l.under(key.Limit)[0].Limit.MaxCost(), cost) && r.link.ServersDown() == 0 {
		_ = s.await(b, key, cost, merge) // failing that, the key is still split
		l = s.layout.Load()
	}
	if l == nil {
		return key.Target
	}
	s.use(key, now)

	shards := l.under(key.Limit)
	if cost > shards[0].Limit.MaxCost() {
		t.Place = TooLarge
		return key.Target
	}
	next, random := 0, r.link.Clock.Random()
	if t.tries == 0 {
		next, t.own = hotkey.Pick(len(shards), r.link.FleetSize(), r.lot, random)
	} else { // the stride keeps the tries apart, and spread over the shards
		stride := 1 + int(random%uint64(max(len(shards)/maxTries, 1)))
		next, t.own = (int(t.shard)+stride)%len(shards), false
	}
	t.Place, t.layout, t.shard = AtShard, l, uint8(next)
	return shards[next]
}

// TryAnother notes that a shard has denied the request for some time, and reports whether it is
// worth another. crowded tells whether that shard's tokens are rationed among many nodes: the
// others are then as full, and a lease there would be one more.
func (t *Trail) TryAnother(retry time.Duration, crowded bool) bool {
	if t.Place != AtShard {
		return false
	}
	if t.tries == 0 || retry < t.soonest {
		t.soonest = retry
	}
	t.latest = max(t.latest, retry)
	t.tries++
	return int(t.tries) < min(maxTries, len(t.layout.names)) && (!t.own || !crowded)
}

// Retry is the wait of a request that shards have denied. Unless it tried them all, its next try
// may miss the one that is free first.
func (t *Trail) Retry() time.Duration {
	if int64(t.tries) >= t.Shards() {
		return t.soonest
	}
	return t.latest
}

// Follow finds out where a key is now, after a record has said that it moved. If it cannot,
// the request is lost.
func (r *Router) Follow(b *remote.Budget, key Key, cost int64, t *Trail) {
	s, why := r.open(key), look
	if t.layout != nil {
		why = openShards
	}
	t.detours++
	foundByAnother := t.detours == 1 && s.layout.Load() != t.layout
	if !foundByAnother && (t.detours > MaxDetours || s.await(b, key, cost, why) != nil) {
		t.Place = Lost
	}
}

// Refresh learns whether a key is split, and opens its shards if it is.
func (r *Router) Refresh(b *remote.Budget, key Key) error {
	return r.open(key).await(b, key, 1, openShards)
}

// Consider has a key split in the background, if requests of its usual cost allow that.
func (r *Router) Consider(key Key, cost int64) {
	if r.link.ServersDown() > 0 || len(r.tagsFor(key, cost)) < 2 {
		return
	}
	if s := r.open(key); s.mayDivide(r.link.Clock.Now()) {
		s.start(key, cost, divide)
	}
}
