package local_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/local"
)

var large = flag.Bool("large", false, "run TestScale at every size and load")

const (
	primaries = 3
	warmUp    = 3 * second
	measured  = 10 * second
)

// crowd is a large fleet on one key, which may be split. A node keeps to one shard. The
// library's would try others after a denial, unless its lease is crowded.
type crowd struct {
	shards   []*shard
	nodes    []*node
	detector hotkey.Detector // for all of them: one each would take a gigabyte
}

// shard is a record and its nodes, and what calls to it have cost.
type shard struct {
	*fleet
	holders   int
	sweepAt   local.Micros
	swept     int // holders, over all the calls that read them all
	mostSwept int
}

func newCrowd(d dice, l *local.Limit, nodes, shards int) *crowd {
	c := new(crowd)
	for range shards {
		s := &shard{fleet: newFleet(d, new(l.Shard(0, shards, 0)), 0)}
		s.watch = s.countSweeps
		c.shards = append(c.shards, s)
	}
	for range nodes {
		own, _ := hotkey.Pick(shards, int64(nodes), d.Uint64(), d.Uint64())
		c.nodes = append(c.nodes, &node{fleet: c.shards[own].fleet})
	}
	return c
}

func (s *shard) countSweeps() {
	if s.record.LastCall() >= s.sweepAt {
		s.swept, s.mostSwept = s.swept+s.holders, max(s.mostSwept, s.holders)
	}
	s.holders, s.sweepAt = s.record.NextSweep(s.limit)
}

// request is node.request with the shared detector.
func (c *crowd) request(i int, now time.Duration) {
	n := c.nodes[i]
	if n.runUntil(now); n.hot != nil {
		n.request(1)
		return
	}
	if heat, hot := c.detector.Observe(uint64(i)<<32, now, 1); hot {
		n.leases++
		n.hot = new(hotKey)
		n.hot.Init(n.limit, fmt.Sprint(n.leases), now, heat)
		n.schedule(n.hot)
	}
	if n.snapshot != nil {
		if _, denied := n.snapshot.Deny(now, 1, 0); denied {
			return
		}
	}
	n.takeDirect(waiter{now, 1})
}

// scale is what a crowd did after its warm-up.
type scale struct {
	excess    int64   // from the start
	fromStart float64 // ofExact, with the warm-up
	ofExact   float64
	calls     float64 // a second, at the busiest primary, without heartbeats
	meanRead  float64 // holders, by a call
	mostRead  int
}

// offer sends Poisson arrivals, each to a random node.
func (c *crowd) offer(d dice, l *local.Limit, rate float64) (o scale) {
	exact, now := judge(l).Exact(), time.Duration(0)
	run := func(end time.Duration) (admitted, possible float64) {
		for _, s := range c.shards {
			s.tokens, s.calls, s.swept, s.mostSwept = 0, 0, 0, 0
		}
		for ; now < end; now += time.Duration(d.ExpFloat64() / rate * 1e9) {
			at := now.Truncate(time.Microsecond)
			if c.request(d.IntN(len(c.nodes)), at); exact.Allow(nanos(at), 1) {
				possible++
			}
		}
		for _, s := range c.shards {
			s.runUntil(end)
			admitted += float64(s.tokens)
		}
		return admitted, possible
	}
	early, earlyPossible := run(warmUp)
	admitted, possible := run(warmUp + measured)
	o.ofExact, o.fromStart = admitted/possible, (early+admitted)/(earlyPossible+possible)

	var all []audit.Admission
	var byPrimary [primaries]int
	var calls, swept int
	for i, s := range c.shards {
		all = append(all, s.admitted...)
		byPrimary[i%primaries] += s.calls
		calls, swept, o.mostRead = calls+s.calls, swept+s.swept, max(o.mostRead, s.mostSwept)
	}
	o.excess = judge(l).Excess(all)
	o.calls = float64(slices.Max(byPrimary[:])) / measured.Seconds()
	o.meanRead = 1 + float64(swept)/float64(calls)
	return o
}

// Promises 1 and 2 in large fleets at twofold overload, and what they cost Redis.
func TestScale(t *testing.T) {
	for _, c := range []struct {
		nodes int
		load  int64 // requests a second, in all
		large bool
	}{
		{100, 5000, false}, {1000, 50_000, false}, {5000, 250_000, true}, // 50 a second on each node
		{100, 50_000, false}, {100, 250_000, true}, {1000, 250_000, true},
	} {
		t.Run(fmt.Sprintf("%d nodes, %d a second", c.nodes, c.load), func(t *testing.T) {
			if c.large && !*large {
				t.Skip("needs -large")
			}
			l := bucket(c.load/2, second, c.load/2)
			try := func(shards int) scale {
				d := newDice(1)
				o := newCrowd(d, l, c.nodes, shards).offer(d, l, float64(c.load))
				t.Logf("%d shards: excess %d, %.2f%% of exact (%.2f%% from the start), busiest primary %.0f calls and %d heartbeats a second, a call reads %.1f holders and at most %d",
					shards, o.excess, 100*o.ofExact, 100*o.fromStart, o.calls, c.nodes, o.meanRead, o.mostRead)
				if o.excess > 0 || o.ofExact < 0.99 {
					t.Error("want no excess, and 99% of exact")
				}
				return o
			}
			if o := try(1); o.calls > 14*float64(c.nodes) {
				t.Error("want each node to call about once in 80 ms, however busy it is")
			}
			o := try(hotkey.Shards(0, primaries, int64(c.nodes), l.Burst, 1))
			if o.meanRead > 3 || o.mostRead > 300 {
				t.Error("want a call to a shard to read 3 holders, and at most 300")
			}
		})
	}
}
