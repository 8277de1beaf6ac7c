package remote_test

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

// story is one key under one limit, on a clock that starts at epoch.
type story struct {
	*testing.T
	record
	limit *local.Limit
}

func (s story) do(at local.Micros, q local.Request) local.Reply {
	s.Helper()
	q.Limit = s.limit
	return s.Apply(epoch+at, &q)
}

func (s story) allows(at local.Micros, cost, left int64) {
	s.Helper()
	if r := s.do(at, *take(nil, cost)); r.Granted != 1 || r.Left != left {
		s.Fatalf("a cost of %d at %v got %+v; want it allowed with %d left", cost, at.Duration(), r, left)
	}
}

func (s story) denies(at local.Micros, cost int64, wait local.Micros) {
	s.Helper()
	if r := s.do(at, *take(nil, cost)); r.Granted != 0 || r.Retry != wait {
		s.Fatalf("a cost of %d at %v got %+v; want it denied for %d", cost, at.Duration(), r, wait)
	}
}

// passes makes calls a step apart, each with count requests, and checks how many pass.
func (s story) passes(want int64, from, step local.Micros, calls int, count int64) {
	s.Helper()
	var passed int64
	for i := range local.Micros(calls) {
		passed += s.do(from+i*step, takeMany(count, 0)).Granted
	}
	if passed != want {
		s.Fatalf("%d passed, want %d", passed, want)
	}
}

func (s story) renew(at local.Micros, ask local.Renewal) local.Reply {
	s.Helper()
	ask.Unit = 1
	return s.do(at, local.Request{Op: local.Renew, Lease: &ask})
}

func (s story) want(what string, got, want int64) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: %d, want %d", what, got, want)
	}
}

func bucket(n int64, per local.Micros, burst int64) *local.Limit {
	return &local.Limit{Kind: local.TokenBucket, N: n, Per: per, Burst: burst}
}

type tale struct {
	name  string
	limit *local.Limit
	tell  func(story)
}

func tellEach(t *testing.T, tales []tale) {
	eachTwin(t, func(t *testing.T, fresh func(*testing.T) record) {
		for _, c := range tales {
			t.Run(c.name, func(t *testing.T) { c.tell(story{t, fresh(t), c.limit}) })
		}
	})
}

// Each case is a kind of fault that users of other limiters have reported.
func TestKnownFaults(t *testing.T) {
	monthly := &local.Limit{Kind: local.Calendar, N: 5, Burst: 5, Per: local.CalendarMonth, Zone: time.UTC}
	tellEach(t, []tale{
		{"float error", bucket(3, second, 1), func(s story) {
			for i := range local.Micros(30) {
				s.allows(i*1_234_567, 1, 0)
			}
		}},
		{"rounding up", bucket(6, minute, 6), func(s story) {
			s.allows(0, 6, 0)
			s.denies(5100*ms, 1, 4900*ms)
			s.allows(10*second, 1, 0)
		}},
		{"lost fractions", bucket(1, second, 4), func(s story) {
			s.allows(0, 4, 0)
			s.passes(70, 700*ms, 700*ms, 100, 1)
		}},
		{"millisecond clock", bucket(3000, second, 100), func(s story) {
			s.passes(3100, 0, 2500, 401, 200)
		}},
		{"overflow", bucket(1_000_000, second, 1_000_000), func(s story) {
			s.allows(0, 1_000_000, 0)
			s.do(0, local.Request{Op: local.Block, BlockFor: 30 * local.Day}) // keeps the key
			s.allows(30*local.Day, 1, 999_999)
		}},
		{"number formatting", bucket(100_000_000, hour, 100_000_000), func(s story) {
			s.allows(123_457, 100_000_000, 0)
			s.denies(123_458, 1, 35)
			s.want("now", int64(s.do(0, *take(nil, 1)).Now), int64(epoch+123_458))
		}},
		{"denial that charges", bucket(10, hour, 10), func(s story) {
			s.allows(0, 8, 2)
			s.denies(0, 5, 18*minute)
			s.allows(0, 2, 0)
		}},
		{"lost TTL", limit(local.FixedWindow, 5, second), func(s story) {
			s.allows(0, 5, 0)
			if inLua, ok := s.record.(*scripted); ok {
				inLua.expires = 0
				defer func() { s.want("expiry", int64(inLua.expires), int64(epoch+2*second+ms)) }()
			}
			s.allows(second, 1, 4)
		}},
		{"products above 2^63", bucket(1_000_000_000, 24*hour, 1_000_000_000), func(s story) {
			for i := range int64(5) {
				s.allows(0, 200_000_000, 800_000_000-i*200_000_000)
			}
			s.denies(0, 200_000_000, 24*hour/5)
		}},
		{"early expiry", bucket(1, 24*hour, 1), func(s story) {
			s.allows(0, 1, 0)
			s.denies(2*second, 1, 86_398*second)
		}},
		{"endless window", limit(local.FixedWindow, 5, 10*second), func(s story) {
			s.passes(30, 0, 4*second, 30, 1)
		}},
		{"clock steps back in a bucket", bucket(5, second, 5), clockStepsBack},
		{"clock steps back in a window", limit(local.FixedWindow, 5, second), clockStepsBack},
		{"clock steps back in a log", limit(local.SlidingWindow, 5, second), clockStepsBack},
		{"same timestamp", limit(local.SlidingWindow, 5, minute), func(s story) {
			s.passes(5, 0, 0, 20, 1)
		}},
		{"thirty-day months", monthly, func(s story) {
			at := local.Micros(time.Date(2027, 1, 31, 23, 59, 59, 0, time.UTC).UnixMicro()) - epoch
			s.allows(0, 5, 0)
			s.denies(at, 1, second)
			s.allows(at+second, 1, 4)
		}},
		{"lowered limit", bucket(100, hour, 100), func(s story) {
			s.allows(0, 4, 96)
			s.limit = bucket(100, hour, 10)
			s.passes(6, 0, 0, 20, 1)
		}},
		{"old batches", limit(local.FixedWindow, 100, minute), func(s story) {
			const nodes = "abcdefghij"
			for _, id := range nodes {
				s.want("leased", s.renew(minute-ms, local.Renewal{ID: string(id), Seq: 1, Need: 10, Demand: 10}).Granted, 10)
			}
			s.allows(minute, 60, 40)
			for _, id := range nodes {
				s.want("kept", s.renew(minute, local.Renewal{ID: string(id), Seq: 2, Held: 5}).Kept, 0)
			}
			s.passes(40, minute, 0, 1, 200)
		}},
	})
}

