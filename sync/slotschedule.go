package leasesync

import (
	"container/heap"
	"time"
)

// slotSchedule is a heap of the slots that are paced, with the next to be renewed on top.
type slotSchedule []*Slot

// set has a slot paced, and renewed at the given time.
func (h *slotSchedule) set(slot *Slot, renewAt time.Duration) {
	slot.renewAt = renewAt
	if slot.renewal == paced {
		heap.Fix(h, slot.index)
		return
	}
	slot.renewal = paced
	heap.Push(h, slot)
}

// remove takes a slot out, if it is paced.
func (h *slotSchedule) remove(slot *Slot) {
	if slot.renewal == paced {
		heap.Remove(h, slot.index)
		slot.renewal = atEachVisit
	}
}

// due returns the slot whose renewal has been due for longest, or nil.
func (h *slotSchedule) due(now time.Duration) *Slot {
	if len(*h) == 0 || (*h)[0].renewAt > now {
		return nil
	}
	return (*h)[0]
}

// makeAllDue makes every renewal due, which leaves the heap in order. Those that were due already
// stay ahead, so that repeated outages starve none.
func (h *slotSchedule) makeAllDue(now time.Duration) {
	for _, slot := range *h {
		slot.renewAt = min(slot.renewAt, now)
	}
}

// The rest is for package heap.

func (h *slotSchedule) Len() int { return len(*h) }

func (h *slotSchedule) Less(i, j int) bool { return (*h)[i].renewAt < (*h)[j].renewAt }

func (h *slotSchedule) Swap(i, j int) {
	slots := *h
	slots[i], slots[j] = slots[j], slots[i]
	slots[i].index, slots[j].index = i, j
}

func (h *slotSchedule) Push(x any) {
	slot := x.(*Slot)
	slot.index = len(*h)
	*h = append(*h, slot)
}

func (h *slotSchedule) Pop() any {
	slots, last := *h, len(*h)-1
	slot := slots[last]
	slots[last] = nil
	*h = slots[:last]
	return slot
}
