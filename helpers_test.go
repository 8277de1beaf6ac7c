package allot_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

const ms = time.Millisecond

var (
	ctx    = context.Background()
	future = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

// long is a window that no test on real time is likely to see the end of.
const long = 100_000 * time.Hour

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// tokenKinds returns a limit of each kind that holds n tokens for a long time.
func tokenKinds(n int64) map[string]allot.Limit {
	return map[string]allot.Limit{
		"bucket": allot.TokenBucket(n, long), "window": allot.FixedWindow(n, long), "sliding": allot.SlidingWindow(n, long),
		"calendar": allot.Calendar(n, allot.Month, time.FixedZone("", 4321)), "quota": allot.Quota(n, future),
	}
}

// eachKind runs a test for each of tokenKinds, in each of the places.
func eachKind(t *testing.T, places testbed.Place, n int64, test func(*testing.T, *testbed.Bed, allot.Limit)) {
	for name, limit := range tokenKinds(n) {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, places, func(t *testing.T, b *testbed.Bed) { test(t, b, limit) })
		})
	}
}

// The two calls that nearly every test makes.
var take, left = testbed.Take, testbed.Left

// passes makes calls through rules in turn, and counts those that are allowed.
func passes(t *testing.T, calls int, key string, rules ...*allot.Rule) (allowed int) {
	t.Helper()
	for i := range calls {
		if take(t, rules[i%len(rules)], key, 1).Allowed {
			allowed++
		}
	}
	return allowed
}

// heat calls until the key "k" is answered from a lease.
func heat(t *testing.T, r *allot.Rule) (spent int64) {
	t.Helper()
	for range 1000 {
		d := take(t, r, "k", 1)
		if !d.Allowed {
			break
		}
		if spent++; d.Source == allot.FromMemory {
			return spent
		}
		time.Sleep(ms / 10)
	}
	t.Fatal("the key was never leased")
	return 0
}
