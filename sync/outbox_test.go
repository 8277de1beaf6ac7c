package leasesync

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func change(name string, op local.Op, cost int64) *Change {
	return &Change{Target: local.NewTarget(name, monthly), Request: local.Request{Op: op, Cost: cost}, Durable: true}
}

func expectRan(t *testing.T, n *node, want ...string) {
	t.Helper()
	if got := n.link.ran(); !slices.Equal(got, want) {
		t.Errorf("Redis ran %q, want %q", got, want)
	}
}

func TestAChangeWaitsOnlyWhereOrderMatters(t *testing.T) {
	for _, c := range []struct {
		first, second local.Op
		name          string
		underWay      int
	}{
		{local.Charge, local.Repay, "a", 2},
		{local.Refund, local.Refund, "a", 2},
		{local.Charge, local.Refund, "a", 1},
		{local.Refund, local.Charge, "a", 1},
		{local.Reset, local.Block, "a", 1},
		{local.Charge, local.Refund, "another", 2},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			onNode(t, func(t *testing.T, n *node) {
				n.link.set(nil, true)
				expect.NoError(t, n.Outbox.Enqueue(change("a", c.first, 1)))
				expect.NoError(t, n.Outbox.Enqueue(change(c.name, c.second, 2)))
				calls := n.link.takeWaiting()
				expect.Equal(t, "calls under way", len(calls), c.underWay)
				n.link.set(nil, false)
				for _, call := range calls {
					n.link.answer(call)
				}
				expectRan(t, n, entry(c.first, 1), entry(c.second, 2))
			})
		})
	}
}

func TestDurableChangesOutlastAnOutageInOrder(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(nil, true)
		var want []string
		for i := range int64(3 * maxSteps) {
			op := []local.Op{local.Charge, local.Refund}[i%2]
			want = append(want, entry(op, i))
			expect.NoError(t, n.Outbox.Enqueue(change("a", op, i)))
		}
		n.link.set(errAway, false)
		failCall(n.link.takeWaiting()[0], remote.ErrUnsent)
		time.Sleep(time.Minute)
		expectRan(t, n)

		n.link.set(nil, false)
		n.Resume(0)
		expectRan(t, n, want...)
	})
}

func TestAChangeThatMayHaveRunIsNotSentAgain(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(nil, true)
		refund := change("a", local.Refund, 1)
		expect.NoError(t, n.Outbox.Enqueue(refund))
		calls := n.link.takeWaiting()
		n.link.set(nil, false)
		failCall(calls[0], errAway)
		time.Sleep(time.Minute)
		expectRan(t, n)
		expect.ErrorIs(t, refund.Err, errAway)
	})
}

func TestInAnOutageOnlyDurableChangesWaitAndOnlySoMany(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(errAway, false)
		expect.ErrorIs(t, n.Outbox.Enqueue(&Change{Target: local.NewTarget("a", monthly)}), errAway)
		for i := range MaxWaiting {
			expect.NoError(t, n.Outbox.Enqueue(change(strconv.Itoa(i), local.Charge, 1)))
		}
		expect.ErrorIs(t, n.Outbox.Enqueue(change("a", local.Charge, 1)), errOutboxFull)

		n.link.set(nil, false)
		time.Sleep(time.Second)
		first := len(n.link.ran())
		expect.Between(t, "changes in the first second", first, 4000, 5000)
		time.Sleep(2 * time.Second)
		expect.Equal(t, "changes in all", first+len(n.link.ran()), MaxWaiting)
	})
}

func TestAWithdrawnChangeIsNotSent(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		n.link.set(nil, true)
		sent, queued := change("a", local.Charge, 1), change("a", local.Reset, 0)
		expect.NoError(t, n.Outbox.Enqueue(sent))
		expect.NoError(t, n.Outbox.Enqueue(queued))
		expect.Equal(t, "the one under way is withdrawn", n.Outbox.Withdraw(sent), false)
		expect.Equal(t, "the one behind it is withdrawn", n.Outbox.Withdraw(queued), true)
		calls := n.link.takeWaiting()
		n.link.set(nil, false)
		n.link.answer(calls[0])
		expectRan(t, n, entry(local.Charge, 1))
	})
}
