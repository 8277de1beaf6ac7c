package adapt

import (
	"io/fs"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"
)

// container measures a process against what it may use: GOMAXPROCS and GOMEMLIMIT, the
// quotas of its container under cgroups v2 or v1, and the machine's memory.
type container struct {
	files fs.FS

	at             time.Time
	process, group float64 // CPU seconds at that time
	waits, waited  float64 // for a processor, by then: how many, and the seconds in all
}

const cgroup = "sys/fs/cgroup/"

// number reads the word after label in a file, or without a label the i-th word. It is NaN
// if there is no such number, as for a limit of "max".
func (c *container) number(path, label string, i int) float64 {
	text, _ := fs.ReadFile(c.files, path)
	words := strings.Fields(string(text))
	if label != "" {
		if i = slices.Index(words, label) + 1; i == 0 {
			return math.NaN()
		}
	}
	if i < len(words) {
		if n, err := strconv.ParseFloat(words[i], 64); err == nil && n >= 0 {
			return n
		}
	}
	return math.NaN()
}

// highest returns the highest of the levels that are known, or NaN.
func highest(levels ...float64) float64 {
	most := math.NaN()
	for _, level := range levels {
		if usable(level) && !(level <= most) {
			most = level
		}
	}
	return most
}

// cpu is the fraction that has been used since the last call, plus the seconds of work that
// wait. Those tell a backlog from a busy moment.
func (c *container) cpu() float64 {
	process, _ := processTime()
	sample := []metrics.Sample{{Name: "/sched/latencies:seconds"}}
	metrics.Read(sample)
	return c.cpuAt(time.Now(), process.Seconds(), runtime.GOMAXPROCS(0)) + c.meanWait(sample[0].Value.Float64Histogram())
}

// meanWait is how long goroutines have waited for a processor since the last call.
func (c *container) meanWait(h *metrics.Float64Histogram) float64 {
	var waits, waited float64
	for i, count := range h.Counts {
		waits, waited = waits+float64(count), waited+float64(count)*max(h.Buckets[i], 0)
	}
	mean := (waited - c.waited) / max(waits-c.waits, 1)
	c.waits, c.waited = waits, waited
	return mean
}

func (c *container) cpuAt(now time.Time, process float64, cores int) float64 {
	group := highest(c.number(cgroup+"cpu.stat", "usage_usec", 0)/1e6, c.number(cgroup+"cpuacct/cpuacct.usage", "", 0)/1e9)
	quota := highest(c.number(cgroup+"cpu.max", "", 0)/c.number(cgroup+"cpu.max", "", 1),
		c.number(cgroup+"cpu/cpu.cfs_quota_us", "", 0)/c.number(cgroup+"cpu/cpu.cfs_period_us", "", 0))
	before := *c
	if c.at, c.process, c.group = now, process, group; before.at.IsZero() {
		return math.NaN()
	}
	elapsed := now.Sub(before.at).Seconds()
	return highest((process-before.process)/elapsed/float64(cores), (group-before.group)/elapsed/quota)
}

// memory is the fraction that is in use, leaving out file pages that could be dropped.
func (c *container) memory() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return highest(
		float64(samples[0].Value.Uint64()-samples[1].Value.Uint64())/float64(debug.SetMemoryLimit(-1)),
		(c.number(cgroup+"memory.current", "", 0)-c.number(cgroup+"memory.stat", "inactive_file", 0))/c.number(cgroup+"memory.max", "", 0),
		(c.number(cgroup+"memory/memory.usage_in_bytes", "", 0)-c.number(cgroup+"memory/memory.stat", "total_inactive_file", 0))/
			c.number(cgroup+"memory/memory.limit_in_bytes", "", 0),
		1-c.number("proc/meminfo", "MemAvailable:", 0)/c.number("proc/meminfo", "MemTotal:", 0))
}
