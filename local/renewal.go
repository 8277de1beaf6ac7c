package local

import (
	"math"
	"time"
)

// Plan is what a hot key calls for.
type Plan uint8

// The plans.
const (
	Rest    Plan = iota // nothing yet
	Refresh             // a renewal
	Release             // the end of the lease: the key is cold, or no longer worth leasing
)

// RenewAt is when the key next needs a Review.
func (s *Lease) RenewAt() time.Duration { return s.renewAt.get() }

// Review measures demand and says what the key calls for. After Release the
// lease is finished; if the key is still hot it will be given a new one.
func (s *Lease) Review(now time.Duration) Plan {
	s.gather()
	if now < s.RenewAt() && s.InHand(now) >= s.low.get() {
		return Rest
	}
	s.measure(now)
	s.demand.relax(s.limit, s.left.get(), s.HotKeys)
	worth := s.allowed && s.demand.leasable(s.limit, s.leasing)
	if s.demand.callRate() < coldRate || s.leasing && !worth {
		return Release
	}
	s.leasing = worth && (!s.empty || !s.demand.trickles(s.limit, s.left.get()))
	// Look again soon if the renewal goes unanswered, or there is none to make.
	s.renewAt.set(now + max(s.demand.horizon(s.limit), shortHorizon))
	s.low.set(0)
	s.addStripes()
	if !s.leasing || s.idle {
		return Rest
	}
	return Refresh
}

func (s *Lease) measure(now time.Duration) {
	s.gather()
	hand, missed := s.hand.Load(), s.missed.Load()+s.denied.Load()
	calls := (hand>>tokenBits - s.lastHand>>tokenBits + (missed-s.lastMissed)>>tokenBits) & callMask
	spent := (s.lastHand - hand) & maxInHand
	tokens := spent + (missed-s.lastMissed)&maxInHand
	s.uncounted += int64(spent)
	if now > s.measuredAt || calls > 0 {
		memory := 2 * max(s.demand.horizon(s.limit), shortHorizon)
		s.demand.add(int64(calls), int64(tokens), now-s.measuredAt, memory)
	}
	s.lastHand, s.lastMissed, s.measuredAt = hand, missed, now
}

// Begin returns the next renewal, for callers who are waiting with the given
// costs. With recall it offers back every token and asks for none. From now on
// replies to earlier renewals are ignored.
func (s *Lease) Begin(now time.Duration, waiting []int64, recall bool) Request {
	s.measure(now)
	s.Abandon()
	s.seq++
	ask := Renewal{ID: s.id, Seq: s.seq, Unit: int64(math.Round(s.demand.cost()))}
	for i, cost := range waiting {
		if ask.Need = min(ask.Need+cost, MaxTokens); i == 0 || cost < ask.Unit {
			ask.Unit = cost
		}
	}
	if !recall || ask.Need > 0 {
		ask.Demand = int64(min(math.Ceil(s.demand.tokenRate())+1, MaxTokens))
	}
	if !recall {
		ask.Want = s.demand.want(s.limit)
	}

	// The waiters are first in line for the hand. Tokens leave it before they
	// are offered back, and an offer is never repeated.
	if s.deadline.get() == 0 { // Redis has forbidden their use
		ask.Back = s.remove(maxInHand)
	}
	s.reserved = s.remove(ask.Need)
	s.Pin(s.reserved)
	if ask.Want == 0 {
		ask.Back += s.remove(maxInHand)
	} else {
		ask.Back += s.remove(int64(s.hand.Load()&maxInHand) - ask.Want)
	}
	ask.Held = int64(s.hand.Load()&maxInHand) + s.pinned - s.owed

	s.scatter(s.Word())
	s.sent.Seq, s.sent.Held, s.sentAt = ask.Seq, ask.Held, now
	return Request{Op: Renew, Limit: s.limit, Lease: ask}
}

// Abandon gives up on the renewal under way, if there is one.
func (s *Lease) Abandon() {
	s.Unpin(s.reserved, false)
	s.reserved, s.sent.Seq = 0, 0
}

