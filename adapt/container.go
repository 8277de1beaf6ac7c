package adapt

import (
	"math"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"
)

// container measures a process against what it may use: GOMAXPROCS and GOMEMLIMIT, the
// quotas of its cgroups under v2 or v1, and the machine's memory.
type container struct {
	root    string // of the file system
	cgroups *cgroups

	// The last reading of the CPU.
	at            time.Time
	process       float64            // the CPU seconds that the process had used by then
	groups        map[string]float64 // the same for each cgroup with a quota, by its directory
	waits, waited float64            // for a processor, by then: how many, and the seconds in all
}

func newContainer(root string) *container { return &container{root: root, cgroups: newCgroups(root)} }

// number reads the word after label in a file, or without a label the i-th word. It is NaN
// if there is no such number, as for a limit of "max".
func number(dir, file, label string, i int) float64 {
	text, _ := os.ReadFile(filepath.Join(dir, file))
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

// cpuQuota is a cgroup's limit on the CPU.
type cpuQuota struct {
	dir   string
	cores float64
	used  float64 // CPU seconds so far; NaN if they are not accounted
}

// cpuQuotas returns the quotas that bind the process.
func (c *container) cpuQuotas() (quotas []cpuQuota) {
	for _, dir := range c.cgroups.dirs(unified) {
		if cores := number(dir, "cpu.max", "", 0) / number(dir, "cpu.max", "", 1); cores > 0 {
			quotas = append(quotas, cpuQuota{dir: dir, cores: cores, used: number(dir, "cpu.stat", "usage_usec", 0) / 1e6})
		}
	}
	accounts := c.cgroups.dirs("cpuacct")
	for group, dir := range c.cgroups.dirs("cpu") {
		if cores := number(dir, "cpu.cfs_quota_us", "", 0) / number(dir, "cpu.cfs_period_us", "", 0); cores > 0 {
			quota := cpuQuota{dir: dir, cores: cores, used: math.NaN()}
			if account, found := accounts[group]; found {
				quota.used = number(account, "cpuacct.usage", "", 0) / 1e9
			}
			quotas = append(quotas, quota)
		}
	}
	return quotas
}

// cpuAt is the highest fraction of any limit that has been used since the last call, given
// the process's CPU seconds and its processors. The first call returns NaN.
func (c *container) cpuAt(now time.Time, process float64, processors int) float64 {
	before := *c
	c.at, c.process, c.groups = now, process, map[string]float64{}
	elapsed := now.Sub(before.at).Seconds()
	own := (process - before.process) / elapsed
	level := own / float64(processors)
	for _, quota := range c.cpuQuotas() {
		c.groups[quota.dir] = quota.used
		level = highest(level, own/quota.cores)
		if earlier, known := before.groups[quota.dir]; known {
			level = highest(level, (quota.used-earlier)/elapsed/quota.cores)
		}
	}
	if before.at.IsZero() {
		return math.NaN()
	}
	return level
}

// memory is the highest fraction of any limit that is in use, leaving out file pages that
// could be dropped.
func (c *container) memory() float64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	level := highest(
		float64(samples[0].Value.Uint64()-samples[1].Value.Uint64())/float64(debug.SetMemoryLimit(-1)),
		1-number(c.root, "proc/meminfo", "MemAvailable:", 0)/number(c.root, "proc/meminfo", "MemTotal:", 0))
	// Usage is read only under a quota, since the kernel sums it over every cgroup below.
	for _, dir := range c.cgroups.dirs(unified) {
		if quota := number(dir, "memory.max", "", 0); quota > 0 {
			used := number(dir, "memory.current", "", 0) - number(dir, "memory.stat", "inactive_file", 0)
			level = highest(level, used/quota)
		}
	}
	const noQuota = 1 << 62 // v1 writes a number near 2^63
	for _, dir := range c.cgroups.dirs("memory") {
		if quota := number(dir, "memory.limit_in_bytes", "", 0); quota < noQuota {
			used := number(dir, "memory.usage_in_bytes", "", 0) - number(dir, "memory.stat", "total_inactive_file", 0)
			level = highest(level, used/quota)
		}
	}
	return level
}
