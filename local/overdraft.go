package local

import "time"

// Overdraw answers a Take without waiting for Redis: it passes if the table's
// view of the key has room, and the node is then at most ahead tokens ahead of
// Redis. The caller reports the debt with [Table.BeginReports].
//
// The fleet exceeds the limit by at most nodes x ahead. A node goes ahead again
// only when a view that includes its last overdraft has room, and by then the
// limit has paid for that one.
func (t *Table) Overdraw(key Key, now Clock, q *Request, ahead int64, name func() string) (v Verdict, report bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	l := q.Limit
	e := s.entry(key, now, l)
	ask := *q
	if e.owed+e.flying+q.Cost > ahead {
		ask.Op = Peek
	}
	reply := e.Apply(now.For(l), &ask)
	v = reply.Verdict()
	switch {
	case v.Allowed && ask.Op == Peek:
		v.Allowed, v.Retry = false, time.Millisecond // a report is on its way
	case v.Allowed:
		e.owed += q.Cost
	case now.Steady-Micros(e.heard) < viewLife(l):
		return v, false
	}
	if e.reporting {
		return v, false
	}
	s.owe(e, name)
	return v, true
}

// viewLife is how long a view may deny before it asks for news. That of a sliding
// window does not know when each token comes back, so it asks more often.
func viewLife(l *Limit) Micros {
	life := Ceil(trustLongest) * 9 / 10
	if l.Kind == SlidingWindow {
		return min(life, l.Per/16)
	}
	return life
}

// Undraw takes back an overdraft, and returns the part of it that has already
// been reported to Redis.
func (t *Table) Undraw(key Key, now Clock, q *Request) (reported int64) {
	s := t.lock(key)
	defer s.mu.Unlock()
	e := s.entry(key, now, q.Limit)
	e.Apply(now.For(q.Limit), q)
	reported = max(q.Cost-e.owed, 0)
	e.owed -= q.Cost - reported
	return reported
}

// BeginReports returns up to most overdrafts whose names are payable, one at a
// time for each key. A Cost of zero only asks for news. Each must be ended with
// EndReport. It also reports whether any others are left.
func (t *Table) BeginReports(most int, payable func(name string) bool) (debts []Debt, more bool) {
	t.eachOwing(most, func(s *shard, e *entry) {
		if payable(e.name) {
			debts = append(debts, s.beginReport(e))
		}
	}, &more)
	return debts, more
}

// BeginReport is BeginReports for one key.
func (t *Table) BeginReport(key Key) (Debt, bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.debtor(key); e != nil {
		return s.beginReport(e), true
	}
	return Debt{}, false
}

func (s *shard) beginReport(e *entry) Debt {
	d := Debt{Key: e.key(), Name: e.name, Limit: e.limit, Cost: e.owed}
	e.flying, e.owed, e.reporting = e.owed, 0, true
	s.unlist(e)
	return d
}

// EndReport makes Redis's reply the table's view of the key; reply is nil if
// there was none. It reports whether there is more to tell Redis.
func (t *Table) EndReport(d Debt, now Clock, reply *Reply) (more bool) {
	s := t.lock(d.Key)
	defer s.mu.Unlock()
	e := s.entry(d.Key, now, d.Limit)
	e.flying, e.reporting = 0, false
	if reply != nil {
		at := now.For(d.Limit)
		e.Record, e.heard = Record{}, int64(now.Steady)
		e.restore(d.Limit, at, reply.Usage(d.Limit, at))
		e.Apply(at, &Request{Op: Charge, Limit: d.Limit, Cost: e.owed})
	}
	if e.owed > 0 {
		s.owe(e, func() string { return d.Name })
	}
	return e.owed > 0
}
