package local

// Op is what a request asks of a record. The numbers are sent to Redis.
type Op uint8

// The operations.
const (
	// Take admits up to Count requests of Cost each, or Member. In a bucket,
	// Patience lets it book tokens that will only come back within that time.
	Take Op = iota + 1
	// Peek answers as Take would, and changes nothing.
	Peek
	// Hold is a Take of one request into escrow, under Lease.ID. A Renew then
	// reports the tokens as spent or hands them back.
	Hold
	// Renew reports on a lease and asks for more.
	Renew
	// Charge records Cost, or Member, whatever is left, in the period of Stamp.
	Charge
	// Repay is a Charge whose excess over the limit is owed by later periods.
	Repay
	// Refund takes Cost, or Member, off the period of Stamp.
	Refund
	// Unbook returns Cost booked for the time Stamp, if nobody has booked behind it.
	Unbook
	// Block denies everything for Patience.
	Block
	// Reset clears usage and any block.
	Reset

	// Divide splits a home record into the shards that Member lists, or keeps it split,
	// for Patience. It and the next three are explained in split.go.
	Divide
	// Begin opens a shard with Cost used as of Stamp, Count in escrow, and a block of Patience.
	Begin
	// End closes a shard, which it first opens if nobody has.
	End
	// Merge ends the split whose epoch is Lease.Seq, with Cost used and Count in escrow.
	Merge
)

// Request is one message to a record. Limits travel with it, because records
// store only usage.
type Request struct {
	Op       Op
	Limit    *Limit
	Cost     int64
	Count    int64  // zero means one
	Patience Micros // see Take and Block
	Stamp    Micros // from the reply that granted the tokens; zero means now
	Member   string
	Lease    Renewal
	Marks    Marks // the highest that the sender has seen
}

// Renewal is a node's report on its lease.
type Renewal struct {
	ID   string // never reused
	Seq  int64  // rises with each message
	Held int64  // tokens that the node may still spend
	Back int64  // tokens that it has stopped spending and offers back, once

	Unit   int64 // the cost of one request: less than this in hand serves nobody
	Need   int64 // the total cost of the callers who are waiting
	Want   int64 // tokens it would like to have in hand afterwards
	Demand int64 // tokens asked of it per second; zero, with nothing held, ends the lease
}

// Marks are a quota's counters. They only grow, so after a loss of data the
// highest that any node has seen are the truth.
type Marks struct {
	Sold, Returned int64
	Since          Micros // the start of the run of sales in which Sold was seen
}

// Status says whether a record is open to requests. Redis sends the numbers.
type Status uint8

// The statuses.
const (
	Open      Status = iota
	Blocked          // by a Block
	Ended            // a quota whose time is up
	Restoring        // a quota that lost data and is hearing from the nodes
	Stale            // a renewal that a later one has overtaken; it did nothing
	OffDate          // a calendar window that does not hold Now; it did nothing
	Moved            // a home that is split, or a shard that is not open; Retry is the span of any block
)

// Reply is a record's answer.
type Reply struct {
	Now     Micros
	Granted int64 // requests for Take, Peek and Hold; tokens for Renew
	Left    int64 // neither used nor in escrow; negative in debt
	Reset   Micros
	// Retry is the time until the next request could pass; for Renew, until one
	// more token is left. A Take that was granted in full has none.
	Retry  Micros
	Status Status
	Out    int64  // tokens in escrow for others, which may yet come back
	Wait   Micros // until the last booking of a Take falls due
	Stamp  Micros // names a new Member, for Refund
	Marks  Marks

	Kept  int64  // of Held, the tokens still in escrow
	TTL   Micros // how long the lease lasts
	Share int64  // if tokens are rationed, the sender's share of them, in millionths

	Layout Layout // of a home that is split
}

// Usage is a summary of a record that errs on the strict side: at most Used
// tokens are in use, and none from Until on.
type Usage struct {
	Used    int64
	Until   Micros
	Blocked Micros // the end of a block
}

// Usage summarizes the record that replied, on a clock that read now at the time.
func (r *Reply) Usage(l *Limit, now Micros) Usage {
	if l.Kind.Dated() {
		now = r.Now
	}
	u := Usage{Used: l.Burst - r.Left, Until: now + r.Reset}
	if r.Status == Blocked || r.Status == Moved {
		u.Blocked = now + r.Retry
	}
	return u
}
