package adapt

import (
	"math"
	"testing"
	"testing/fstest"
	"time"
)

func files(texts map[string]string) fstest.MapFS {
	fs := fstest.MapFS{}
	for path, text := range texts {
		fs[cgroup+path] = &fstest.MapFile{Data: []byte(text)}
	}
	return fs
}

// In each case the process uses 0.2 s of 4 cores in a second, and its container 0.4 s.
func TestCPUGoesByTheQuota(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after map[string]string
		want          float64
	}{
		"no cgroup": {nil, nil, 0.05},
		"v2": {map[string]string{"cpu.stat": "usage_usec 1000000\n"},
			map[string]string{"cpu.stat": "usage_usec 1400000\n", "cpu.max": "50000 100000\n"}, 0.8},
		"v2 without a quota": {map[string]string{"cpu.stat": "usage_usec 0\n"},
			map[string]string{"cpu.stat": "usage_usec 400000\n", "cpu.max": "max 100000\n"}, 0.05},
		"v1": {map[string]string{"cpuacct/cpuacct.usage": "0\n"},
			map[string]string{"cpuacct/cpuacct.usage": "400000000\n", "cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.2},
		"v1 without a quota": {map[string]string{"cpuacct/cpuacct.usage": "0\n"},
			map[string]string{"cpuacct/cpuacct.usage": "400000000\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.05},
	} {
		c, start := &container{files: files(tc.before)}, time.Now()
		c.cpuAt(start, 1, 4)
		c.files = files(tc.after)
		if got := c.cpuAt(start.Add(time.Second), 1.2, 4); !(math.Abs(got-tc.want) < 1e-9) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestMemoryLeavesOutTheCache(t *testing.T) {
	c := &container{files: files(map[string]string{"memory.current": "900\n", "memory.max": "1000\n", "memory.stat": "anon 1\ninactive_file 200\n"})}
	if got := c.memory(); got != 0.7 {
		t.Errorf("got %v, want 0.7", got)
	}
}
