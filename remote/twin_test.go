package remote_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// history makes up the requests to one key.
type history struct {
	dice
	t        *testing.T
	most     int64 // tokens in a limit
	limit    *local.Limit
	now      local.Micros
	pace     local.Micros // the longest usual step of the clock
	ops      []local.Op
	stamps   []local.Micros
	seq      int64
	leases   map[string]local.Renewal // what each would report next
	marks    local.Watermarks
	shard    bool
	seedable bool
	holds    bool
	parts    []local.HoldPart // that have been granted, and may have ended since
	epoch    local.Micros
}

func newHistory(t *testing.T, d dice, kind local.Kind) *history {
	h := &history{dice: d, t: t, now: epoch + d.span(365*local.Day), leases: map[string]local.Renewal{}, stamps: []local.Micros{0}}
	h.most = pick[int64](d, 5, 300, 100_000, local.MaxTokens)
	h.limit = limit(kind, 1, h.period())
	if kind == local.Calendar {
		h.limit.Per = pick(d, local.CalendarDay, local.CalendarWeek, local.CalendarMonth)
	}
	h.changeLimit()
	h.pace = pick(d, 100*ms, second, min(h.limit.Per, 400*local.Day)/8+1)
	h.ops = []local.Op{local.Take, local.Take, local.Take, local.Peek, local.Charge, local.Refund, local.Refund, local.Confirm}
	if kind.IsLasting() {
		h.seedable = d.oneIn(2)
		h.ops = append(h.ops, local.Seed)
	}
	if kind.IsSet() {
		h.ops = append(h.ops, local.KeepSlot)
	} else {
		h.ops = append(h.ops, local.Renew, local.Report, local.Repay, local.Overdraw, local.Unbook, local.Dequeue)
		if d.oneIn(2) {
			h.ops = append(h.ops, local.Renew, local.Renew, local.Renew, local.Renew, local.Renew, local.Renew)
		}
	}
	if h.holds = !kind.IsSet() && d.oneIn(2); h.holds {
		h.ops = append(h.ops, local.Take, local.Take, local.Take, local.KeepPart, local.DeferPart, local.ListParts, local.ListParts)
	}
	if (kind == local.TokenBucket || kind == local.FixedWindow) && d.oneIn(2) {
		if h.shard = d.oneIn(2); h.shard {
			h.ops = append(h.ops, local.OpenShard, local.OpenShard, local.OpenShard, local.CloseShard)
		} else {
			h.ops = append(h.ops, local.Divide, local.Merge, local.Merge)
		}
	}
	return h
}

func (h *history) period() local.Micros {
	return pick(h.dice, second, h.span(3*second), minute, h.span(local.Day), h.span(local.Century))
}

// changeLimit changes all that may differ between requests to one key.
func (h *history) changeLimit() {
	old := h.limit
	l := limit(old.Kind, h.upTo(h.most), h.period())
	if old.Span() > 0 {
		l.Per = old.Per
	}
	switch l.Kind {
	case local.TokenBucket:
		l.Burst, l.Queue = pick(h.dice, l.N, h.upTo(h.most)), h.upTo(h.most)
	case local.Calendar:
		l.Zone = zone(h.t, pick(h.dice, "UTC", "America/Santiago", "Australia/Lord_Howe"))
	case local.Quota:
		l.Until = h.now + h.span(pick(h.dice, minute, local.Century))
	default:
	}
	if h.oneIn(12) {
		l.N, l.Burst = 0, pick(h.dice, 0, l.Burst)
		if !l.Kind.IsBucket() {
			l.Burst = 0
		}
	}
	h.limit = l
}

// tick moves the clock: mostly a little, sometimes back, or to an edge.
func (h *history) tick(last *local.Reply, expires local.Micros) {
	next := h.now
	switch h.IntN(20) {
	case 0, 1, 2, 3:
	case 4:
		next -= h.span(10 * second)
	case 5:
		next = max(last.Now, h.now) + pick(h.dice, last.Retry, last.Reset, last.TTL) - local.Micros(h.IntN(2))
	case 6:
		next = max(expires-2*ms+h.span(4*ms), next)
	default:
		next += h.span(h.pace)
	}
	if next < epoch+local.Century/2 {
		h.now = next
	}
}

