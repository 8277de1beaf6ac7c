package leasesync

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/local"
)

// A node with many long leases parks those that are between requests. A parked key has no
// holder and is not among the hot ones. Whatever concerns its record wakes it first.

const (
	// A node keeps this part of its keys awake, and parks only the others.
	awakePart = 32
	// holderWeight is how many parked keys take the memory of one holder.
	holderWeight = 4

	maxWoken = 2000 // of those that are due, at a time
)

// Sleeper is an Owner whose key is parked.
type Sleeper interface {
	// Record returns the key's record.
	Record() local.Target
	// Wake returns a blank holder for the key, and a function that makes it known to requests.
	Wake(record local.Target) (h *Holder, publish func())
}

// parked is what is kept of a holder.
type parked struct {
	lease local.Dormant
	owner Sleeper
	check uint64 // of its record's key
}

// HasRoom reports whether the node has the memory for another key with few requests.
func (l *Leases) HasRoom() bool {
	return holderWeight*int(l.count.Load())+int(l.parkedCount.Load()) < l.maxKeys+l.maxKeys/4
}

// parkSome parks what it can of the holders that are too many.
func (l *Leases) parkSome() {
	tooMany := func() bool { return int(l.count.Load()) > l.maxKeys/awakePart }
	if !tooMany() {
		return
	}
	for _, h := range l.holders(func(h *Holder) bool { return h.MayBeLong }) {
		h.mu.Lock()
		if now := l.clock.Now(); tooMany() && h.mayPark(now) {
			l.park(h, now)
		}
		h.mu.Unlock()
	}
}

// mayPark reports whether the holder has nothing to do for now.
func (h *Holder) mayPark(now time.Duration) bool {
	atRest := !h.retired && h.renewal == nil && len(h.queue) == 0 && h.urged == notUrged
	isDue := now >= h.Lease.RenewAt() || h.nudged.Load()
	return atRest && h.Lease.MaySleep() && (!isDue || !h.leases.link.Up(h.Name))
}

// park needs h.mu.
func (l *Leases) park(h *Holder, now time.Duration) {
	l.mu.Lock()
	var sleeper Sleeper
	if h.pins.Load() == 0 && l.parked[h.Key.Hash] == nil { // the record may be held under several limits
		sleeper = h.Owner.Park()
	}
	if sleeper != nil {
		h.retired = true
		l.unlist(h)
		l.parked[h.Key.Hash] = &parked{lease: h.Lease.Sleep(now), owner: sleeper, check: h.Key.Check}
		l.parkedCount.Add(1)
	}
	l.mu.Unlock()
	h.count()
}

// Wake makes a record's key hot again if it is parked, and reports whether it was.
func (l *Leases) Wake(key local.Key) bool {
	if l.parkedCount.Load() == 0 || int(l.count.Load()) > l.maxKeys/holderWeight {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.wake(key)
}

// wake is Wake, however many holders there are. It needs l.mu.
func (l *Leases) wake(key local.Key) bool {
	p := l.parked[key.Hash]
	if p == nil || p.check != key.Check {
		return false
	}
	l.unpark(p)
	return true
}

// unpark needs l.mu.
func (l *Leases) unpark(p *parked) {
	record := p.owner.Record()
	h, publish := p.owner.Wake(record)
	h.leases = l
	h.Lease.Wake(record.Limit, &p.lease)
	if p.lease.Sent() <= l.distrustedAt && l.link.Up(record.Name) || h.Owner.BlockedFor() > 0 {
		h.cutShort()
	}
	publish()
	l.list(h)
	delete(l.parked, record.Key.Hash)
	if l.parkedCount.Add(-1) == 0 {
		l.parked = map[uint64]*parked{} // a map keeps its memory
	}
}

// wakeDue wakes some of the keys that need a review, and whose servers are up. It reports
// whether there may be more.
func (l *Leases) wakeDue(now time.Duration) (more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	isDue := func(p *parked) bool { return now >= p.lease.RenewAt() || p.lease.Sent() <= l.distrustedAt }
	return l.wakeSome(isDue) == maxWoken
}

// wakeSome wakes up to maxWoken keys that pass a test, and whose servers are up, and returns how
// many. Their holders are listed in the order that their leases were renewed. It needs l.mu.
func (l *Leases) wakeSome(test func(*parked) bool) int {
	var chosen []*parked
	allUp := l.link.ServersDown() == 0
	for _, p := range l.parked {
		if len(chosen) == maxWoken {
			break
		}
		if test(p) && (allUp || l.link.Up(p.owner.Record().Name)) {
			chosen = append(chosen, p)
		}
	}
	slices.SortFunc(chosen, func(a, b *parked) int { return cmp.Compare(a.lease.Sent(), b.lease.Sent()) })
	for _, p := range chosen {
		l.unpark(p)
	}
	return len(chosen)
}
