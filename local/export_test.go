package local

// Escrowed is the number of tokens that r holds for s at now.
func (r *Record) Escrowed(s *Lease, now Micros) int64 {
	if !r.leases().active() || now >= min(r.leases().holders[s.account.id].expires, r.windowEnd(s.limit)) {
		return 0
	}
	return r.leases().holders[s.account.id].tokens
}
