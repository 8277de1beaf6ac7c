package leasesync

import (
	"maps"
	"slices"
	"sync"

	"github.com/allot/allot/local"
)

// MaxMarks is the most quota keys that a node can restore: as many as it can
// report in half of local.RestoreTime.
const MaxMarks = 10_000

// Marks is the highest counters that a node has seen of each quota. They go
// with every request, and all are reported when Redis may have lost data.
type Marks struct {
	mu       sync.Mutex
	seen     map[string]mark
	unspoken []string // still to be reported
}

type mark struct {
	local.Marks
	limit *local.Limit // the one that ends last
}

func (m mark) expired(date local.Micros) bool { return date >= m.limit.Until+local.QuotaGrace }

// Get returns the marks of a record.
func (m *Marks) Get(name string, date local.Micros) local.Marks {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen, ok := m.seen[name]
	if ok && seen.expired(date) {
		delete(m.seen, name)
		return local.Marks{}
	}
	return seen.Marks
}

// Note raises the marks of a record to those in a reply.
func (m *Marks) Note(name string, l *local.Limit, told local.Marks) {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen, ok := m.seen[name]
	if !ok && told.Sold == 0 {
		return
	}
	if !ok {
		m.makeRoom()
	}
	if !ok || l.Until > seen.limit.Until {
		seen.limit = l
	}
	if told.Sold > seen.Sold {
		seen.Sold, seen.Since = told.Sold, told.Since
	}
	seen.Returned = max(seen.Returned, told.Returned)
	m.seen[name] = seen
}

// makeRoom forgets, if it must, the least sold of a few quotas.
func (m *Marks) makeRoom() {
	if m.seen == nil {
		m.seen = map[string]mark{}
	}
	if len(m.seen) < MaxMarks {
		return
	}
	victim, tried := "", 0
	for name, seen := range m.seen {
		if tried == 0 || seen.Sold < m.seen[victim].Sold {
			victim = name
		}
		if tried++; tried == 8 {
			break
		}
	}
	delete(m.seen, victim)
}

// Sweep forgets the quotas that are long over, and reports whether any is left.
func (m *Marks) Sweep(date local.Micros) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.seen, func(_ string, seen mark) bool { return seen.expired(date) })
	if len(m.seen) == 0 {
		m.seen = nil
	}
	return m.seen != nil
}

// Restore has every quota's marks reported, because Redis may have lost data.
func (r *Reconciler) Restore() {
	m := &r.Marks
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unspoken = slices.Sorted(maps.Keys(m.seen))
	r.busy()
}

func (r *Reconciler) restoreMarks() (more bool) {
	m := &r.Marks
	var reports []letter
	m.mu.Lock()
	for len(m.unspoken) > 0 && len(reports) < perTick {
		name := m.unspoken[0]
		if seen, ok := m.seen[name]; ok {
			reports = append(reports, letter{name, local.Request{Op: local.Charge, Limit: seen.limit}})
		}
		m.unspoken = m.unspoken[1:]
	}
	more = len(m.unspoken) > 0
	m.mu.Unlock()
	for _, l := range reports {
		// The store adds the marks. If the server is away, its return starts another round.
		r.send(l.name, &l.request, func(*local.Reply, error) {})
	}
	return more
}
