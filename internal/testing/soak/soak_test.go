package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

var soakSpan = flag.Duration("soak", 0, "run TestSoak for this long; at least 2m")

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

var (
	ctx    = context.Background()
	future = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

const (
	ms = time.Millisecond

	soakNodes = 4
	soakRate  = 200 // of each audited limit, per second; also its burst

	// soakRecovery is how long after a fault every node must be back.
	soakRecovery = 5 * time.Second
)

// soakKey is a busy key, and its admissions since they were last judged.
type soakKey struct {
	name  string
	judge audit.Limit
	rules []*allot.Rule

	mu              sync.Mutex
	granted, shared []audit.Admission // by Redis or a lease, and by the fallback
}

// soak is a fleet on a real Redis under light, steady load.
type soak struct {
	t     *testing.T
	bed   *testbed.Bed
	nodes []*testbed.Node
	keys  []*soakKey

	calls, fallbacks, sold atomic.Int64
	over, overAfterLoss    int64 // the worst excess of what Redis granted
	overByShares           int64
}

func TestSoak(t *testing.T) {
	if *soakSpan == 0 {
		t.Skip("needs -soak 10m, and a -timeout above that")
	}
	if *soakSpan < 2*time.Minute {
		t.Fatal("-soak must be at least 2m, to show a trend")
	}
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		s := &soak{t: t, bed: b, nodes: b.Fleet(soakNodes, allot.WithTimeout(100*ms), allot.WithMaxKeys(500))}
		stock := int64(*soakSpan/time.Second) * 20 // it sells out after two thirds of the run
		stop := s.load(stock)
		var heaps, goroutines []int64
		faults := map[string]int{}
		for end := time.Now().Add(*soakSpan); time.Now().Before(end); {
			faults[s.episode()]++
			heaps, goroutines = append(heaps, testbed.Heap()), append(goroutines, soakGoroutines())
		}
		stop()

		t.Logf("%d calls, %d by fallback; faults: %v", s.calls.Load(), s.fallbacks.Load(), faults)
		t.Logf("worst excess: %d granted, %d granted after a loss of data, %d by shares", s.over, s.overAfterLoss, s.overByShares)
		t.Logf("quota: %d sold of %d", s.sold.Load(), stock)
		expect.Between(t, "sold", s.sold.Load(), stock*95/100, stock)
		soakFlat(t, "bytes of heap", heaps, 1<<20)
		soakFlat(t, "goroutines", goroutines, 4)
	})
}

// load starts the callers, and returns what stops them.
func (s *soak) load(stock int64) (stop func()) {
	add := func(name string, limit allot.Limit, judge audit.Limit) {
		s.keys = append(s.keys, &soakKey{name: name, judge: judge, rules: testbed.Rules(s.nodes, name, limit)})
	}
	add("bucket", allot.TokenBucket(soakRate, time.Second), audit.Bucket(soakRate, time.Second, soakRate))
	add("window", allot.FixedWindow(soakRate, time.Second), audit.FixedWindow(soakRate, time.Second))
	add("sliding", allot.SlidingWindow(soakRate, time.Second), audit.SlidingWindow(soakRate, time.Second))

	done := make(chan struct{})
	var callers sync.WaitGroup
	every := func(gap time.Duration, call func() allot.Decision) {
		callers.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(rand.N(2 * gap)):
				}
				if s.calls.Add(1); call().Source == allot.FromFallback {
					s.fallbacks.Add(1)
				}
			}
		})
	}
	anyKey := func() string { return strconv.Itoa(rand.IntN(1e6)) }
	for i, n := range s.nodes {
		for _, k := range s.keys {
			every(10*ms, func() allot.Decision { return k.call(s.t, i) })
		}
		quota := n.MustRule("quota", allot.Quota(stock, future))
		every(100*ms, func() allot.Decision {
			d := testbed.Take(s.t, quota, "k", 1)
			if d.Allowed {
				s.sold.Add(1)
			}
			return d
		})
		cold := n.MustRule("cold", allot.TokenBucket(10, time.Minute))
		ahead := n.MustRule("ahead", allot.FixedWindow(10, time.Minute), allot.Overdraft(2))
		slots := n.MustRule("slots", allot.Concurrency(8))
		every(50*ms, func() allot.Decision { return testbed.Take(s.t, ahead, anyKey(), 1) })
		every(50*ms, func() allot.Decision {
			d, err := n.AllowAll(ctx, allot.Check{Rule: cold, Key: anyKey()}, allot.Check{Rule: cold, Key: "all"})
			expect.Equal(s.t, "error of AllowAll", err, nil)
			return d
		})
		every(100*ms, func() allot.Decision {
			release, d, err := slots.Acquire(ctx, anyKey())
			if expect.Equal(s.t, "error of Acquire", err, nil); d.Allowed {
				release()
			}
			return d
		})
	}
	return func() {
		close(done)
		callers.Wait()
	}
}

