package stats

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// table is entries by their keys. Finding one, and finding that there is no room for one, take no lock.
type table struct {
	entries sync.Map // of string to *entry
	size    atomic.Int64
	adding  sync.Mutex
}

// entry is the counts under one path, detail or unknown domain.
type entry struct {
	Rule
	domainNotFound atomic.Uint64

	key      string
	table    *table
	parent   *entry       // for a detail, the entry of its rule's path
	children atomic.Int64 // how many entries have this parent

	// The registry's lock guards these.
	counters   [8]counter
	statPrefix string // or empty, until it is first needed
	hitsSeen   uint64
	idleSince  time.Time
}

// counter is a count, with its statsd name or the end of that.
type counter struct {
	name    string
	count   *atomic.Uint64
	drained uint64 // the count at the last drain
}

const localCacheStat = ".over_limit_with_local_cache"

func newEntry(key string, t *table, parent *entry) *entry {
	e := &entry{key: key, table: t, parent: parent}
	e.counters = [...]counter{
		{name: ".total_hits", count: &e.TotalHits},
		{name: ".within_limit", count: &e.WithinLimit},
		{name: ".near_limit", count: &e.NearLimit},
		{name: ".over_limit", count: &e.OverLimit},
		{name: localCacheStat, count: &e.OverLimitWithLocalCache},
		{name: ".shadow_mode", count: &e.ShadowMode},
		{name: ".total_negative_hits", count: &e.TotalNegativeHits},
		{name: ".domain_not_found", count: &e.domainNotFound},
	}
	return e
}

// find returns the entry of a key, or nil.
func (t *table) find(key string) *entry {
	found, _ := t.entries.Load(key)
	e, _ := found.(*entry)
	return e
}

// get returns the entry of a key, which it adds if need be, whatever the size of the table.
func (t *table) get(key string) *entry {
	if e := t.find(key); e != nil {
		return e
	}
	return t.add(key, nil, math.MaxInt64)
}

// add returns a new entry, or the one that another goroutine has just added. It returns nil if the
// table has maxSize, or if there is a parent that has all the children that it may.
func (t *table) add(key string, parent *entry, maxSize int64) *entry {
	isFull := func() bool {
		return t.size.Load() >= maxSize || parent != nil && parent.children.Load() >= maxDetailsOfRule
	}
	if isFull() {
		return nil
	}
	t.adding.Lock()
	defer t.adding.Unlock()
	if e := t.find(key); e != nil || isFull() {
		return e
	}
	e := newEntry(key, t, parent)
	t.entries.Store(key, e)
	t.size.Add(1)
	if parent != nil {
		parent.children.Add(1)
	}
	return e
}

func (t *table) remove(e *entry) {
	t.entries.Delete(e.key)
	t.size.Add(-1)
	if e.parent != nil {
		e.parent.children.Add(-1)
	}
}

func (t *table) all() iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		t.entries.Range(func(_, e any) bool { return yield(e.(*entry)) })
	}
}

// prefix is the start of the statsd names of its counters.
func (e *entry) prefix() string {
	if e.statPrefix == "" {
		e.statPrefix = "ratelimit.service.rate_limit." + sanitizePath(e.key)
	}
	return e.statPrefix
}

// hits is the sum of its counts, which changes whenever one does.
func (e *entry) hits() (sum uint64) {
	for i := range e.counters {
		sum += e.counters[i].count.Load()
	}
	return sum
}

// idleFor returns the time since the first of its calls that saw the counts as they are now.
func (e *entry) idleFor(now time.Time) time.Duration {
	if hits := e.hits(); hits != e.hitsSeen || e.idleSince.IsZero() {
		e.hitsSeen, e.idleSince = hits, now
	}
	return now.Sub(e.idleSince)
}

// moveUndrained adds to another entry what this one has gained since the last drain.
func (e *entry) moveUndrained(to *entry) {
	for i, c := range e.counters {
		to.counters[i].count.Add(c.count.Load() - c.drained)
	}
}
