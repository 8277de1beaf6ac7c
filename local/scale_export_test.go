package local

// NextSweep returns the number of r's holders, and the time from which a call reads
// them all: one may have expired, or their window has ended.
func (r *Record) NextSweep(l *Limit) (holders int, from Micros) {
	if !r.leases().active() {
		return 0, 0
	}
	if from = r.leases().soonest; r.leases().out > 0 {
		from = min(from, r.windowEnd(l))
	}
	return len(r.leases().holders), from
}

// LastCall is the time of the latest call to r.
func (r *Record) LastCall() Micros { return r.at }
