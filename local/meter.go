package local

import "time"

// meter reads a lease's tallies: to measure demand, and to count answers for Stats.
type meter struct {
	demand     demand
	measuredAt time.Duration
	measured   reading
	counted    reading
}

// reading is the tallies at one time.
type reading struct {
	served  uint64 // calls, above the tokens that they took
	refused uint64 // calls, above their cost
}

// Answers is what a lease has answered.
type Answers struct {
	Allowed, Denied int64
	Tokens          int64  // of those allowed
	Status          Status // of those denied
}

// read returns the tallies, with or without the calls that got no answer.
func (b *balance) read(withMissed bool) reading {
	served, refused := b.totals()
	taken := uint64(b.deposited) - served&tokenMask
	if withMissed {
		refused += b.missed.Load()
	}
	return reading{served&^tokenMask + taken, refused}
}

// since returns the calls and tokens between two values of a tally.
func since(now, before uint64) (calls, tokens int64) {
	return int64((now - before) >> tokenBits), int64((now - before) & tokenMask)
}

func (m *meter) count(b *balance) (a Answers) {
	now := b.read(false)
	a.Allowed, a.Tokens = since(now.served, m.counted.served)
	a.Denied, _ = since(now.refused, m.counted.refused)
	m.counted = now
	return a
}

// measure adds the calls since the last measurement to the demand.
func (m *meter) measure(b *balance, l *Limit, now time.Duration) {
	current := b.read(true)
	served, spent := since(current.served, m.measured.served)
	refused, wanted := since(current.refused, m.measured.refused)
	calls, span, horizon := served+refused, now-m.measuredAt, m.demand.horizon(l)
	if span > 0 || calls > 0 {
		m.demand.add(calls, spent+wanted, span, 2*max(horizon, shortHorizon))
	}
	m.demand.asked += spent + wanted
	m.demand.quiet += span
	if calls > 0 {
		m.demand.quiet, m.demand.idle = 0, false
	} else if m.demand.quiet >= horizon {
		m.demand.idle = true
	}
	m.measured, m.measuredAt = current, now
}
