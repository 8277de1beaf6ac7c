package local_test

import (
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

// A node goes on spending while its renewal is on the way, so one that comes after the lease
// has run out is no proof that the rest is unspent.
func TestOnlyALastReportRefundsALeaseThatRanOut(t *testing.T) {
	var record local.Record
	l := limit(local.FixedWindow, 1000, time.Hour)
	renew := func(at local.Micros, ask local.Renewal) local.Reply {
		ask.ID, ask.Unit = "node", 1
		return record.Apply(at, &local.Request{Op: local.Renew, Limit: l, Cost: 1, Lease: &ask})
	}
	expect.Equal(t, "leased", renew(1, local.Renewal{Seq: 1, Want: 100, Demand: 100}).Granted, 100)

	late := renew(2*local.LeaseLife, local.Renewal{Seq: 2, Spent: 10, Held: 90, Want: 100, Demand: 100})
	expect.Equal(t, "status of a late renewal", late.Status, local.Expired)
	expect.Equal(t, "left after it", late.Left, 900)

	expect.Equal(t, "left after the last report", renew(2*local.LeaseLife, local.Renewal{Seq: 3, Spent: 70}).Left, 930)
}

func TestAKeysOnlyHolderIsToppedUpToARequest(t *testing.T) {
	var record local.Record
	l := limit(local.SlidingWindow, 100, time.Hour)
	renew := func(ask local.Renewal) local.Reply {
		ask.ID, ask.Unit, ask.Demand = "node", 5, 1000
		return record.Apply(1, &local.Request{Op: local.Renew, Limit: l, Cost: 5, Lease: &ask})
	}
	expect.Equal(t, "leased", renew(local.Renewal{Seq: 1, Need: 60}).Granted+renew(local.Renewal{Seq: 2, Spent: 60, Need: 38}).Granted, 98)
	last := renew(local.Renewal{Seq: 3, Spent: 95, Held: 3, Need: 5})
	expect.Equal(t, "share", last.Share, local.WholeShare)
	expect.Equal(t, "granted", last.Granted, 2)
}

func TestABurstWithinTheLimitIsNotRationed(t *testing.T) {
	var record local.Record
	l := limit(local.SlidingWindow, 2000, time.Minute)
	for _, id := range []string{"one", "another"} {
		ask := local.Renewal{ID: id, Seq: 1, Unit: 1, Need: 400, Demand: 100_000}
		reply := record.Apply(1, &local.Request{Op: local.Renew, Limit: l, Cost: 1, Lease: &ask})
		expect.Equal(t, "granted to "+id, reply.Granted, 400)
		expect.Equal(t, "share of "+id, reply.Share, 0)
	}
}
