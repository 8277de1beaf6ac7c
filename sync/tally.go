package leasesync

import (
	"time"

	"github.com/allot/allot/local"
)

// Tally is what a hot key has done since the last one.
type Tally struct {
	local.Answers
	Upkeep
}

// Upkeep is a hot key's calls to Redis, and what became of the tokens that they brought.
type Upkeep struct{ Calls, Leased, Returned, Wasted int64 }

// count must precede a change of the status that the lease denies with.
func (h *Holder) count() {
	h.Key.Counted(Tally{h.Lease.Count(), h.upkeep})
	h.upkeep = Upkeep{}
}

// offered counts tokens that were offered back at some time. They are wasted if the
// offer was lost, or came after the lease's end.
func (h *Holder) offered(tokens int64, at time.Duration, heard bool) {
	if heard && at-h.renewed < local.LeaseLife.Duration() {
		h.upkeep.Returned += tokens
	} else {
		h.upkeep.Wasted += tokens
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
