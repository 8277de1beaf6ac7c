package remote_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var depth = flag.Int("depth", 1, "multiplies the number of seeds in property tests")

const (
	ms     = local.Millisecond
	second = local.Second
	minute = 60 * second
	hour   = 60 * minute

	// epoch has 16 digits, and starts an hour.
	epoch = 1_800_000_000 * second
)

// record is either twin.
type record interface {
	Apply(now local.Micros, q *local.Request) local.Reply
}

// scripted is a record in Redis, on a clock that the test controls.
type scripted struct {
	t       *testing.T
	client  *redis.Client
	key     string
	skew    local.Micros // how wrong the sender's date is
	expires local.Micros
}

var keysMade atomic.Int64

func newScripted(t *testing.T, client *redis.Client) *scripted {
	return &scripted{t: t, client: client, key: fmt.Sprint("record", keysMade.Add(1))}
}

func (s *scripted) Apply(now local.Micros, q *local.Request) local.Reply {
	s.t.Helper()
	if s.expires != 0 && now >= s.expires {
		s.forget()
	}
	reply, ttl, err := remote.ApplyAt(s.t.Context(), s.client, s.key, q, now, now+s.skew)
	if reply.Status == local.OffDate {
		reply, ttl, err = remote.ApplyAt(s.t.Context(), s.client, s.key, q, now, reply.Now)
	}
	if err != nil {
		s.t.Fatalf("at %d, %+v under %+v: %v", now, *q, *q.Limit, err)
	}
	if ttl > 0 {
		s.expires = now + ttl
	}
	return reply
}

func (s *scripted) forget() {
	s.t.Helper()
	expect.NoError(s.t, s.client.Del(s.t.Context(), s.key, remote.MembersKey(s.key), remote.PartsKey(s.key)).Err())
	s.expires = 0
}

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// eachServer runs test on miniredis, on Redis, and on Redis with the scripts in Lua 5.4.
func eachServer(t *testing.T, test func(*testing.T, *redis.Client)) {
	t.Helper()
	redistest.Each(t, func(t *testing.T, addr string) { test(t, connect(t, addr)) })
	t.Run("lua5.4", func(t *testing.T) { test(t, redistest.Lua54(t)) })
}

// eachTwin runs test on Go's records, and on Lua's in each kind of server.
func eachTwin(t *testing.T, test func(t *testing.T, fresh func(*testing.T) record)) {
	t.Helper()
	t.Run("go", func(t *testing.T) { test(t, func(*testing.T) record { return new(local.Record) }) })
	eachServer(t, func(t *testing.T, client *redis.Client) {
		test(t, func(t *testing.T) record { return newScripted(t, client) })
	})
}

// eachSeed runs test for n seeds, or for fewer on the servers whose
// scripts are slow. The seed is in the subtest's name.
func eachSeed(t *testing.T, n int, test func(*testing.T, dice)) {
	t.Helper()
	n *= *depth
	if strings.Contains(t.Name(), "miniredis") {
		n = (n + 5) / 6
	} else if strings.Contains(t.Name(), "lua5.4") {
		n = (n + 2) / 3
	}
	for seed := range uint64(n) {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, dice{rand.New(rand.NewPCG(seed, 0))}) }) {
			return
		}
	}
}

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo returns a number from 1 to most, as often small as large.
func (d dice) upTo(most int64) int64 {
	switch d.IntN(8) {
	case 0:
		return max(most, 1)
	case 1, 2:
		most >>= d.IntN(40)
	case 3, 4, 5:
		most >>= d.IntN(6)
	}
	return 1 + d.Int64N(max(most, 1))
}

func (d dice) span(most local.Micros) local.Micros { return local.Micros(d.upTo(int64(most))) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	expect.NoError(t, err)
	return loc
}

var kinds = []struct {
	name string
	kind local.Kind
}{
	{"TokenBucket", local.TokenBucket}, {"LeakyBucket", local.LeakyBucket}, {"Cooldown", local.Cooldown},
	{"FixedWindow", local.FixedWindow}, {"Calendar", local.Calendar}, {"Quota", local.Quota},
	{"SlidingWindow", local.SlidingWindow}, {"Distinct", local.Distinct},
	{"ApproxDistinct", local.ApproxDistinct}, {"Concurrency", local.Concurrency},
}

// limit returns n per period of the given kind. A quota ends one period after epoch.
func limit(kind local.Kind, n int64, per local.Micros) *local.Limit {
	l := &local.Limit{Kind: kind, N: n, Per: per, Burst: n}
	switch kind {
	case local.LeakyBucket:
		l.Burst, l.Queue = 1, n
	case local.Cooldown:
		l.N, l.Burst = 1, 1
	case local.Calendar:
		l.Per, l.Zone = local.CalendarDay, time.UTC
	case local.Quota:
		l.Per, l.Until = 0, epoch+per
	default:
	}
	return l
}

func take(l *local.Limit, cost int64) *local.Request {
	return &local.Request{Op: local.Take, Limit: l, Cost: cost}
}

// takeMany takes as many as it can of count tokens, one by one, and books them so far ahead.
func takeMany(count int64, ahead local.Micros) local.Request {
	return local.Request{Op: local.Take, Cost: 1, Waiters: &local.Waiters{Runs: []local.Run{{Cost: 1, Count: count}}, BookAhead: ahead}}
}