func clockStepsBack(s story) {
	s.allows(0, 5, 0)
	s.passes(0, -10*second, second, 11, 1)
}

func TestEscrow(t *testing.T) {
	lease := func(s story, tokens int64) {
		s.Helper()
		s.want("leased", s.renew(0, local.Renewal{ID: "a", Seq: 1, Need: tokens, Demand: 1}).Granted, tokens)
	}
	tellEach(t, []tale{
		{"a bucket does not refill behind a lease", bucket(100, second, 100), func(s story) {
			lease(s, 40)
			s.passes(60, 900*ms, 0, 1, 200)
		}},
		{"an expired lease is spent at its expiry", bucket(100, second, 100), func(s story) {
			lease(s, 40)
			s.allows(local.LeaseLife+100*ms, 1, 69)
			s.want("kept", s.renew(local.LeaseLife+100*ms, local.Renewal{ID: "a", Seq: 2, Held: 40}).Kept, 0)
		}},
		{"no more comes back than was leased", bucket(100, hour, 100), func(s story) {
			s.allows(0, 50, 50)
			lease(s, 40)
			s.want("left", s.renew(0, local.Renewal{ID: "a", Seq: 2, Held: 30}).Left, 20)
			s.want("left", s.renew(0, local.Renewal{ID: "a", Seq: 3}).Left, 50)
			s.want("left", s.renew(0, local.Renewal{ID: "a", Seq: 4}).Left, 50)
		}},
		{"a repeated renewal does nothing", bucket(100, hour, 100), func(s story) {
			lease(s, 40)
			r := s.renew(0, local.Renewal{ID: "a", Seq: 1})
			s.want("status", int64(r.Status), int64(local.Stale))
			s.want("left", r.Left, 60)
		}},
		{"a lost report is made good by the next", limit(local.FixedWindow, 100, hour), func(s story) {
			lease(s, 40)
			s.want("left", s.renew(ms, local.Renewal{ID: "a", Seq: 3, Spent: 25}).Left, 75)
		}},
		{"a report that overtakes a renewal is charged once", limit(local.FixedWindow, 100, hour), func(s story) {
			lease(s, 40)
			s.do(0, local.Request{Op: local.Report, Lease: &local.Renewal{ID: "a", Spent: 15}})
			s.want("kept", s.renew(0, local.Renewal{ID: "a", Seq: 2, Spent: 10, Held: 30}).Kept, 30)
			s.want("left", s.renew(0, local.Renewal{ID: "a", Seq: 3, Spent: 15}).Left, 85)
		}},
		{"what was not spent of an expired lease comes back", limit(local.FixedWindow, 100, hour), func(s story) {
			lease(s, 40)
			s.allows(minute, 1, 59)
			s.want("status", int64(s.renew(minute, local.Renewal{ID: "a", Seq: 2, Spent: 5, Held: 35}).Status), int64(local.Expired))
			s.want("left", s.renew(minute, local.Renewal{ID: "a", Seq: 3, Spent: 10}).Left, 89)
			s.want("left", s.renew(minute, local.Renewal{ID: "a", Seq: 4, Spent: 10}).Left, 89)
		}},
		{"a tentative take that is undone leaves no trace", limit(local.SlidingWindow, 10, minute), func(s story) {
			q := local.Request{Op: local.Take, Cost: 10, Tentative: true}
			taken := s.do(0, q)
			s.want("pending", taken.Pending, 10)
			s.want("pending", s.do(ms, q.Undo(taken.Stamp, 10)).Pending, 0)
			s.allows(ms, 10, 0)
		}},
		{"a lease ends with its window", limit(local.FixedWindow, 10, minute), func(s story) {
			s.renew(minute-ms, local.Renewal{ID: "h", Seq: 1, Need: 10, Demand: 1})
			s.renew(minute+ms, local.Renewal{ID: "h", Seq: 2, Spent: 10})
			s.allows(minute+ms, 10, 0)
		}},
	})
}

