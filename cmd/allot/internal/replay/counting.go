package replay

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// This file counts and ranks keys in bounded memory, however many a log has.

// exactKeys is how many keys a keyCount counts exactly. Past that, its standard error is under 0.35%.
const exactKeys = 200_000

// keyCount counts distinct keys. When it is full, it goes on with the half of them whose hashes
// have one more leading zero.
type keyCount struct {
	hashes map[uint64]struct{}
	zeros  int
}

func (c *keyCount) add(key string) {
	hash := xxhash.Sum64String(key)
	if bits.LeadingZeros64(hash) < c.zeros {
		return
	}
	if c.hashes == nil {
		c.hashes = map[uint64]struct{}{}
	}
	c.hashes[hash] = struct{}{}
	for len(c.hashes) > exactKeys {
		c.zeros++
		maps.DeleteFunc(c.hashes, func(hash uint64, _ struct{}) bool { return bits.LeadingZeros64(hash) < c.zeros })
	}
}

func (c *keyCount) count() int64 { return int64(len(c.hashes)) << c.zeros }

func (c *keyCount) isExact() bool { return c.zeros == 0 }

// keptLeaders is how many keys a ranking keeps at least.
const keptLeaders = 25_000

// scored is what a ranking knows of a key.
type scored interface{ score() int64 }

// ranking keeps the keys with the highest scores. At twice keptLeaders, it forgets the lower half.
type ranking[V scored] struct {
	byKey     map[string]V
	forgotten int64 // the highest score that it has forgotten
}

// add takes in a key that it does not have.
func (r *ranking[V]) add(key string, value V) {
	if r.byKey == nil {
		r.byKey = map[string]V{}
	}
	if len(r.byKey) == 2*keptLeaders {
		lower := r.sorted()[keptLeaders:]
		r.forgotten = max(r.forgotten, lower[0].score)
		for _, l := range lower {
			delete(r.byKey, l.key)
		}
	}
	r.byKey[strings.Clone(key)] = value // a key is part of its line
}

type leader struct {
	key   string
	score int64
}

// sorted returns the keys, highest score first.
func (r *ranking[V]) sorted() []leader {
	all := make([]leader, 0, len(r.byKey))
	for key, value := range r.byKey {
		all = append(all, leader{key, value.score()})
	}
	slices.SortFunc(all, func(a, b leader) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return strings.Compare(a.key, b.key)
	})
	return all
}
