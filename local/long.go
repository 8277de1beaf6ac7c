package local

import "time"

// A key that is far from its limit can be leased for many seconds, so that even one with a
// request a second needs no round trip. Such a long lease differs from a short one in three ways:
//
//   - Its node must hear of a block, or of a request that needs the tokens, through notices.
//   - What it has spent does not drain or age until it is reported, so the key looks fuller than
//     it is. A key's long leases may leave only a small part of its limit unreported.
//   - It holds a reserve beyond that part, which serves requests while a renewal is on its way.

const (
	// LongLife is the most that a long lease lasts after a renewal, as a rule.
	LongLife = 30 * Second
	// LongestLife is the most on a node that would otherwise need over mostRenewals a second.
	LongestLife = 60 * Second

	mostRenewals = 2000

	// BatchEvery is how often a node renews the long leases that will soon need it. Redis takes
	// several times as long over a renewal that comes by itself.
	BatchEvery = 500 * time.Millisecond

	// UnreportedPercent is how much of a limit its long leases may have spent and not reported.
	UnreportedPercent = 3
	// ReserveRequests is the size of a long lease's reserve.
	ReserveRequests = 2
	// FreePerLeased is how many tokens must be free for each that is leased, if one more is to
	// go to a long lease.
	FreePerLeased = 8

	// longMargin is how long before its end a long lease is renewed, with the next batch. That
	// leaves more than LeaseLife, so a record can tell a long lease by its expiry.
	longMargin = 2 * time.Second
	// usualHolders is how many leases a key's unreported part is shared among, at least, so that
	// the first to ask leave some for the others.
	usualHolders = 4
)

// longRoom is the most that a long lease may hold, beside those in e.
func (e *escrow) longRoom(l *Limit, unit, free int64) int64 {
	others, reserve := int64(len(e.holders)), ReserveRequests*unit
	all := l.Burst * UnreportedPercent / 100
	unreported := min(all/(others+1), all-(e.out-others*reserve))
	return min(max(unreported, 0)+reserve, free/FreePerLeased-e.out)
}

// hasLongLease reports whether any of the tokens are in one.
func (e *escrow) hasLongLease(now Micros) bool {
	if e == nil {
		return false
	}
	for _, h := range e.holders {
		if h.tokens > 0 && h.expires > now+LeaseLife {
			return true
		}
	}
	return false
}

// awaitsReports reports whether the request should not be carried out yet, because long leases
// may have spent tokens that it must know of. A split could not tell when those leases end.
func (s *step) awaitsReports() bool {
	q := &s.q
	needs := q.NeedsReports && (q.Op != Refund || s.engine.used() < q.Cost) || q.Op == Divide && !s.peekExtras().split.live
	return needs && s.leases().hasLongLease(s.now)
}

// mostAtRisk is the most that a node may take with it if it dies: 1% of the limit, or what the
// limit gains in the life of a long lease.
func (l *Limit) mostAtRisk() int64 {
	gain, _ := mulDiv(int64(LongLife), l.N, int64(l.Per), MaxTokens)
	return max(l.Burst/100, gain)
}

// largestLongLease is the most that a node asks for, given the cost of a request.
func (l *Limit) largestLongLease(unit int64) int64 {
	return min(l.Burst*UnreportedPercent/100/usualHolders+ReserveRequests*unit, l.mostAtRisk())
}

// hasSmallLeases reports whether a long lease would be renewed after nearly each request.
func (l *Limit) hasSmallLeases(unit int64) bool {
	return l.largestLongLease(unit) < 2*ReserveRequests*unit
}

// hasShortWindows reports whether a long lease would be renewed mostly because its window has ended.
func (l *Limit) hasShortWindows() bool { return l.Kind == FixedWindow && l.Per < LongLife/4 }

// isFar reports whether a key with so many tokens free and leased has room for a long lease.
func (l *Limit) isFar(unit, free, leased int64) bool {
	reserve := ReserveRequests * unit
	suits := l.isLeasable() && l.largestLongLease(unit) >= reserve && (!l.hasSmallLeases(unit) || !l.hasShortWindows())
	return suits && free >= burstRequests*unit && free/FreePerLeased >= leased+reserve
}

// RequestsToLease is how many recent requests for a cost make a long lease worth trying, after
// this reply to one of them. It is zero if the key is too near its limit. A lease that must be
// renewed for nearly each request saves Redis no work, and needs better proof of steady traffic.
func (r *Reply) RequestsToLease(l *Limit, cost int64) int {
	switch {
	case r.Status != Open || r.Granted == 0 || !l.isFar(cost, r.Free(), r.Out):
		return 0
	case l.hasSmallLeases(cost) || l.hasShortWindows():
		return 4
	}
	return 2
}

// OutdatesLongLeases reports whether q, with this reply, has taken a slow limit down by another
// eighth while others have leases. A long one would go on telling its callers what was left
// before. Where long leases themselves do it, most holders keep up, and it takes a quarter.
func (r *Reply) OutdatesLongLeases(q *Request) bool {
	l, taken, parts := q.Limit, r.Granted, int64(8)
	if r.Out == 0 {
		return false
	}
	if q.Op == Take {
		taken = q.Tokens(r.Granted)
	} else if q.Lease.Life > 0 {
		parts = 4
	}
	part := max(l.Burst/parts, 1)
	before, after := (r.Left+taken)/part, r.Left/part
	return after < min(before, parts-1) && l.Refill(l.Burst/8) >= LeaseLife
}