func TestOperations(t *testing.T) {
	tellEach(t, []tale{
		{"a refund stops at zero usage", bucket(10, hour, 10), func(s story) {
			s.allows(0, 3, 7)
			s.want("left", s.do(0, local.Request{Op: local.Refund, Cost: 8}).Left, 10)
		}},
		{"a refund goes to the window it came from", limit(local.FixedWindow, 10, minute), func(s story) {
			s.allows(minute, 4, 6)
			s.want("left", s.do(minute, local.Request{Op: local.Refund, Cost: 3, Stamp: epoch}).Left, 6)
		}},
		{"later windows repay a debt", limit(local.FixedWindow, 10, minute), func(s story) {
			s.do(0, local.Request{Op: local.Overdraw, Cost: 24})
			s.denies(0, 1, 2*minute)
			s.allows(2*minute, 6, 0)
		}},
		{"a reset lifts a block", bucket(10, hour, 10), func(s story) {
			s.allows(0, 3, 7)
			s.do(0, local.Request{Op: local.Block, BlockFor: minute})
			s.denies(second, 1, 59*second)
			s.do(second, local.Request{Op: local.Reset})
			s.allows(second, 1, 9)
		}},
		{"bookings are evenly spaced and bounded", limit(local.LeakyBucket, 4, second), func(s story) {
			book := takeMany(1, minute)
			for i := range local.Micros(5) {
				s.want("wait", int64(s.do(0, book).Wait), int64(i*250*ms))
			}
			s.want("booked past the queue", s.do(0, book).Granted, 0)
			s.want("left", s.do(0, local.Request{Op: local.Unbook, Cost: 1, Stamp: epoch + 750*ms}).Left, -4)
			s.want("left", s.do(0, local.Request{Op: local.Unbook, Cost: 1, Stamp: epoch + second}).Left, -3)
		}},
		{"a quota that lost data waits for the nodes' watermarks", limit(local.Quota, 100, hour), func(s story) {
			r := s.do(0, local.Request{Op: local.Take, Cost: 1, Watermarks: local.Watermarks{Sold: 70, Returned: 5}})
			s.want("status", int64(r.Status), int64(local.Unavailable))
			s.allows(local.RestoreTime, 1, 34)
			s.denies(hour, 1, local.Century)
		}},
		{"older watermarks add to what an empty quota has sold, once", limit(local.Quota, 100, hour), func(s story) {
			s.allows(minute, 30, 70)
			report := func(sold int64) int64 {
				return s.do(minute+second, local.Request{Op: local.Charge, Watermarks: local.Watermarks{Sold: sold, Since: epoch}}).Left
			}
			s.want("left", report(20), 50)
			s.want("left", report(20), 50)
			s.want("left", report(25), 45)
		}},
		{"watermarks add to what a stale quota has sold since a silence", limit(local.Quota, 100, hour), func(s story) {
			marks := s.do(0, local.Request{Op: local.Take, Cost: 10}).Watermarks
			s.allows(minute, 30, 60)
			s.want("left when nothing was lost", s.do(minute, local.Request{Op: local.Charge, Watermarks: marks}).Left, 60)
			marks.Sold += 15
			s.want("left", s.do(minute, local.Request{Op: local.Charge, Watermarks: marks}).Left, 45)
		}},
	})
}
