package leasesync

import (
	"sync"
	"sync/atomic"
	"time"
)

// shrinkAfter is how long the fleet must have looked smaller to be believed so.
// After an outage it always does, until every node has been heard from again.
const shrinkAfter = 2 * time.Second

// Fleet is the number of nodes, as heartbeats tell it. It is safe for concurrent use.
type Fleet struct {
	size atomic.Int64

	mu            sync.Mutex
	told          bool
	last, smaller time.Duration // the latest reading, and the first of a run of lower ones
}

// NewFleet returns a fleet that has the assumed size until it is told another.
func NewFleet(assumed int) *Fleet {
	f := new(Fleet)
	f.size.Store(int64(assumed))
	return f
}

// Size is the number of nodes.
func (f *Fleet) Size() int64 { return f.size.Load() }

// Observe takes in one server's count of the nodes. A larger fleet makes shares
// smaller, and is believed at once.
func (f *Fleet) Observe(nodes int64, now time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	unbroken := f.smaller > 0 && now-f.last < shrinkAfter
	switch f.last = now; {
	case !f.told || nodes >= f.Size() || unbroken && now-f.smaller >= shrinkAfter:
		f.size.Store(max(nodes, 1))
		f.told, f.smaller = true, 0
	case !unbroken:
		f.smaller = now
	}
}
