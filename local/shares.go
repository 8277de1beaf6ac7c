package local

const (
	// OutageRetry is the wait for a request that could pass once Redis is back.
	OutageRetry = Second

	// FullSlotsLife is how long a Concurrency key that Redis said was full counts as full
	// in an outage.
	FullSlotsLife = 3600 * Second
)

// Shares is a node's part of each limit, which it decides from while Redis is away. A share
// starts from what Redis last said was left, and is kept between outages, so that a flapping
// Redis earns no new bursts. What it admits becomes a debt. It is safe for concurrent use.
type Shares struct{ *Table }

// NewShares returns shares for up to size keys.
func NewShares(size int) Shares { return Shares{NewTable(size)} }

// Apply answers q from a share with a weight. last is what Redis last said about the key, or nil.
func (t Shares) Apply(target Target, now Instant, q *Request, weight Weight, last *Snapshot) (reply Reply) {
	s := t.lock(target.Key)
	defer s.mu.Unlock()
	defer s.trim(now)
	l := q.Limit
	e, at := s.entry(target.Key, now, l), now.For(l)
	e.weight = weight
	if last != nil && int64(last.Sent) > e.heard {
		e.applySnapshot(last, l, at)
	}
	e.trimDebt(at)

	e.apply(at, q, weight, &reply)
	if q.Op != Peek && q.Op != Refund && reply.Granted > 0 && !l.Kind.IsSet() {
		if e.owed == 0 {
			e.firstAt = reply.Stamp
		}
		e.owed, e.lastAt, e.limit = min(e.owed+q.Tokens(reply.Granted), MaxUsage), now.Date, l
		s.owe(e, target.Name)
		e.evenOut(l, weight.roundedUp(q.Tokens(reply.Granted)))
	}
	if reply.Status == Open && reply.Retry > OutageRetry && reply.Retry < Century {
		soonest := OutageRetry
		if last != nil {
			soonest = max(soonest, last.soonestRetry(l, at, q.Cost))
		}
		reply.Retry = min(reply.Retry, soonest)
	}
	return reply
}

// evenOut keeps count of the parts of a token by which charges and refunds were rounded, and
// corrects the usage once they make a whole one.
func (e *entry) evenOut(l *Limit, overpaid int64) {
	e.overpaid += int16(overpaid)
	switch whole := int16(FullWeight); {
	case e.overpaid >= whole:
		e.engine.credit(l, e.at, tokens{n: 1})
		e.overpaid -= whole
	case e.overpaid < 0:
		e.engine.charge(l, e.at, tokens{n: 1})
		e.overpaid += whole
	}
}

// applySnapshot makes a share at least as strict as a snapshot. Of slots, the node knows its
// own, and others' end at any time: all that counts is whether none was free.
func (e *entry) applySnapshot(last *Snapshot, l *Limit, now Micros) {
	u := last.Usage
	if e.heard != 0 && !l.Kind.IsSet() {
		e.dropCleared(u, l, now)
	}
	e.heard, e.blocked = int64(last.Sent), 0
	if l.Kind == Concurrency {
		if slots, ok := e.engine.(*set); ok {
			slots.unnamed = 0
		}
		u.Until = now + FullSlotsLife
		if u.Used < l.Burst {
			u.Used = 0
		}
	}
	if last.shape == nil {
		e.restore(l, now, u)
		return
	}
	for _, part := range last.shape.spread(l, u, now) {
		e.restore(l, now, part)
	}
}

// dropCleared takes off usage from an earlier snapshot that has since been refunded or reset:
// all that neither the latest one nor the share's own admissions account for.
func (e *entry) dropCleared(latest Usage, l *Limit, now Micros) {
	now, refill := e.advance(l, now)
	own := e.weight.Of(e.owed+e.reported+1) - 1 // trimDebt rounds down
	if cleared := e.engine.used() - own - max(latest.Used, 0); cleared > 0 {
		e.engine.credit(refill, now, tokens{n: cleared})
	}
}

// trimDebt cuts a debt to what the share has not yet regained. The rest belongs
// to the past, and charging it would starve the key after the outage.
func (e *entry) trimDebt(now Micros) {
	if e.owed+e.reported == 0 {
		return
	}
	now, refill := e.advance(e.limit, now)
	e.keep(now, e.engine.life(refill, now, 0))
	switch {
	case !e.limit.Kind.IsCounter():
		inUse := e.weight.TokensIn(e.engine.used())
		e.owed = min(e.owed, inUse)
		e.reported = min(e.reported, inUse-e.owed)
	case e.engine.lapsed(e.limit, now, e.lastAt):
		e.owed, e.reported = 0, 0
	}
}

// GiveBack applies a Refund or Unbook of tokens that a share granted. It returns how many of
// them Redis has been told of, and so must take off too.
func (t Shares) GiveBack(key Key, now Instant, q *Request) (reported int64) {
	s := t.lock(key)
	defer s.mu.Unlock()
	e := s.find(key)
	if e == nil {
		return 0
	}
	e.trimDebt(now.For(e.limit))
	reported = min(q.Cost-e.giveBack(now.For(e.limit), q), e.reported)
	e.reported -= reported
	return reported
}

func (e *entry) giveBack(now Micros, q *Request) (cancelled int64) {
	e.advance(q.Limit, now)
	before := e.engine.used() + e.carried()
	e.apply(now, q, e.weight, new(Reply))
	if q.Op == Refund && q.Stamp != 0 && q.Stamp < e.firstAt { // they are no part of this debt
		return 0
	}
	if freed := before - e.engine.used() - e.carried(); freed > 0 {
		cancelled = min(e.weight.TokensIn(freed-1)+1, e.owed, q.Cost)
		e.owed -= cancelled
		e.evenOut(q.Limit, -e.weight.roundedUp(cancelled))
	}
	return cancelled
}

// carried is the usage that later windows owe.
func (e *entry) carried() int64 {
	if c, ok := e.engine.(*counter); ok {
		return c.owed
	}
	return 0
}

// AllOwed has Cancel take back all that a share owes.
const AllOwed = -1

// Cancel takes back the last n tokens that a share admitted, if it still owes that many, and
// reports whether it did.
func (t Shares) Cancel(key Key, now Instant, n int64) bool {
	s := t.lock(key)
	defer s.mu.Unlock()
	e := s.debtor(key)
	if e == nil {
		return false
	}
	at := now.For(e.limit)
	e.trimDebt(at)
	if n == AllOwed {
		n = e.owed
	}
	if n == 0 || n > e.owed {
		return false
	}
	e.giveBack(at, &Request{Op: Refund, Limit: e.limit, Cost: n})
	return true
}

// TakeDebt removes and returns the debt of one key, if it has any.
func (t Shares) TakeDebt(key Key, now Instant) (Debt, bool) { return t.collectOne(key, repayment(now)) }

// TakeDebts removes and returns about most of the debts whose records are payable. It
// also reports whether any others are left.
func (t Shares) TakeDebts(now Instant, most int, payable func(name string) bool) (debts []Debt, more bool) {
	return t.collect(most, payable, repayment(now))
}

func repayment(now Instant) func(*shard, *entry) (Debt, bool) {
	return func(s *shard, e *entry) (Debt, bool) {
		e.trimDebt(now.For(e.limit))
		d := Debt{e.target(), Request{Op: Repay, Cost: e.owed, Stamp: e.lastAt}}
		e.owed, e.reported, e.name = 0, e.reported+e.owed, ""
		s.unlist(e)
		return d, d.Request.Cost > 0
	}
}
