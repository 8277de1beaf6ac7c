package hotkey

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/allot/allot/local"
)

const (
	// A key is steady if its requests come at most steadyGap apart, and span at least
	// steadySpan. Those of one moment, such as a page and its images, say nothing of the next.
	steadyGap  = 10 * time.Second
	steadySpan = 250 * time.Millisecond

	doorTick = 50 * time.Millisecond
	doorWays = 4
)

// Doorkeeper finds the keys that have few requests, but steadily, and are far from their limits.
// It keeps a word for each, which another key may take over. It is safe for concurrent use: of
// two visits at once, one may go uncounted.
type Doorkeeper struct {
	sets [][doorWays]atomic.Uint64
}

// visits is a key's recent requests. Times are in doorTicks, and wrap around.
type visits struct {
	tag           uint16 // more bits of the key's hash
	count, needed uint8
	first, last   uint16
}

func unpack(word uint64) visits {
	return visits{uint16(word >> 48), uint8(word >> 40), uint8(word >> 32), uint16(word >> 16), uint16(word)}
}

func (v visits) pack() uint64 {
	return uint64(v.tag)<<48 | uint64(v.count)<<40 | uint64(v.needed)<<32 | uint64(v.first)<<16 | uint64(v.last)
}

func ticksAt(now time.Duration) uint16 { return uint16(now / doorTick) }

func since(ticks uint16, now time.Duration) time.Duration {
	return time.Duration(ticksAt(now)-ticks) * doorTick
}

// NewDoorkeeper returns one with room for about size keys.
func NewDoorkeeper(size int) *Doorkeeper {
	return &Doorkeeper{sets: make([][doorWays]atomic.Uint64, 1<<bits.Len(uint(size/doorWays)))}
}

// find returns a key's word and its recent visits. One that has none gets a word that is not in
// use or, failing that, another key's: not always the same, or two keys could keep each other out.
func (d *Doorkeeper) find(hash uint64, now time.Duration) (*atomic.Uint64, visits) {
	set, tag := &d.sets[hash&uint64(len(d.sets)-1)], uint16(hash>>48)
	spare := &set[(tag+ticksAt(now))%doorWays]
	for i := range set {
		switch v := unpack(set[i].Load()); {
		case v.count == 0 || since(v.last, now) > steadyGap:
			spare = &set[i]
		case v.tag == tag:
			return &set[i], v
		}
	}
	return spare, visits{tag: tag, first: ticksAt(now)}
}

// Visit counts a request that Redis has answered. needed is how many make the key steady, or
// zero if it is to be forgotten.
func (d *Doorkeeper) Visit(hash uint64, now time.Duration, needed int) {
	word, v := d.find(hash, now)
	switch {
	case needed > 0:
		v.count, v.needed, v.last = min(v.count, 254)+1, uint8(needed), ticksAt(now)
		word.Store(v.pack())
	case v.count > 0:
		word.Store(0)
	}
}

// Knows reports whether a key has had a visit lately.
func (d *Doorkeeper) Knows(hash uint64, now time.Duration) bool {
	_, v := d.find(hash, now)
	return v.count > 0
}

// Admit reports whether one more request makes a key steady, and returns its earlier ones as if
// they had the same cost. The count then starts again.
func (d *Doorkeeper) Admit(hash uint64, now time.Duration, cost int64) (local.Heat, bool) {
	word, v := d.find(hash, now)
	span, calls := since(v.first, now), int64(v.count)
	if calls == 0 || calls+1 < int64(v.needed) || span < steadySpan {
		return local.Heat{}, false
	}
	word.Store(0)
	return local.Heat{Calls: calls, Tokens: calls * cost, Span: span, Far: true, Steady: true}, true
}