func (h *history) request() *local.Request {
	if h.oneIn(15) {
		h.changeLimit()
	}
	if h.shard && (h.limit.Epoch == 0 || h.oneIn(10)) {
		h.epoch += local.Micros(h.IntN(2))
		h.limit = new(*h.limit)
		h.limit.Epoch = epoch + h.epoch - local.Micros(h.IntN(2))
	}
	l := h.limit
	q := &local.Request{Op: pick(h.dice, h.ops...), Limit: l, Cost: h.upTo(l.MaxCost())}
	if h.oneIn(25) {
		q.Op = pick(h.dice, local.Block, local.Block, local.Reset, local.Reset, local.Unblock)
	}
	if (q.Op == local.Take || q.Op == local.Peek) && l.N == 0 {
		q.Op = local.Charge
	}
	switch q.Op {
	case local.Take, local.Peek:
		q.Refundable, q.Tentative = h.oneIn(2), h.oneIn(5)
		if h.oneIn(3) && !l.Kind.IsSet() {
			q.Waiters = h.waiters(q.Cost)
		} else if q.Op == local.Peek && h.oneIn(2) && !l.Kind.IsSet() {
			q.Lease = h.renewal(pick(h.dice, "a", "b", "c"))
		}
	case local.Dequeue:
		q.Waiters = h.waiters(1)
	case local.Renew, local.Report:
		q.Lease, q.Refundable = h.renewal(pick(h.dice, "a", "b", "c")), h.oneIn(2)
	case local.Divide:
		q.Split = &local.Split{Wanted: h.span(10 * second), Tags: pick(h.dice, "0,0", "3,0,1", "1,2047")}
	case local.OpenShard, local.CloseShard, local.Merge:
		q.Split = &local.Split{
			Used: q.Cost, Leased: pick(h.dice, 0, h.upTo(l.Burst)), AsOf: pick(h.dice, h.stamps...), Blocked: pick(h.dice, 0, 0, h.span(h.pace)),
			Epoch: h.epoch - pick[local.Micros](h.dice, 0, 0, 1), Rest: pick(h.dice, 0, 10*second),
		}
		if l.Kind.IsBucket() && h.oneIn(3) {
			q.Split.DrainsIn = h.span(l.Per)
		}
	case local.Block:
		q.Cost, q.BlockFor = 0, h.span(pick(h.dice, h.pace, h.pace, local.Century))
	default:
		q.Cost, q.Stamp = pick(h.dice, q.Cost, q.Cost, h.upTo(h.most), 0), pick(h.dice, 0, pick(h.dice, h.stamps...), pick(h.dice, h.stamps...))
		q.Taken, q.Tentative = pick(h.dice, 0, q.Cost+h.upTo(l.Burst)), h.oneIn(3)
	}
	if h.holds {
		h.addHold(q)
	}
	q.NeedsReports = (q.Op == local.Peek || q.Op == local.Refund || q.Op == local.Reset || q.Op == local.Block) && h.oneIn(2)
	if l.Kind.IsSet() {
		q.Cost, q.Member = 1, pick(h.dice, "", "0", "a", "b", "c", "d", "e", "f", "#\xff")
	}
	if l.Kind == local.Concurrency && h.oneIn(2) {
		q.Member, q.Liveness = pick(h.dice, nodeNames...)+pick(h.dice, "1", "2"), h.liveness()
	}
	if (q.Op == local.Take || q.Op == local.Renew || q.Op == local.Overdraw) && h.oneIn(4) {
		h.seq++
		q.Claim = &local.Claim{
			Node: pick(h.dice, nodeNames...), Seq: max(h.seq-pick[int64](h.dice, 0, 0, 9), 1), Demand: h.upTo(local.MaxTokens), Want: h.upTo(local.WholeShare),
		}
	}
	q.Seedable, q.SecondHand = h.seedable && !h.oneIn(5), h.oneIn(4)
	if l.Kind.IsLasting() && h.oneIn(2) {
		if q.Watermarks = h.marks; h.oneIn(15) {
			q.Watermarks.Sold += h.upTo(h.most)
			q.Watermarks.Returned += h.Int64N(q.Watermarks.Sold - q.Watermarks.Returned)
		}
	}
	return q
}

