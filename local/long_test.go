package local

import (
	"testing"
	"time"
)

// Redis has shortened the lease, and the node never hears of it.
func TestALongLeaseEndsWithTheShorterLifeThatItAsksFor(t *testing.T) {
	l := &Limit{Kind: TokenBucket, N: 3000, Per: 60 * Second, Burst: 3000}
	var record Record
	var lease Lease
	lease.Init(l, "a", time.Second, Heat{Calls: 1, Tokens: 1, Span: time.Second, Far: true, Steady: true})
	q, _ := lease.BeginRenewal(time.Second, nil)
	reply := record.Apply(Second, &q)
	lease.FinishRenewal(q.Lease.Seq, &reply, time.Second, Second, nil)
	if lease.Spendable(20*time.Second) == 0 {
		t.Fatal("the lease is not a long one")
	}

	lease.Adapt(Setting{HotKeys: 1})
	q, _ = lease.BeginRenewal(2*time.Second, nil)
	if q.Lease.Held == 0 || q.Lease.Life != 0 {
		t.Fatalf("it does not ask to keep tokens for a short life: %+v", q.Lease)
	}
	if n := lease.Spendable(3 * time.Second); n > 0 {
		t.Errorf("%d tokens may be spent after Redis has let them go", n)
	}
}
