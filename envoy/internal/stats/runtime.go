package stats

import (
	"runtime"
	"sync/atomic"
)

const runtimePrefix = "ratelimit.go."

// runtimeCounts is the Go runtime's counts, as of the last read.
type runtimeCounts struct{ totalAlloc, mallocs, frees, pauseTotalNs, numGC atomic.Uint64 }

func (c *runtimeCounts) counters() []counter {
	return []counter{
		{name: runtimePrefix + "totalAlloc", count: &c.totalAlloc},
		{name: runtimePrefix + "mallocs", count: &c.mallocs},
		{name: runtimePrefix + "frees", count: &c.frees},
		{name: runtimePrefix + "pauseTotalNs", count: &c.pauseTotalNs},
		{name: runtimePrefix + "numGC", count: &c.numGC},
	}
}

// read updates the counts, and returns the runtime's gauges by their statsd names. Calls must not overlap.
func (c *runtimeCounts) read() map[string]uint64 {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	c.totalAlloc.Store(m.TotalAlloc)
	c.mallocs.Store(m.Mallocs)
	c.frees.Store(m.Frees)
	c.pauseTotalNs.Store(m.PauseTotalNs)
	c.numGC.Store(uint64(m.NumGC))
	return map[string]uint64{
		runtimePrefix + "alloc":        m.Alloc,
		runtimePrefix + "sys":          m.Sys,
		runtimePrefix + "heapAlloc":    m.HeapAlloc,
		runtimePrefix + "heapSys":      m.HeapSys,
		runtimePrefix + "heapIdle":     m.HeapIdle,
		runtimePrefix + "heapInuse":    m.HeapInuse,
		runtimePrefix + "heapReleased": m.HeapReleased,
		runtimePrefix + "heapObjects":  m.HeapObjects,
		runtimePrefix + "nextGC":       m.NextGC,
		runtimePrefix + "lastGC":       m.LastGC,
		runtimePrefix + "gcCPUPercent": uint64(100 * m.GCCPUFraction),
		runtimePrefix + "numGoroutine": uint64(runtime.NumGoroutine()),
	}
}
