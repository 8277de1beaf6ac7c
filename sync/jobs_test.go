package leasesync

import (
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

func TestAJobRunsOnlyWhileItHasWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int64
		job := NewJob(time.Second, func() bool { return runs.Add(1)%3 != 0 })
		for _, step := range []struct {
			name string
			do   func()
			runs int64
		}{
			{"at first", func() {}, 0},
			{"scheduled twice", func() { job.Schedule(); job.Schedule() }, 3},
			{"hurried", job.Hurry, 6},
			{"stopped", func() { job.Schedule(); job.Stop(); job.Run() }, 6},
		} {
			step.do()
			time.Sleep(time.Minute)
			expect.Equal(t, "runs, "+step.name, runs.Load(), step.runs)
		}
	})
}

func TestDebtsAreRepaidOnceRedisIsBack(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(errAway, false)
		for i := range 1000 {
			take := &local.Request{Op: local.Take, Limit: monthly, Cost: 7}
			n.config.Shares.Apply(local.NewTarget(strconv.Itoa(i), monthly), n.config.Clock.Read(), take, local.EqualWeight(4), nil)
			n.Debts.Incurred()
		}
		time.Sleep(time.Minute)
		n.link.set(nil, false)
		time.Sleep(time.Minute)
		expectRan(t, n, slices.Repeat([]string{entry(local.Repay, 7)}, 1000)...)
	})
}

func TestDebtsWaitWhileTheirRuleIsOverloaded(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.overloaded.Store(true)
		take := &local.Request{Op: local.Take, Limit: monthly, Cost: 7}
		n.config.Shares.Apply(local.NewTarget("a", monthly), n.config.Clock.Read(), take, local.EqualWeight(4), nil)
		n.Debts.Incurred()
		time.Sleep(time.Second)
		expectRan(t, n)
		n.link.overloaded.Store(false)
		time.Sleep(time.Second)
		expectRan(t, n, entry(local.Repay, 7))
	})
}

func TestAnOverdraftThatIsNotSentBecomesADebt(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		target := local.NewTarget("a", monthly)
		overdraw := func() {
			v, _ := n.config.Overdrafts.Take(target, n.config.Clock.Read(), 3, 5)
			expect.Equal(t, "allowed", v.Allowed, true)
		}
		overdraw()
		n.Overdrafts.Incurred()
		expectRan(t, n, entry(local.Overdraw, 3))

		overdraw()
		n.link.set(errAway, false)
		n.Overdrafts.Flush(target.Key)
		n.link.set(nil, false)
		time.Sleep(time.Second)
		expectRan(t, n, entry(local.Overdraw, 3))
	})
}

func TestASlotLastsUntilItIsFreedOrReset(t *testing.T) {
	limit := &local.Limit{Kind: local.Concurrency, N: 1, Burst: 1, Per: local.SlotLife}
	for name, end := range map[string]func(*node, *Slot){
		"freed": func(n *node, slot *Slot) { n.Slots.Free(slot) },
		"reset": func(n *node, _ *Slot) { n.link.apply("a", local.Request{Op: local.Reset, Limit: limit}) },
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				free := func() int64 { return n.link.apply("a", local.Request{Op: local.Peek, Limit: limit, Cost: 1}).Left }
				reply := n.link.apply("a", local.Request{Op: local.Take, Limit: limit, Cost: 1, Member: "m"})
				slot := &Slot{Target: local.NewTarget("a", limit), Member: "m", Stamp: reply.Stamp}
				n.Slots.Hold(slot, &SlotWrite{})
				time.Sleep(time.Minute)
				expect.Equal(t, "free while it is held", free(), 0)
				end(n, slot)
				time.Sleep(local.SlotLife.Duration())
				expect.Equal(t, "free afterwards", free(), 1)
				n.link.ran()
				time.Sleep(time.Minute)
				expectRan(t, n)
			})
		})
	}
}
