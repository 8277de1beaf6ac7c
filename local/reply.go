package local

import "time"

// Status says whether a record is open to requests.
type Status uint8

// The statuses.
const (
	Open        Status = iota
	Blocked            // by a Block
	Ended              // a quota whose time is up
	Unavailable        // a quota that lost data and is hearing from the nodes, or a rule that fails closed
	Stale              // a renewal that a later one has overtaken, or a slot that was reset; it did nothing
	OffDate            // a calendar window that does not hold Now; it did nothing
	Moved              // a home that is split, or a shard that is not open; Retry is the span of any block
	Expired            // a renewal that holds tokens of a lease that has run out; it did nothing
	Unseeded           // a new record, which grants nothing to a Seedable request until it has had a Seed
)

// Reply is a record's answer.
type Reply struct {
	Status Status
	Now    Micros
	// Granted is requests for Take and Peek, and tokens for Renew. For other ops it is 1,
	// or 0 if they must be sent where the key has moved.
	Granted int64
	Stamp   Micros // names what was granted, for a Refund
	Left    int64  // neither used nor in escrow; negative in debt
	Reset   Micros // the time until all has come back
	// Retry is the time until the next request could pass; for Renew, until one
	// more token is left. A Take that was granted in full has none.
	Retry Micros

	Out     int64 // tokens in escrow for other leases
	Pending int64 // tokens of tentative takes and of holds
	Claimed int64 // tokens that are kept for waiters who came first
	// Recallable is set by the node, not the record. It would ask for those that are Out back.
	Recallable bool
	// Unreported means that long leases are out, which must report first. Only a Block is then made.
	Unreported bool
	Waiting    int64 // the nodes on its wait list

	// Wait, for Waiters, is the time until the last of the granted tokens falls due. For a Renew
	// of a window it is the time until Cost could pass, if that needs more than one more token.
	Wait      Micros
	QueueRoom int64 // for Waiters, the tokens that the sender may have waiting

	// These answer a Renewal.
	Kept   int64  // of Held, the tokens still in escrow
	TTL    Micros // how long the lease lasts; for Waiters who have a place, how soon they must ask again
	Share  int64  // if tokens are rationed, the sender's share of them, in millionths
	Ration Ration

	Demand  int64 // of the nodes that have claimed portions
	Portion int64 // for a Claim, in millionths

	Due  Micros    // when the first [HoldPart] is; zero if there are none
	Hold HoldState // of a [Hold]; for a request about a part, Held if the record had it
	Text string    // what a [Hold] has stored, or the parts that are due

	Watermarks Watermarks
	Layout     Layout // of a home that is split
}

// WholeShare is the Share of a key's only holder.
const WholeShare = 1_000_000

// Free is the tokens that a new request could have.
func (r *Reply) Free() int64 { return r.Left - r.Claimed }

// Overdue is for how long a part has been due, counting this microsecond, or zero if none is. Some
// of the tokens in use may then belong to holds that have ended.
func (r *Reply) Overdue() Micros {
	if r.Due == 0 {
		return 0
	}
	return max(r.Now-r.Due+1, 0)
}

// Uncertain is the tokens that count as used, but may come back at any moment.
func (r *Reply) Uncertain() int64 { return r.Out + r.Pending }

// withRecall is the tokens that a new request could have after a recall, or zero if there
// would be none.
func (r *Reply) withRecall() int64 {
	if !r.Recallable {
		return 0
	}
	return max(r.Free()+r.Out, 0)
}

// Verdict is the answer to one request. Times on a node are spans since its start.
//
// The compiler keeps a struct in registers only if it has at most four fields. That
// matters to a hot key's speed, and is why Ruling stands apart.
type Verdict struct {
	Ruling
	Left  int64
	Retry time.Duration
	Reset time.Duration
}

// Ruling is whether a request passes, and the status of its record.
type Ruling struct {
	Allowed bool
	Status  Status
	// Recall means that the request is denied only for want of tokens that are leased, and that
	// these may be asked back.
	Recall bool
}

// uncertainRetry is the longest wait for a request that uncertain tokens would serve. By
// then they have come back, or are known to be spent.
const uncertainRetry = time.Second

// Verdict reads the reply to q, which is a Take or a Peek.
func (r *Reply) Verdict(q *Request) Verdict {
	v := Verdict{Ruling: Ruling{Allowed: r.Granted > 0, Status: r.Status}, Left: max(r.Free(), 0), Reset: r.Reset.Duration()}
	if !v.Allowed {
		v.Retry, v.Recall = r.Retry.Duration(), q.Cost <= r.withRecall()
	}
	switch {
	case r.Status != Open:
		v.Left, v.Reset = 0, max(v.Reset, v.Retry)
	case r.Uncertain() > 0 && min(q.Cost, q.Limit.Burst) <= r.Free()+r.Uncertain():
		v.Retry = min(v.Retry, uncertainRetry)
	}
	return v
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
