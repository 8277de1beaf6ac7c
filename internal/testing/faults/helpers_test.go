package faults

import (
	"context"
	"flag"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// These tests mostly wait, so more of them fit than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const (
	ms   = time.Millisecond
	year = 365 * 24 * time.Hour // a bucket with this period gains nothing during a test

	awayLine = "Redis is away"
	backLine = "Redis is back"
	lostLine = "Redis has lost data"
)

var (
	ctx    = context.Background()
	future = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
	await  = redistest.Await
)

func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("it waits for seconds")
	}
	t.Parallel()
}

// journal is what a node has logged.
type journal struct{ testbed.Journal }

func (j *journal) count(part string) int { return strings.Count(j.String(), part) }

func (j *journal) option() allot.Option {
	return allot.WithLogger(j.Logger())
}

// wantLines checks that the log has one line for each part, in order, and no other.
func (j *journal) wantLines(t *testing.T, parts ...string) {
	t.Helper()
	text := j.String()
	lines := strings.Split(text, "\n")
	ok := len(lines) == len(parts)+1
	for i, part := range parts {
		ok = ok && strings.Contains(lines[i], part)
	}
	if !ok {
		t.Errorf("want the lines %q in the log, which is:\n%s", parts, text)
	}
}

type node struct {
	*allot.Limiter
	t   *testing.T
	log journal
}

// newNode starts a limiter whose timeout a busy machine does not reach.
func newNode(t *testing.T, client redis.UniversalClient, opts ...allot.Option) *node {
	t.Helper()
	n := &node{t: t}
	var err error
	n.Limiter, err = allot.New(client, append([]allot.Option{n.log.option(), allot.WithTimeout(2 * time.Second)}, opts...)...)
	expect.NoError(t, err)
	t.Cleanup(func() {
		n.Close()
		client.Close()
		if t.Failed() {
			t.Logf("a node's log:\n%s", &n.log)
		}
	})
	return n
}

func newFleet(t *testing.T, size int, connect func() redis.UniversalClient, opts ...allot.Option) []*node {
	t.Helper()
	nodes := make([]*node, size)
	for i := range nodes {
		nodes[i] = newNode(t, connect(), opts...)
	}
	return nodes
}

func (n *node) rule(name string, limit allot.Limit, opts ...allot.RuleOption) *allot.Rule {
	n.t.Helper()
	r, err := n.Rule(name, limit, opts...)
	expect.NoError(n.t, err)
	return r
}

func rules(nodes []*node, name string, limit allot.Limit, opts ...allot.RuleOption) (all []*allot.Rule) {
	for _, n := range nodes {
		all = append(all, n.rule(name, limit, opts...))
	}
	return all
}

// tally counts decisions.
type tally struct{ allowed, fallback int }

// ask makes n requests, to each of the rules in turn.
func ask(t *testing.T, n int, key string, rules ...*allot.Rule) (got tally) {
	t.Helper()
	for i := range n {
		d, err := rules[i%len(rules)].Allow(ctx, key)
		expect.NoError(t, err)
		if d.Allowed {
			got.allowed++
		}
		if d.Source == allot.FromFallback {
			got.fallback++
		}
	}
	return got
}

func wantTally(t *testing.T, what string, got, want tally) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

var keysMade atomic.Int64

func freshKey() string { return "k" + strconv.FormatInt(keysMade.Add(1), 10) }

// awaitRedis waits until each rule has an answer from Redis about a key, and charges nothing.
func awaitRedis(t *testing.T, key func() string, rules ...*allot.Rule) {
	t.Helper()
	for _, r := range rules {
		await(t, "an answer from Redis", func() bool {
			d, err := r.Peek(ctx, key())
			expect.NoError(t, err)
			return d.Source == allot.FromRedis
		})
	}
}

// awaitFleet waits until size nodes have all heard from s that they are so many.
func awaitFleet(t *testing.T, s *redistest.Server, size int) {
	t.Helper()
	client := s.Client(t)
	var complete float64
	await(t, "the heartbeats", func() bool {
		records := client.Keys(ctx, "allot:1:_:fleet:*").Val()
		if len(records) == 0 {
			return false
		}
		beats := client.ZRangeWithScores(ctx, records[0], 0, -1).Val()
		for len(beats) > 0 && beats[0].Member.(string)[0] == '!' { // not a node
			beats = beats[1:]
		}
		if len(beats) == size && complete == 0 {
			complete = beats[size-1].Score
		}
		return complete > 0 && len(beats) == size && beats[0].Score > complete+1e6
	})
}
