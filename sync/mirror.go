package leasesync

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// pollEvery has a change reach the node within a second, even if no notice does.
	pollEvery = 811 * time.Millisecond

	// A call reads and writes up to so many entries, which takes Redis a few milliseconds.
	readPage, writePage = 1000, 250

	// While changes keep coming they gather, so that the fleet makes about fleetCalls a second.
	// Each node makes from fewestCalls to mostCalls, and callBurst at once.
	fleetCalls, fewestCalls, mostCalls, callBurst = 1000, 7, 200, 8
)

// ListLink is the way to the fleet list, as [remote.Link] describes it.
type ListLink interface {
	List(context.Context, remote.ListCall) (remote.ListReply, error)
	ListOutage() error
	FleetSize() int64
}

// MirrorConfig is what a Mirror works with.
type MirrorConfig struct {
	Link    ListLink
	Space   remote.Space
	Clock   *clock.Clock
	Blocks  *local.Blocks
	Ledger  *local.Ledger
	MaxKeys int
	// OnDemand means that the list is read only when a caller needs it.
	OnDemand bool
	// Changed follows news of the list. subject is that of a ban, or empty. It must not block.
	Changed func(subject string)
	// Settled, unless nil, follows the last call of Changed for a reply. It must not block.
	Settled func()
}

// Mirror keeps a node's blocks and ledger in step with the fleet list. It reads what other nodes
// have written, writes what the list lacks, and so puts it back when it is lost. It is safe for
// concurrent use.
type Mirror struct {
	MirrorConfig
	requests        listRequests
	wake            chan struct{}
	open            context.Context // ends when the node leaves
	stop            context.CancelFunc
	wholeUntil      atomic.Int64 // until when the node is taken to have all of the list
	losses, putBack atomic.Int64 // of the list: how many there have been, and after how many all has been put back
	written         atomic.Int64

	mu           sync.Mutex
	epoch, place int64
}

// NewMirror returns a mirror that has yet to be started.
func NewMirror(c MirrorConfig) *Mirror {
	m := &Mirror{MirrorConfig: c, wake: make(chan struct{}, 1)}
	m.open, m.stop = context.WithCancel(context.Background())
	m.requests.mirror = m
	return m
}

// Start has the mirror follow the list, until Close.
func (m *Mirror) Start() {
	if !m.OnDemand {
		m.Hurry()
	}
	go m.run()
}

// Hurry has the node catch up with the list soon.
func (m *Mirror) Hurry() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// IsWhole reports whether the node has all of the list, or at least cannot get more of it.
func (m *Mirror) IsWhole(now time.Duration) bool { return int64(now) < m.wholeUntil.Load() }

func (m *Mirror) run() {
	pace := rate.NewLimiter(mostCalls, callBurst)
	for m.awaitWork() && pace.Wait(m.open) == nil {
		losses := m.losses.Load()
		if m.catchUp(m.open, !m.OnDemand) == nil {
			m.putBack.Store(losses)
		}
		pace.SetLimit(rate.Limit(min(max(fleetCalls/m.Link.FleetSize(), fewestCalls), mostCalls)))
	}
}

// catchUp writes all that the list lacks, and may read all that is new.
func (m *Mirror) catchUp(ctx context.Context, reads bool) (err error) {
	for more := true; more && err == nil; {
		more, err = m.step(ctx, reads)
	}
	return err
}

// awaitWork reports false if the node has left meanwhile.
func (m *Mirror) awaitWork() bool {
	var poll <-chan time.Time
	if !m.OnDemand {
		poll = time.After(pollEvery)
	}
	select {
	case <-m.wake:
	case <-poll:
	case <-m.open.Done():
	}
	return m.open.Err() == nil
}

