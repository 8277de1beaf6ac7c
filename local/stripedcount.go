package local

import "sync/atomic"

// StripedCount is a count that many cores can add to without writing one cache line. The zero
// value is ready for use.
type StripedCount struct {
	stripes [maxStripes]struct {
		n atomic.Int64
		_ [120]byte // two cache lines, since they are fetched in pairs
	}
}

// Add adds n.
func (c *StripedCount) Add(n int64) {
	id := procPin()
	procUnpin()
	c.stripes[uint(id)%maxStripes].n.Add(n)
}

// Load returns the count.
func (c *StripedCount) Load() (total int64) {
	for i := range c.stripes {
		total += c.stripes[i].n.Load()
	}
	return total
}
