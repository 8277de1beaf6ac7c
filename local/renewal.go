package local

import (
	"math"
	"time"
)

// Action is what a hot key calls for.
type Action uint8

// The actions.
const (
	Rest    Action = iota // nothing yet
	Refresh               // a renewal
	Release               // the end of the lease: the key is cold, or no longer worth leasing
)

// Setting is what a lease must know of its node.
type Setting struct {
	HotKeys   int  // this one included
	MayBeLong bool // whether its rule permits a long lease, and the node may rely on notices
}

// Adapt tells the lease its setting, ahead of a Review or a renewal.
func (s *Lease) Adapt(to Setting) {
	d := &s.meter.demand
	d.hotKeys, d.mayBeLong = int32(to.HotKeys), to.MayBeLong
}

// Review measures demand and says what the key calls for. After Release the lease is finished;
// if the key is still hot it will be given a new one.
func (s *Lease) Review(now time.Duration) Action {
	s.balance.gather()
	if !s.IsDue(now) {
		return Rest
	}
	d := &s.meter.demand
	s.meter.measure(&s.balance, s.limit, now)
	d.relax(s.limit, s.left.get())
	worthIt := s.state != forbidden && d.leasable(s.limit, s.Leasing())
	if d.callRate() < coldRate && d.long == 0 || s.Leasing() && !worthIt {
		return Release
	}
	switch {
	case !worthIt:
	case s.state != leased && s.account.seq > 0 && d.trickles(s.limit, s.left.get()):
		s.state = direct
	case s.state == direct:
		s.state = dry
	}
	// Look again soon if the renewal goes unanswered, or there is none to make.
	s.renewAt.set(now + min(max(d.horizon(s.limit), shortHorizon), easyHorizon))
	s.low.set(0)
	s.account.batchMargin = 0
	if s.state == leased || s.state == dry {
		return Refresh
	}
	return Rest
}

// BeginRenewal returns the next renewal, for callers who are waiting with the given costs,
// and the number of tokens that it gives up. From now on replies to earlier renewals are ignored.
func (s *Lease) BeginRenewal(now time.Duration, waiting []int64) (q Request, givenUp int64) {
	a, d := &s.account, &s.meter.demand
	s.meter.measure(&s.balance, s.limit, now)
	s.AbandonRenewal()
	s.balance.gather()
	if d.long > 0 { // a caller who waits may have cut the lease short
		d.relax(s.limit, max(s.left.get(), 0))
	}
	unit, need, want := d.unit(), int64(0), d.want(s.limit)
	a.sentCost = min(2*unit-1, s.limit.Burst)
	for _, cost := range waiting {
		if cost > 0 && need == 0 {
			unit, a.sentCost = cost, cost
		} else if cost > 0 {
			unit, a.sentCost = min(unit, cost), max(a.sentCost, cost)
		}
		need = min(need+cost, MaxTokens)
	}

	// Tokens leave the balance before Redis hears that they are given up. Of those that
	// stay, the waiters have first call.
	givenUp = s.Expire(now)
	a.reserved = s.balance.withdraw(need)
	givenUp += s.giveUp(s.balance.tokens() - want)

	a.seq++
	a.reportedSince = false
	ask := s.report()
	ask.Unit, ask.Need, ask.Want, ask.Ration = unit, need, want, a.ration
	ask.Demand = int64(min(math.Ceil(d.tokenRate())+1, MaxTokens))
	ask.Life = d.life()
	ask.Asked, d.asked = d.asked, 0
	a.sentAt, a.sentHeld = max(now, 1), ask.Held
	a.sentUnit, a.sentLife = unit, ask.Life
	// The renewal may shorten the lease, and its reply may be lost.
	s.deadline.set(min(s.deadline.get(), lastSpend(now, max(ask.Life, LeaseLife))))
	if s.Snapshot().spare > 0 {
		s.balance.scatter(d.cost())
	}
	return Request{Op: Renew, Limit: s.limit, Cost: a.sentCost, Lease: ask, Refundable: a.refundable.Load()}, givenUp
}

