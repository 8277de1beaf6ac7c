package adapt

import (
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// files is the texts of some files below /sys/fs/cgroup.
type files map[string]string

// Lines of /proc/self/mountinfo.
const (
	v2Mount  = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
	v1Mounts = "31 20 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n" +
		"32 20 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n" +
		"33 20 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
	v1ApartMounts = "31 20 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n" +
		"32 20 0:28 / /sys/fs/cgroup/cpuacct rw - cgroup cgroup rw,cpuacct\n"
	v1ContainerMount = `31 20 0:27 /machine/a\134x2db /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct` + "\n"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// fakeContainer is a process on a file system of the test's own.
func fakeContainer(t *testing.T, mountinfo, cgroup string) *container {
	root := t.TempDir()
	writeFile(t, filepath.Join(root, "proc/7/mountinfo"), mountinfo)
	writeFile(t, filepath.Join(root, "proc/7/cgroup"), cgroup)
	if err := os.Symlink("7", filepath.Join(root, "proc/self")); err != nil {
		t.Skip(err)
	}
	return newContainer(root)
}

func (f files) write(t *testing.T, c *container) {
	for path, text := range f {
		writeFile(t, filepath.Join(c.root, "sys/fs/cgroup", path), text+"\n")
	}
}

// In each case the process uses 0.2 s of 4 processors in a second.
func TestCPUGoesByTheTightestQuota(t *testing.T) {
	for name, tc := range map[string]struct {
		mounts, cgroup string
		before, after  files
		want           float64
	}{
		"no cgroup": {want: 0.05},
		"v2 container": {v2Mount, "0::/",
			files{"cpu.stat": "usage_usec 1000000", "cpu.max": "50000 100000"},
			files{"cpu.stat": "usage_usec 1400000"}, 0.8},
		"v2 without a quota": {v2Mount, "0::/",
			files{"cpu.stat": "usage_usec 0", "cpu.max": "max 100000"},
			files{"cpu.stat": "usage_usec 400000"}, 0.05},
		"v2 unit": {v2Mount, "0::/system.slice/a.service",
			files{"system.slice/a.service/cpu.stat": "usage_usec 0", "system.slice/a.service/cpu.max": "25000 100000", "cpu.stat": "usage_usec 0"},
			files{"system.slice/a.service/cpu.stat": "usage_usec 250000", "cpu.stat": "usage_usec 3000000"}, 1},
		"v2 slice that a neighbour fills": {v2Mount, "0::/s/a",
			files{"s/a/cpu.stat": "usage_usec 0", "s/a/cpu.max": "100000 100000", "s/cpu.stat": "usage_usec 0", "s/cpu.max": "200000 100000"},
			files{"s/a/cpu.stat": "usage_usec 200000", "s/cpu.stat": "usage_usec 1800000"}, 0.9},
		"v1 unit": {v1Mounts, "2:cpu,cpuacct:/a\n0::/a",
			files{"cpu,cpuacct/a/cpuacct.usage": "0", "cpu,cpuacct/a/cpu.cfs_quota_us": "200000", "cpu,cpuacct/a/cpu.cfs_period_us": "100000"},
			files{"cpu,cpuacct/a/cpuacct.usage": "400000000"}, 0.2},
		"v1 without a quota": {v1Mounts, "2:cpu,cpuacct:/a",
			files{"cpu,cpuacct/a/cpuacct.usage": "0", "cpu,cpuacct/a/cpu.cfs_quota_us": "-1", "cpu,cpuacct/a/cpu.cfs_period_us": "100000"},
			files{"cpu,cpuacct/a/cpuacct.usage": "400000000"}, 0.05},
		"v1 quota without accounts": {v1ApartMounts, "2:cpu:/a\n1:cpuacct:/",
			files{"cpuacct/cpuacct.usage": "0", "cpu/a/cpu.cfs_quota_us": "50000", "cpu/a/cpu.cfs_period_us": "100000"},
			files{"cpuacct/cpuacct.usage": "3000000000"}, 0.4},
		"v1 container": {v1ContainerMount, `2:cpu,cpuacct:/machine/a\x2db`,
			files{"cpu/cpuacct.usage": "0", "cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"},
			files{"cpu/cpuacct.usage": "600000000"}, 0.6},
	} {
		t.Run(name, func(t *testing.T) {
			c, start := fakeContainer(t, tc.mounts, tc.cgroup), time.Now()
			tc.before.write(t, c)
			c.cpuAt(start, 1, 4)
			tc.after.write(t, c)
			if got := c.cpuAt(start.Add(time.Second), 1.2, 4); !(math.Abs(got-tc.want) < 1e-9) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

func TestMemoryGoesByTheTightestQuotaAndLeavesOutTheCache(t *testing.T) {
	for name, tc := range map[string]struct {
		mounts, cgroup string
		files          files
	}{
		"v2 container": {v2Mount, "0::/", files{"memory.current": "900", "memory.max": "1000", "memory.stat": "anon 1\ninactive_file 200"}},
		"v2 slice": {v2Mount, "0::/s/a", files{
			"s/a/memory.current": "100", "s/a/memory.max": "max", "s/a/memory.stat": "inactive_file 0",
			"s/memory.current": "900", "s/memory.max": "1000", "s/memory.stat": "inactive_file 200",
		}},
		"v1 unit": {v1Mounts, "3:memory:/a", files{
			"memory/a/memory.usage_in_bytes": "900", "memory/a/memory.limit_in_bytes": "1000", "memory/a/memory.stat": "total_inactive_file 200",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := fakeContainer(t, tc.mounts, tc.cgroup)
			tc.files.write(t, c)
			if got := c.memory(); got != 0.7 {
				t.Errorf("got %v, want 0.7", got)
			}
		})
	}
}
