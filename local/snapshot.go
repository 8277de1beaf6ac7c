package local

import (
	"math"
	"time"
)

// How long a node denies from memory before it asks again: longest if only a
// refund or reset could prove it wrong, briefly if others have tokens that they
// may hand back.
const (
	trustLongest = time.Second
	trustBrief   = 25 * time.Millisecond
)

// Snapshot is what Redis last said about a key: enough to deny from memory, and to
// start a fallback from. It does not change once it is shared.
type Snapshot struct {
	Limit *Limit
	Sent  time.Duration // when it was asked for
	Usage Usage

	shape     *shape // nil unless it is for a share to start from
	status    Status
	left      int64
	reachable int64 // what would be left if all uncertain tokens came back
	// withRecall is what would be left after a recall, if there may be one. Costs up to that
	// are not denied from memory.
	withRecall int64

	// It denies costs above spare and up to most, until trust.
	spare, most int64
	trust       time.Duration
	// A cost of spare+1 can pass no sooner than earliest, which counts from the
	// request, and no later than retry, which counts from the reply. Each further
	// token takes step more or, where they come back unevenly, is there by bulkRetry.
	earliest, retry time.Duration
	step            float64
	bulkRetry       time.Duration
	reset           time.Duration
}

// Exchange is when a request left and its reply came, on the node's clock, and
// the latter on the steady clock of its tables.
type Exchange struct {
	Sent, Received time.Duration
	Steady         Micros
}

// NewSnapshot remembers the reply to q.
func NewSnapshot(q *Request, reply *Reply, at Exchange) Snapshot {
	l := q.Limit
	s := Snapshot{
		Limit: l, Sent: at.Sent, Usage: reply.Usage(l, at.Steady),
		status: reply.Status, left: max(reply.Free(), 0), most: math.MaxInt64,
		trust:    at.Sent + trustLongest,
		earliest: after(at.Sent, reply.Retry.Duration()),
		retry:    after(at.Received, reply.Retry.Duration()),
		reset:    after(at.Received, reply.Reset.Duration()),
	}
	if reply.Status == Moved || reply.Status == Unseeded { // that is for the caller to find out
		s.trust = 0
	}
	if reply.Status != Open {
		s.left, s.reset = 0, max(s.reset, s.retry)
		return s
	}
	s.reachable, s.withRecall = max(reply.Free()+reply.Uncertain(), 0), reply.withRecall()
	if reply.Uncertain() > 0 || reply.Claimed > 0 {
		s.trust = at.Received + trustBrief
	}
	if l.Kind == TokenBucket && l.N > 0 {
		s.step = float64(l.Per) * 1000 / float64(l.N)
		if s.Usage.Used > l.Burst { // it may be refilling at the rate of an earlier limit
			s.step = min(s.step, float64(reply.Reset)*1000/float64(s.Usage.Used-1))
		}
	}
	// Only the record knows the wait for each cost, in a log or a window that has debts.
	uneven := l.Kind == SlidingWindow || l.Kind.IsCounter() && reply.Reset > reply.Retry
	switch {
	case q.Op == Renew && uneven:
		s.spare, s.most = s.left, max(q.Cost, s.left+1)
		s.bulkRetry = after(at.Received, max(reply.Wait, reply.Retry).Duration())
	case q.Op == Renew:
		s.spare = s.left
	case reply.Granted > 0 || q.Waiters != nil || l.Kind == Concurrency:
		s.trust = 0
	case l.Kind == TokenBucket:
		s.spare = q.Cost - 1
	case uneven:
		s.spare, s.most = q.Cost-1, q.Cost
	default:
		s.spare = s.left
	}
	return s
}

// Status is that of the record.
func (s *Snapshot) Status() Status { return s.status }

// Unblocked returns what s says of the usage alone. It denies nothing, and counts as later than s.
func (s *Snapshot) Unblocked() *Snapshot {
	return &Snapshot{Limit: s.Limit, Sent: s.Sent + 1, Usage: Usage{Used: s.Usage.Used, Until: s.Usage.Until}, reachable: max(s.Limit.Burst-s.Usage.Used, 0)}
}

// Deny answers a request of the given cost if it is known not to pass yet, with
// so many tokens leased.
func (s *Snapshot) Deny(now time.Duration, cost, leased int64) (Verdict, bool) {
	if extra, ok := s.denies(now, cost, leased); ok {
		return s.denial(now, extra, cost, leased), true
	}
	return Verdict{}, false
}

func (s *Snapshot) denies(now time.Duration, cost, leased int64) (extra time.Duration, ok bool) {
	extra = s.extraWait(cost, leased)
	return extra, now < s.trust && cost > max(s.spare, s.withRecall)+leased && cost <= s.most && now-extra < s.earliest
}

// extraWait is how much longer than retry a cost must wait.
func (s *Snapshot) extraWait(cost, leased int64) time.Duration {
	if tokens := cost - leased - s.spare - 1; tokens > 0 {
		return time.Duration(float64(tokens) * s.step)
	}
	return 0
}

func (s *Snapshot) denial(now, extra time.Duration, cost, leased int64) Verdict {
	v := Verdict{Ruling: Ruling{Status: s.status, Recall: cost-leased <= s.withRecall}, Left: s.left + leased, Retry: Never, Reset: Never}
	retry := s.retry
	if cost-leased > max(s.spare+1, s.left) {
		retry = max(retry, s.bulkRetry)
	}
	if retry != Never {
		v.Retry = retry + extra - now
	}
	if v.Retry <= 0 {
		v.Retry = time.Millisecond // a renewal is on its way
	} else if cost-leased <= s.reachable && s.reachable > s.left {
		v.Retry = min(v.Retry, uncertainRetry)
	}
	if s.reset != Never {
		v.Reset = max(s.reset-now, v.Retry)
	}
	return v
}

// soonestRetry is the least that a cost must wait even once Redis is back, as far as s tells.
func (s *Snapshot) soonestRetry(l *Limit, now Micros, cost int64) Micros {
	var r Record
	u := s.Usage
	u.Used = min(u.Used, s.Limit.Burst-s.reachable)
	r.restore(l, now, u)
	var reply Reply
	r.apply(now, &Request{Op: Take, Limit: l, Cost: cost}, FullWeight, &reply)
	return reply.Retry
}
