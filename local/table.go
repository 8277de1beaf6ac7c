package local

import (
	"hash/maphash"
	"strings"
	"sync"
)

// Instant is a reading of the two clocks that a table's records go by.
type Instant struct {
	Steady Micros // never steps, so a wrong wall clock cannot refill a bucket
	Date   Micros // Redis's time if it is known, or else the wall clock
}

// For returns the reading that a limit goes by.
func (t Instant) For(l *Limit) Micros {
	if l.Kind.Dated() {
		return t.Date
	}
	return t.Steady
}

// Key names a record in a table by two independent hashes, so that a key takes
// the same memory however long it is.
type Key struct {
	Group       int32 // keys share overflow slots only within a group: a rule
	Hash, Check uint64
}

var keySeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// KeyOf returns the key of the record that Redis knows by a name.
func KeyOf(name string) Key {
	rule := name[:strings.LastIndexByte(name, ':')+1]
	return Key{int32(maphash.String(keySeeds[0], rule)), maphash.String(keySeeds[0], name), maphash.String(keySeeds[1], name)}
}

// Target is a record, and the limit to ask it under.
type Target struct {
	Name  string // in Redis; empty in a limiter without it
	Key   Key
	Limit *Limit
}

// NewTarget returns the target for a record in Redis.
func NewTarget(name string, l *Limit) Target { return Target{name, KeyOf(name), l} }

// Table is a bounded set of records that never forgets usage: past its size, records
// shrink to summaries, from which they start again. It is safe for concurrent use.
type Table struct {
	shards []shard
}

const (
	shardKeys  = 4096 // at least, so that a small table is bounded exactly
	maxShards  = 16
	evictTrial = 8 // records looked at to find one to forget

	// summariesPerRecord lets a table tell apart ten times as many keys as it has records for.
	summariesPerRecord = 11
)

type shard struct {
	mu       sync.Mutex
	size     int
	overflow overflow
	index
}

// entry takes 160 bytes, which the bound on memory counts on.
type entry struct {
	Record
	limit *Limit
	heard int64 // when it last took in what Redis said, on any rising scale
	debt

	// These are the index's.
	group       int32
	listed      int32 // one more than its place among those that owe, or zero
	hash, check uint64
	next        *entry
}

func (e *entry) key() Key { return Key{Group: e.group, Hash: e.hash, Check: e.check} }

// NewTable returns a table of up to size records.
func NewTable(size int) *Table { return newTable(size, summariesPerRecord) }

func newTable(size, summariesEach int) *Table {
	t := &Table{shards: make([]shard, min(max(size/shardKeys, 1), maxShards))}
	for i := range t.shards {
		s := &t.shards[i]
		s.size = size / len(t.shards)
		s.overflow = newOverflow(s.size, summariesEach)
	}
	return t
}

func (t *Table) shardOf(key Key) int {
	return int(uint64(uint32(key.Hash)) * uint64(len(t.shards)) >> 32)
}

func (t *Table) lock(key Key) *shard {
	s := &t.shards[t.shardOf(key)]
	s.mu.Lock()
	return s
}

// Apply answers q as the only limiter there is.
func (t *Table) Apply(key Key, now Instant, q *Request, reply *Reply) {
	s := t.lock(key)
	s.entry(key, now, q.Limit).apply(now.For(q.Limit), q, noShare, reply)
	s.trim(now)
	s.mu.Unlock()
}

// Take is Apply for one cost, under a limit on tokens whose burst holds it. It is quicker, and
// reports false if the key needs Apply.
func (t *Table) Take(key Key, now Instant, l *Limit, cost int64) (Verdict, bool) {
	s := t.lock(key)
	v, ok := s.entry(key, now, l).takePlain(l, now.For(l), cost)
	s.trim(now)
	s.mu.Unlock()
	return v, ok
}

// TakeAll grants a Take for each key, or none, in one step, and reports which.
func (t *Table) TakeAll(keys []Key, now Instant, takes []Request, replies []Reply) (granted bool) {
	var involved [maxShards]bool
	for _, key := range keys {
		involved[t.shardOf(key)] = true
	}
	for i := range t.shards { // always in this order, so that two callers cannot deadlock
		if involved[i] {
			t.shards[i].mu.Lock()
		}
	}
	records, times := make([]*Record, 0, 4), make([]Micros, 0, 4)
	for i, key := range keys {
		records = append(records, &t.shards[t.shardOf(key)].entry(key, now, takes[i].Limit).Record)
		times = append(times, now.For(takes[i].Limit))
	}
	granted = TakeAll(records, times, takes, replies)
	for i := range t.shards {
		if involved[i] {
			t.shards[i].trim(now)
			t.shards[i].mu.Unlock()
		}
	}
	return granted
}

// entry finds or makes the entry for key. A trim must follow, once the entry has been used.
func (s *shard) entry(key Key, now Instant, l *Limit) *entry {
	e := s.find(key)
	if e == nil {
		e = s.add(key)
		if u := s.overflow.take(key); u != (Usage{}) {
			e.restore(l, now.For(l), u)
		}
	}
	if e.owed == 0 { // a debt is paid under the limit that admitted it
		e.limit = l
	}
	return e
}

// trim evicts records until the shard is within its size, or has none to spare.
func (s *shard) trim(now Instant) {
	for s.count > s.size && s.evict(now) {
		continue
	}
}

// How much it costs to evict a record, where that is not the fraction of its limit in use.
const (
	evictFree   = 0
	evictCostly = 2
	evictNever  = 3
)

// evictionCost is lowest for the record that is best forgotten. Slots of a Concurrency limit
// have no end that a summary could state, so a key that has some in use stays: its holders
// bound the memory. So does a key with parts of holds.
func (e *entry) evictionCost(now Instant) float64 {
	members, _ := e.engine.(*set)
	switch at := now.For(e.limit); {
	case e.engine == nil || at >= e.expires && e.reporting == 0:
		return evictFree
	case e.limit.Kind == Concurrency && members.named() > 0, e.peekExtras().parts != nil:
		return evictNever
	case at < e.blocked || e.extras != nil || e.weight == noShare && (e.owed > 0 || e.reporting > 0): // an overdraft is soon reported
		return evictCostly
	}
	return min(float64(e.usage().Used)/float64(max(e.limit.Burst, 1)), 1)
}

// evict shrinks the least used of a few records to a summary, and reports whether it could.
func (s *shard) evict(now Instant) bool {
	var victim *entry
	least, tried := float64(evictNever), 0
	for e := range s.walk() {
		if cost := e.evictionCost(now); cost < least {
			victim, least = e, cost
		}
		tried++
		if tried == evictTrial || least == evictFree {
			break
		}
	}
	if victim == nil {
		return false
	}
	if least > evictFree {
		s.overflow.put(victim.key(), now, victim.usage(), victim.limit)
	}
	s.remove(victim)
	return true
}

// Len is the number of records.
func (t *Table) Len() (n int) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		n += s.count
		s.mu.Unlock()
	}
	return n
}

// Sweep frees what has expired, and reports whether anything is left.
func (t *Table) Sweep(now Instant) (occupied bool) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for e := range s.walk() {
			if now.For(e.limit) >= e.expires && e.reporting == 0 {
				s.remove(e)
			}
		}
		if s.count == 0 {
			s.index = index{}
		}
		occupied = s.overflow.sweep(now) || s.count > 0 || occupied
		s.mu.Unlock()
	}
	return occupied
}