// step writes some of what the list lacks, and may read on. It reports whether there is more to do.
func (m *Mirror) step(ctx context.Context, reads bool) (more bool, err error) {
	if err := m.Link.ListOutage(); err != nil {
		return false, err
	}
	var call remote.ListCall
	if reads {
		call.Page = readPage
	}
	bans := m.Blocks.TakeUnlisted(writePage)
	sales := m.Ledger.TakeUnlisted(writePage - len(bans))
	for _, ban := range bans {
		call.Writes = append(call.Writes, remote.BanEntry(ban))
	}
	for _, s := range sales {
		call.Writes = append(call.Writes, m.Space.SalesEntry(s))
	}
	if !reads && call.Writes == nil {
		return false, nil
	}

	_, unread, err := m.exchange(ctx, call)
	if err != nil {
		for _, ban := range bans {
			m.Blocks.Unlist(ban.Subject)
		}
		for _, s := range sales {
			m.Ledger.Unlist(s.Name)
		}
		return false, err
	}
	m.written.Add(int64(len(call.Writes)))
	return reads && unread || len(call.Writes) == writePage, nil
}

// exchange makes a call from the node's place in the list, and takes in the entries of its reply.
// It also reports whether there are more to read.
func (m *Mirror) exchange(ctx context.Context, call remote.ListCall) (reply remote.ListReply, unread bool, err error) {
	m.mu.Lock()
	epoch, sent := m.epoch, m.Clock.Now()
	call.Place, call.Room = m.place, m.MaxKeys
	m.mu.Unlock()

	reply, err = m.Link.List(ctx, call)
	if err != nil {
		m.assumeWhole(m.Clock.Now() + pollEvery) // or every request would ask in vain
		return reply, false, err
	}
	lost := epoch != 0 && (reply.Epoch != epoch || reply.Last < call.Place)
	if lost {
		m.PutBack()
	}
	m.merge(&reply)
	if lost || call.Page == 0 {
		return reply, true, nil
	}

	m.mu.Lock()
	if m.place == call.Place {
		m.epoch, m.place = reply.Epoch, reply.Place
	}
	m.mu.Unlock()
	switch {
	case reply.Place < reply.Last:
		return reply, true, nil
	case m.OnDemand:
		m.assumeWhole(sent + pollEvery)
	default:
		m.assumeWhole(math.MaxInt64)
	}
	return reply, false, nil
}

func (m *Mirror) assumeWhole(until time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wholeUntil.Store(max(m.wholeUntil.Load(), int64(until)))
}

func (m *Mirror) merge(reply *remote.ListReply) {
	now := m.Clock.Now()
	for _, e := range reply.Entries {
		if ban, ok := e.Ban(); ok && m.Blocks.Merge(ban, reply.Now, now) {
			m.Changed(ban.Subject)
		} else if sales, ok := m.Space.Sales(e); ok {
			m.Ledger.Merge(sales, now)
			m.Changed("")
		}
	}
	if m.Settled != nil {
		m.Settled()
	}
}

// PutBack follows a loss of the list. The node reads it again from its start, and meanwhile writes
// what it has not found there.
func (m *Mirror) PutBack() {
	m.mu.Lock()
	m.epoch, m.place = 0, 0
	m.mu.Unlock()
	m.Blocks.UnlistAll()
	m.Ledger.UnlistAll()
	m.losses.Add(1)
	m.Hurry()
}

// IsPuttingBack reports whether that is under way.
func (m *Mirror) IsPuttingBack() bool {
	return m.putBack.Load() < m.losses.Load() && m.Link.ListOutage() == nil
}

// Written is how many entries the node has written in the background.
func (m *Mirror) Written() int64 { return m.written.Load() }

// ReadAll reads the list up to its present end.
func (m *Mirror) ReadAll(ctx context.Context) (err error) {
	for unread := true; unread && err == nil; {
		_, unread, err = m.exchange(ctx, remote.ListCall{Page: readPage})
	}
	return err
}

// Close writes what only this node knows, for as long as ctx lasts, and stops following the list.
func (m *Mirror) Close(ctx context.Context) {
	defer m.stop()
	m.Ledger.HandOver()
	_ = m.catchUp(ctx, false) // failing that, only the records have it
}
