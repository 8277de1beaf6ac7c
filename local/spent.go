package local

// Spent is the usage of the record that replied, without what is in escrow.
func (r *Reply) Spent(l *Limit) int64 { return l.Burst - r.Left - r.Out }

// LimitOf returns the limit of a key's view, or nil if it has none.
func (t Overdrafts) LimitOf(key Key) *Limit {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.find(key); e != nil {
		return e.limit
	}
	return nil
}
