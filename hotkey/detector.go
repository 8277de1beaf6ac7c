// Package hotkey finds the keys that are asked for often, and holds them where
// a request can reach them without a lock. It is a part of the library, not
// its API, and may change in any release.
package hotkey

import (
	"sync"
	"time"

	"github.com/allot/allot/local"
)

const (
	// Threshold is the number of requests within Window that make a key hot.
	Threshold = 20
	// Window is the time over which requests are counted.
	Window = time.Second

	detectorSets = 2048
	detectorWays = 4
)

// Detector counts requests in fixed memory, however many keys there are. Keys
// compete for counters, and one that is seen once gives way to one seen often.
// It is safe for concurrent use.
type Detector struct {
	sets [detectorSets]struct {
		mu   sync.Mutex
		ways [detectorWays]counter
	}
}

type counter struct {
	hash          uint64
	since         time.Duration
	calls, tokens int64
}

// Observe counts a request, and reports whether it makes its key hot. The count
// then starts again.
func (d *Detector) Observe(hash uint64, now time.Duration, cost int64) (local.Heat, bool) {
	set := &d.sets[hash>>32%detectorSets]
	set.mu.Lock()
	defer set.mu.Unlock()
	least := &set.ways[0]
	for i := range set.ways {
		c := &set.ways[i]
		if now-c.since >= Window {
			*c = counter{}
		}
		if c.hash == hash && c.calls > 0 {
			c.calls++
			c.tokens += cost
			if c.calls < Threshold {
				return local.Heat{}, false
			}
			heat := local.Heat{Calls: c.calls, Tokens: c.tokens, Span: now - c.since}
			*c = counter{}
			return heat, true
		}
		if c.calls < least.calls {
			least = c
		}
	}
	*least = counter{hash, now, 1, cost}
	return local.Heat{}, false
}
