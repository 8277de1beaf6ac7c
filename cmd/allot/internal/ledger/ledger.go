// Package ledger records what one node was asked and what it answered. The
// record has a fixed layout and no pointers, so that it can live in memory
// shared between processes and outlast a node that is killed.
package ledger

import (
	"sync/atomic"
	"time"

	"github.com/allot/allot/cmd/allot/internal/workload"
)

// Ledger is the record of one node.
type Ledger struct {
	Entries []Entry // by due time
	Traffic *Traffic
}

// Traffic counts what a node has sent to Redis.
type Traffic struct {
	Commands   atomic.Int64 // each command of a pipeline counts
	RoundTrips atomic.Int64
}

// Entry is one request and, once [Entry.Outcome] says so, its answer.
type Entry struct {
	Due           time.Duration // since the start of the run
	Cost          int64
	Before, After int64 // Unix nanoseconds on either side of the call
	Key           int32 // an index into the run's keys
	outcome       uint32
}

// Outcome is the answer to a request: one source, with or without Admitted.
type Outcome uint32

// Unanswered is the outcome of a request that has not been made, or whose call
// has not returned.
const Unanswered Outcome = 0

// The parts of an Outcome.
const (
	Admitted Outcome = 1 << iota
	FromMemory
	FromRedis
	FromFallback
)

// Is reports whether o includes part.
func (o Outcome) Is(part Outcome) bool { return o&part != 0 }

// New returns a ledger of unanswered requests, in this process's memory.
func New(arrivals []workload.Arrival) Ledger {
	entries := make([]Entry, len(arrivals))
	for i, a := range arrivals {
		entries[i] = Entry{Due: a.At, Cost: a.Cost, Key: int32(a.Key)}
	}
	return Ledger{Entries: entries, Traffic: new(Traffic)}
}

// Answer records a call. The outcome is stored last, so that neither a
// concurrent reader nor a kill finds half an answer.
func (e *Entry) Answer(before, after int64, outcome Outcome) {
	e.Before, e.After = before, after
	atomic.StoreUint32(&e.outcome, uint32(outcome))
}

// Outcome returns the answer. Before and After may be read only if there is one.
func (e *Entry) Outcome() Outcome { return Outcome(atomic.LoadUint32(&e.outcome)) }
