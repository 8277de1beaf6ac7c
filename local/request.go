package local

// Op is what a request asks of a record.
type Op uint8

// The operations. Each comment names the fields of a Request that the op reads.
const (
	// Take admits Cost or Member, or as many of Waiters as fit.
	Take Op = iota + 1
	// Peek answers as Take would, and changes nothing. What Lease has not spent counts as free.
	Peek
	// Confirm says that a Tentative take of Cost stands.
	Confirm
	// Dequeue takes Waiters.ID off the record's wait list.
	Dequeue

	// Renew settles Lease and tops it up. Cost is the largest that the sender may have to deny.
	Renew
	// Report charges what Lease has spent so far, and leaves it running.
	Report
	// KeepSlot renews the slot Member, unless the key has been reset since Stamp.
	KeepSlot

	// Charge adds Cost now, whatever is left, for a request that was admitted at Stamp. If
	// that period is over, what does not fit in this one is owed by later ones.
	Charge
	// Overdraw adds Cost now, unless it has a Stamp whose period is over. What does not fit is
	// owed by later periods.
	Overdraw
	// Repay adds Cost to the period of Stamp, unless that is over.
	Repay
	// Refund takes off Cost or Member. With a Stamp they are part of the Taken tokens that
	// were granted then, and count only if they have not come back or been reset since.
	Refund
	// Unbook returns Cost that was booked for the time Stamp, if nobody has booked behind it.
	Unbook
	// Block denies everything for BlockFor.
	Block
	// Unblock lifts any block, and changes nothing else.
	Unblock
	// Reset clears usage and any block.
	Reset
	// Seed raises the usage of an [Unseeded] record to Cost, unless the period of Stamp is over.
	Seed

	// Divide and the next three are the steps of a Split, which split.go explains.
	Divide
	OpenShard
	CloseShard
	Merge

	// KeepPart ends the [HoldPart] that Hold.Ticket, Cost and Stamp name, and leaves its tokens used.
	// A Take with a Hold makes a part, and a Refund with one ends it too.
	KeepPart
	// DeferPart has a part fall due in Hold.For.
	DeferPart
	// ListParts asks which parts are due.
	ListParts

	// OpenHold and the rest go to a [Hold], which hold.go explains.
	OpenHold
	GrantHold
	RefuseHold
	CheckHold
	CommitHold
	ReleaseHold
	CloseHold
	TakeHold
)

// MovesTokens reports whether the op adds or removes usage that has no lease. A record
// whose key has moved refuses these, and the sender must follow the key.
func (op Op) MovesTokens() bool { return op == Charge || op == Overdraw || op == Repay || op == Refund }

// IsTraffic reports whether the op brings a node tokens for its callers.
func (op Op) IsTraffic() bool { return op == Take || op == Renew || op == Overdraw }

// isAside reports whether no caller is asking for tokens through q. Its limit may then be one
// that is no longer in force, as with a late Settle or an idle lease. Were the record to refill
// by that, a limit that has been lowered would admit a new burst each time.
func (q *Request) isAside() bool {
	switch q.Op {
	case Take, Peek, Overdraw, Divide, OpenShard, CloseShard, Merge:
		return false
	case Renew:
		return q.Lease.Need == 0
	default:
		return true
	}
}

// Request is one message to a record. Limits travel with it, because records
// store only usage.
type Request struct {
	Op Op
	// Refundable, in a Take or Renew, has a bucket keep what it needs to refund exactly.
	Refundable bool
	// Tentative marks a Take that a Confirm or a Tentative Refund will soon follow. Until
	// then the record tells others that its tokens may come back.
	Tentative bool
	// WithNext ties a Take to the next request of its call: all are granted, or none.
	WithNext bool
	// NeedsReports, in a Peek, Refund, Reset or Block, asks whether long leases are out that
	// it should know of: see [Reply.Unreported].
	NeedsReports bool
	// Seedable means that the sender's program knows the key's usage, should Redis have no record.
	Seedable bool
	// SecondHand means that the sender has its Watermarks only from the fleet list. If a record lacks
	// them, that is no news of a loss: the nodes with later ones have reported those long since.
	SecondHand bool

	Limit    *Limit
	Cost     int64
	Member   string
	Stamp    Micros // from the reply that granted the tokens; zero means now
	Taken    int64
	BlockFor Micros

	Waiters    *Waiters
	Lease      *Renewal
	Split      *Split
	Liveness   *Liveness
	Claim      *Claim
	Hold       *HoldArgs
	Watermarks Watermarks // of a quota or a calendar: the highest that the sender has seen
}

