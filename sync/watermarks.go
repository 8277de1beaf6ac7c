package leasesync

import (
	"maps"
	"slices"
	"sync"

	"github.com/allot/allot/local"
)

// MaxWatermarks is the most quota keys that a node can restore: as many as it can
// report in half of local.RestoreTime.
const MaxWatermarks = 10_000

// Watermarks is the highest counters that a node has seen of each quota. They go
// with every request, and all are reported when Redis may have lost data.
type Watermarks struct {
	outbox *Outbox
	job    *Job

	mu         sync.Mutex
	seen       map[string]watermark
	unreported []string
}

type watermark struct {
	local.Watermarks
	limit *local.Limit // the one that ends last
}

func (m watermark) expired(date local.Micros) bool { return date >= m.limit.Until+local.QuotaGrace }

func newWatermarks(outbox *Outbox) *Watermarks {
	m := &Watermarks{outbox: outbox}
	m.job = NewJob(restoreEvery, m.report)
	return m
}

// Get returns the watermarks of a record.
func (m *Watermarks) Get(name string, date local.Micros) local.Watermarks {
	m.mu.Lock()
	defer m.mu.Unlock()
	seen, ok := m.seen[name]
	if ok && seen.expired(date) {
		delete(m.seen, name)
		return local.Watermarks{}
	}
	return seen.Watermarks
}

// Raise takes in the watermarks in a reply.
func (m *Watermarks) Raise(name string, l *local.Limit, told local.Watermarks) {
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
func (m *Watermarks) makeRoom() {
	if m.seen == nil {
		m.seen = map[string]watermark{}
	}
	if len(m.seen) < MaxWatermarks {
		return
	}
	victim, leastSold, tried := "", int64(local.MaxUsage+1), 0
	for name, seen := range m.seen {
		if seen.Sold < leastSold {
			victim, leastSold = name, seen.Sold
		}
		tried++
		if tried == 8 {
			break
		}
	}
	delete(m.seen, victim)
}

// Sweep forgets the quotas that are long over, and reports whether any is left.
func (m *Watermarks) Sweep(date local.Micros) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.seen, func(_ string, seen watermark) bool { return seen.expired(date) })
	if len(m.seen) == 0 {
		m.seen = nil
	}
	return m.seen != nil
}

// restore has every quota's watermarks reported, because Redis may have lost data.
func (m *Watermarks) restore() {
	m.mu.Lock()
	m.unreported = slices.Sorted(maps.Keys(m.seen))
	m.mu.Unlock()
	m.job.Hurry()
}

// report sends some quotas a charge of nothing, to which the link adds their watermarks.
func (m *Watermarks) report() (more bool) {
	var reports []*Change
	m.mu.Lock()
	for len(m.unreported) > 0 && len(reports) < perTick {
		name := m.unreported[0]
		if seen, ok := m.seen[name]; ok {
			reports = append(reports, &Change{Target: local.NewTarget(name, seen.limit), Request: local.Request{Op: local.Charge}})
		}
		m.unreported = m.unreported[1:]
	}
	more = len(m.unreported) > 0
	m.mu.Unlock()
	for _, report := range reports {
		_ = m.outbox.Enqueue(report) // if the server is away, its return starts another round
	}
	return more
}
