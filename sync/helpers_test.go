package leasesync

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const timeout = 100 * time.Millisecond

var (
	errAway = errors.New("away")

	monthly = &local.Limit{Kind: local.SlidingWindow, N: 100_000, Per: 30 * local.Day, Burst: 100_000}
)

// fakeLink is one server. It answers at once, unless it is told to keep calls waiting.
type fakeLink struct {
	overloaded atomic.Bool

	clock    *clock.Clock
	liveness *local.Liveness // what it adds to the renewals of slots

	mu      sync.Mutex
	outage  error
	paused  bool
	waiting []*remote.Call
	records map[string]*local.Record
	log     []string // "op cost" of each request that has run
}

func (k *fakeLink) Overloaded(...string) bool { return k.overloaded.Load() }

func (k *fakeLink) Up(name string) bool   { return k.Outage(name) == nil }
func (*fakeLink) Slow(time.Duration) bool { return false }

func (k *fakeLink) ServersDown() int {
	if k.Up("") {
		return 0
	}
	return 1
}

func (*fakeLink) Notify(remote.Notice) {}

func (*fakeLink) CanNotify() bool { return false }

func (*fakeLink) HasNotices() bool { return false }

func (*fakeLink) RelyOnNotices(time.Duration) {}

func (k *fakeLink) Outage(string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.outage
}

func (k *fakeLink) Submit(c *remote.Call) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case k.outage != nil:
		return errors.Join(k.outage, remote.ErrUnsent)
	case k.paused:
		k.waiting = append(k.waiting, c)
	default:
		go k.answer(c)
	}
	return nil
}

func (k *fakeLink) answer(c *remote.Call) {
	for i := range c.Steps {
		step := &c.Steps[i]
		if step.Request.Op == local.KeepSlot {
			step.Request.Liveness = k.liveness
		}
		step.Reply = k.apply(step.Name, step.Request)
	}
	c.Done(c)
}

func (k *fakeLink) apply(name string, q local.Request) local.Reply {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.records[name] == nil {
		k.records[name] = new(local.Record)
	}
	if q.Op != local.Peek {
		k.log = append(k.log, entry(q.Op, q.Cost))
	}
	return k.records[name].Apply(k.clock.Read().Date, &q)
}

func (k *fakeLink) FleetSize() int64 { return 1 }

func (k *fakeLink) ListOutage() error { return errNoList }

func (k *fakeLink) List(context.Context, remote.ListCall) (remote.ListReply, error) {
	return remote.ListReply{}, errNoList
}

var errNoList = errors.New("these tests have no fleet list")

func entry(op local.Op, cost int64) string { return fmt.Sprint(op, " ", cost) }

func (k *fakeLink) set(outage error, paused bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.outage, k.paused = outage, paused
}

// takeWaiting returns the calls that have been kept waiting, for the test to end.
func (k *fakeLink) takeWaiting() []*remote.Call {
	synctest.Wait()
	k.mu.Lock()
	defer k.mu.Unlock()
	calls := k.waiting
	k.waiting = nil
	return calls
}

// ran returns the requests that have run since the last time.
func (k *fakeLink) ran() []string {
	synctest.Wait()
	k.mu.Lock()
	defer k.mu.Unlock()
	log := k.log
	k.log = nil
	return log
}

// peek is the state of a record under the monthly limit.
func (k *fakeLink) peek(name string) (used, leased int64) {
	synctest.Wait()
	reply := k.apply(name, local.Request{Op: local.Peek, Limit: monthly, Cost: 1})
	return monthly.Burst - reply.Left - reply.Out, reply.Out
}

func failCall(c *remote.Call, err error) {
	for i := range c.Steps {
		c.Steps[i].Err = err
	}
	c.Done(c)
}

// node is a reconciler and all that it works with.
type node struct {
	*Reconciler
	config Config
	link   *fakeLink
}

// onNode runs a test on virtual time.
func onNode(t *testing.T, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		link := &fakeLink{clock: clock.New(), records: map[string]*local.Record{}}
		n := &node{link: link, config: Config{
			Link: link, Clock: link.clock, Timeout: timeout, MaxKeys: 10_000, Delivered: (*Change).Finish,
			Shares: local.NewShares(10_000), Overdrafts: local.NewOverdrafts(10_000),
			Mirror: NewMirror(MirrorConfig{Link: link, Clock: link.clock, Ledger: local.NewLedger(10_000)}),
		}}
		n.Reconciler = Start(n.config)
		defer n.stop()
		test(t, n)
	})
}

func (n *node) stop() {
	if n.Reconciler == nil {
		return
	}
	others, giveUp := make(chan struct{}), make(chan struct{})
	close(others)
	defer time.AfterFunc(timeout, func() { close(giveUp) }).Stop()
	n.Stop(others, giveUp)
	n.Reconciler = nil
}
