package allot

import (
	"cmp"
	"slices"

	"github.com/allot/allot/local"
)

const maxHotKeys = 100

// HotKey is a key that this node is often asked for.
type HotKey struct {
	Rule string
	Key  string // if it is over 128 bytes, its start and an ellipsis
	// Requests per second on this node, over the last few seconds.
	Offered, Denied float64
	Shards          int // zero unless the key is split
}

// HotKeys lists up to 100 of the keys that this node is asked for most, the hottest
// first. They come from a sketch of fixed size, which may underestimate a rate.
func (l *Limiter) HotKeys() []HotKey {
	if l.link != nil {
		l.background.Count()
	}
	var keys []HotKey
	for _, e := range l.top.Entries(l.clock.Now()) {
		keys = append(keys, HotKey{Rule: e.Group.name, Key: e.Key, Offered: e.Offered, Denied: e.Denied, Shards: l.splits.count(e.Group.id)})
	}
	slices.SortFunc(keys, func(a, b HotKey) int {
		return cmp.Or(cmp.Compare(b.Offered, a.Offered), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key))
	})
	return keys[:min(len(keys), maxHotKeys)]
}

// topGroup is what the sketch keeps beside a key.
type topGroup struct {
	name string // of its rule
	id   local.Key
}
