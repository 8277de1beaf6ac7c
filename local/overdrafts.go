package local

import "time"

// Overdrafts is a node's view of the keys that it answers ahead of Redis, and what it has
// admitted of them. It is safe for concurrent use.
//
// The fleet exceeds a limit by at most nodes x ahead. A node goes ahead again only when a
// view that includes its last overdraft has room, and by then the limit has paid for that one.
type Overdrafts struct{ *Table }

// NewOverdrafts returns views of up to size keys.
func NewOverdrafts(size int) Overdrafts { return Overdrafts{newTable(size, 0)} }

// Take passes if the view of the key has room, and the node is then at most ahead tokens
// ahead of Redis. A view that is too old to trust denies nobody, and gives no answer. The signal
// also tells whether the key is newly due for [Overdrafts.BeginReports].
func (t Overdrafts) Take(target Target, now Instant, cost, ahead int64) (v Verdict, signal Signal) {
	s := t.lock(target.Key)
	defer s.mu.Unlock()
	defer s.trim(now)
	l := target.Limit
	e := s.entry(target.Key, now, l)
	q := Request{Op: Take, Limit: l, Cost: cost}
	if e.owed+e.reported+cost > ahead {
		q.Op = Peek
	}
	reply := e.Apply(now.For(l), &q)
	v, signal = reply.Verdict(&q), Answered
	switch age := now.Steady - Micros(e.heard); {
	case v.Allowed && q.Op == Peek:
		v.Allowed, v.Retry = false, time.Millisecond // a report is on its way
	case v.Allowed:
		e.owed, e.limit = e.owed+cost, l
	case age < viewLife(l):
		return v, signal
	case age > Ceil(trustLongest) && e.owed == 0 && e.reporting == 0:
		signal = 0
	}
	if e.reporting > 0 {
		return v, signal
	}
	s.owe(e, target.Name)
	return v, signal | Due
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

// GiveBack takes back up to n tokens that Redis has not been told of, and returns the rest.
func (t Overdrafts) GiveBack(key Key, now Instant, n int64) (rest int64) {
	s := t.lock(key)
	defer s.mu.Unlock()
	e := s.find(key)
	if e == nil {
		return n
	}
	unreported := min(n, e.owed)
	e.owed -= unreported
	e.Apply(now.For(e.limit), &Request{Op: Refund, Limit: e.limit, Cost: unreported})
	return n - unreported
}

// BeginReports returns about most of the overdrafts whose records are payable. A Cost of zero
// only asks for news. Each must be ended with EndReport. It also reports whether any others are left.
func (t Overdrafts) BeginReports(most int, payable func(name string) bool) (debts []Debt, more bool) {
	return t.collect(most, payable, beginReport)
}

// BeginReport is BeginReports for one key, even if another report of it is under way.
func (t Overdrafts) BeginReport(key Key) (Debt, bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key); e != nil && e.owed > 0 {
		return beginReport(s, e)
	}
	return Debt{}, false
}

func beginReport(s *shard, e *entry) (Debt, bool) {
	d := Debt{e.target(), Request{Op: Overdraw, Cost: e.owed}}
	e.reported += e.owed
	e.owed = 0
	e.reporting++
	s.unlist(e)
	return d, true
}

// EndReport makes Redis's reply the view of the key. If that is nil, the node stays as far ahead
// as it was. It reports whether there is more to tell Redis.
func (t Overdrafts) EndReport(d Debt, now Instant, reply *Reply) (more bool) {
	s := t.lock(d.Key)
	defer s.mu.Unlock()
	e := s.find(d.Key)
	if e == nil || e.reporting == 0 { // it was evicted meanwhile
		return false
	}
	e.reporting--
	if reply != nil {
		e.reported = max(e.reported-d.Request.Cost, 0)
		if e.reporting == 0 { // the reply includes earlier reports whose own were lost
			e.reported = 0
		}
		e.view(now, d.Limit, reply)
	}
	if e.owed > 0 && e.reporting == 0 {
		s.owe(e, d.Name)
		return true
	}
	return false
}

// Observe makes the reply to a change the view of its key, if there is one.
func (t Overdrafts) Observe(target Target, now Instant, reply *Reply) {
	s := t.lock(target.Key)
	defer s.mu.Unlock()
	if e := s.find(target.Key); e != nil {
		e.view(now, target.Limit, reply)
	}
}

// AskForNews makes the view of a record due for a report, and reports whether it did.
func (t Overdrafts) AskForNews(name string, key Key) (due bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	e := s.find(key)
	if e == nil || e.reporting > 0 {
		return false
	}
	s.owe(e, name)
	return true
}

func (e *entry) view(now Instant, l *Limit, reply *Reply) {
	at := now.For(l)
	u := reply.Usage(l, at)
	if reply.Claimed > 0 { // what is kept for waiters is not to be had
		u.Used, u.Until = u.Used+reply.Claimed, max(u.Until, at+viewLife(l))
	}
	e.Record, e.heard = Record{}, int64(now.Steady)
	if used := l.Burst - reply.Left; l.Kind.IsBucket() && used > l.Burst { // it may be refilling at the rate of an earlier limit
		e.Record = Record{engine: new(bucket), pace: &Limit{N: used - 1, Per: reply.Reset, Burst: used}, at: at, expires: at + 1}
	}
	e.restore(l, at, u)
	e.Apply(at, &Request{Op: Charge, Limit: l, Cost: e.owed + e.reported})
}