// addHold makes q a request about a part, if it must be or at times if it can.
func (h *history) addHold(q *local.Request) {
	switch q.Op {
	case local.Take:
		if h.seq++; q.Waiters == nil && !h.oneIn(4) {
			q.Cost, q.Hold = (q.Cost+7)/8, &local.HoldArgs{Ticket: fmt.Sprintf("a.%d:order", h.seq), For: h.span(h.pace)}
		}
	case local.ListParts:
		q.Hold = new(local.HoldArgs)
	case local.Refund, local.KeepPart, local.DeferPart:
		part := pick(h.dice, append(h.parts[max(len(h.parts)-4, 0):], local.HoldPart{Ticket: "unknown", Cost: 1})...)
		if limit := q.Limit; q.Op != local.Refund || !h.oneIn(4) {
			*q = part.Request(q.Op, h.span(h.pace))
			q.Limit = limit
		}
	default:
	}
}

var nodeNames = []string{"AAAAAAAAAAAAA", "AAAAAAAAAAAA2", "BBBBBBBBBBBBB"}

func (h *history) liveness() *local.Liveness {
	v := &local.Liveness{AliveUntil: pick(h.dice, 0, h.now, h.now+1, h.now+second, h.now+second)}
	for _, node := range nodeNames {
		if h.oneIn(3) {
			v.Deaths = append(v.Deaths, local.Death{Node: node, At: max(pick(h.dice, h.stamps...), epoch) + local.Micros(h.IntN(2))})
		}
	}
	slices.SortFunc(v.Deaths, func(a, b local.Death) int { return cmp.Compare(b.At, a.At) })
	return v
}

func (h *history) waiters(first int64) *local.Waiters {
	l := h.limit
	w := &local.Waiters{
		ID: pick(h.dice, "", "p", "q", "r", "p~2", "q~-1", "r~2"), Runs: []local.Run{{Cost: first, Count: h.upTo(1000)}},
		BookAhead: pick(h.dice, 0, h.span(l.Per), h.span(local.Century)), Patience: pick(h.dice, local.Century, h.span(l.Per)),
		Recheck: pick(h.dice, second, 10*minute, local.Century),
	}
	if h.oneIn(2) {
		w.Runs = append(w.Runs, local.Run{Cost: h.upTo(l.MaxCost()), Count: h.upTo(5)})
	}
	w.Total = h.upTo(h.most) + (&local.Request{Waiters: w}).Tokens(2000)
	return w
}

func (h *history) renewal(id string) *local.Renewal {
	h.seq++
	l, last := h.limit, h.leases[id]
	some := func(most int64) int64 { return pick(h.dice, 0, h.upTo(most), h.upTo(most), h.upTo(h.most)) }
	rate := min(float64(l.N)*1e6/float64(max(l.Per, 1)), local.MaxTokens/4)
	spent := pick(h.dice, last.Held, h.Int64N(last.Held+1), some(last.Held), -min(last.Spent, 3))
	return &local.Renewal{
		ID: id, Seq: max(h.seq-pick[int64](h.dice, 0, 0, 0, 5), 1), Spent: last.Spent + spent, Held: pick(h.dice, max(last.Held-spent, 0), some(last.Held)),
		Unit: h.upTo(l.Burst / 16), Need: some(l.Burst / 4), Want: some(l.Burst), Demand: some(4 * int64(rate)), Ration: last.Ration,
		Life: pick(h.dice, 0, 0, second+h.span(local.LongLife-second)),
	}
}

