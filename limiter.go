// Package allot holds a whole fleet of processes to one rate limit, at the speed
// of a local one.
//
// A [Limiter] joins a process, or node, to the fleet through Redis. A [Rule] is a
// named [Limit] that applies to each key by itself. Most programs need only
// [New], [Limiter.Rule] and [Rule.Allow].
//
// A request is answered in the first of these ways that can:
//
//  1. From a lease. A key that is busy, or in steady use and far from its limit, has
//     tokens leased to the node in batches, and spends them with one atomic operation.
//  2. From memory, if the key is known to be exhausted.
//  3. By Redis, which grants exactly the cost. Concurrent calls share a pipeline.
//  4. From the node's share of the limit, if Redis is away.
//
// While Redis answers, the fleet never admits more than one exact limiter would.
package allot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/hold"
	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/internal/statecache"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/waitq"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// longestClose is how long Close may take, with Redis answering.
const longestClose = 10 * time.Second

// sweepEvery is how often the memory of keys that have expired is freed.
const sweepEvery = 10 * time.Second

// Limiter is one node of a fleet. A process needs one, with a [Rule] for each
// thing that it limits. It is safe for concurrent use.
type Limiter struct {
	config
	clock    *clock.Clock
	hot      *hotkey.Set[hotKey]
	gates    leasesync.Gates
	waiters  *waitq.Queues
	slots    *leasesync.Slots
	holds    *hold.Keeper
	blocks   local.Blocks
	networks local.Networks // an index over blocks
	seeds    leasesync.Seeds
	sweeper  *leasesync.Job // must be scheduled by whatever adds to a table or the cache

	table     *local.Table // all usage, in a limiter without Redis; else nil
	holdTable *local.Holds // the same for holds
	fleet                  // zero in a limiter without Redis

	node     string // a name that no other limiter has
	serial   atomic.Uint64
	top      *hotkey.Top[topGroup]
	metrics  atomic.Pointer[metrics]
	recorder *recorder

	bySubjects sync.Map // the rules, by how their subjects begin
	seedLog    rate.Sometimes

	mu      sync.Mutex
	rules   []*Rule
	closed  atomic.Bool
	closing chan struct{}
	once    sync.Once
}

// fleet is the parts of a limiter that shares its limits through Redis.
type fleet struct {
	link       *remote.Link
	background *leasesync.Reconciler
	shards     *shard.Router
	detector   *hotkey.Detector
	doorkeeper *hotkey.Doorkeeper
	cache      *statecache.Cache
	mirror     *leasesync.Mirror
	ledger     *local.Ledger
	portions   *local.Portions
	detours    leasesync.Detours
	shares     local.Shares
	overdrafts local.Overdrafts
	yielder    yielder
	onOutcome  func(*remote.Call, bool) // afterCall, as a value that need not be allocated for each call
}