// Expire gives up the tokens that may no longer be spent, and returns how many. No renewal may
// be under way.
func (s *Lease) Expire(now time.Duration) int64 {
	if now < s.deadline.get() {
		return 0
	}
	s.balance.gather()
	return s.giveUp(tokenMask)
}

// AbandonRenewal gives up on the renewal under way, if there is one.
func (s *Lease) AbandonRenewal() {
	s.balance.deposit(s.account.reserved)
	s.account.reserved, s.account.sentAt = 0, 0
}

// End returns the request that ends the lease, and the number of tokens that it gives up.
// The request may be sent any number of times, however late.
func (s *Lease) End() (q Request, givenUp int64) {
	s.AbandonRenewal()
	s.balance.gather()
	givenUp = s.giveUp(tokenMask)
	s.account.seq++
	return Request{Op: Renew, Limit: s.limit, Lease: s.report(), Refundable: s.account.refundable.Load()}, givenUp
}

// Begun reports whether Redis may have anything of the lease that its End would free.
func (s *Lease) Begun() bool {
	return s.account.seq > 0 && (s.Leasing() || s.account.seq > s.account.answered)
}

// FinishRenewal applies the reply to renewal seq, and answers the callers who were waiting
// at its beginning, with the given costs; zero stands for one who has left. It reports false,
// and answers nobody, if that is not the renewal under way or Redis did not carry it out.
//
// The waiters need no deadline: their tokens were in escrow at an instant
// within their calls, however late the reply.
func (s *Lease) FinishRenewal(seq int64, reply *Reply, now time.Duration, steady Micros, waiting []int64) ([]Verdict, bool) {
	a := &s.account
	if seq != a.seq || a.sentAt == 0 || reply.Status == Stale {
		return nil, false
	}
	if reply.Status == Expired {
		s.Suspend()
		return nil, false
	}
	// Drop what Redis no longer has in escrow before extending the deadline.
	// Take reads the deadline first, so it never sees old tokens under a new one.
	s.balance.gather()
	dropped := a.sentHeld - reply.Kept
	a.owned += reply.Granted - dropped
	if dropped > 0 {
		a.nextPeriod()
	}
	dropped -= s.balance.withdraw(dropped)
	pool := max(a.reserved-dropped, 0) + reply.Granted
	if a.reportedSince { // Redis may have charged the new tokens for those that were spent meanwhile
		pool = max(a.reserved-dropped+reply.Granted, 0)
	}

	at := Exchange{Sent: a.sentAt, Received: now, Steady: steady}
	a.reserved, a.sentAt, a.ration, a.answered = 0, 0, reply.Ration, seq
	a.stamp.set(reply.Stamp)
	snapshot, renewAt := s.plan(reply, at)
	s.left.set(snapshot.left)
	s.reset.set(snapshot.reset)

	verdicts := make([]Verdict, len(waiting))
	for i, cost := range waiting {
		if cost <= pool && reply.Status == Open {
			pool -= cost
			verdicts[i] = s.admission(now, s.balance.tokens()+pool)
		} else {
			verdicts[i] = snapshot.denial(now, snapshot.extraWait(cost, pool), cost-pool, 0)
		}
	}
	room := tokenMask - s.balance.tokens()
	s.balance.deposit(min(pool, room))
	a.owned -= max(pool-room, 0)

	low := s.lowMark(snapshot)
	if s.Long() && s.balance.tokens() < low { // the waiters have spent more than may go unreported
		renewAt = now
	}
	s.low.set(low)
	a.batchMargin = s.meter.demand.batchMargin(s.balance.tokens() - low)
	s.deadline.set(deadlineOf(reply, at))
	s.renewAt.set(renewAt)
	s.snapshot.Store(snapshot)
	return verdicts, true
}

// deadlineOf is until when the tokens of a renewal may be spent. A debt or a waiter has first
// call on them.
func deadlineOf(reply *Reply, at Exchange) time.Duration {
	if reply.Status != Open || reply.Free() < 0 {
		return 0
	}
	return lastSpend(at.Sent, reply.TTL)
}

