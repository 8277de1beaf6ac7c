package local

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Callers spend from stripes while renewals gather and scatter them.
func TestStripesLoseAndMakeNoTokens(t *testing.T) {
	const stock = 3_000_000
	l := &Limit{Kind: FixedWindow, N: stock, Burst: stock, Per: Day}
	var lease Lease
	var record Record
	lease.Init(l, "id", 1, Heat{Calls: 1000, Tokens: 1000, Span: time.Millisecond})
	lease.balance.collisions.Store(strayCollisions + 1)
	var now, allowed, denied atomic.Int64
	var counted [3]int64
	scattered := false
	renew := func(end bool) Reply {
		at := time.Duration(now.Add(int64(time.Microsecond)))
		a := lease.Count()
		counted = [3]int64{counted[0] + a.Allowed, counted[1] + a.Tokens, counted[2] + a.Denied}
		if end {
			q, _ := lease.End()
			return record.Apply(Ceil(at), &q)
		}
		q, _ := lease.BeginRenewal(at, nil)
		reply := record.Apply(Ceil(at), &q)
		lease.FinishRenewal(q.Lease.Seq, &reply, at, Ceil(at), nil)
		scattered = scattered || lease.Spendable(at) > int64(lease.balance.served.Load()&tokenMask)
		return reply
	}

	var callers sync.WaitGroup
	var stop atomic.Bool
	renew(false)
	for range 4 {
		callers.Go(func() {
			for !stop.Load() {
				if v, signal := lease.Take(time.Duration(now.Load()), 1, true); v.Allowed {
					allowed.Add(1)
				} else if signal&Answered != 0 {
					denied.Add(1)
				}
			}
		})
	}
	for renewals := 0; allowed.Load() < stock/3 && renewals < 900_000; renewals++ {
		renew(false)
	}
	stop.Store(true)
	callers.Wait()
	if used := stock - renew(true).Left; !scattered || used != allowed.Load() || counted != [3]int64{used, used, denied.Load()} {
		t.Errorf("scattered: %v; %d allowed and %d denied, %d used, %d counted", scattered, allowed.Load(), denied.Load(), used, counted)
	}
}

func TestCallsDuringARenewalDoNotShrinkTheLease(t *testing.T) {
	l := &Limit{Kind: TokenBucket, N: 1e9, Burst: 1e9, Per: Second}
	var lease Lease
	lease.Init(l, "id", 0, Heat{Calls: 1e6, Tokens: 1e6, Span: 100 * time.Millisecond})
	lease.Take(0, 1, true)
	lease.Review(50 * time.Millisecond)
	for range 100 { // on another core, after the clock was read
		lease.Take(50*time.Millisecond, 1, true)
	}
	if q, _ := lease.BeginRenewal(50*time.Millisecond, nil); q.Lease.Want < 100_000 {
		t.Errorf("it asks for %d tokens at millions a second", q.Lease.Want)
	}
}
