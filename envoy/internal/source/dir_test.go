package source

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/internal/testing/expect"
)

var quiet = slog.New(slog.DiscardHandler)

// outcome is the summary of a configuration, or "error: " and the error.
func outcome(c *config.Config, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return summary(c)
}

// daily is a file whose summary is "domain.k=count/DAY".
func daily(domain string, count int) string {
	return fmt.Sprintf("domain: %s\ndescriptors:\n- key: k\n  rate_limit:\n    unit: day\n    requests_per_unit: %d\n", domain, count)
}

// tree is a temporary directory, and a Dir that watches a part of it.
type tree struct {
	*testing.T
	root  string
	loads chan string
}

func withTree(t *testing.T, test func(tree)) {
	synctest.Test(t, func(t *testing.T) { test(tree{t, t.TempDir(), make(chan string, 100)}) })
}

func (t tree) path(name string) string {
	path := filepath.Join(t.root, name)
	expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	return path
}

func (t tree) write(name, text string) {
	expect.NoError(t, os.WriteFile(t.path(name), []byte(text), 0o600))
}
func (t tree) remove(name string) { expect.NoError(t, os.RemoveAll(t.path(name))) }

// link makes or swaps a symbolic link in one step.
func (t tree) link(name, to string) {
	expect.NoError(t, os.Symlink(to, t.path("new-link")))
	expect.NoError(t, os.Rename(t.path("new-link"), t.path(name)))
}

// watch follows current/limits/config.
func (t tree) watch(d Dir) {
	d.Root, d.Subdirectory, d.AppDirectory, d.Log = t.path("current"), "limits", "config", quiet
	t.run(d)
}

func (t tree) run(d Dir) {
	go func() {
		err := d.Run(t.Context(), func(c *config.Config, err error) { t.loads <- outcome(c, err) })
		expect.ErrorIs(t, err, nil)
	}()
	synctest.Wait()
}

// loadsIn lets time pass, and returns the outcomes since the last call, each in brackets.
func (t tree) loadsIn(d time.Duration) (all string) {
	time.Sleep(d)
	synctest.Wait()
	for len(t.loads) > 0 {
		all += "[" + strings.ReplaceAll(<-t.loads, t.root, "") + "]"
	}
	return all
}

func (t tree) expectLoads(within time.Duration, want string) {
	t.Helper()
	expect.Equal(t, "loads", t.loadsIn(within), want)
}

func TestWhichFilesAreRead(t *testing.T) {
	for want, d := range map[string]Dir{
		"[dotdir.k=1/DAY; dot.k=1/DAY; a.k=1/DAY; linked.k=1/DAY; deep.k=1/DAY]": {},
		"[a.k=1/DAY; linked.k=1/DAY; deep.k=1/DAY]":                              {IgnoreDotFiles: true},
		"[a.k=1/DAY; linked.k=1/DAY; deep.k=1/DAY; beside.k=1/DAY]":              {IgnoreDotFiles: true, WatchRoot: true},
	} {
		withTree(t, func(t tree) {
			for name, domain := range map[string]string{
				"config/a.yaml": "a", "config/x/y/no-extension": "deep", "config/.dot": "dot", "config/.d/f": "dotdir",
				"config.yaml": "beside", "configs/f": "other", "elsewhere/f": "linked",
			} {
				t.write("current/limits/"+name, daily(domain, 1))
			}
			t.link("current/limits/config/file-link", "../elsewhere/f")
			t.link("current/limits/config/directory-link", ".")
			t.link("current/limits/config/broken-link", "nowhere")
			t.watch(d)
			t.expectLoads(0, want)
			t.expectLoads(time.Minute, "")
		})
	}
}

func TestRootSymlinkSwap(t *testing.T) {
	withTree(t, func(t tree) {
		t.watch(Dir{WatchRoot: true})
		t.expectLoads(time.Minute, "[]")
		for version := 1; version <= 2; version++ {
			t.write(fmt.Sprint("v", version, "/limits/config/a.yaml"), daily("a", version))
			t.link("current", fmt.Sprint("v", version))
			t.expectLoads(time.Second, fmt.Sprintf("[a.k=%d/DAY]", version))
		}
	})
}

