package leasesync

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

// hotKey is a holder and its owner.
type hotKey struct {
	Holder
	outdated, retired atomic.Bool
	allowed           atomic.Int64
}

func (h *hotKey) Counted(answers local.Answers, _ Upkeep) { h.allowed.Add(answers.Allowed) }
func (h *hotKey) Outdated() bool                          { return h.outdated.Load() }
func (*hotKey) Park() Sleeper                             { return nil }
func (h *hotKey) Retired()                                { h.retired.Store(true) }
func (h *hotKey) BlockedFor() time.Duration               { return 0 }

const hotRecord = "allot:1:k2592000:plan:hot"

func (n *node) heat() *hotKey {
	h := new(hotKey)
	h.Target, h.Owner = local.NewTarget(hotRecord, monthly), h
	h.Lease.Init(monthly, "lease", n.config.Clock.Now(), local.Heat{Calls: 20, Tokens: 20, Span: 20 * time.Millisecond})
	n.Leases.Add(&h.Holder, func() bool { return true })
	return h
}

// spend makes calls a millisecond apart, as the pipeline would, and returns how many had to wait.
func (n *node) spend(t *testing.T, h *hotKey, calls int) (waited int) {
	for range calls {
		time.Sleep(time.Millisecond)
		v, signal := h.Lease.Take(n.config.Clock.Now(), 1, true)
		if signal&local.Due != 0 {
			h.Nudge()
		}
		if signal&local.Answered == 0 {
			w := &Waiter{Cost: 1}
			expect.Equal(t, "it joins a renewal", h.Join(w), true)
			<-w.Done
			v = w.Verdict
			waited++
		}
		expect.Equal(t, "allowed", v.Allowed, true)
	}
	return waited
}

func TestABusyLeaseIsRenewedAheadOfNeed(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		h := n.heat()
		expect.Equal(t, "calls that waited", n.spend(t, h, 5000), 1)
		expect.Between(t, "renewals", len(n.link.ran()), 5, 100)
		n.Leases.Count()
		expect.Equal(t, "answers from memory", h.allowed.Load(), 4999)
	})
}

func TestALeaseEndsWithOnlyWhatWasSpentCharged(t *testing.T) {
	for name, end := range map[string]func(*node, *hotKey){
		"idle":     func(*node, *hotKey) { time.Sleep(10 * time.Second) },
		"outdated": func(_ *node, h *hotKey) { h.outdated.Store(true); time.Sleep(time.Second) },
		"stopped":  func(n *node, _ *hotKey) { n.stop() },
		"cut off": func(n *node, _ *hotKey) {
			n.link.set(errAway, false)
			time.Sleep(time.Minute)
			n.link.peek(hotRecord) // Redis finds that the lease has run out
			n.link.set(nil, false)
			time.Sleep(10 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				h := n.heat()
				n.spend(t, h, 333)
				end(n, h)
				used, leased := n.link.peek(hotRecord)
				expect.Equal(t, "used, leased", [2]int64{used, leased}, [2]int64{333, 0})
				expect.Equal(t, "retired", h.retired.Load(), true)
			})
		})
	}
}

func TestWaitersShareTheNextRenewal(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(nil, true)
		h, waiters := n.heat(), make([]Waiter, 500)
		for i := range waiters {
			waiters[i].Cost = 1
			h.Join(&waiters[i])
		}
		expect.Equal(t, "it leaves", h.Leave(&waiters[499]), true)
		calls := n.link.takeWaiting()
		n.link.set(nil, false)
		n.link.answer(calls[0])
		synctest.Wait()
		for i := range 499 {
			expect.Equal(t, "allowed", waiters[i].Verdict.Allowed, true)
		}
		expect.Equal(t, "renewals", len(n.link.ran()), 2)
		n.stop()
		used, _ := n.link.peek(hotRecord)
		expect.Equal(t, "used", used, 499)
	})
}

func TestAFailedRenewalFailsItsWaiters(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(nil, true)
		h, w := n.heat(), &Waiter{Cost: 1}
		h.Join(w)
		calls := n.link.takeWaiting()
		n.link.set(nil, false)
		failCall(calls[0], errAway)
		<-w.Done
		expect.ErrorIs(t, w.Err, errAway)
	})
}

func TestNothingIsKeptOfAKeyThatHasGoneCold(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.spend(t, n.heat(), 100)
		time.Sleep(time.Minute)
		synctest.Wait()
		expect.Equal(t, "subjects", len(n.Leases.bySubject), 0)
	})
}
