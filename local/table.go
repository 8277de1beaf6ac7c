package local

import "sync"

// Clock is a reading of the two clocks that a table's records go by.
type Clock struct {
	Steady Micros // never steps, so a wrong wall clock cannot refill a bucket
	Date   Micros // Redis's time if it is known, or else the wall clock
}

// For returns the reading that a limit goes by.
func (c Clock) For(l *Limit) Micros {
	if l.Kind.Dated() {
		return c.Date
	}
	return c.Steady
}

// Key names a record in a table by two independent hashes, so that a key takes
// the same memory however long it is.
type Key struct {
	Group       int32 // keys share overflow slots only within a group: a rule
	Hash, Check uint64
}

// Table is a bounded set of records that never forgets usage: past its size,
// records are folded into hashed slots, from which new records start. It is
// safe for concurrent use.
type Table struct {
	shards []shard
}

const (
	shardKeys  = 4096 // at least, so that a small table is bounded exactly
	maxShards  = 16
	evictTrial = 8 // records looked at to find one to forget
)

type shard struct {
	mu       sync.Mutex
	size     int
	overflow overflow
	index
}

// entry takes 144 bytes, which the bound on memory counts on.
type entry struct {
	Record
	limit *Limit
	heard int64 // when Redis's word was last taken in, on any rising scale

	// Tokens admitted here that Redis has not been told of, those it is being told
	// of, and its name for the key.
	owed, flying int64
	name         string
	fleet        int32 // zero unless it is a share
	reporting    bool

	// These are the index's.
	group       int32
	listed      int32 // one more than its place among those that owe, or zero
	hash, check uint64
	next        *entry
}

func (e *entry) key() Key { return Key{Group: e.group, Hash: e.hash, Check: e.check} }

// NewTable returns a table of up to size records.
func NewTable(size int) *Table {
	t := &Table{shards: make([]shard, min(max(size/shardKeys, 1), maxShards))}
	for i := range t.shards {
		s := &t.shards[i]
		s.size = size / len(t.shards)
		s.overflow.budget = 4 * max(s.size, minSlots)
	}
	return t
}

func (t *Table) lock(key Key) *shard {
	s := &t.shards[key.Hash%uint64(len(t.shards))]
	s.mu.Lock()
	return s
}

// Apply answers q as the only limiter there is.
func (t *Table) Apply(key Key, now Clock, q *Request) Reply {
	s := t.lock(key)
	defer s.mu.Unlock()
	return s.entry(key, now, q.Limit).Apply(now.For(q.Limit), q)
}

// entry finds or makes the entry for key.
func (s *shard) entry(key Key, now Clock, l *Limit) *entry {
	e := s.find(key)
	if e == nil {
		if s.count >= s.size {
			s.evict(now)
		}
		e = s.add(key)
		if u := s.overflow.get(key); u != (Usage{}) {
			e.restore(l, now.For(l), u)
		}
	}
	e.limit = l
	return e
}

// evict forgets the least used of a few records. Slots of a Concurrency limit
// have no end that a summary could state, so a key that has some in use stays:
// its holders bound the memory.
func (s *shard) evict(now Clock) {
	var victim *entry
	least, tried := 3.0, 0
	for e := range s.walk() {
		load := 0.0
		switch at := now.For(e.limit); {
		case e.engine == nil || at >= e.expires:
		case e.limit.Kind == Concurrency && e.engine.used() > 0:
			load = least
		case at < e.blocked || e.fleet == 0 && (e.owed > 0 || e.reporting): // an overdraft is soon reported
			load = 2
		default:
			load = min(float64(e.usage().Used)/float64(max(e.limit.Burst, 1)), 1)
		}
		if load < least {
			victim, least = e, load
		}
		if tried++; tried == evictTrial || least == 0 {
			break
		}
	}
	if victim == nil {
		return
	}
	if least > 0 {
		s.overflow.fold(victim.key(), now.For(victim.limit), victim.usage(), victim.limit)
	}
	s.remove(victim)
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
func (t *Table) Sweep(now Clock) (occupied bool) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for e := range s.walk() {
			if now.For(e.limit) >= e.expires && !e.reporting {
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
