package remote_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func callFor(op local.Op, records ...string) *remote.Call {
	c := new(remote.Call)
	for _, name := range records {
		c.Steps = append(c.Steps, remote.Step{Name: name, Request: local.Request{Op: op}})
	}
	return c
}

func TestWhoWaitsBehindAFlood(t *testing.T) {
	const size = 1000
	bucket, slots := limit(local.TokenBucket, 1, second), limit(local.Concurrency, 1, second)
	ip := func(key string) string { return space.Key("ip", bucket, key) }
	stock := space.Key("stock", bucket, "k")
	oneRule := func(key string) *remote.Call { return callFor(local.Take, ip(key)) }
	twoRules := func(key string) *remote.Call { return callFor(local.Take, stock, ip(key)) }
	for _, c := range []struct {
		name  string
		flood func(key string) *remote.Call
		call  *remote.Call
		waits bool
	}{
		{"another rule", oneRule, callFor(local.Take, stock), false},
		{"a renewal", oneRule, callFor(local.Renew, ip("hot")), false},
		{"one of the flood's two rules", twoRules, callFor(local.Take, stock), false},
		{"the same rule", oneRule, oneRule("new"), true},
		{"a shard of the same rule", oneRule, callFor(local.Take, remote.ShardKey(ip("k"), 1, "7")), true},
		{"the same rule as a set", oneRule, callFor(local.Take, space.Key("ip", slots, "k")), true},
		{"a renewal of a record that has a call waiting", oneRule, callFor(local.Renew, ip(strconv.Itoa(size-1))), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			q := remote.NewQueue(time.Second)
			for i := range size {
				q.Add(c.flood(strconv.Itoa(i)))
			}
			q.Add(c.call)
			want := remote.MaxBatch + 1 // behind the first batch, and one turn of the flood
			if c.waits {
				want = size
			}
			expect.Equal(t, "place", slices.Index(q.Drain(), c.call), want)
		})
	}
}

func TestAFullQueueHasRoomForAnotherRule(t *testing.T) {
	bucket := limit(local.TokenBucket, 1, second)
	q := remote.NewQueue(time.Second)
	for range remote.MaxQueue {
		q.Add(callFor(local.Take, space.Key("ip", bucket, "k")))
	}
	expect.Equal(t, "the same rule", q.Add(callFor(local.Take, space.Key("ip", bucket, "new"))), false)
	expect.Equal(t, "another", q.Add(callFor(local.Take, space.Key("stock", bucket, "k"))), true)
}
