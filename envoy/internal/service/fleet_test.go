package service_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

const ms = time.Millisecond

func TestACostReportedElsewhereBlocksALeasedKey(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		tokens := rules{limited("a", 100_000)}
		busy, other := newReplica(t, b, service.Options{}, tokens), newReplica(t, b, service.Options{}, tokens)
		for range 500 {
			expect.Equal(t, "allowed", busy.allows("a=1"), true)
			time.Sleep(5 * ms)
		}
		other.play("a=1*99600 -> deny over")
		time.Sleep(10 * ms)
		busy.play("a=1 -> deny over", "a=1*0 -> deny over")

		for range 500 {
			expect.Equal(t, "allowed", busy.allows("a=2"), true)
			time.Sleep(5 * ms)
		}
		busy.play("a=2*99600 -> deny over", "a=2 -> deny over")
	})
}

func TestAFloodOfDeniedHitsIsCountedWithFewCalls(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		flooded, other := newReplica(t, b, service.Options{}, rules{limited("a", 5)}), newReplica(t, b, service.Options{}, nil)
		for range 3000 {
			flooded.send("a=1")
			time.Sleep(ms)
		}
		expect.Between(t, "requests to Redis", flooded.node.Stats().RedisCalls, 5, 40) // a charge and a new denial each quarter of a second, and the first few
		time.Sleep(2 * time.Second)
		other.play("a=1*0@5000 -> ok 2000")
	})
}

func TestDeniedHitsStayInTheirWindow(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		wire := b.Wire()
		r := hurried(t, b, wire, service.Options{}, rules{limited("a", 20, per("second"))})
		time.Sleep(time.Second - time.Duration(time.Now().Nanosecond()))
		wire.Delay(3 * ms)
		passed := map[int64]int{}
		for start := time.Now(); time.Since(start) < 4990*ms; time.Sleep(ms) {
			if r.allows("a=1") {
				passed[time.Now().Unix()]++
			}
		}
		for second, n := range passed {
			expect.Equal(t, fmt.Sprint("passed in second ", second), n, 20)
		}
		expect.Equal(t, "windows", len(passed), 5)
	})
}

func TestARaceOfDeniedRequestsTakesNothing(t *testing.T) {
	testbed.Run(t, testbed.Shared, func(t *testing.T, b *testbed.Bed) {
		var passed atomic.Int64
		var callers sync.WaitGroup
		for range 2 {
			r := newReplica(t, b, service.Options{SpareWhenDenied: true}, rules{limited("all", 30), limited("user", 3)})
			expect.NoError(t, r.node.Ping(t.Context())) // until then it does not know that Redis is no cluster
			for i := range 50 {                         // 10 users ask 10 times each
				callers.Go(func() {
					if r.allows(fmt.Sprint("all= user=", i%10)) {
						passed.Add(1)
					}
				})
			}
		}
		callers.Wait()
		expect.Equal(t, "passed", passed.Load(), 30)
	})
}

func TestAKeyThatIsOverAndDoesNotDenyLetsNoMorePass(t *testing.T) {
	for name, soft := range map[string]rules{"shadow": {limited("s", 0, shadow)}, "quota": {limited("s", 0, quota), limited("t", 1000, quota)}} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
				wire := b.Wire()
				r := hurried(t, b, wire, service.Options{SpareWhenDenied: true}, append(soft, limited("a", 10)))
				time.Sleep(time.Second)
				wire.Delay(4 * ms)
				var passed atomic.Int64
				var callers sync.WaitGroup
				for range 30 {
					callers.Go(func() {
						if r.allows("s=1 t=1 a=1") {
							passed.Add(1)
						}
					})
				}
				callers.Wait()
				expect.Equal(t, "passed", passed.Load(), 10)
			})
		})
	}
}

func TestNegativeHitsOnAnotherReplica(t *testing.T) {
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		ten := rules{limited("a", 10)}
		one, other := newReplica(t, b, service.Options{}, ten), newReplica(t, b, service.Options{}, ten)
		time.Sleep(time.Second) // for them to subscribe
		one.play("a=1*10 -> ok 0", "a=1*5 -> deny over", "a=1*10 -> deny over")
		other.play("a=1*-20 -> ok 5")
		time.Sleep(10 * ms)
		one.play("a=1*5 -> ok 0", "a=1 -> deny over")
		other.play("a=1*0 -> deny over")
	})
}

func TestAnswersComeInTimeWhateverRedisDoes(t *testing.T) {
	for name, fault := range map[string]func(*testbed.Wire){
		"frozen":  (*testbed.Wire).Freeze,
		"gone":    (*testbed.Wire).Refuse,
		"slow":    func(w *testbed.Wire) { w.Delay(12 * ms) },
		"slower":  func(w *testbed.Wire) { w.Delay(40 * ms) },
		"laggard": func(w *testbed.Wire) { w.Delay(400 * ms) },
	} {
		for _, spare := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/spare=", spare), func(t *testing.T) {
				testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
					wire := b.Wire()
					r := hurried(t, b, wire, service.Options{SpareWhenDenied: spare}, rules{limited("a", 1000), limited("b", 2)})
					time.Sleep(2 * time.Second)
					fault(wire)
					var slowest time.Duration
					passed := 0
					for i := range 600 {
						start := time.Now()
						text := []string{"a=hot b=%d", "a=%d*0 b=%[1]d*3", "a=%d*-1 a=hot b=flood", "b=%d b=%[1]d@9 a=%[1]d*2000"}[i%4]
						if r.allows(fmt.Sprintf(text, i)) && i%4 == 0 {
							passed++
						}
						slowest = max(slowest, time.Since(start))
						time.Sleep(5 * ms)
					}
					expect.Between(t, "the slowest answer", slowest, 0, 19*ms)
					expect.Equal(t, "requests under their limits that passed", passed, 150)
				})
			})
		}
	}
}
