package hotkey

import (
	"math"
	"slices"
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

	// A key counts as denied until its denials have faded to leastDenied: one takes 7 s.
	leastDenied = 0.1

	// LongestName is the most bytes of a key that Top keeps.
	LongestName = 128
)

// Top estimates the request rates of the busiest keys, in fixed memory. It is the
// Space-Saving sketch, in sets: a new key takes over the least count of its set, and
// only what it then adds is reported. Keys that have been denied keep their places, however
// quiet, while they have no more than half of a set. It is safe for concurrent use.
type Top[G Group] struct {
	sets [topSets]topSet[G]
}

// Group is what a key belongs to.
type Group interface {
	// Show returns the name to keep for a key: a copy, of at most LongestName bytes.
	Show(key string) string
}

// topSet keeps each field of its keys together, so that a search reads little memory.
type topSet[G any] struct {
	mu     sync.Mutex
	faded  time.Duration
	hashes [topWays]uint64
	counts [topWays]topCounts
	names  [topWays]topName[G]
}

type topCounts struct {
	rank            float64 // offered, with what it inherited
	offered, denied float64
	named           bool
}

type topName[G any] struct {
	group G
	key   string
}

// Entry is a key of a group, and its requests per second.
type Entry[G any] struct {
	Group           G
	Key             string
	Offered, Denied float64
}

// Add counts requests for a key. Its name is kept only from its second call or its first denial
// on, so a stream of new keys that pass allocates nothing.
func (t *Top[G]) Add(hash uint64, group G, key string, now time.Duration, offered, denied int64) {
	set := &t.sets[hash%topSets]
	set.mu.Lock()
	if now-set.faded >= fadeEvery {
		set.fade(now)
	}
	way := slices.Index(set.hashes[:], hash)
	if way < 0 {
		way = set.takeOver(hash)
	}
	c := &set.counts[way]
	c.rank += float64(offered)
	c.offered += float64(offered)
	c.denied += float64(denied)
	if !c.named && (c.offered > 1 || denied > 0) {
		c.named, set.names[way] = true, topName[G]{group, group.Show(key)}
	}
	set.mu.Unlock()
}

func (s *topSet[G]) fade(now time.Duration) {
	fade := fading(now - s.faded)
	for i := range s.counts {
		c := &s.counts[i]
		c.rank, c.offered, c.denied = c.rank*fade, c.offered*fade, c.denied*fade
	}
	s.faded = now
}

// takeOver gives a key the way with the least rank, unless that is to be spared, and returns it.
func (s *topSet[G]) takeOver(hash uint64) (way int) {
	for i := range s.counts {
		if s.counts[i].rank < s.counts[way].rank {
			way = i
		}
	}
	if s.counts[way].denied >= leastDenied {
		way = s.spare(way)
	}
	s.hashes[way], s.counts[way] = hash, topCounts{rank: s.counts[way].rank}
	return way
}

// spare returns the way to take in place of a denied key's: the least of those that have not been
// denied, if they are half the set.
func (s *topSet[G]) spare(denied int) (way int) {
	others := 0
	for i, c := range s.counts {
		if c.denied >= leastDenied {
			continue
		}
		if others == 0 || c.rank < s.counts[way].rank {
			way = i
		}
		others++
	}
	if others < topWays/2 {
		return denied
	}
	return way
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
		for way, c := range set.counts {
			if name := &set.names[way]; c.named && (c.offered*fade >= 1 || c.denied*fade >= leastDenied) {
				entries = append(entries, Entry[G]{name.group, name.key, c.offered * fade / seconds, c.denied * fade / seconds})
			}
		}
		set.mu.Unlock()
	}
	return entries
}
