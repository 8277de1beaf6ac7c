package leasesync

import "slices"

// Holders returns all that are not parked. They may be by the time it returns, so a caller who
// wants to change one must find it again, with [Leases.OfSubject].
func (l *Leases) Holders() []*Holder {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.all)
}