func TestConfigMapSwap(t *testing.T) {
	const mount = "current/limits/config/"
	for _, ignoreDotFiles := range []bool{true, false} {
		withTree(t, func(t tree) {
			t.write(mount+"..2026_01/a.yaml", daily("a", 1))
			t.write(mount+"..2026_01/gone.yaml", daily("gone", 1))
			t.link(mount+"..data", "..2026_01")
			t.link(mount+"a.yaml", "..data/a.yaml")
			t.link(mount+"gone.yaml", "..data/gone.yaml")
			t.watch(Dir{IgnoreDotFiles: ignoreDotFiles})
			t.expectLoads(0, "[a.k=1/DAY; gone.k=1/DAY]")

			// The kubelet's steps, with scans between them.
			t.write(mount+"..2026_02/a.yaml", daily("a", 2))
			t.write(mount+"..2026_02/sub/b.yaml", daily("b", 2))
			t.expectLoads(time.Minute, "")
			t.link(mount+"..data", "..2026_02")
			t.expectLoads(pollEvery, "")
			t.link(mount+"sub", "..data/sub")
			t.remove(mount + "gone.yaml")
			t.remove(mount + "..2026_01")
			t.expectLoads(time.Second, "[a.k=2/DAY; b.k=2/DAY]")
		})
	}
}

func TestEditsInPlace(t *testing.T) {
	const a, b = "current/limits/config/a.yaml", "current/limits/config/sub/b.yaml"
	withTree(t, func(t tree) {
		t.write(a, daily("a", 1))
		t.watch(Dir{})
		t.expectLoads(0, "[a.k=1/DAY]")

		was, err := os.Stat(t.path(a))
		expect.NoError(t, err)
		t.write(a, daily("a", 2))
		expect.NoError(t, os.Chtimes(t.path(a), was.ModTime(), was.ModTime()))
		t.expectLoads(time.Second, "[a.k=2/DAY]")

		t.write(b, "domain: b\ntypo: 1")
		expectContains(t.T, t.loadsIn(time.Second), "[error: /"+b+": line 2: unknown field")
		t.expectLoads(time.Minute, "")
		t.write(b, daily("b", 3))
		t.expectLoads(time.Second, "[a.k=2/DAY; b.k=3/DAY]")

		t.remove(a)
		t.remove(b)
		t.expectLoads(time.Second, "[]")
	})
}

func TestHalfWrittenFile(t *testing.T) {
	const a = "current/limits/config/a.yaml"
	withTree(t, func(t tree) {
		whole := daily("a", 100)
		t.write(a, whole)
		t.watch(Dir{})
		t.expectLoads(0, "[a.k=100/DAY]")

		half := strings.TrimSuffix(whole, "0\n")
		for _, text := range []string{"", half, whole} {
			t.write(a, text)
			t.expectLoads(truncatedWait-time.Second, "")
		}
		t.write(a, half) // on purpose, this time
		t.expectLoads(truncatedWait+time.Second, "[a.k=10/DAY]")
	})
}

func TestMissingDirectory(t *testing.T) {
	const missing = "[error: open /current/limits/config/: no such file or directory]"
	for watchRoot, atStart := range map[bool]string{false: missing, true: "[]"} {
		withTree(t, func(t tree) {
			t.watch(Dir{WatchRoot: watchRoot})
			t.expectLoads(time.Minute, atStart)
			t.write("current/limits/config/a.yaml", daily("a", 1))
			t.expectLoads(time.Second, "[a.k=1/DAY]")
			t.remove("current/limits/config")
			t.expectLoads(time.Minute, missing)
		})
	}
}

func TestEmptySubdirectory(t *testing.T) {
	for watchRoot, want := range map[bool]string{false: "[a.k=1/DAY]", true: "[]"} {
		withTree(t, func(t tree) {
			t.write("config/a.yaml", daily("a", 1))
			t.run(Dir{Root: t.root, AppDirectory: "config", WatchRoot: watchRoot, Log: quiet})
			t.expectLoads(time.Minute, want)
		})
	}
}

func TestOneDomainInTwoFiles(t *testing.T) {
	for merge, want := range map[bool]string{false: "MERGE_DOMAIN_CONFIG", true: "[a.k=1/DAY; a.other=5/HOUR]"} {
		withTree(t, func(t tree) {
			t.write("current/limits/config/1.yaml", daily("a", 1))
			t.write("current/limits/config/2.yaml", "{domain: a, descriptors: [{key: other, "+hourly+"}]}")
			t.watch(Dir{Merge: merge})
			expectContains(t.T, t.loadsIn(0), want)
		})
	}
}

func TestOversizedDirectories(t *testing.T) {
	for want, c := range map[string]struct{ files, bytes int }{
		"larger than 4 MiB":           {1, 1 << 30},
		"larger than 16 MiB together": {5, maxFileBytes},
		"more than 10000 files":       {maxEntries + 1, 0},
	} {
		withTree(t, func(t tree) {
			first := t.path("current/limits/config/first")
			t.write("current/limits/config/first", "")
			expect.NoError(t, os.Truncate(first, int64(c.bytes)))
			for i := range c.files - 1 {
				expect.NoError(t, os.Link(first, fmt.Sprint(first, i)))
			}
			t.watch(Dir{})
			expectContains(t.T, t.loadsIn(0), want)
		})
	}
}
