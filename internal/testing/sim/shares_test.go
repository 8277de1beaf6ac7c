package sim

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
)

// These tests are worked cases of shares that follow traffic.

// stream is evenly spaced requests for a key on one node.
type stream struct {
	node int
	key  string
	rate float64 // a second
}

// offer runs streams for a span. It returns the percentage of their requests that were refused,
// and how many passed in a second.
func (f *simFleet) offer(span time.Duration, streams ...stream) (refused, passed float64) {
	start, next := time.Now(), make([]time.Duration, len(streams))
	gap := func(i int) time.Duration { return time.Duration(float64(time.Second) / streams[i].rate) }
	for i := range streams {
		next[i] = f.dice.upTo(gap(i))
	}
	var o outcome
	for due := slices.Min(next); due < span; due = slices.Min(next) {
		i := slices.Index(next, due)
		time.Sleep(due - time.Since(start))
		next[i] += gap(i)
		o.requests++
		if !testbed.Take(f.t, f.nodes[streams[i].node].rules[0], streams[i].key, 1).Allowed {
			o.refused++
		}
	}
	return o.percent(o.refused), float64(o.requests-o.refused) / span.Seconds()
}

// spread returns streams of simKey with the given rates, one on each of the first nodes.
func spread(rates ...float64) (streams []stream) {
	for node, rate := range rates {
		streams = append(streams, stream{node, simKey, rate})
	}
	return streams
}

func cutOff(nodes ...*simNode) {
	for _, n := range nodes {
		n.cutOff(simRefused, time.Hour)
	}
}

// eachRateKind runs a test for each kind that limits a rate.
func eachRateKind(t *testing.T, nodes int, n int64, per time.Duration, test func(*simFleet)) {
	for _, s := range subjects {
		if slices.Contains([]string{"bucket", "window", "sliding"}, s.name) {
			t.Run(fmt.Sprint(s.name, "/", n, "_per_", per), func(t *testing.T) { onCalmFleet(t, nodes, roomForAll, s.limit(n, per), test) })
		}
	}
}

func TestUsersWhoKeepToOneNodeAreServedInAnOutage(t *testing.T) {
	for _, c := range []struct {
		n              int64
		per, warm, cut time.Duration
	}{{10, time.Second, 3 * time.Second, 90 * time.Second}, {100, time.Second, 2 * time.Second, 10 * time.Second}, {60, time.Minute, 20 * time.Second, 5 * time.Minute}} {
		eachRateKind(t, 10, c.n, c.per, func(f *simFleet) {
			var users []stream
			for user := range 20 {
				users = append(users, stream{user % 10, strconv.Itoa(user), 0.3 * float64(c.n) / c.per.Seconds()})
			}
			f.offer(c.warm, users...)
			cutOff(f.nodes...)
			refused, _ := f.offer(c.cut, users...)
			expect.Between(f.t, "percent refused", refused, 0, 0.1)
		})
	}
}

func TestUnevenTrafficIsServedInAnOutageAndKeepsToTheRate(t *testing.T) {
	eachRateKind(t, 4, 1000, time.Second, func(f *simFleet) {
		f.offer(3*time.Second, spread(560, 120, 80, 40)...)
		cutOff(f.nodes...)
		refused, _ := f.offer(10*time.Second, spread(560, 120, 80, 40)...)
		expect.Between(f.t, "percent refused", refused, 0, 0.5)

		overload := spread(2800, 600, 400, 400)
		f.offer(2*time.Second, overload...)
		_, passed := f.offer(10*time.Second, overload...)
		expect.Between(f.t, "passed a second under overload", passed, 930, 1001)
	})
}

func TestSharesFollowTrafficThatMoves(t *testing.T) {
	eachRateKind(t, 4, 1000, time.Second, func(f *simFleet) {
		f.offer(10*time.Second, spread(560, 120, 80, 40)...)
		f.offer(15*time.Second, spread(40, 80, 120, 560)...)
		cutOff(f.nodes...)
		refused, _ := f.offer(10*time.Second, spread(40, 80, 120, 560)...)
		expect.Between(f.t, "percent refused", refused, 0, 1)
	})
}

// Each node sees only its own requests here, and a bucket that is full again at each.
func TestSparseTrafficOnAllNodesKeepsToTheRateInAnOutage(t *testing.T) {
	eachRateKind(t, 4, 20, time.Second, func(f *simFleet) {
		f.offer(10*time.Second, spread(2, 2, 2, 2)...)
		cutOff(f.nodes...)
		f.offer(2*time.Second, spread(50, 50, 50, 50)...)
		_, passed := f.offer(30*time.Second, spread(50, 50, 50, 50)...)
		expect.Between(f.t, "passed a second", passed, 15, 20.2)
	})
}

func TestAFloodOnEveryNodeStaysUnderTwiceTheRate(t *testing.T) {
	flood := spread(slices.Repeat([]float64{300}, 10)...)
	for policy, most := range map[allot.OutagePolicy]float64{allot.LocalShare: 191, allot.EqualShare: 101} {
		eachRateKind(t, 10, 100, time.Second, func(f *simFleet) {
			for _, n := range f.nodes {
				n.rules[0] = n.rules[0].With(f.rules[0].limit, allot.OnOutage(policy))
			}
			f.offer(3*time.Second, spread(30)...)
			cutOff(f.nodes...)
			f.offer(2*time.Second, flood...)
			_, passed := f.offer(10*time.Second, flood...)
			expect.Between(f.t, "passed a second", passed, most-10, most)
		})
	}
}

func TestAFleetThatIsPartlyCutOffStaysUnderTwiceTheRate(t *testing.T) {
	eachRateKind(t, 4, 1000, time.Second, func(f *simFleet) {
		f.offer(3*time.Second, spread(560, 120, 80, 40)...)
		cutOff(f.nodes[:3]...)
		overload := spread(1000, 300, 300, 1300)
		f.offer(5*time.Second, overload...) // for the bursts to be spent
		_, passed := f.offer(5*time.Second, overload...)
		expect.Between(f.t, "passed a second", passed, 1800, 1980)
	})
}

func TestAPortionEndsWhenItsKeyIsIdle(t *testing.T) {
	onCalmFleet(t, 4, roomForAll, allot.TokenBucket(100, time.Second), func(f *simFleet) {
		f.offer(3*time.Second, spread(30)...)
		time.Sleep(2 * time.Minute)
		cutOff(f.nodes...)
		f.offer(2*time.Second, spread(200)...)
		_, passed := f.offer(10*time.Second, spread(200)...)
		expect.Between(t, "passed a second", passed, 24, 26)
	})
}

func TestAClientThatKeepsToOneNodeKeepsItsSlotsInAnOutage(t *testing.T) {
	onCalmFleet(t, 10, roomForAll, allot.Concurrency(10), func(f *simFleet) {
		work := func(rounds int) (refused int) {
			for range rounds {
				var releases []func()
				for range 3 {
					release, d, err := f.nodes[0].rules[0].Acquire(ctx, simKey)
					expect.NoError(t, err)
					if releases = append(releases, release); !d.Allowed {
						refused++
					}
				}
				time.Sleep(400 * ms)
				for _, release := range releases {
					release()
				}
			}
			return refused
		}
		work(5)
		cutOff(f.nodes...)
		expect.Equal(t, "refused", work(20), 0)
	})
}
