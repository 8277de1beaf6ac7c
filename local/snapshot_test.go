package local_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/local"
)

// ask sends q to r at now, and remembers the reply.
func ask(r *local.Record, now time.Duration, q *local.Request) *local.Snapshot {
	reply := r.Apply(date(now), q)
	return new(local.NewSnapshot(q, &reply, local.Exchange{Sent: now - oneWay, Received: now + oneWay}))
}

func TestSnapshotDeniesOnlyWhatTheRecordWould(t *testing.T) {
	for _, l := range []*local.Limit{
		bucket(7, second, 10), limit(local.FixedWindow, 10, second), limit(local.SlidingWindow, 10, second),
		{Kind: local.LeakyBucket, N: 10, Per: local.Second, Burst: 1},
		{Kind: local.Quota, N: 30, Burst: 30, Until: date(5 * second)},
	} {
		t.Run(fmt.Sprint("kind ", l.Kind), func(t *testing.T) {
			eachSeed(t, 20, func(t *testing.T, d dice) {
				var r local.Record
				snapshot := ask(&r, 0, take(l, 1))
				denials := 0
				for now := ms; now < 10*second; now += ms + d.upTo(40*ms).Truncate(ms) {
					q := take(l, 1+d.Int64N(4))
					got, denied := snapshot.Deny(now, q.Cost, 0)
					if !denied {
						snapshot = ask(&r, now, q)
						continue
					}
					denials++
					q.Op = local.Peek
					reply := r.Apply(date(now), q)
					if want := reply.Verdict(q); want.Allowed || (got.Retry-want.Retry).Abs() > ms {
						t.Fatalf("at %v a cost of %d got %+v from memory and %+v from the record", now, q.Cost, got, want)
					}
				}
				if denials == 0 {
					t.Error("nothing was denied from memory")
				}
			})
		})
	}
}

func TestSnapshotIsTrustedFor(t *testing.T) {
	hourly, slots := bucket(5, time.Hour, 5), limit(local.Concurrency, 1, time.Hour)
	for _, c := range []struct {
		name  string
		first *local.Request
		trust time.Duration
	}{
		{"a second, if only a refund could help", take(hourly, 5), second - oneWay},
		{"a second, under a block", &local.Request{Op: local.Block, Limit: hourly, BlockFor: local.Day}, second - oneWay},
		{"a moment, if tokens may be handed back", &local.Request{Op: local.Take, Limit: hourly, Cost: 5, Tentative: true}, 25*ms + oneWay},
		{"no time, if a slot may be released", &local.Request{Op: local.Take, Limit: slots, Cost: 1, Member: "a"}, 0},
		{"no time, if it allowed", take(hourly, 1), 0},
	} {
		var r local.Record
		r.Apply(date(second), c.first)
		snapshot := ask(&r, second, take(c.first.Limit, 1))
		_, before := snapshot.Deny(second+c.trust-1, 1, 0)
		if _, after := snapshot.Deny(second+c.trust, 1, 0); before != (c.trust > 0) || after {
			t.Errorf("%s: it denies just before (%v) and at (%v) %v", c.name, before, after, c.trust)
		}
	}
}
