package local_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/allot/allot/local"
)

// overdraw asks one node's table, and reports its debts in the background.
func (f *fleet) overdraw(table local.Overdrafts, ahead int64) {
	var report func()
	report = func() {
		debts, _ := table.BeginReports(10, payable)
		for _, d := range debts {
			f.send(local.Request{Op: local.Overdraw, Limit: d.Limit, Cost: d.Request.Cost}, func(reply *local.Reply) {
				if table.EndReport(d, clock(f.now), reply) {
					report()
				}
			})
		}
	}
	v, signal := table.Take(target(f.limit), clock(f.now), 1, ahead)
	if v.Allowed {
		f.admit(f.now, 1)
	}
	if signal&local.Due != 0 {
		report()
	}
}

func TestOverdraftIsBoundedAndRepaid(t *testing.T) {
	for _, kind := range []local.Kind{local.TokenBucket, local.FixedWindow, local.SlidingWindow} {
		t.Run(fmt.Sprint("kind ", kind), func(t *testing.T) {
			eachSeed(t, 20, func(t *testing.T, d dice) {
				f, ahead := newFleet(d, limit(kind, 50, second), 0), 1+d.Int64N(8)
				f.faults = faults{late: pick(d, 0, 0.5), delay: 20 * ms}
				tables := []local.Overdrafts{local.NewOverdrafts(1), local.NewOverdrafts(1), local.NewOverdrafts(1), local.NewOverdrafts(1)}
				for f.now < 10*second {
					f.runUntil(f.now + d.upTo(4*ms).Truncate(time.Microsecond))
					f.overdraw(pick(d, tables...), ahead)
				}
				if excess := judge(f.limit).Excess(f.admitted); excess > 4*ahead || f.tokens < 450 {
					t.Errorf("%d passed and went %d over, with each of 4 nodes up to %d ahead", f.tokens, excess, ahead)
				}
			})
		})
	}
}

func TestGivingBackTellsWhatRedisHasHeardOf(t *testing.T) {
	table, l := local.NewOverdrafts(1), bucket(100, time.Hour, 100)
	table.Take(target(l), clock(0), 3, 5)
	debts, _ := table.BeginReports(1, payable)
	table.Take(target(l), clock(0), 2, 5)
	if v, _ := table.Take(target(l), clock(0), 1, 5); v.Allowed {
		t.Error("the node went further ahead than it may")
	}
	reported := table.GiveBack(key(1), clock(0), 5)
	if more := table.EndReport(debts[0], clock(0), nil); reported != 3 || more {
		t.Errorf("%d tokens had been reported, and more is %v; want 3 and false", reported, more)
	}
}

func TestANodeStaysAheadUntilItHasNews(t *testing.T) {
	table, l := local.NewOverdrafts(1), bucket(100, time.Hour, 100)
	report := func(reply *local.Reply) (allowed bool) {
		debts, _ := table.BeginReports(1, payable)
		table.EndReport(debts[0], clock(0), reply)
		v, _ := table.Take(target(l), clock(0), 1, 5)
		return v.Allowed
	}
	table.Take(target(l), clock(0), 5, 5)
	if report(nil) {
		t.Error("it went further ahead after a report whose reply was lost")
	}
	if !report(&local.Reply{Granted: 1, Left: 95}) {
		t.Error("it did not go ahead again with news")
	}
}

func TestAnOverdraftBesideLeasesIsOwedByTheNextWindow(t *testing.T) {
	var r local.Record
	l := limit(local.FixedWindow, 100, second)
	r.Apply(date(0), &local.Request{Op: local.Renew, Limit: l, Lease: &local.Renewal{ID: "a", Seq: 1, Unit: 1, Need: 100, Demand: 1}})
	r.Apply(date(0), &local.Request{Op: local.Overdraw, Limit: l, Cost: 7})
	if left := r.Apply(date(time.Second), &local.Request{Op: local.Peek, Limit: l, Cost: 1}).Left; left != 93 {
		t.Errorf("the next window has %d left, want 93", left)
	}
}
