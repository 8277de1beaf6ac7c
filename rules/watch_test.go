package rules_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

func named(name string) string { return "rules:\n  - name: " + name + "\n    limit: 100/15m\n" }

func write(t *testing.T, path, text string) {
	t.Helper()
	expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

// settled is longer than a change takes to be loaded.
const settled = 1100 * time.Millisecond

func TestWatch(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		var log testbed.Journal
		path := filepath.Join(t.TempDir(), "rules.yaml")
		write(t, path, named("first")+"    by: user\n")
		s, err := rules.Watch(b.Node().Limiter, path, rules.WithLogger(log.Logger()))
		expect.NoError(t, err)
		defer s.Close()
		expect.Equal(t, "lines at the start", strings.Count(log.Drain(), "\n"), 1)

		for _, bad := range []struct{ text, cause string }{
			{named("second") + "    brust: 5\n", `rules.yaml:4: rule \"second\": unknown field \"brust\"`},
			{"", "empty"}, {named("first") + "    by: us", "half written"}, {"gone", "rules.yaml"},
		} {
			if write(t, path, bad.text); bad.text == "gone" {
				expect.NoError(t, os.Remove(path))
			}
			time.Sleep(5 * settled)
			expect.Equal(t, "rules after "+bad.text, meets(s, "user=ann"), "first:ann")
			if text := log.Drain(); strings.Count(text, "\n") != 1 || !strings.Contains(text, bad.cause) {
				t.Errorf("got the log %q, want one line with %q", text, bad.cause)
			}
		}

		for i := range 5 { // a slow writer, whose every part is valid
			write(t, path, named(fmt.Sprint("part", i)))
			time.Sleep(400 * time.Millisecond)
			expect.Equal(t, "rules while it changes", meets(s, ""), "first:")
		}
		for i := range 100 {
			write(t, path, named(fmt.Sprint(i)))
			time.Sleep(settled)
			expect.Equal(t, "rules", meets(s, ""), fmt.Sprint(i, ":"))
		}
	})
}

// Kubernetes mounts a file as a link through ..data, and renames a new link onto that.
func TestWatchAConfigMap(t *testing.T) {
	testbed.Run(t, testbed.Local, func(t *testing.T, b *testbed.Bed) {
		dir := t.TempDir()
		publish := func(version string) {
			write(t, filepath.Join(dir, version, "rules.yaml"), named(version))
			expect.NoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			expect.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		publish("v1")
		expect.NoError(t, os.Symlink("..data/rules.yaml", filepath.Join(dir, "rules.yaml")))
		s, err := rules.Watch(b.Node().Limiter, filepath.Join(dir, "rules.yaml"), rules.WithLogger(slog.New(slog.DiscardHandler)))
		expect.NoError(t, err)
		defer s.Close()
		publish("v2")
		time.Sleep(settled)
		expect.Equal(t, "rules", meets(s, ""), "v2:")
	})
}

func TestFollow(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		rdb, path := b.Client(), filepath.Join(t.TempDir(), "rules.yaml")
		follower := func() *rules.Set {
			s := load(t, b.Node().Limiter, named("own"))
			s.Follow(rdb)
			return s
		}
		early := follower()
		expect.Equal(t, "rules before a push", meets(early, ""), "own:")
		write(t, path, named("pushed"))
		expect.NoError(t, rules.Push(ctx, rdb, "allot", path))
		expect.Equal(t, "rules of a new node", meets(follower(), ""), "pushed:")
		time.Sleep(settled)
		expect.Equal(t, "rules of a running one", meets(early, ""), "pushed:")

		expect.NoError(t, rdb.HSet(ctx, "allot:1:_:rules", "text", "rules: [", "sum", "other").Err())
		time.Sleep(settled)
		expect.NoError(t, rdb.FlushAll(ctx).Err())
		time.Sleep(settled)
		expect.Equal(t, "rules after bad ones, and none", meets(early, ""), "pushed:")
	})
}
