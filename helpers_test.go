package allot_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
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

// take asks for n tokens, and fails the test on an error.
func take(t *testing.T, r *allot.Rule, key string, n int64) allot.Decision {
	t.Helper()
	d, err := r.AllowN(ctx, key, n)
	if err != nil {
		t.Error(err)
	}
	return d
}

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

// left is what Peek says remains.
func left(t *testing.T, r *allot.Rule, key string) int64 {
	t.Helper()
	d, err := r.Peek(ctx, key)
	must(t, err)
	return d.Remaining
}

func heap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T int | int64 | float64 | time.Duration](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// traffic is what some load came to.
type traffic struct {
	mu         sync.Mutex
	admissions []audit.Admission
	offered    int
	sources    [4]int
	slowest    time.Duration
}

// offer calls r with Poisson arrivals, at a rate per second, for a span.
func (tr *traffic) offer(t *testing.T, r *allot.Rule, seed uint64, rate float64, span time.Duration) {
	random := rand.New(rand.NewPCG(seed, 0))
	next := time.Now()
	for end := next.Add(span); ; {
		if next = next.Add(time.Duration(random.ExpFloat64() / rate * 1e9)); next.After(end) {
			time.Sleep(time.Until(end))
			return
		}
		time.Sleep(time.Until(next))
		tr.call(t, r)
	}
}

func (tr *traffic) call(t *testing.T, r *allot.Rule) {
	before := time.Now()
	d := take(t, r, "k", 1)
	after := time.Now()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.offered++
	tr.sources[d.Source]++
	tr.slowest = max(tr.slowest, after.Sub(before))
	if d.Allowed {
		tr.admissions = append(tr.admissions, admission(before, after))
	}
}

// admission records a call in whole microseconds, which is how limits count time.
func admission(before, after time.Time) audit.Admission {
	return audit.Admission{Before: before.UnixMicro() * 1000, After: after.UnixMicro() * 1000, Cost: 1}
}

// offerAll offers the same load to each rule at once.
func (tr *traffic) offerAll(t *testing.T, rules []*allot.Rule, each float64, span time.Duration) {
	var nodes sync.WaitGroup
	for i, r := range rules {
		nodes.Go(func() { tr.offer(t, r, uint64(i), each, span) })
	}
	nodes.Wait()
}
