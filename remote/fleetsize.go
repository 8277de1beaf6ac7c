package remote

import (
	"sync"
	"sync/atomic"
	"time"
)

// shrinkAfter is how long the fleet must have looked smaller to be believed so.
// After an outage it always does, until every node has been heard from again.
const shrinkAfter = 2 * time.Second

// fleetSize is the number of nodes, as heartbeats tell it. It is safe for concurrent use.
type fleetSize struct {
	size atomic.Int64 // an assumed one, until a heartbeat is answered

	mu            sync.Mutex
	told          bool
	last, smaller time.Duration // the latest reading, and the first of a run of lower ones
}

// observe takes in one server's count of the nodes. A larger fleet makes shares
// smaller, and is believed at once.
func (f *fleetSize) observe(nodes int64, now time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	unbroken := f.smaller > 0 && now-f.last < shrinkAfter
	f.last = now
	switch {
	case !f.told || nodes >= f.size.Load() || unbroken && now-f.smaller >= shrinkAfter:
		f.size.Store(max(nodes, 1))
		f.told, f.smaller = true, 0
	case !unbroken:
		f.smaller = now
	}
}