// lastSpend is the end of a lease with a given life. It counts from before the request left,
// less 0.2% for clocks that drift.
func lastSpend(sent time.Duration, life Micros) time.Duration {
	return sent + life.Duration() - life.Duration()/512
}

// lowMark spreads a renewed balance over the stripes, and returns how few tokens outside
// them call for an early renewal.
func (s *Lease) lowMark(snapshot *Snapshot) int64 {
	if snapshot.spare == 0 {
		return 0
	}
	low := s.meter.demand.low(s.balance.tokens())
	if s.Long() {
		low = s.meter.demand.lowLong(s.account.sentUnit, s.balance.tokens())
	}
	if s.balance.scatter(s.meter.demand.cost()) {
		return low / 4
	}
	return low
}

// leastRefill is the least time until a limit is full again, once a token is spent.
func leastRefill(l *Limit) time.Duration {
	switch l.Kind {
	case TokenBucket:
		return time.Duration(float64(l.Per) * 1000 / float64(l.N))
	case SlidingWindow:
		return l.Per.Duration()
	default:
		return 0
	}
}

// hasRoomForLong reports whether the reply to a renewal shows the key to be far from its limit.
func (s *Lease) hasRoomForLong(reply *Reply) bool {
	held := reply.Kept + reply.Granted
	wasRefused := s.Long() && held < ReserveRequests*s.account.sentUnit
	return reply.Status == Open && reply.Share == 0 && !wasRefused && s.limit.isFar(s.meter.demand.unit(), reply.Free()+held, reply.Out)
}

// plan works out from a renewal's reply what to deny from memory, and when to renew next.
func (s *Lease) plan(reply *Reply, at Exchange) (snapshot *Snapshot, renewAt time.Duration) {
	d, l := &s.meter.demand, s.limit
	snapshot = new(NewSnapshot(&Request{Op: Renew, Limit: l, Cost: s.account.sentCost}, reply, at))
	s.refill.set(leastRefill(l))
	if l.Kind.IsCounter() && reply.Reset == 0 {
		snapshot.reset = snapshot.retry
	}

	d.roundTrip = at.Received - at.Sent
	d.far = s.hasRoomForLong(reply)
	d.relax(l, snapshot.left)
	horizon, rationed := d.horizon(l), reply.Share > 0
	if rationed {
		horizon = d.tick(l, reply.Share)
	}
	s.account.crowded.Store(rationed && reply.Share < WholeShare/8)
	renewAt = min(at.Received+horizon, max(at.Sent+easyHorizon, at.Received+shortHorizon)) // in time, on a slow link too
	if s.Long() && d.far {
		horizon = min(horizon, s.account.sentLife.Duration()-longMargin)
		withBatch := (at.Sent + horizon).Truncate(BatchEvery) + BatchEvery
		renewAt = min(withBatch, at.Received+reply.TTL.Duration()) // or once the next window has begun
	}

	s.state = leased
	if reply.Kept+reply.Granted == 0 {
		s.state = dry
	}
	unit := d.unit()
	switch earned := min(reply.Ration.Credit/1000, snapshot.left); {
	case rationed && float64(earned) >= leaseRequests*d.cost():
		// It asked for less than its ration, and may come back for the rest.
	case reply.Share == WholeShare && snapshot.left+(reply.Kept+reply.Granted)%unit >= unit:
		// There is no other holder to keep the rest for.
	case rationed && (snapshot.left > 0 || snapshot.earliest < renewAt):
		// What is left belongs to others. Deny until the next grant, and a little
		// longer, so that nobody waits while it is on its way.
		snapshot.spare = 0
		snapshot.earliest = renewAt + max(horizon, rationTick)
		snapshot.retry = snapshot.earliest
		snapshot.trust = min(snapshot.earliest, at.Sent+trustLongest)
	case s.state == dry && snapshot.spare == 0:
		s.state = exhausted
		renewAt = max(renewAt, min(snapshot.earliest, snapshot.trust, at.Received+d.wrapTime()))
	}
	return snapshot, renewAt
}
