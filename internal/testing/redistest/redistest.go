// Package redistest gives tests a Redis to talk to: an embedded miniredis,
// which needs nothing installed, or a real server of their own.
package redistest

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
)

// Mini starts a miniredis whose keys expire as the clock moves, and stops it
// when the test ends.
func Mini(tb testing.TB) *miniredis.Miniredis {
	tb.Helper()
	m := miniredis.RunT(tb)
	m.ClockTTL(true)
	return m
}

// Each runs test twice, each time on a new server: as the subtest "miniredis"
// and, if [Start] finds a real server, as the subtest "redis".
func Each(t *testing.T, test func(t *testing.T, addr string)) {
	t.Helper()
	t.Run("miniredis", func(t *testing.T) { test(t, Mini(t).Addr()) })
	t.Run("redis", func(t *testing.T) { test(t, Start(t).Addr) })
}
