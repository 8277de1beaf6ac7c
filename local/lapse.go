package local

import "time"

// Lapsed reports whether the lease has had tokens that it may no longer spend. Until its next
// renewal, Redis may count them as spent, and heed no Report.
func (s *Lease) Lapsed(now time.Duration) bool {
	return s.state == leased && s.Begun() && now >= s.deadline.get()
}