func (k *soakKey) call(t *testing.T, node int) allot.Decision {
	before := time.Now()
	d := testbed.Take(t, k.rules[node], "k", 1)
	a := testbed.Admission(before, time.Now())
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !d.Allowed:
	case d.Source == allot.FromFallback:
		if k.name == "window" { // a node's date lags Redis's by the time that a heartbeat's reply took
			a.Before -= int64(100 * ms)
		}
		k.shared = append(k.shared, a)
	default:
		k.granted = append(k.granted, a)
	}
	return d
}

// episode is a calm spell, one fault and the recovery from it. It returns the fault's name.
func (s *soak) episode() string {
	time.Sleep(time.Second + rand.N(2*time.Second))
	some := s.nodes[rand.IntN(soakNodes):]
	span := 200*ms + rand.N(3*time.Second)
	fault := []string{"freeze Redis", "freeze wires", "refuse", "delay", "restart"}[rand.IntN(5)]
	switch fault {
	case "freeze Redis":
		s.bed.Server.Freeze()
		time.Sleep(span)
		s.bed.Server.Thaw()
	case "restart":
		s.bed.Server.Kill()
		time.Sleep(span)
		s.bed.Server.Restart()
	default:
		for _, n := range some {
			switch fault {
			case "freeze wires":
				n.Freeze()
			case "refuse":
				n.Refuse()
			default:
				n.Delay(rand.N(200 * ms))
			}
		}
		time.Sleep(span)
		for _, n := range some {
			n.Delay(0)
			n.Heal()
		}
	}
	time.Sleep(soakRecovery)
	for _, r := range s.keys[0].rules {
		if d := testbed.Take(s.t, r, strconv.Itoa(rand.Int()), 1); d.Source != allot.FromRedis {
			s.t.Errorf("%v after %q, a node still answers from %v", soakRecovery, fault, d.Source)
		}
	}
	s.judge(fault)
	return fault
}

// judge audits the admissions of one episode, and forgets them.
func (s *soak) judge(fault string) {
	for _, k := range s.keys {
		k.mu.Lock()
		granted, shared := k.granted, k.shared
		k.granted, k.shared = nil, nil
		k.mu.Unlock()

		what := k.name + ", " + fault + ": "
		over, byShares := k.judge.Excess(granted), k.judge.Excess(shared)
		if fault == "restart" {
			expect.Between(s.t, what+"excess after a loss of data", over, 0, soakRate)
			s.overAfterLoss = max(s.overAfterLoss, over)
		} else {
			expect.Equal(s.t, what+"excess", over, 0)
			s.over = max(s.over, over)
		}
		expect.Between(s.t, what+"excess of the shares", byShares, 0, soakNodes)
		expect.Between(s.t, what+"granted", len(granted), soakRate, 1e6)
		s.overByShares = max(s.overByShares, byShares)
	}
}

// soakGoroutines leaves out the test bed's one for each pooled connection.
func soakGoroutines() int64 {
	stacks := make([]byte, 1<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	return int64(strings.Count(string(stacks), "\n\ngoroutine ") + 1 - strings.Count(string(stacks), "(*Wire).carry("))
}

// soakFlat compares the median of the last quarter of samples with that of the
// second. The first is left for tables and pools to fill.
func soakFlat(t *testing.T, what string, samples []int64, slack int64) {
	var medians [4]int64
	for i := range medians {
		quarter := slices.Sorted(slices.Values(samples[i*len(samples)/4 : (i+1)*len(samples)/4]))
		medians[i] = quarter[len(quarter)/2]
	}
	t.Logf("%s, median of each quarter: %v", what, medians)
	expect.Between(t, what+" at the end", medians[3], 0, medians[1]+slack)
}
