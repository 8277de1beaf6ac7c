package testbed

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
)

// Take asks for n tokens, and fails the test on an error.
func Take(t *testing.T, r *allot.Rule, key string, n int64) allot.Decision {
	t.Helper()
	d, err := r.AllowN(context.Background(), key, n)
	if err != nil {
		t.Error(err)
	}
	return d
}

// Left is what Peek says remains.
func Left(t *testing.T, r *allot.Rule, key string) int64 {
	t.Helper()
	d, err := r.Peek(context.Background(), key)
	expect.NoError(t, err)
	return d.Remaining
}

// Heap is the bytes of live heap.
func Heap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// Admission records a call for one token in whole microseconds, which is how limits count time.
func Admission(before, after time.Time) audit.Admission {
	return audit.Admission{Before: before.UnixMicro() * 1000, After: after.UnixMicro() * 1000, Cost: 1}
}

// Traffic makes calls for the key "k", and records what they came to.
type Traffic struct {
	mu         sync.Mutex
	Admissions []audit.Admission
	Offered    int
	Sources    [4]int // by allot.Source
	Slowest    time.Duration
}

// Call makes one call.
func (tr *Traffic) Call(t *testing.T, r *allot.Rule) {
	before := time.Now()
	d := Take(t, r, "k", 1)
	after := time.Now()
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.Offered++
	tr.Sources[d.Source]++
	tr.Slowest = max(tr.Slowest, after.Sub(before))
	if d.Allowed {
		tr.Admissions = append(tr.Admissions, Admission(before, after))
	}
}

// Offer calls r with Poisson arrivals, at a rate per second, for a span.
func (tr *Traffic) Offer(t *testing.T, r *allot.Rule, seed uint64, rate float64, span time.Duration) {
	random := rand.New(rand.NewPCG(seed, 0))
	next := time.Now()
	end := next.Add(span)
	for {
		next = next.Add(time.Duration(random.ExpFloat64() / rate * 1e9))
		if next.After(end) {
			time.Sleep(time.Until(end))
			return
		}
		time.Sleep(time.Until(next))
		tr.Call(t, r)
	}
}

// OfferAll offers the same load to each rule at once.
func (tr *Traffic) OfferAll(t *testing.T, rules []*allot.Rule, each float64, span time.Duration) {
	var nodes sync.WaitGroup
	for i, r := range rules {
		nodes.Go(func() { tr.Offer(t, r, uint64(i), each, span) })
	}
	nodes.Wait()
}