// simulator is a client that stands in for Redis, time and chance, in the library's own tests.
type simulator interface {
	Simulate() (remote.Backend, *clock.Clock)
	Inspect(*leasesync.Leases, *local.Portions)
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
	if sim, ok := client.(simulator); ok {
		backend, clock := sim.Simulate()
		l := newLimiter(c, clock)
		err := l.join(backend)
		sim.Inspect(l.background.Leases, l.portions)
		return l, err
	}
	l, store := newLimiter(c, clock.New()), remote.NewStore(client, remote.NewSpace(c.prefix))
	if err := l.join(store); err != nil {
		return nil, err
	}
	if err := l.export(); err != nil {
		return nil, err
	}
	if !c.transient {
		go summary.Publish(l.link, store, l.totals, l.closing)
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
	l := newLimiter(c, clock.New())
	l.hot, l.table, l.slots = hotkey.NewSet[hotKey](0), local.NewTable(c.maxKeys), leasesync.NewSlots(l.clock)
	l.gates.Init(l.clock, nil, l.maxKeys)
	l.holdTable = local.NewHolds(10 * c.maxKeys)
	l.keepHolds()
	if err := l.export(); err != nil {
		return nil, err
	}
	return l, nil
}

// newLimiter returns what all limiters have.
func newLimiter(c config, clock *clock.Clock) *Limiter {
	l := &Limiter{
		config: c, clock: clock, top: new(hotkey.Top[topGroup]),
		node: rand.Text()[:local.NodeNameLength], closing: make(chan struct{}),
		seedLog: rate.Sometimes{Interval: time.Minute},
	}
	l.recorder = newRecorder(l)
	l.waiters = waitq.New(waitq.Config{Clock: clock, NewID: l.newID, Closing: l.closing, ErrClosed: ErrClosed})
	l.sweeper = leasesync.NewJob(sweepEvery, l.sweep)
	return l
}

// join makes l a node of the fleet that shares a Redis.
func (l *Limiter) join(backend remote.Backend) (err error) {
	// The tables, the cache and the hot keys each have their part of the memory.
	maxHot := (l.maxKeys + 3) / 4
	if l.cache, err = statecache.New((l.maxKeys + 2) / 3); err != nil {
		return fmt.Errorf("allot: %w", err)
	}
	l.hot, l.detector = hotkey.NewSet[hotKey](maxHot), new(hotkey.Detector)
	l.doorkeeper = hotkey.NewDoorkeeper(l.maxKeys)
	l.shares, l.overdrafts = local.NewShares(l.maxKeys), local.NewOverdrafts(maxHot)
	l.ledger, l.portions = local.NewLedger(l.maxKeys), local.NewPortions(l.node, (l.maxKeys+1)/2)
	l.yielder.clock, l.onOutcome = l.clock, l.afterCall

	l.link = remote.NewLink(remote.Config{
		Backend: backend, Space: remote.NewSpace(l.prefix), Clock: l.clock, Log: slog.New(maskingHandler{l.log.Handler(), l}),
		Node: l.node, Timeout: l.timeout, Assumed: l.fleetSize, Transient: l.transient,
		BeforeSend: l.beforeSend, AfterReply: l.afterReply, OnRoundTrip: l.recordRoundTrip, OnNotice: l.dispatchNotice,
		OnRecovery:  func(doubtfulFrom time.Duration) { l.background.Resume(doubtfulFrom) },
		OnLoss:      func(loss remote.Loss) { l.background.Restore(loss) },
		IsRestoring: func() bool { return l.background.Recovery.IsRestoring() },
	})
	l.mirror = leasesync.NewMirror(leasesync.MirrorConfig{
		Link: l.link, Space: l.link.Space, Clock: l.clock, Blocks: &l.blocks, Ledger: l.ledger, MaxKeys: l.maxKeys,
		OnDemand: l.transient, Changed: l.listChanged, Settled: l.listSettled,
	})
	l.background = leasesync.Start(leasesync.Config{
		Link: l.link, Clock: l.clock, Timeout: l.timeout, MaxKeys: l.maxKeys, Shares: l.shares, Overdrafts: l.overdrafts,
		Mirror: l.mirror, Log: l.log, Delivered: l.delivered, WantLongSlots: l.link.WantLongSlots,
	})
	l.slots, l.shards = l.background.Slots, shard.NewRouter(l.link, l.background.Recalls, l.closing, l.saveShards)
	l.waiters.Fleet = l.link
	l.keepHolds()
	l.gates.Init(l.clock, l.link, l.maxKeys)
	l.link.Start()
	l.mirror.Start()
	return nil
}

// beforeSend adds to a request what the node knows of its key's usage, and any claim to a portion.
func (l *Limiter) beforeSend(step *remote.Step) {
	q := &step.Request
	if q.Limit.Kind.IsLasting() {
		r := l.ruleOf(remote.SubjectOf(step.Name))
		q.Seedable = r != nil && r.restore != nil
		l.ledger.Complete(step.Name, q, step.Date)
	}
	if q.Op.IsTraffic() {
		q.Claim = l.portions.Claim(step.Name, q.Limit, l.clock.Now(), l.link.FleetSize())
	}
}

// afterReply keeps what must be known of every reply, whoever asked.
func (l *Limiter) afterReply(step *remote.Step) {
	if step.Request.Limit.Kind.IsLasting() && !step.Withheld {
		l.noteSales(step)
	}
	if step.Request.Op.IsTraffic() && l.link.FleetSize() > 1 {
		l.noteTraffic(step)
	}
	if q := &step.Request; step.Reply.Due != 0 && !step.Unwritten || q.Hold != nil && q.Op != local.Take && q.Limit != local.HoldLimit {
		l.holds.Observe(local.NewTarget(step.Name, q.Limit), &step.Reply)
	}
	switch limit := step.Request.Limit; {
	case limit.Kind == local.Quota:
	case limit.Whole != nil:
		l.shards.NoteCall(step.Name)
	case step.Request.Op == local.Take || step.Request.Op == local.Renew:
		l.background.Recalls.Observe(step.Name, &step.Reply)
		if step.Reply.OutdatesLongLeases(&step.Request) && l.link.CanNotify() {
			l.link.Notify(remote.Notice{Kind: remote.Outdated, Record: step.Name})
		}
	}
}

func (l *Limiter) noteSales(step *remote.Step) {
	q := &step.Request
	if unwritten := q.Op == local.Peek || step.Unwritten; unwritten && q.SecondHand && step.Reply.Watermarks.Sold == q.Watermarks.Sold {
		return // the reply may only echo the request
	}
	now := l.clock.Now()
	due := l.ledger.Observe(step.Name, q.Limit, &step.Reply, now)
	if (q.Op == local.Reset || q.Op == local.Refund) && !l.mirror.IsWhole(now) { // the list may say that it is spent
		l.ledger.Unlist(step.Name)
		due = true
	}
	if due {
		l.mirror.Hurry()
	}
	l.sweeper.Schedule()
}

func (l *Limiter) noteTraffic(step *remote.Step) {
	if r := l.ruleOf(remote.SubjectOf(step.Name)); r != nil && r.takesPortions.Load() {
		if begun := l.portions.Observe(step.Name, &step.Request, &step.Reply, !step.Unwritten, l.clock.Now(), l.link.FleetSize()); begun {
			l.sweeper.Schedule()
		}
	}
}

// sweep frees the memory of keys that have expired, and reports whether any others are left.
func (l *Limiter) sweep() (occupied bool) {
	now := l.clock.Now()
	instant := l.clock.Instant(now)
	l.networks.Sweep(now) // its blocks are among those below
	blocks := l.blocks.Sweep(l.listTime(now))
	if l.link == nil {
		table, holds := l.table.Sweep(instant), l.holdTable.Sweep(instant.Steady)
		return blocks || table || holds
	}
	shares, overdrafts := l.shares.Sweep(instant), l.overdrafts.Sweep(instant)
	cache, ledger := l.cache.Sweep(now), l.ledger.Sweep(instant.Date)
	portions := l.link.ServersDown() > 0 || l.portions.Sweep(now) // they last through an outage
	return blocks || shares || overdrafts || cache || ledger || portions
}

// Prefix returns the start of the limiter's Redis keys, which names its fleet.
func (l *Limiter) Prefix() string { return l.prefix }

// newID returns a name for a lease, a slot or a queue that is never used again.
func (l *Limiter) newID() string { return l.node + strconv.FormatUint(l.serial.Add(1), 36) }

// usable returns the error of a call that comes too late: after Close, or the end of ctx.
func (l *Limiter) usable(ctx context.Context) error {
	if l.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

// Ping runs a writing script on every Redis primary, and so finds a wrong address,
// password, ACL or kind of client, a replica, a server out of memory, or one too far away for
// the timeout. It then returns [ErrUnavailable] with the cause, or [ErrEvicts] if all
// works but even quotas may be evicted. It waits until ctx ends, and for 5 s at most.
func (l *Limiter) Ping(ctx context.Context) error {
	if err := l.usable(ctx); err != nil || l.link == nil {
		return err
	}
	err := l.link.Ping(ctx)
	if err == nil || errors.Is(err, ErrEvicts) {
		return err
	}
	return unavailable(err)
}

// Close hands back unspent tokens, tells Redis what it is owed, and leaves the
// fleet. It takes no longer than the timeout, unless Redis is busy taking back thousands of
// leases: then up to 10 s. What it could not hand back counts as spent, and slots that are
// still held expire within 5 s. Callers of [Rule.Wait], and all later ones, get
// [ErrClosed]. Close leaves the Redis client open, and is safe to repeat.
func (l *Limiter) Close() error {
	l.once.Do(func() {
		l.closed.Store(true)
		close(l.closing)
		if m := l.metrics.Load(); m != nil {
			_ = m.registration.Unregister() // it cannot be tried again
		}
		l.holds.Stop()
		l.gates.Stop()
		if l.link != nil {
			l.leave()
		}
		l.slots.Stop()
		l.sweeper.Stop()
	})
	return nil
}

func (l *Limiter) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), max(longestClose, l.timeout))
	defer cancel()
	go l.cancelWhenSilent(ctx, cancel)
	if l.slots.Len() == 0 && l.background.Releases.Idle() {
		l.link.SlotsAreReleased()
	}
	leaving, left := context.WithCancel(ctx)
	go func() {
		defer left()
		_ = l.link.Leave(ctx) // failing that, the node times out of the fleet
	}()
	l.background.Stop(leaving.Done(), ctx.Done())
	l.mirror.Close(ctx)
	budget := l.link.Budget(ctx, l.clock.Now())
	l.link.AwaitNotices(&budget)
	l.link.Close(ErrClosed)
	l.cache.Close()
}

// cancelWhenSilent ends ctx once a timeout has passed in which Redis has taken in next to nothing.
func (l *Limiter) cancelWhenSilent(ctx context.Context, cancel context.CancelFunc) {
	const fewest = 100 // requests: fewer may be just the replies that were on their way
	defer cancel()
	answered := func() int64 {
		traffic := l.link.Traffic()
		return traffic.Requests - traffic.Errors + l.mirror.Written()
	}
	for before, progress := answered(), true; progress; {
		select {
		case <-time.After(l.timeout):
		case <-ctx.Done():
			return
		}
		now := answered()
		before, progress = now, now-before >= fewest
	}
}
