package local

// Escrowed is the number of tokens that r holds for s at now.
func (r *Record) Escrowed(s *Lease, now Micros) int64 {
	if !r.escrow.active() || now >= min(r.escrow.holders[s.id].expires, r.windowEnd(s.limit)) {
		return 0
	}
	return r.escrow.holders[s.id].tokens
}