func (h *history) learn(q *local.Request, reply *local.Reply) {
	h.stamps = append(h.stamps[max(len(h.stamps)-9, 0):], reply.Now+reply.Wait, reply.Stamp)
	h.epoch, h.marks = max(h.epoch, reply.Layout.Epoch), reply.Watermarks
	if q.Op == local.Take && q.Hold != nil && reply.Granted > 0 {
		h.parts = append(h.parts, local.HoldPart{Ticket: q.Hold.Ticket, Cost: q.Cost, Stamp: reply.Stamp})
	}
	if q.Op == local.Renew {
		h.leases[q.Lease.ID] = local.Renewal{Spent: q.Lease.Spent, Held: reply.Kept + reply.Granted, Ration: reply.Ration}
	}
}

// twins is one key in Go and in Lua, with a transcript for when they differ.
type twins struct {
	t          *testing.T
	inGo       local.Record
	inLua      *scripted
	limit      *local.Limit // of the latest write
	remembers  bool         // whether it may hold a split, a lease that ran out, a tentative take, a part or a death
	transcript []string
}

func (w *twins) Apply(now local.Micros, q *local.Request) local.Reply {
	w.t.Helper()
	writes := q.Op != local.Peek && q.Op != local.Unblock
	if now >= w.inGo.Expires() {
		// Redis may keep a key a millisecond longer, which must make no difference,
		// except under a new limit, to a quota, whose usage never fades, or to a
		// calendar, whose debts are reckoned in periods of the usual length, or to a record
		// that remembers more than usage.
		if kind := q.Limit.Kind; !writes || q.Limit != w.limit || kind == local.Quota || kind == local.Calendar || w.remembers {
			w.inLua.forget()
		}
		// Go's twin notices only on a write, and the clock may step back before one.
		if !writes {
			w.inGo = local.Record{}
		}
	}
	if writes {
		w.limit, w.remembers = q.Limit, w.remembers || q.Split != nil || q.Op == local.Renew || q.Tentative || q.Liveness != nil || q.Claim != nil || q.Hold != nil
	}
	want, got := w.inGo.Apply(now, q), w.inLua.Apply(now, q)
	w.transcript = append(w.transcript, fmt.Sprintf("at %d: %+v %+v %+v %+v\n\tunder %+v\n\t-> %+v", now, *q, q.Lease, q.Waiters, q.Split, *q.Limit, want))
	if late := w.inLua.expires - w.inGo.Expires(); got != want || late < 0 || late >= ms {
		w.t.Fatalf("%s\nLua:\t-> %+v\nexpiry: Go %d, Lua %d", strings.Join(w.transcript[max(len(w.transcript)-5, 0):], "\n"),
			got, w.inGo.Expires(), w.inLua.expires)
	}
	return want
}

func TestTwinsAgreeOnRandomHistories(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		for _, k := range kinds {
			t.Run(k.name, func(t *testing.T) {
				eachSeed(t, 18, func(t *testing.T, d dice) {
					h, w := newHistory(t, d, k.kind), &twins{t: t, inLua: newScripted(t, client)}
					w.inLua.skew = pick(d, 0, -40*local.Day, 25*hour)
					for range 60 {
						q := h.request()
						reply := w.Apply(h.now, q)
						h.learn(q, &reply)
						h.tick(&reply, w.inGo.Expires())
					}
				})
			})
		}
	})
}

