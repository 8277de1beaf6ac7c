package replay

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// This file counts and ranks keys in bounded memory, however many a log has.

// exactKeys is how many keys a keyCount counts exactly. Past that, its standard error is under 0.35%.
const exactKeys = 200_000

// hashBatch is how many hashes are inserted in one loop, in which their cache misses overlap.
const hashBatch = 128

// keyCount counts distinct keys. When it is full, it goes on with the half of them whose hashes
// have one more leading zero.
type keyCount struct {
	pending []uint64
	slots   []uint64 // a hash table with linear probing, at most half full; zero is a free slot
	used    int
	zeros   int
}

// hashKey never returns zero.
func hashKey(key string) uint64 { return max(xxhash.Sum64String(key), 1) }

func (c *keyCount) add(hash uint64) {
	if bits.LeadingZeros64(hash) >= c.zeros {
		c.pending = append(c.pending, hash)
	}
	if len(c.pending) == hashBatch {
		c.flush()
	}
}

func (c *keyCount) flush() {
	if needed := 2 * (c.used + len(c.pending)); needed > len(c.slots) {
		c.rebuild(1 << bits.Len(uint(needed)))
	}
	c.insert(c.pending)
	c.pending = c.pending[:0]
	for c.used > exactKeys {
		c.zeros++
		c.rebuild(len(c.slots))
	}
}

func (c *keyCount) rebuild(size int) {
	old := c.slots
	c.slots, c.used = make([]uint64, size), 0
	c.insert(old)
}

func (c *keyCount) insert(hashes []uint64) {
	mask := uint64(len(c.slots) - 1)
	for _, hash := range hashes {
		if hash == 0 || bits.LeadingZeros64(hash) < c.zeros {
			continue
		}
		i := hash & mask
		for c.slots[i] != hash && c.slots[i] != 0 {
			i = (i + 1) & mask
		}
		if c.slots[i] == 0 {
			c.slots[i] = hash
			c.used++
		}
	}
}

func (c *keyCount) count() int64 {
	c.flush()
	return int64(c.used) << c.zeros
}

func (c *keyCount) isExact() bool {
	c.flush()
	return c.zeros == 0
}

// keptLeaders is how many keys a ranking keeps at least.
const keptLeaders = 25_000

// scored is what a ranking knows of a key.
type scored interface{ score() int64 }

// ranking keeps the keys with the highest scores. At twice keptLeaders, it forgets the lower half.
type ranking[K cmp.Ordered, V scored] struct {
	byKey     map[K]V
	forgotten int64 // the highest score that it has forgotten
}

// add takes in a key that it does not have.
func (r *ranking[K, V]) add(key K, value V) {
	if r.byKey == nil {
		r.byKey = map[K]V{}
	}
	if len(r.byKey) == 2*keptLeaders {
		lower := r.sorted()[keptLeaders:]
		r.forgotten = max(r.forgotten, lower[0].score)
		for _, l := range lower {
			delete(r.byKey, l.key)
		}
	}
	r.byKey[key] = value
}

type leader[K cmp.Ordered] struct {
	key   K
	score int64
}

// sorted returns the keys, highest score first.
func (r *ranking[K, V]) sorted() []leader[K] {
	all := make([]leader[K], 0, len(r.byKey))
	for key, value := range r.byKey {
		all = append(all, leader[K]{key, value.score()})
	}
	slices.SortFunc(all, func(a, b leader[K]) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return cmp.Compare(a.key, b.key)
	})
	return all
}
