package leasesync

import (
	"time"

	"github.com/allot/allot/local"
)

// Tally is what a hot key has done since the last one.
type Tally struct {
	local.Answers
	Calls int64 // to Redis

	Leased, Returned, Wasted int64
}

// count must precede a change of the status that the lease denies with.
func (h *Holder) count() {
	t := h.tally
	t.Answers = h.Lease.Count()
	h.tally = Tally{}
	h.Key.Counted(t)
}

// offered counts tokens that were offered back at some time. They are wasted if the
// offer was lost, or came after the lease's end.
func (h *Holder) offered(tokens int64, at time.Duration, heard bool) {
	if heard && at-h.renewed < local.LeaseLife.Duration() {
		h.tally.Returned += tokens
	} else {
		h.tally.Wasted += tokens
	}
}

// Count has every holder count what it has done so far, and returns how many there are.
func (r *Reconciler) Count() int {
	holders := r.allHolders()
	for _, h := range holders {
		h.mu.Lock()
		h.count()
		h.mu.Unlock()
	}
	return len(holders)
}