// Random histories seldom keep a lease alive.
func TestTwinsAgreeOnLiveLeases(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		eachSeed(t, 24, func(t *testing.T, d dice) {
			h, w := newHistory(t, d, pick(d, local.TokenBucket, local.SlidingWindow)), &twins{t: t, inLua: newScripted(t, client)}
			h.most = pick[int64](d, 300, 100_000)
			l := limit(h.limit.Kind, h.upTo(h.most), pick(d, second, d.span(minute)))
			if h.limit = l; d.oneIn(3) {
				l.Epoch = epoch
				w.Apply(h.now, &local.Request{Op: local.OpenShard, Limit: l, Split: new(local.Split)})
			}
			holders := 1 + d.IntN(3)
			for range 60 {
				q := &local.Request{Op: local.Renew, Limit: l, Lease: h.renewal(strconv.Itoa(d.IntN(holders)))}
				if !d.oneIn(10) {
					q.Lease.Demand = max(q.Lease.Demand, 1)
				}
				if d.oneIn(10) {
					q = &local.Request{Op: pick(d, local.Take, local.Charge), Limit: l, Cost: h.upTo(l.Burst)}
				}
				if d.oneIn(6) {
					q = &local.Request{Op: pick(d, local.Peek, local.Refund, local.Reset), Limit: l, Cost: h.upTo(l.Burst), NeedsReports: true}
				}
				reply := w.Apply(h.now, q)
				h.learn(q, &reply)
				h.now += d.span(pick(d, 10*ms, 400*ms)) - 2*ms
			}
		})
	})
}

// Random histories are too short to fill a log to where it merges entries.
func TestTwinsAgreeOnLongLogs(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		eachSeed(t, 3, func(t *testing.T, d dice) {
			w, l, now := &twins{t: t, inLua: newScripted(t, client)}, limit(local.SlidingWindow, 600, minute), epoch
			for range 400 {
				now += d.span(600 * ms)
				q := take(l, d.upTo(6))
				if d.oneIn(8) {
					q.Op, q.Stamp = pick(d, local.Charge, local.Repay, local.Overdraw, local.Refund), now-d.span(minute)
				}
				w.Apply(now, q)
			}
		})
	})
}

// Random histories seldom keep a bucket rising for long enough to merge its low points.
func TestTwinsAgreeOnManyRefunds(t *testing.T) {
	eachServer(t, func(t *testing.T, client *redis.Client) {
		eachSeed(t, 6, func(t *testing.T, d dice) {
			w, l, now := &twins{t: t, inLua: newScripted(t, client)}, bucket(1000, second, 10_000), epoch
			var refunds []local.Request
			for range 200 {
				now += d.span(20 * ms)
				if q := take(l, d.upTo(300)); len(refunds) == 0 || !d.oneIn(3) {
					q.Refundable = true
					refunds = append(refunds, q.Undo(w.Apply(now, q).Stamp, q.Cost))
				} else {
					w.Apply(now, &refunds[d.IntN(len(refunds))])
				}
			}
		})
	})
}

// Only real Redis estimates as Redis does. The bounds are four standard errors.
func TestSketchesAgreeWithinTheirError(t *testing.T) {
	client := redistest.Start(t).Client(t)
	l := limit(local.ApproxDistinct, 1_000_000, hour)
	for _, members := range []int{100, 1000, 30_000} {
		var squares [2]float64
		runs := 3 * *depth
		for range runs {
			var inGo local.Record
			inLua, q := newScripted(t, client), take(l, 1)
			inLua.Apply(epoch, q)
			inGo.Apply(epoch, q)
			names := make([]any, members-1)
			for i := range names {
				q.Member = fmt.Sprint(inLua.key, "/", i)
				names[i] = q.Member
				inGo.Apply(epoch, q)
			}
			expect.NoError(t, client.PFAdd(t.Context(), remote.MembersKey(inLua.key), names...).Err())
			for i, twin := range []record{&inGo, inLua} {
				counted := l.N - twin.Apply(epoch, q).Left
				off := float64(counted)/float64(members) - 1
				if squares[i] += off * off; math.Abs(off) > []float64{0.046, 0.033}[i] {
					t.Errorf("%T counted %d of %d members", twin, counted, members)
				}
			}
		}
		t.Logf("%d members: standard error %.2f%% in Go, %.2f%% in Redis", members,
			100*math.Sqrt(squares[0]/float64(runs)), 100*math.Sqrt(squares[1]/float64(runs)))
	}
}
