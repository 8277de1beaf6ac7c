package local_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

func key(i int) local.Key {
	return local.Key{Hash: uint64(i) * 0x9e3779b97f4a7c15, Check: uint64(i+1) * 0xc2b2ae3d27d4eb4f}
}

func apply(table *local.Table, key local.Key, now local.Instant, q *local.Request) (reply local.Reply) {
	table.Apply(key, now, q, &reply)
	return reply
}

func TestTableIsBoundedAndEmpties(t *testing.T) {
	for _, size := range []int{1, 100, 10_000} {
		table, l := local.NewTable(size), bucket(1, second, 5)
		for i := range 3*size + 100 {
			apply(table, key(i), clock(0), take(l, 1))
		}
		if n := table.Len(); n > size || n < size*9/10 {
			t.Errorf("a table of %d holds %d records", size, n)
		}
		if !table.Sweep(clock(second-ms)) || table.Sweep(clock(5*second+ms)) || table.Len() != 0 {
			t.Errorf("a table of %d was empty before a token had drained, or not once a burst had", size)
		}
	}
}

func TestForgettingNeverRestoresAllowance(t *testing.T) {
	for _, l := range []*local.Limit{
		bucket(3, second, 7), bucket(1, 700*ms, 1), limit(local.FixedWindow, 5, second),
		limit(local.Calendar, 5, 24*time.Hour), limit(local.SlidingWindow, 5, second),
		{Kind: local.Quota, N: 20, Burst: 20, Until: date(time.Hour)},
	} {
		t.Run(fmt.Sprint("kind ", l.Kind), func(t *testing.T) {
			eachSeed(t, 20, func(t *testing.T, d dice) {
				table, now := local.NewTable(1+d.IntN(4)), time.Duration(0)
				admitted := make([][]audit.Admission, pick(d, 6, 80))
				for range 2000 {
					now += d.upTo(8 * ms).Truncate(time.Microsecond)
					i, cost := d.IntN(1+d.IntN(len(admitted))), 1+d.Int64N(min(l.Burst, 3))
					if apply(table, key(i), clock(now), take(l, cost)).Granted > 0 {
						admitted[i] = append(admitted[i], audit.Admission{Before: nanos(now), After: nanos(now), Cost: cost})
					}
					if d.chance(0.02) {
						table.Sweep(clock(now))
					}
				}
				for i, list := range admitted {
					if excess := judge(l).Excess(list); excess > 0 {
						t.Errorf("key %d went %d over", i, excess)
					}
				}
				if len(admitted[0]) == 0 {
					t.Error("the busiest key never passed")
				}
			})
		})
	}
}

func TestForgettingNeverAdmitsMoreMembers(t *testing.T) {
	for _, kind := range []local.Kind{local.Distinct, local.Concurrency} {
		t.Run(fmt.Sprint("kind ", kind), func(t *testing.T) {
			eachSeed(t, 20, func(t *testing.T, d dice) {
				table, l, now := local.NewTable(2), limit(kind, 3, second), time.Duration(0)
				seen := []map[string]time.Duration{{}, {}, {}, {}, {}}
				for range 1000 {
					now += d.upTo(40 * ms).Truncate(time.Microsecond)
					i, q := d.IntN(len(seen)), take(l, 1)
					q.Member = fmt.Sprint(d.IntN(8))
					if apply(table, key(i), clock(now), q).Granted > 0 {
						seen[i][q.Member] = now
					}
					maps.DeleteFunc(seen[i], func(_ string, at time.Duration) bool { return at+second <= now })
					if len(seen[i]) > 3 {
						t.Fatalf("at %v key %d has the members %v", now, i, seen[i])
					}
				}
			})
		})
	}
}

func TestEvictionKeeps(t *testing.T) {
	l := bucket(5, time.Hour, 5)
	for name, q := range map[string]*local.Request{
		"usage":   take(l, 5),
		"a block": {Op: local.Block, Limit: l, BlockFor: local.Second},
		"a lease": {Op: local.Renew, Limit: l, Lease: &local.Renewal{ID: "h", Seq: 1, Unit: 1, Need: 5, Demand: 1}},
	} {
		table, other := local.NewTable(1), key(1)
		other.Group = 1
		apply(table, key(1), clock(0), q)
		if apply(table, other, clock(0), take(l, 5)).Granted == 0 {
			t.Errorf("%s under one rule denied a key under another", name)
		}
		if apply(table, key(1), clock(ms), take(l, 1)).Granted > 0 {
			t.Errorf("%s was forgotten", name)
		}
	}
}

func TestTakeAnswersAsApplyDoes(t *testing.T) {
	for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow, local.SlidingWindow, local.Calendar, local.Quota} {
		eachSeed(t, 20, func(t *testing.T, d dice) {
			quick, general := local.NewTable(4), local.NewTable(4)
			limits := []*local.Limit{limit(kind, 20, second), limit(kind, 200, second)}
			for _, l := range limits {
				l.Until = date(20 * second)
			}
			var now time.Duration
			var taken int
			for range 500 {
				now += d.upTo(pick(d, ms, 100*ms, 100*ms, 100*ms, second))
				q, k := take(pick(d, limits[0], limits[0], limits[0], limits[1]), 1+d.Int64N(9)), key(d.IntN(3))
				if d.chance(0.02) {
					q.Op, q.BlockFor = pick(d, local.Block, local.Reset, local.Overdraw, local.Refund), local.Second
				}
				var want, got local.Reply
				general.Apply(k, clock(now), q, &want)
				v, ok := local.Verdict{}, false
				if q.Op == local.Take {
					v, ok = quick.Take(k, clock(now), q.Limit, q.Cost)
				}
				if ok {
					taken++
				} else {
					quick.Apply(k, clock(now), q, &got)
					v = got.Verdict(q)
				}
				if v != want.Verdict(q) {
					t.Fatalf("at %v, %+v: got %+v, want %+v", now, q, v, want.Verdict(q))
				}
			}
			if taken == 0 {
				t.Error("Take answered nothing")
			}
		})
	}
}
