package local

import "time"

// Dormant is a long lease between two requests, in a quarter of the memory. Its tokens cannot
// be spent until it is a Lease again.
type Dormant struct {
	id                string
	seq, owned, held  int64
	period            int64
	stamp             Micros
	low               int64
	sentLife          Micros
	batchMargin       int32
	refundable        bool
	sent              time.Duration // when its last renewal left
	deadline, renewAt time.Duration
	left              int64
	reset             time.Duration
	usedUntil         Micros
	demand            demand
	measuredAt        time.Duration
}

// RenewAt is when the key next needs a Review.
func (d *Dormant) RenewAt() time.Duration { return d.renewAt }

// Sent is when its last renewal left.
func (d *Dormant) Sent() time.Duration { return d.sent }

// MaySleep reports whether the lease can become dormant, and has so few requests that this is
// worth the cost of waking it for each.
func (s *Lease) MaySleep() bool {
	a := &s.account
	return s.Long() && s.state == leased && a.seq == a.answered && s.Snapshot().status == Open && s.meter.demand.callRate() < coldRate
}

// Sleep moves a lease that MaySleep into a Dormant. What is left of s admits nobody and takes no
// tokens back, but can still be counted.
func (s *Lease) Sleep(now time.Duration) Dormant {
	a, last := &s.account, s.Snapshot()
	s.balance.gather()
	held := s.balance.withdraw(tokenMask)
	s.meter.measure(&s.balance, s.limit, now)
	d := Dormant{
		id: a.id, seq: a.seq, owned: a.owned, held: held, period: a.period.get(), stamp: a.stamp.get(),
		low: s.low.get(), batchMargin: a.batchMargin, sentLife: a.sentLife, refundable: a.refundable.Load(),
		sent: last.Sent, deadline: s.deadline.get(), renewAt: s.renewAt.get(),
		left: last.left, reset: last.reset, usedUntil: last.Usage.Until,
		demand: s.meter.demand, measuredAt: now,
	}
	if s.runsLow(held) {
		d.renewAt = min(d.renewAt, now)
	}
	s.Suspend()
	a.nextPeriod()
	return d
}

// Wake readies a blank lease to go on where a dormant one stopped.
func (s *Lease) Wake(l *Limit, d *Dormant) {
	s.limit, s.state = l, leased
	s.meter.demand, s.meter.measuredAt = d.demand, d.measuredAt

	a := &s.account
	a.id, a.seq, a.answered, a.owned = d.id, d.seq, d.seq, d.owned
	a.batchMargin, a.sentLife = d.batchMargin, d.sentLife
	a.period.set(d.period)
	a.stamp.set(d.stamp)
	a.refundable.Store(d.refundable)

	s.balance.deposit(d.held)
	s.deadline.set(d.deadline)
	s.renewAt.set(d.renewAt)
	s.low.set(d.low)
	s.refill.set(leastRefill(l))
	s.publish(&Snapshot{Limit: l, Sent: d.sent, Usage: Usage{Used: l.Burst - d.left, Until: d.usedUntil}, left: d.left, reachable: d.left, reset: d.reset})
}