// Finish applies the reply to renewal seq, and answers the callers who were
// waiting at its Begin, with the given costs; zero stands for one who has left.
// It reports false, and does nothing, unless that renewal is the one under way.
//
// The waiters need no deadline: their tokens were in escrow at an instant
// within their calls, however late the reply.
func (s *Lease) Finish(seq int64, reply *Reply, now time.Duration, steady Micros, waiting []int64) ([]Verdict, bool) {
	if seq != s.sent.Seq || reply.Status == Stale {
		return nil, false
	}
	// Drop what Redis no longer has in escrow before extending the deadline.
	// Take reads the deadline first, so it never sees old tokens under a new one.
	s.gather()
	dropped := s.sent.Held - reply.Kept
	dropped -= s.remove(dropped)
	pool := s.reserved - min(dropped, s.reserved)
	dropped -= s.reserved - pool
	s.pinned -= s.reserved
	s.owed = min(s.owed+dropped, s.pinned)
	pool += reply.Granted

	t := s.newTerms(reply, Exchange{Sent: s.sentAt, Received: now, Steady: steady})
	s.left.set(t.left)
	s.reset.set(t.reset)
	s.refill.set(t.refill)
	verdicts := make([]Verdict, len(waiting))
	inHand := int64(s.hand.Load() & maxInHand)
	for i, cost := range waiting {
		if cost <= pool && reply.Status == Open {
			pool -= cost
			verdicts[i] = s.admission(now, inHand+pool)
		} else {
			verdicts[i] = t.denial(now, t.more(cost, pool), 0)
		}
	}
	s.add(min(pool, maxInHand-inHand-s.pinned))
	var low int64
	if t.spare > 0 {
		low = s.demand.low(inHand + pool)
	}
	if s.addStripes(); s.scatter(&t.Word) {
		low /= 4
	}
	s.low.set(low)
	s.deadline.set(t.deadline)
	s.renewAt.set(t.renewAt)
	s.crowded.Store(t.crowded)
	s.word.Store(new(t.Word))
	s.empty, s.idle, s.reserved, s.sent.Seq, s.stamp = t.empty, t.idle, 0, 0, reply.Now
	return verdicts, true
}

// terms is what a reply means for the fields of a Lease with the same names.
type terms struct {
	Word
	deadline, renewAt, refill time.Duration
	crowded, empty, idle      bool
}

func (s *Lease) newTerms(reply *Reply, at Exchange) (t terms) {
	t.Word = NewWord(&Request{Op: Renew, Limit: s.limit}, reply, at)
	s.demand.relax(s.limit, t.left, s.HotKeys)
	horizon := s.demand.horizon(s.limit)
	if reply.Status == Open && reply.Left >= 0 { // a debt is paid with leased tokens first
		// Counted from before the request left, less 0.2% for clocks that drift.
		life := reply.TTL.Duration()
		t.deadline = at.Sent + life - life/512
	}
	switch {
	case s.limit.Kind == TokenBucket:
		t.refill = time.Duration(t.step)
	case s.limit.Kind == SlidingWindow:
		t.refill = s.limit.Per.Duration()
	case reply.Reset == 0:
		t.reset = t.retry
	}
	if reply.Share > 0 {
		horizon, t.crowded = s.demand.tick(s.limit, reply.Share), reply.Share < 1e6/8
	}
	t.renewAt = min(at.Received+horizon, max(at.Sent+easyHorizon, at.Received+shortHorizon)) // in time, on a slow link too

	t.empty = reply.Kept+reply.Granted == 0
	switch {
	case reply.Share > 0 && (t.left > 0 || t.earliest < t.renewAt):
		// Rationed: what is left belongs to others. Deny until the next grant, and
		// a little longer, so that nobody waits while it is on its way.
		t.spare = 0
		t.retry = t.renewAt
		t.earliest = t.renewAt + max(horizon, rationTick)
		t.trust = min(t.earliest, at.Sent+trustLongest)
	case t.empty && t.spare == 0:
		// Nothing to report and nothing to get.
		t.renewAt, t.idle = max(t.renewAt, min(t.earliest, t.trust, at.Received+s.demand.wrapTime())), true
	}
	return t
}
