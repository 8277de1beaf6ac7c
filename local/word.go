package local

import (
	"math"
	"time"
)

// How long a node denies from memory before it asks again: longest if only a
// refund or reset could prove it wrong, briefly if other nodes hold tokens that
// they may hand back.
const (
	trustLongest = time.Second
	trustBrief   = 25 * time.Millisecond
)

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
}

// Verdict reads a reply to a Take, Peek or Hold.
func (r *Reply) Verdict() Verdict {
	v := Verdict{Ruling: Ruling{r.Granted > 0, r.Status}, Left: max(r.Left, 0), Reset: r.Reset.Duration()}
	if !v.Allowed {
		v.Retry = r.Retry.Duration()
	}
	if r.Status != Open {
		v.Left, v.Reset = 0, max(v.Reset, v.Retry)
	}
	return v
}

// Word is what Redis last said about a key: enough to deny from memory, and to
// start a fallback from. It does not change once it is shared.
type Word struct {
	Limit *Limit
	Sent  time.Duration // when it was asked for
	Usage Usage

	status Status
	left   int64
	// It denies costs above spare and up to most, until trust.
	spare, most int64
	trust       time.Duration
	// A cost of spare+1 can pass no sooner than earliest, which counts from the
	// request, and no later than retry, which counts from the reply. Each further
	// token takes step more.
	earliest, retry time.Duration
	step            float64
	reset           time.Duration
}

// Exchange is when a request left and its reply came, on the node's clock, and
// the latter on the steady clock of its tables.
type Exchange struct {
	Sent, Received time.Duration
	Steady         Micros
}

// NewWord remembers the reply to q.
func NewWord(q *Request, reply *Reply, at Exchange) Word {
	l := q.Limit
	w := Word{
		Limit: l, Sent: at.Sent, Usage: reply.Usage(l, at.Steady),
		status: reply.Status, left: max(reply.Left, 0), most: math.MaxInt64,
		trust:    at.Sent + trustLongest,
		earliest: after(at.Sent, reply.Retry.Duration()),
		retry:    after(at.Received, reply.Retry.Duration()),
		reset:    after(at.Received, reply.Reset.Duration()),
	}
	if reply.Status == Moved { // that is for the caller to find out
		w.trust = 0
	}
	if reply.Status != Open {
		w.left, w.reset = 0, max(w.reset, w.retry)
		return w
	}
	if reply.Out > 0 {
		w.trust = at.Received + trustBrief
	}
	if l.Kind == TokenBucket && l.N > 0 {
		w.step = float64(l.Per) * 1000 / float64(l.N)
	}
	switch {
	case q.Op == Renew:
		w.spare = w.left
	case q.Op > Hold || reply.Granted > 0 || l.Kind == Concurrency:
		w.trust = 0
	case l.Kind == TokenBucket:
		w.spare = q.Cost - 1
	case l.Kind == SlidingWindow: // only the log knows how long another cost must wait
		w.spare, w.most = q.Cost-1, q.Cost
	default:
		w.spare = w.left
	}
	return w
}

// Status is that of the record.
func (w *Word) Status() Status { return w.status }

// Deny answers a request of the given cost if it is known not to pass yet, with
// inHand tokens leased.
func (w *Word) Deny(now time.Duration, cost, inHand int64) (Verdict, bool) {
	if more, ok := w.denies(now, cost, inHand); ok {
		return w.denial(now, more, inHand), true
	}
	return Verdict{}, false
}

func (w *Word) denies(now time.Duration, cost, inHand int64) (more time.Duration, ok bool) {
	more = w.more(cost, inHand)
	return more, now < w.trust && cost > w.spare+inHand && cost <= w.most && now-more < w.earliest
}

// more is how much longer than retry a cost must wait.
func (w *Word) more(cost, inHand int64) time.Duration {
	if tokens := cost - inHand - w.spare - 1; tokens > 0 {
		return time.Duration(float64(tokens) * w.step)
	}
	return 0
}

func (w *Word) denial(now, more time.Duration, inHand int64) Verdict {
	v := Verdict{Ruling: Ruling{Status: w.status}, Left: w.left + inHand, Retry: Never, Reset: Never}
	if w.retry != Never {
		if v.Retry = w.retry + more - now; v.Retry <= 0 {
			v.Retry = time.Millisecond // a renewal is on its way
		}
	}
	if w.reset != Never {
		v.Reset = max(w.reset-now, v.Retry)
	}
	return v
}
