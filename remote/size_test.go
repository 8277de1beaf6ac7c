package remote_test

import (
	"fmt"
	"testing"

	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// The sizes that this logs are those in docs/redis.md.
func TestRecordSizes(t *testing.T) {
	client := redistest.Start(t).Client(t)
	for _, c := range []struct {
		name        string
		limit       *local.Limit
		op          local.Op
		calls, cost int64
		most        int64 // bytes
	}{
		{"bucket", bucket(100, hour, 100), local.Take, 10, 1, 200},
		{"bucket leased by 8 nodes", bucket(50_000, second, 50_000), local.Renew, 8, 1, 1500},
		{"fixed window", limit(local.FixedWindow, 100, hour), local.Take, 10, 1, 250},
		{"sliding window of 10", limit(local.SlidingWindow, 10, minute), local.Take, 10, 1, 600},
		{"sliding window of 100", limit(local.SlidingWindow, 100, minute), local.Take, 100, 1, 2400},
		{"sliding window of a million", limit(local.SlidingWindow, 1_000_000, minute), local.Take, 1000, 1000, 2400},
		{"largest sliding window", limit(local.SlidingWindow, local.MaxTokens, minute), local.Take, 1000, 1e9, 2800},
		{"100 distinct", limit(local.Distinct, 100, hour), local.Take, 100, 1, 4000},
		{"approximately 5,000 distinct", limit(local.ApproxDistinct, 1_000_000, hour), local.Take, 5000, 1, 15_000},
	} {
		r, largest := newScripted(t, client), int64(0)
		r.key = space.Key("api", c.limit, r.key)
		for i := range c.calls {
			q := &local.Request{Op: c.op, Limit: c.limit, Cost: c.cost, Member: fmt.Sprint("user-", i)}
			now := epoch + local.Micros(i)*(minute/local.Micros(c.calls)-1)
			if c.op == local.Renew {
				now, q.Lease = epoch, &local.Renewal{ID: fmt.Sprint("0123456789ab.", i), Seq: 1000, Unit: 1, Want: 500, Demand: 5000}
			}
			r.Apply(now, q)
			if c.calls <= 1000 || i == c.calls-1 {
				largest = max(largest, client.MemoryUsage(t.Context(), r.key).Val()+client.MemoryUsage(t.Context(), remote.MembersKey(r.key)).Val())
			}
		}
		if t.Logf("%s: %d bytes", c.name, largest); largest == 0 || largest > c.most {
			t.Errorf("%s: want at most %d bytes", c.name, c.most)
		}
	}
}
