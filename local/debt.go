package local

// debt is what a table's entry has admitted that Redis has not been told of.
type debt struct {
	name      string // of the record in Redis, while anything is owed
	owed      int64
	firstAt   Micros // a share's own time at the first admission that is owed
	lastAt    Micros // Redis's time at the latest
	reported  int64  // of an overdraft, what Redis is being told of; of a share, what it has been
	weight    Weight
	overpaid  int16 // the parts of a token by which a share's usage has been rounded up
	reporting int16 // reports of an overdraft that are under way
}

// Debt is usage that Redis has yet to be told of, and the request that tells it.
type Debt struct {
	Target
	Request Request
}

func (e *entry) target() Target { return Target{e.name, e.key(), e.limit} }

// owe lists an entry among those that Redis must hear of.
func (s *shard) owe(e *entry, name string) {
	e.name = name
	s.list(e)
}

// collect removes about most of the debts whose records are payable, a different choice each
// time. It also reports whether any others are left.
func (t *Table) collect(most int, payable func(name string) bool, remove func(*shard, *entry) (Debt, bool)) (debts []Debt, more bool) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		s.eachDebtor(most/len(t.shards)+1, func(e *entry) {
			if !payable(e.name) {
				return
			}
			if d, ok := remove(s, e); ok {
				debts = append(debts, d)
			}
		})
		more = more || len(s.owing) > 0
		s.mu.Unlock()
	}
	return debts, more
}

// collectOne removes the debt of one key, if it has any.
func (t *Table) collectOne(key Key, remove func(*shard, *entry) (Debt, bool)) (Debt, bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.debtor(key); e != nil {
		return remove(s, e)
	}
	return Debt{}, false
}

// Clear forgets a key's usage and debt, as after a Reset in Redis.
func (t *Table) Clear(key Key, now Instant) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key); e != nil {
		e.Apply(now.For(e.limit), &Request{Op: Reset, Limit: e.limit})
		e.owed = 0
	} else {
		s.overflow.take(key)
	}
}
