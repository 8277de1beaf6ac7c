package local_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allot/allot/local"
)

func hotLease(l *local.Limit) *local.Lease {
	lease := new(local.Lease)
	lease.Init(l, "a", 0, local.Heat{Calls: 1000, Tokens: 1000, Span: ms})
	return lease
}

func renewNow(t *testing.T, lease *local.Lease, r *local.Record, end bool) local.Reply {
	t.Helper()
	if end {
		q, _ := lease.End()
		return r.Apply(date(0), &q)
	}
	q, _ := lease.BeginRenewal(0, nil)
	reply := r.Apply(date(0), &q)
	if _, ok := lease.FinishRenewal(q.Lease.Seq, &reply, 0, 0, nil); !ok {
		t.Fatalf("the lease refused %+v", reply)
	}
	return reply
}

func TestLeaseAnswersWithoutAllocating(t *testing.T) {
	for _, allowed := range []bool{true, false} {
		var r local.Record
		l := bucket(10_000, time.Hour, 10_000)
		if !allowed {
			r.Apply(date(0), take(l, 10_000))
		}
		lease := hotLease(l)
		renewNow(t, lease, &r, false)
		allocs := testing.AllocsPerRun(100, func() {
			if v, signal := lease.Take(0, 1, true); signal&local.Answered == 0 || v.Allowed != allowed {
				t.Fatalf("got %+v with the signal %b", v, signal)
			}
		})
		if allocs > 0 {
			t.Errorf("an answer of %v allocates %v times", allowed, allocs)
		}
	}
}

func TestTakesThatRaceRenewalsAreCountedExactly(t *testing.T) {
	var r local.Record
	var spent atomic.Int64
	var done atomic.Bool
	var takers sync.WaitGroup
	l := limit(local.FixedWindow, 100_000, time.Hour)
	lease := hotLease(l)
	for cost := range int64(3) {
		takers.Go(func() {
			for !done.Load() {
				if v, _ := lease.Take(0, cost+1, true); v.Allowed {
					spent.Add(cost + 1)
				} else {
					runtime.Gosched()
				}
			}
		})
	}
	for i := 0; spent.Load() < l.N/2 && i < 1_000_000; i++ {
		renewNow(t, lease, &r, i%3 == 0)
		runtime.Gosched()
	}
	done.Store(true)
	takers.Wait()
	if used := l.N - renewNow(t, lease, &r, true).Left; used != spent.Load() || used < l.N/2 {
		t.Errorf("the record counts %d tokens, and %d were spent", used, spent.Load())
	}
}
