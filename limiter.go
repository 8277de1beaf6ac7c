package allot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// Limiter is one node of a fleet. A process needs one, with a [Rule] for each
// thing that it limits. It is safe for concurrent use.
type Limiter struct {
	config
	clock *clock
	hot   *hotkey.Set[hotKey]

	// table holds all usage in a local limiter, and otherwise the node's shares.
	table *local.Table
	// together keeps other requests out of a local limiter's table while one
	// takes from several records, and perhaps gives back.
	together sync.RWMutex

	// These are nil in a local limiter.
	link       *link
	background *leasesync.Reconciler
	detector   *hotkey.Detector
	memo       *memo
	overdrafts *local.Table
	space      remote.Space

	node    string // a name that no other limiter has
	serial  atomic.Uint64
	answers atomic.Uint64 // from memory, other than by hot keys
	spared  atomic.Int64  // yields that may be skipped
	lines   lines
	top     *hotkey.Top[topGroup]
	splits  splits
	lot     uint64 // picks the node's own shard of any key
	janitor janitor
	metrics atomic.Pointer[metrics]

	mu      sync.Mutex
	names   map[string]struct{} // of the rules
	rules   []*Rule
	closed  atomic.Bool
	closing chan struct{}
	once    sync.Once
}

// New returns a limiter that shares its limits through Redis. The client may be
// for one server, Sentinel, Cluster or a Ring, with any timeouts and retries.
//
// New does not wait for Redis, and succeeds even if it is down. To find a wrong
// address or password at start-up, call [Limiter.Ping].
func New(client redis.UniversalClient, opts ...Option) (*Limiter, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("allot: the Redis client is nil; for a limiter without Redis, use NewLocal")
	}
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := newLimiter(c, c.maxHot())
	store := remote.NewStore(client, remote.NewSpace(c.prefix))
	if err := l.join(store, newJitter()); err != nil {
		return nil, err
	}
	if err := l.export(); err != nil {
		return nil, err
	}
	if !c.transient {
		go l.publish(store)
	}
	return l, nil
}

// NewLocal returns a limiter for one process, without Redis. It gives the same
// answers as [New], all [FromMemory], and works under testing/synctest.
func NewLocal(opts ...Option) (*Limiter, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	l := newLimiter(c, 0)
	if err := l.export(); err != nil {
		return nil, err
	}
	return l, nil
}

func (c *config) maxHot() int { return (c.maxKeys + 3) / 4 }

func newLimiter(c config, maxHot int) *Limiter {
	return &Limiter{
		config: c, clock: newClock(), hot: hotkey.NewSet[hotKey](maxHot), table: local.NewTable(c.maxKeys),
		top: new(hotkey.Top[topGroup]), lot: maphash.String(saltSeed, rand.Text()),
		node: rand.Text()[:13], names: map[string]struct{}{}, closing: make(chan struct{}),
	}
}

// join makes l a node of the fleet that shares s.
func (l *Limiter) join(s store, j *jitter) (err error) {
	if l.memo, err = newMemo(l.maxKeys); err != nil {
		return fmt.Errorf("allot: %w", err)
	}
	l.space, l.detector, l.overdrafts = remote.NewSpace(l.prefix), new(hotkey.Detector), local.NewTable(l.maxHot())
	l.link = newLink(s, l, j)
	l.background = leasesync.Start(leasesync.Config{
		Store: l.link, Clock: l.clock, Timeout: l.timeout, MaxHot: l.maxHot(), Shares: l.table, Overdrafts: l.overdrafts,
	})
	l.link.start(l.background)
	return nil
}

// Prefix returns the start of the limiter's Redis keys, which names its fleet.
func (l *Limiter) Prefix() string { return l.prefix }

// newID returns a name for a lease or a slot that is never used again.
func (l *Limiter) newID() string { return l.node + strconv.FormatUint(l.serial.Add(1), 36) }

// pingTimeout leaves a client time to finish its retries and name the cause.
const pingTimeout = 5 * time.Second

// Ping runs a writing script on every Redis primary, and so finds a wrong address,
// password or ACL, a replica, a server out of memory, or one too far away for the
// timeout. It then returns [ErrUnavailable] with the cause, or [ErrEvicts] if all
// works but keys may be evicted. It waits until ctx ends, and for 5 s at most.
func (l *Limiter) Ping(ctx context.Context) error {
	switch {
	case l.closed.Load():
		return ErrClosed
	case l.link == nil || ctx.Err() != nil:
		return ctx.Err()
	}
	patience := max(pingTimeout, l.timeout)
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- l.check(bounded) }()
	select {
	case err := <-result:
		if err == nil || errors.Is(err, ErrEvicts) {
			return err
		}
		return unavailable(err)
	case <-bounded.Done():
		if err := ctx.Err(); err != nil {
			return unavailable(err)
		}
		return unavailable(fmt.Errorf("no reply in %v", patience))
	}
}

func (l *Limiter) check(ctx context.Context) error {
	store := l.link.store
	err := store.Check(ctx)
	if err != nil && !errors.Is(err, ErrEvicts) {
		return err
	}
	for _, server := range store.Servers() {
		quickest := Never
		for try := 0; try < 3 && quickest > l.timeout; try++ {
			start := l.clock.Now()
			if err := store.Leave(ctx, server, "ping"); err != nil { // no node has that name
				return err
			}
			quickest = min(quickest, l.clock.Now()-start)
		}
		if quickest > l.timeout {
			return fmt.Errorf("a round trip takes %v, and the timeout is %v; see WithTimeout", quickest.Round(time.Millisecond), l.timeout)
		}
	}
	return err
}

// Close hands back unspent tokens, tells Redis what it is owed, and leaves the
// fleet. It takes no longer than the timeout; what it could not hand back expires
// within a second, and slots that are still held within 5 s. Callers of [Rule.Wait],
// and all later ones, get [ErrClosed]. Close leaves the Redis client open, and is
// safe to repeat.
func (l *Limiter) Close() error {
	l.once.Do(func() {
		l.closed.Store(true)
		close(l.closing)
		if m := l.metrics.Load(); m != nil {
			_ = m.registration.Unregister() // it cannot be tried again
		}
		if l.link != nil {
			ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
			defer cancel()
			left := l.link.leave(ctx)
			l.background.Stop(ctx.Done())
			<-left
			l.link.close()
			l.memo.close()
		}
		l.janitor.stop()
	})
	return nil
}
