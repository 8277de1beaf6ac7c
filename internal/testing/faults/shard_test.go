package faults

import (
	"flag"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/audit"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

var shardRate = flag.Int("shard-rate", 1000, "the limit, per second, in TestAHotKeySplitsByItself")

var scriptCalls = regexp.MustCompile(`cmdstat_evalsha:calls=(\d+)`)

// busiest runs work, and returns the part of all script calls that one primary took.
func busiest(c *redistest.Cluster, work func()) float64 {
	for _, s := range c.Primaries {
		s.Do("config", "resetstat")
	}
	work()
	var all, most int
	for _, s := range c.Primaries {
		if found := scriptCalls.FindStringSubmatch(s.Do("info", "commandstats")); found != nil {
			calls, _ := strconv.Atoi(found[1])
			all, most = all+calls, max(most, calls)
		}
	}
	return float64(most) / float64(all)
}

// offer calls the rules in turn at an even rate, whether or not they keep up, and
// returns when each call began.
func (l *load) offer(t *testing.T, rules []*allot.Rule, rate int, span time.Duration) (began []int64) {
	var callers sync.WaitGroup
	start := time.Now()
	for made := 0; time.Since(start) < span; time.Sleep(ms) {
		for ; made < int(time.Since(start).Seconds()*float64(rate)); made++ {
			r := rules[made%len(rules)]
			callers.Go(func() {
				before := time.Now().UnixNano()
				d, err := r.Allow(ctx, "k")
				if err != nil {
					t.Error(err)
				}
				l.record(d, audit.Admission{Before: before, After: time.Now().UnixNano(), Cost: 1})
				l.mu.Lock()
				defer l.mu.Unlock()
				began = append(began, before)
			})
		}
	}
	callers.Wait()
	slices.Sort(began)
	return began
}

func shards(n *node) int { return n.HotKeys()[0].Shards }

func TestAHotKeySplitsByItself(t *testing.T) {
	slow(t)
	c, rate := redistest.StartCluster(t, calm...), *shardRate
	// A node takes the others to be as busy as itself, so idle ones let a light load split the key.
	nodes := clusterFleet(t, c, max(4, 32_000/rate))
	limit, judge := allot.TokenBucket(int64(rate), time.Second), audit.Bucket(int64(rate), time.Second, int64(rate))
	doomed := c.Client(t)
	nodes[3] = newNode(t, doomed)
	busy, l := rules(nodes[:4], "hot", limit, allot.NoLease()), &load{stop: func() {}}
	exact := judge.Exact()
	offer := func(rules []*allot.Rule, rate int, span time.Duration) (ofExact float64) {
		before, want := l.tally().allowed, 0
		for _, at := range l.offer(t, rules, rate, span) {
			if exact.Allow(at, 1) {
				want++
			}
		}
		return float64(l.tally().allowed-before) / float64(want)
	}

	whole := busiest(c, func() { offer(busy, rate*14/10, 300*ms) })
	await(t, "a split", func() bool { return offer(busy, rate*14/10, time.Second) > 0 && shards(nodes[0]) == 3 })
	var ofExact float64
	split := busiest(c, func() { ofExact = offer(busy, rate*14/10, 5*time.Second) })
	t.Logf("the busiest primary took %.0f%% of the calls, and %.0f%% once split; %.1f%% of exact", 100*whole, 100*split, 100*ofExact)
	if split > 0.45 || ofExact < 0.95 {
		t.Error("want at most 45%, and at least 95%")
	}

	expect.NoError(t, doomed.Close()) // it hands nothing back
	offer(busy[:3], rate*14/10, time.Second)
	await(t, "a merge", func() bool { return offer(busy[:3], 30, time.Second) > 0 && shards(nodes[0]) == 0 })
	offer(busy[:3], rate*3, time.Second)
	l.wantExact(t, "through the split and the merge", judge)
}

func TestALostShardDegradesOnlyItsFraction(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	r := clusterFleet(t, c, 1, allot.WithTimeout(500*ms))[0].rule("r", allot.TokenBucket(3000, year), allot.NoLease(), allot.Shards(3))
	keys := []string{keyOn(t, c, c.Primaries[0], "t:r")(), keyOn(t, c, c.Primaries[1], "t:r")()} // one's home goes too
	for _, key := range keys {
		wantTally(t, "at first", ask(t, 30, key, r), tally{allowed: 30})
	}
	c.Primaries[0].Kill()
	for _, key := range keys {
		_, err := r.AllowN(ctx, key, 200) // which would have it merged
		expect.NoError(t, err)
		if got := ask(t, 600, key, r); got.allowed != 600 || got.fallback < 130 || got.fallback > 270 {
			t.Errorf("got %+v, want all of 600 allowed, and a third by fallback", got)
		}
	}
}
