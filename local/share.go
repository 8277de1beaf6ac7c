package local

// Share is what a node goes by when it decides without Redis.
type Share struct {
	Fleet int64         // the number of nodes
	Word  *Word         // what Redis last said about the key, or nil
	Name  func() string // gives Redis's name for the key, should there be a debt to report
}

// Debt is usage that Redis has yet to be told of.
type Debt struct {
	Key   Key
	Name  string
	Limit *Limit
	Cost  int64
}

// ApplyShare answers q from the node's share of the limit. The share starts from
// what Redis last said was left, and is kept between outages, so that a flapping
// Redis earns no new bursts. What it admits becomes a debt.
//
// For a Refund, unpaid is the part of it that a debt did not cancel.
func (t *Table) ApplyShare(key Key, now Clock, q *Request, share Share) (reply Reply, unpaid int64) {
	s := t.lock(key)
	defer s.mu.Unlock()
	l := q.Limit
	e, at := s.entry(key, now, l), now.For(l)
	e.fleet = int32(share.Fleet)
	if w := share.Word; w != nil && int64(w.Sent) > e.heard {
		e.heard, e.blocked = int64(w.Sent), 0
		u := w.Usage
		if l.Kind == Concurrency {
			u.Used = 0 // the node knows its own slots, and others' end at any time
		}
		e.restore(l, at, u)
	}
	e.forgive(at)

	reply = e.applyShare(at, q, share.Fleet)
	switch {
	case l.Kind.IsSet():
	case q.Op == Take:
		e.owed += reply.Granted * q.Cost
	case q.Op == Charge:
		e.owed = min(e.owed+q.Cost, MaxUsage)
	case q.Op == Refund || q.Op == Unbook:
		unpaid = max(q.Cost-e.owed, 0)
		e.owed -= q.Cost - unpaid
	}
	if e.owed > 0 {
		s.owe(e, share.Name)
	}
	return reply, unpaid
}

// forgive cuts a debt to what the share has not yet regained. The rest belongs
// to the past, and charging it would starve the key after the outage.
func (e *entry) forgive(now Micros) {
	if e.owed > 0 {
		now = e.advance(e.limit, now)
		e.keep(e.limit, now)
		e.owed = min(e.owed, ceilDiv(e.engine.used(), int64(e.fleet)))
	}
}

func (s *shard) owe(e *entry, name func() string) {
	if e.name == "" {
		e.name = name()
	}
	s.list(e)
}

// TakeDebt removes and returns the debt of one key. Its Cost may be zero.
func (t *Table) TakeDebt(key Key, now Clock) Debt {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.debtor(key); e != nil {
		return s.takeDebt(e, now)
	}
	return Debt{}
}

// TakeDebts removes and returns up to most debts whose names are payable. It
// also reports whether any others are left.
func (t *Table) TakeDebts(now Clock, most int, payable func(name string) bool) (debts []Debt, more bool) {
	t.eachOwing(most, func(s *shard, e *entry) {
		if payable(e.name) {
			if d := s.takeDebt(e, now); d.Cost > 0 {
				debts = append(debts, d)
			}
		}
	}, &more)
	return debts, more
}

// eachOwing visits about most entries that owe, a different choice each time.
func (t *Table) eachOwing(most int, visit func(*shard, *entry), more *bool) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.eachDebtor(most/len(t.shards)+1, func(e *entry) { visit(s, e) })
		*more = *more || len(s.owing) > 0
		s.mu.Unlock()
	}
}

func (s *shard) takeDebt(e *entry, now Clock) Debt {
	e.forgive(now.For(e.limit))
	d := Debt{Key: e.key(), Name: e.name, Limit: e.limit, Cost: min(e.owed, e.limit.MaxCost())}
	e.owed, e.name = 0, ""
	s.unlist(e)
	return d
}

// Paid takes n off a key's debt, because Redis has charged that much unasked.
func (t *Table) Paid(key Key, n int64) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.debtor(key); e != nil {
		e.owed = max(e.owed-n, 0)
	}
}

// Clear forgets a key's usage and debt, as after a Reset in Redis.
func (t *Table) Clear(key Key, now Clock) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key); e != nil {
		e.Apply(now.For(e.limit), &Request{Op: Reset, Limit: e.limit})
		e.owed = 0
	}
}
