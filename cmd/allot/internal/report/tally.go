package report

import (
	"math"
	"time"

	"github.com/allot/allot/cmd/allot/internal/ledger"
)

const forever time.Duration = math.MaxInt64

// Tally sums up some decisions.
type Tally struct {
	Offered, Admitted Amount
	Sources           Sources
}

// Sources counts decisions by where their answer came from.
type Sources struct {
	Memory   int64 `json:"memory"`
	Redis    int64 `json:"redis"`
	Fallback int64 `json:"fallback"`
}

// Tally sums up the calls made from one time in the run until another. It may
// be called while the nodes are running.
func (r Run) Tally(from, until time.Duration) Tally {
	var t Tally
	for e := range r.answered {
		if at := r.calledAt(e); at < from || at >= until {
			continue
		}
		t.Offered.add(e.Cost)
		outcome := e.Outcome()
		if outcome.Is(ledger.Admitted) {
			t.Admitted.add(e.Cost)
		}
		switch {
		case outcome.Is(ledger.FromRedis):
			t.Sources.Redis++
		case outcome.Is(ledger.FromFallback):
			t.Sources.Fallback++
		default:
			t.Sources.Memory++
		}
	}
	return t
}

// answered yields every entry that has an answer.
func (r Run) answered(yield func(*ledger.Entry) bool) {
	for _, book := range r.Ledgers {
		for i := range book.Entries {
			if e := &book.Entries[i]; e.Outcome() != ledger.Unanswered && !yield(e) {
				return
			}
		}
	}
}

// calledAt is when in the run a call was made.
func (r Run) calledAt(e *ledger.Entry) time.Duration {
	return max(time.Duration(e.Before-r.Start.UnixNano()), 0)
}
