package sim

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

var memoryKeys = flag.Int("memory.keys", 300_000, "the number of different keys in each stage of a memory test")

const (
	memoryBound   = 64_000_000 // bytes of live heap
	memoryMaxKeys = 100_000    // the default

	// Each key is charged enough of its limit for the node to remember it.
	memoryLimit = 1000
	memoryCost  = 40
)

// forgetfulRedis answers as if it had never seen a key, so that it adds nothing to
// the heap. It keeps only the keys that a test exhausts.
type forgetfulRedis struct {
	oneServer
	kept    *simRedis
	down    atomic.Bool
	stuck   chan struct{} // if not nil, calls about keys wait until it is closed
	charges atomic.Int64
}

func (r *forgetfulRedis) Exec(_ context.Context, commands []*remote.Command) (answered []bool) {
	if r.stuck != nil {
		<-r.stuck
	}
	answered = make([]bool, len(commands))
	for i, c := range commands {
		if r.down.Load() {
			c.Err = errSimRefused
			continue
		}
		answered[i] = c.Claim()
		for _, step := range c.Steps {
			if strings.Contains(step.Name, ":spent-") {
				step.Reply = r.kept.apply(local.NewTarget(step.Name, step.Request.Limit), step.Request)
			} else {
				r.charges.Add(1)
				step.Reply = new(local.Record).Apply(r.kept.now(), &step.Request)
			}
		}
	}
	return answered
}

// Lookup is never of use: every reply comes in the end.
func (*forgetfulRedis) Lookup(_ context.Context, commands []*remote.Command) []bool {
	return make([]bool, len(commands))
}

func (r *forgetfulRedis) Beat(context.Context, remote.Server, remote.Pulse) (remote.Beat, error) {
	if r.down.Load() {
		return remote.Beat{}, errSimRefused
	}
	return remote.Beat{Now: r.kept.now(), Nodes: 4}, nil
}

func (r *forgetfulRedis) List(_ context.Context, c remote.ListCall) (remote.ListReply, error) {
	return remote.ListReply{Now: r.kept.now(), Outcomes: make([]remote.WriteOutcome, len(c.Writes))}, nil
}

func (r *forgetfulRedis) node(t *testing.T, opts ...allot.Option) *allot.Limiter {
	r.kept, r.reach = newSimRedis(0), remote.SameServer
	lim, err := allot.New(&simClient{backend: r, clock: clock.NewSeeded(1)}, append(opts, allot.WithLogger(slog.New(slog.DiscardHandler)))...)
	expect.NoError(t, err)
	t.Cleanup(func() { lim.Close() })
	time.Sleep(time.Second)
	return lim
}

// keyFlood makes calls with keys that never repeat, and watches the heap.
type keyFlood struct {
	t          *testing.T
	base, peak int64
	serial     atomic.Int64
}

func newKeyFlood(t *testing.T) *keyFlood {
	if testing.Short() {
		t.Skip("filling the tables takes seconds")
	}
	f := &keyFlood{t: t, base: testbed.Heap()}
	t.Cleanup(func() {
		t.Logf("%d keys, %.1f MB of live heap at most", f.serial.Load(), float64(f.peak)/1e6)
		expect.Between(t, "bytes of heap", f.peak, 0, memoryBound)
	})
	return f
}

func (f *keyFlood) run(keys int, call func(key string)) {
	const stages, callers = 4, 50
	padding := strings.Repeat("x", 400)
	for range stages {
		var running sync.WaitGroup
		for range callers {
			running.Go(func() {
				for i := range keys / stages / callers {
					serial := strconv.FormatInt(f.serial.Add(1), 10)
					call(serial + padding[len(serial):])
					if i%10 == 0 {
						time.Sleep(ms) // for the background work, on virtual time
					}
				}
			})
		}
		running.Wait()
		f.measure()
	}
}

func (f *keyFlood) measure() { f.peak = max(f.peak, testbed.Heap()-f.base) }

// past exhausts some keys of r, floods it, and expects them to be exhausted still.
func (f *keyFlood) past(r *allot.Rule, keys int) {
	var spent []string
	for i := range 20 {
		key := fmt.Sprint("spent-", f.serial.Load(), "-", i)
		for calls := 0; testbed.Take(f.t, r, key, memoryCost).Allowed; calls++ {
			time.Sleep(ms)
			if calls > memoryLimit/memoryCost {
				f.t.Fatal("a key cannot be exhausted")
			}
		}
		spent = append(spent, key)
	}
	f.run(keys, func(key string) {
		if _, err := r.AllowN(ctx, key, memoryCost); err != nil {
			f.t.Error(err)
		}
	})
	for _, key := range spent {
		expect.Equal(f.t, "an exhausted key is allowed", testbed.Take(f.t, r, key, memoryCost).Allowed, false)
	}
}

