package local_test

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

// offline is one key on a node that cannot reach Redis.
type offline struct {
	local.Shares
	limit  *local.Limit
	weight local.Weight
	last   *local.Snapshot
}

func newOffline(l *local.Limit, fleet int64) *offline {
	return &offline{Shares: local.NewShares(10), limit: l, weight: local.EqualWeight(fleet)}
}

func target(l *local.Limit) local.Target { return local.Target{Name: "name", Key: key(1), Limit: l} }

func payable(string) bool { return true }

// saturate takes all that it can, every millisecond from one time to another.
func (o *offline) saturate(from, to time.Duration) (passed int64) {
	for now := from; now <= to; now += ms {
		passed += o.Apply(target(o.limit), clock(now), takeMany(o.limit, 1000), o.weight, o.last).Granted
	}
	return passed
}

// hear gives the node Redis's snapshot that used tokens are gone.
func (o *offline) hear(now time.Duration, used int64) {
	q := &local.Request{Op: local.Charge, Limit: o.limit, Cost: used}
	reply := new(local.Record).Apply(date(now), q)
	o.last = new(local.NewSnapshot(q, &reply, local.Exchange{Sent: now, Received: now, Steady: clock(now).Steady}))
}

func TestSharesAreFractional(t *testing.T) {
	for _, c := range []struct {
		name        string
		limit       *local.Limit
		fleet       int64
		least, most int64 // over the fleet, in 10 s
	}{
		{"bucket", bucket(3, second, 3), 5, 30, 35},
		{"fixed window", limit(local.FixedWindow, 3, second), 5, 30, 35},
		{"sliding window", limit(local.SlidingWindow, 3, second), 5, 25, 35},
		{"large bucket", bucket(1000, second, 500), 7, 10_490, 10_500},
		{"large fixed window", limit(local.FixedWindow, 1000, second), 7, 10_000, 10_007},
		{"large sliding window", limit(local.SlidingWindow, 1000, second), 7, 9900, 10_007},
		{"more nodes than tokens", bucket(3, second, 3), 100, 100, 100},
	} {
		if got := c.fleet * newOffline(c.limit, c.fleet).saturate(0, 10*second-ms); got < c.least || got > c.most {
			t.Errorf("%s: %d passed, want %d to %d", c.name, got, c.least, c.most)
		}
	}
}

func TestShareStartsFromWhatWasLeft(t *testing.T) {
	for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow, local.SlidingWindow} {
		o := newOffline(limit(kind, 100, time.Hour), 4)
		o.hear(ms, 60)
		if got := o.saturate(2*ms, 10*ms); got != 10 {
			t.Errorf("kind %d: %d passed, want a quarter of the 40 that were left", kind, got)
		}
	}
}

func TestFlappingEarnsNoBursts(t *testing.T) {
	for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow, local.SlidingWindow} {
		l := limit(kind, 100, second)
		flapping, passed := newOffline(l, 4), int64(0)
		for now := ms; now < 5*second; now += 100 * ms {
			flapping.TakeDebt(key(1), clock(now))
			flapping.hear(now, 0)
			passed += flapping.saturate(now, now+99*ms)
		}
		if once := newOffline(l, 4).saturate(ms, 5*second); passed != once {
			t.Errorf("kind %d: %d passed over many outages, %d in one as long", kind, passed, once)
		}
	}
}

func TestDebtIsWhatTheShareHasNotRegained(t *testing.T) {
	for _, c := range []struct {
		name        string
		limit       *local.Limit
		fleet       int64
		until, back time.Duration
		debt        int64
	}{
		{"same window", limit(local.FixedWindow, 5, 10*second), 1, 0, second, 5},
		{"two windows later", limit(local.FixedWindow, 5, 10*second), 1, 0, 20 * second, 0},
		{"a long outage", bucket(100, second, 100), 4, 10 * second, 10 * second, 25},
		{"partly refilled", bucket(100, second, 100), 4, 0, 600 * ms, 10},
		{"out of the sliding window", limit(local.SlidingWindow, 100, second), 4, 0, second, 0},
	} {
		o := newOffline(c.limit, c.fleet)
		o.saturate(0, c.until)
		if debts, more := o.TakeDebts(clock(c.back), 10, func(string) bool { return false }); len(debts) > 0 || !more {
			t.Errorf("%s: with its server away, the debt was %+v and more is %v", c.name, debts, more)
		}
		var got int64
		for range 2 { // it is owed only once
			debts, _ := o.TakeDebts(clock(c.back), 10, payable)
			for _, d := range debts {
				got += d.Request.Cost
			}
		}
		if got != c.debt {
			t.Errorf("%s: a debt of %d, want %d", c.name, got, c.debt)
		}
	}
}

func TestRefundCancelsDebtFirst(t *testing.T) {
	o := newOffline(bucket(100, time.Hour, 100), 4)
	o.Apply(target(o.limit), clock(0), take(o.limit, 2), o.weight, nil)
	o.TakeDebt(key(1), clock(0))
	o.Apply(target(o.limit), clock(0), take(o.limit, 3), o.weight, nil)
	unpaid := o.GiveBack(key(1), clock(0), &local.Request{Op: local.Refund, Limit: o.limit, Cost: 5})
	if debt, owed := o.TakeDebt(key(1), clock(0)); unpaid != 2 || owed {
		t.Errorf("refunding 5 with 3 owed left %d unpaid and a debt of %d", unpaid, debt.Request.Cost)
	}
}

func TestClearForgetsUsageAndDebt(t *testing.T) {
	o := newOffline(bucket(100, time.Hour, 100), 4)
	o.saturate(0, 0)
	o.Clear(key(1), clock(0))
	debt, owed := o.TakeDebt(key(1), clock(0))
	if passed := o.saturate(0, 0); owed || passed != 25 {
		t.Errorf("a debt of %d, and then %d passed", debt.Request.Cost, passed)
	}
}
