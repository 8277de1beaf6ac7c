// Package statecache keeps what Redis last said of cold keys. Any of it may be lost, at the
// price of a round trip, or of a fallback that starts from a full share.
package statecache

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/allot/allot/local"
)

// longestLife is the longest that an idle node keeps what Redis said.
const longestLife = 400 * 24 * time.Hour

// Cache is a bounded set of snapshots. It is safe for concurrent use.
type Cache struct {
	// Ristretto panics if it is closed or cleared during a Set.
	mu      sync.RWMutex
	entries *ristretto.Cache[uint64, *entry]
	until   atomic.Int64 // when every entry is of no more use; zero if there are none

	// invalidated is when this node last changed any record with a given hash. Deleting
	// the entry would not do: Ristretto may still have an older Set of it queued.
	invalidated [1024]atomic.Int64
}

type entry struct {
	local.Snapshot
	check uint64
	// admitted is, for a value of a Distinct key, until when it has its place.
	admitted time.Duration
}

// New returns a cache of about size snapshots.
func New(size int) (*Cache, error) {
	c := new(Cache)
	var err error
	c.entries, err = ristretto.NewCache(&ristretto.Config[uint64, *entry]{
		NumCounters: 10 * int64(size), MaxCost: int64(size), BufferItems: 64, IgnoreInternalCost: true, OnReject: c.rejected,
	})
	return c, err
}

// rejected keeps an entry that Ristretto refused only because an older one for its key was
// still queued. It runs on Ristretto's goroutine, which Clear and Close wait for.
func (c *Cache) rejected(item *ristretto.Item[*entry]) {
	if old, ok := c.entries.Get(item.Key); ok && old.Sent <= item.Value.Sent {
		c.entries.Set(item.Key, item.Value, 1)
	}
}

func (c *Cache) get(key local.Key) *entry {
	if c.until.Load() == 0 {
		return nil
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e, ok := c.entries.Get(key.Hash); ok && e.check == key.Check {
		return e
	}
	return nil
}

// put keeps e, unless Redis has said something later.
func (c *Cache) put(key local.Key, e *entry, life time.Duration) {
	if old := c.get(key); old != nil && old.Sent > e.Sent {
		return
	}
	e.check = key.Check
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.entries.Set(key.Hash, e, 1)
	if until := int64(e.Sent + min(life, longestLife)); until > c.until.Load() {
		c.until.Store(until + int64(time.Second))
	}
}

var valueSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// valueKey names what is known of one value of a Distinct key.
func valueKey(key local.Key, value string) local.Key {
	key.Hash += maphash.String(valueSeeds[0], value)
	key.Check += maphash.String(valueSeeds[1], value)
	return key
}

// Get returns what Redis last said of a key, or nil.
func (c *Cache) Get(key local.Key) *local.Snapshot {
	if e := c.get(key); e != nil {
		return &e.Snapshot
	}
	return nil
}

// Remember keeps the reply to q, and reports whether it did. Most keys are hardly used, and
// are not worth the place of another: their fallback starts almost full.
func (c *Cache) Remember(key local.Key, q *local.Request, reply *local.Reply, at local.Exchange) bool {
	l := q.Limit
	hardlyUsed := q.Op == local.Take && reply.Granted > 0 && l.Burst-reply.Left <= l.Burst/32 && l.Kind != local.Concurrency
	keep := !hardlyUsed || c.get(key) != nil // an entry that is there would be out of date
	hasValue := l.Kind == local.Distinct && q.Op == local.Take
	if !keep && !hasValue {
		return false
	}
	life := max(reply.Reset, reply.Retry)
	switch {
	case l.Kind == local.Quota && reply.Status != local.Blocked: // it has no share to start
		life = local.Second
	case l.Kind == local.Concurrency && reply.Left <= 0:
		life = max(life, local.FullSlotsLife)
	}
	snapshot := local.NewSnapshot(q, reply, at)
	if keep {
		c.put(key, &entry{Snapshot: snapshot}, life.Duration())
	}
	if hasValue {
		e := &entry{Snapshot: snapshot}
		if reply.Granted > 0 {
			e.admitted = at.Sent + l.Per.Duration()
		}
		c.put(valueKey(key, q.Member), e, life.Duration())
	}
	return true
}

// SaveUsage keeps a key's usage as of some time, for a fallback to start from. It denies nothing.
func (c *Cache) SaveUsage(key local.Key, s *local.Snapshot, now local.Instant) {
	life := max(s.Usage.Until, s.Usage.Blocked) - now.For(s.Limit)
	c.put(key, &entry{Snapshot: local.Snapshot{Limit: s.Limit, Sent: s.Sent, Usage: s.Usage}}, max(life.Duration(), 0))
}

// Deny answers a request for a cost, or a value, if it is known not to pass yet.
func (c *Cache) Deny(target local.Target, cost int64, value string, now time.Duration) (local.Verdict, bool) {
	key := target.Key
	if target.Limit.Kind == local.Distinct { // a full key still admits the values it has
		key = valueKey(key, value)
	}
	e := c.get(key)
	if e == nil || int64(e.Sent) <= c.invalidatedAt(target.Key).Load() || *e.Limit != *target.Limit {
		return local.Verdict{}, false
	}
	return e.Deny(now, cost, 0)
}

// HasValue reports whether Redis has given a value a place in a Distinct key.
func (c *Cache) HasValue(key local.Key, value string, now time.Duration) bool {
	e := c.get(valueKey(key, value))
	return e != nil && now < e.admitted
}

func (c *Cache) invalidatedAt(key local.Key) *atomic.Int64 {
	return &c.invalidated[key.Hash%uint64(len(c.invalidated))]
}

// Invalidate stops the denials that are based on what Redis said of a key until now.
func (c *Cache) Invalidate(key local.Key, now time.Duration) { c.invalidatedAt(key).Store(int64(now)) }

// Unblock forgets that Redis said a key was blocked, because another node has changed it since.
func (c *Cache) Unblock(key local.Key) {
	if last := c.Get(key); last != nil && last.Usage.Blocked > 0 {
		c.put(key, &entry{Snapshot: *last.Unblocked()}, 0)
	}
}

// Len is about how many entries there are.
func (c *Cache) Len() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return int(c.entries.MaxCost() - c.entries.RemainingCost())
}

// Sweep frees the entries once all are stale, and reports whether any is left.
func (c *Cache) Sweep(now time.Duration) bool {
	if until := c.until.Load(); until == 0 || int64(now) < until {
		return until > 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Clear()
	c.until.Store(0)
	return false
}

// Close ends the cache's goroutines. It stays safe to use, and keeps nothing.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Close()
}