func TestMemoryUnderAFloodOfKeys(t *testing.T) {
	const up, down = false, true
	bucket, ahead := allot.TokenBucket(memoryLimit, long), []allot.RuleOption{allot.Overdraft(2 * memoryCost)}
	for name, tc := range map[string]struct {
		limit  allot.Limit
		opts   []allot.RuleOption
		stages []bool
	}{
		"down":                   {bucket, nil, []bool{down}},
		"up_then_down":           {bucket, nil, []bool{up, down}},
		"overdraft_up_then_down": {bucket, ahead, []bool{up, down}},
		"overdraft_window":       {allot.FixedWindow(memoryLimit, long), ahead, []bool{up, down}},
		"overdraft_sliding":      {allot.SlidingWindow(memoryLimit, long), ahead, []bool{up, down}},
		"quota":                  {allot.Quota(memoryLimit, future), nil, []bool{up}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				flood, redis := newKeyFlood(t), new(forgetfulRedis)
				redis.down.Store(tc.stages[0])
				lim := redis.node(t)
				r, err := lim.Rule("flooded", tc.limit, tc.opts...)
				expect.NoError(t, err)
				for _, stage := range tc.stages {
					redis.down.Store(stage)
					time.Sleep(2 * time.Second)
					flood.past(r, *memoryKeys)
					t.Logf("after the stage with Redis %s: %.1f MB", map[bool]string{up: "up", down: "down"}[stage], float64(flood.peak)/1e6)
				}
				if redis.down.Load() {
					checkDebtIsBounded(t, lim, redis)
				}
			})
		})
	}
}

// checkDebtIsBounded ends an outage, and expects a debt for no more keys than the node may keep.
func checkDebtIsBounded(t *testing.T, lim *allot.Limiter, redis *forgetfulRedis) {
	// A long flood ends with its own keys denied, and none owing. Other rules are not affected.
	other, err := lim.Rule("other", allot.TokenBucket(memoryLimit, long))
	expect.NoError(t, err)
	expect.Equal(t, "a key of another rule is allowed", testbed.Take(t, other, "k", memoryCost).Allowed, true)

	redis.charges.Store(0)
	redis.down.Store(false)
	time.Sleep(30 * time.Second)
	repaid := redis.charges.Load()
	expect.Between(t, "debts repaid", repaid, 1, memoryMaxKeys)
	time.Sleep(30 * time.Second)
	expect.Equal(t, "debts repaid later", redis.charges.Load()-repaid, 0)
}

// impatient is a context that ends as soon as its call starts to wait.
type impatient struct {
	context.Context
	cancel func()
}

func (c impatient) Done() <-chan struct{} {
	c.cancel()
	return c.Context.Done()
}

// Redis answers no call, the timeout is too long to tell, and callers leave their calls behind.
func TestMemoryOfQueues(t *testing.T) {
	for name, opts := range map[string][]allot.RuleOption{"calls": nil, "overdrafts": {allot.Overdraft(memoryCost)}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				flood, redis := newKeyFlood(t), &forgetfulRedis{stuck: make(chan struct{})}
				defer close(redis.stuck)
				r, err := redis.node(t, allot.WithTimeout(time.Hour)).Rule("flooded", allot.TokenBucket(memoryLimit, long), opts...)
				expect.NoError(t, err)
				flood.run(*memoryKeys, func(key string) {
					inner, cancel := context.WithCancel(ctx)
					defer cancel()
					if _, err := r.AllowN(impatient{inner, cancel}, key, memoryCost); err != nil {
						expect.ErrorIs(t, err, context.Canceled)
					}
				})
			})
		})
	}
}

func TestMemoryOnRealRedis(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		flood, node := newKeyFlood(t), b.Fleet(1)[0]
		r := node.MustRule("flooded", allot.TokenBucket(memoryLimit, long))
		flood.past(r, max(*memoryKeys/20, 60_000)) // more than the state cache holds
		b.Server.Kill()
		flood.past(r, *memoryKeys/2)
	})
}

func (*forgetfulRedis) Broadcast(context.Context, string) error { return nil }

func (r *forgetfulRedis) ReadNotices(context.Context, int64) (remote.LogTail, error) {
	if r.down.Load() {
		return remote.LogTail{}, errSimRefused
	}
	return remote.LogTail{Last: 1}, nil
}

func (*forgetfulRedis) Listen(ctx context.Context, subscribed func(), _ func(remote.Message)) error {
	subscribed()
	<-ctx.Done()
	return ctx.Err()
}
