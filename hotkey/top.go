package hotkey

import (
	"math"
	"strings"
	"sync"
	"time"
)

const (
	topSets = 128
	topWays = 8

	// topMemory is the time in which a count fades to 1/e.
	topMemory = 3 * time.Second
	fadeEvery = 50 * time.Millisecond

	// LongestName is the most bytes of a key that Top keeps.
	LongestName = 128
)

// Top estimates the request rates of the busiest keys, in fixed memory. It is the
// Space-Saving sketch, in sets: a new key takes over the least count of its set, and
// only what it then adds is reported. It is safe for concurrent use.
type Top[G any] struct {
	sets [topSets]struct {
		mu    sync.Mutex
		faded time.Duration
		ways  [topWays]tally[G]
	}
}

type tally[G any] struct {
	hash  uint64
	rank  float64 // with what it inherited
	named bool
	Entry[G]
}

// Entry is a key of a group, and its requests per second.
type Entry[G any] struct {
	Group           G
	Key             string
	Offered, Denied float64
}

// Add counts requests for a key. Its name is kept only from its second call on, so a
// stream of new keys allocates nothing.
func (t *Top[G]) Add(hash uint64, group G, key string, now time.Duration, offered, denied int64) {
	set := &t.sets[hash%topSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	if now-set.faded >= fadeEvery {
		fade := fading(now - set.faded)
		for i := range set.ways {
			w := &set.ways[i]
			w.rank, w.Offered, w.Denied = w.rank*fade, w.Offered*fade, w.Denied*fade
		}
		set.faded = now
	}
	w := &set.ways[0]
	for i := range set.ways {
		if other := &set.ways[i]; other.hash == hash {
			w = other
			break
		} else if other.rank < w.rank {
			w = other
		}
	}
	if w.hash != hash {
		*w = tally[G]{hash: hash, rank: w.rank}
	}
	if !w.named && w.Offered+float64(offered) > 1 {
		w.named, w.Group, w.Key = true, group, Shorten(key)
	}
	w.rank, w.Offered, w.Denied = w.rank+float64(offered), w.Offered+float64(offered), w.Denied+float64(denied)
}

// Shorten returns a copy of key, or of its start and an ellipsis if it is long.
func Shorten(key string) string {
	if len(key) > LongestName {
		return strings.ToValidUTF8(key[:LongestName-len("…")], "") + "…"
	}
	return strings.Clone(key)
}

func fading(span time.Duration) float64 { return math.Exp(-float64(span) / float64(topMemory)) }

// Entries returns the keys that have had requests lately, in no order. now must be the
// time since counting began.
func (t *Top[G]) Entries(now time.Duration) (entries []Entry[G]) {
	seconds := topMemory.Seconds() * (1 - fading(max(now, fadeEvery)))
	for i := range t.sets {
		set := &t.sets[i]
		set.mu.Lock()
		fade := fading(max(now-set.faded, 0))
		for _, w := range set.ways {
			if w.named && w.Offered*fade >= 1 {
				entries = append(entries, Entry[G]{w.Group, w.Key, w.Offered * fade / seconds, w.Denied * fade / seconds})
			}
		}
		set.mu.Unlock()
	}
	return entries
}
