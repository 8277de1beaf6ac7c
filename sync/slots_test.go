package leasesync

import (
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

var slotLimit = &local.Limit{Kind: local.Concurrency, N: 1, Burst: 1, Per: local.SlotLife}

// holdLong takes count long slots, each of a key of its own.
func (n *node) holdLong(count int) (slots []*Slot) {
	n.link.liveness = &local.Liveness{AliveUntil: n.config.Clock.Read().Date + local.Day}
	for i := range count {
		slot := &Slot{Target: local.NewTarget(strconv.Itoa(i), slotLimit), Member: "m"}
		n.link.apply(slot.Target.Name, local.Request{Op: local.Take, Limit: slotLimit, Cost: 1, Member: "m", Liveness: n.link.liveness})
		n.Slots.Hold(slot, &SlotWrite{Sent: n.config.Clock.Now(), Long: true})
		slots = append(slots, slot)
	}
	n.link.ran()
	return slots
}

func (n *node) countTaken(slots []*Slot) (taken int) {
	for _, slot := range slots {
		taken += 1 - int(n.link.apply(slot.Target.Name, local.Request{Op: local.Peek, Limit: slotLimit, Cost: 1}).Left)
	}
	return taken
}

func TestLongSlotsAreRenewedAtAnEvenPace(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		const count = 10_000
		slots := n.holdLong(count)
		expectEvenPace := func() {
			t.Helper()
			for range 200 {
				time.Sleep(time.Second)
				expect.Between(t, "renewals in a second", len(n.link.ran()), count/200, count/100)
			}
			expect.Equal(t, "slots taken", n.countTaken(slots), count)
		}
		expectEvenPace()

		n.link.mu.Lock()
		clear(n.link.records)
		n.link.mu.Unlock()
		n.Resume(0)
		time.Sleep(time.Second)
		expect.Between(t, "renewals in the second after a loss", len(n.link.ran()), 4000, 5000)
		time.Sleep(2 * time.Second)
		n.link.ran()
		expect.Equal(t, "slots restored", n.countTaken(slots), count)
		expectEvenPace()
	})
}

func TestReleasesThatOverflowTheOutboxAreRepeated(t *testing.T) {
	onNode(t, func(t *testing.T, n *node) {
		slots := n.holdLong(MaxWaiting + 500)
		n.link.set(errAway, false)
		for _, slot := range slots {
			n.Slots.Free(slot)
			n.Releases.Send(&Change{Target: slot.Target, Request: local.Request{Op: local.Refund, Cost: 1, Member: slot.Member}, Durable: true})
		}
		time.Sleep(time.Second)
		n.link.set(nil, false)
		time.Sleep(3 * time.Second)
		expect.Equal(t, "slots taken", n.countTaken(slots), 0)
		expect.Equal(t, "idle", n.Releases.Idle(), true)
	})
}