// Waiters is a node's callers who wait for tokens, in their order.
type Waiters struct {
	ID        string // of their queue; empty to take no place on the wait list
	Runs      []Run  // the first of them
	Total     int64  // the cost of them all
	BookAhead Micros // a bucket may grant tokens that will only come back within this time
	Patience  Micros // how long the first can wait
	Recheck   Micros // the longest until the node asks again
}

// Run is so many waiters in a row with one cost.
type Run struct{ Cost, Count int64 }

// Renewal is a node's report on its lease.
type Renewal struct {
	ID    string // never reused
	Seq   int64  // rises with each renewal
	Spent int64  // since the lease began, so that a lost report is made good by the next
	Held  int64  // tokens that the node may still spend; it has given up any others

	Unit   int64  // the cost of one request: less than this in hand serves nobody
	Need   int64  // the total cost of the callers who are waiting
	Want   int64  // tokens it would like to have in hand afterwards
	Demand int64  // tokens asked of it per second; zero, with nothing held, ends the lease
	Ration Ration // from the last reply
	Life   Micros // of a long lease; zero for LeaseLife
	Asked  int64  // tokens that callers have asked for since the last renewal; it is not sent
}

// Ration is a lease's place in the rationing of scarce tokens. It is zero while there is none.
type Ration struct {
	Supply int64 // the tokens that had come free for all holders by its last renewal
	Credit int64 // thousandths of a token that it has earned and not been granted
}

// Split is the arguments of a step of a split.
type Split struct {
	Tags   string // Divide: a hash tag for each shard, with commas between them
	Wanted Micros // Divide: for how long the key should stay split
	Epoch  Micros // Merge: the split to end
	Rest   Micros // Merge: for how long the key refuses another

	// The state that a shard opens with, or that home takes on in a Merge.
	Used, Leased int64
	AsOf         Micros
	Blocked      Micros // what is left of a block
	DrainsIn     Micros // if a bucket is over its burst, the time until it is empty
}

// Watermarks are the counters of a quota, or of a calendar's period. They only grow, so after a
// loss of data the highest that any node has seen are the truth.
type Watermarks struct {
	Sold, Returned int64
	Since          Micros // the start of the period, or of the run of sales in which Sold was seen
}

// Tokens is the cost of the first so many requests of a Take.
func (q *Request) Tokens(granted int64) (sum int64) {
	if q.Waiters == nil {
		return granted * q.Cost
	}
	for _, run := range q.Waiters.Runs {
		count := min(run.Count, granted)
		sum += count * run.Cost
		granted -= count
	}
	return sum
}

// Count is the number of requests in a Take.
func (q *Request) Count() (count int64) {
	if q.Waiters == nil {
		return 1
	}
	for _, run := range q.Waiters.Runs {
		count += run.Count
	}
	return count
}

// RunsWithin returns the runs before the first with a cost above most.
func RunsWithin(runs []Run, most int64) []Run {
	for i, run := range runs {
		if run.Cost > most {
			return runs[:i]
		}
	}
	return runs
}

// ForShard returns the first waiters that a shard can serve. They take no place on its wait
// list, because they will ask another shard next.
func (w *Waiters) ForShard(l *Limit) *Waiters {
	part := *w
	part.ID, part.Runs = "", RunsWithin(w.Runs, l.MaxCost())
	return &part
}
