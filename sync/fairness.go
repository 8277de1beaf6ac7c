package leasesync

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	planEvery = 41 * time.Millisecond
	// A node makes about 1,000 exchanges a second at most, and sends 25 notices.
	exchangesPerRun = 40
	noticesPerRun   = 1
	noticeEvery     = time.Second // for one key, from the whole fleet

	// The gates have half as many accounts between them as the node has keys, and each from
	// fewestAccounts to mostAccounts.
	fewestAccounts = 16
	mostAccounts   = 4096

	// The reports for one key name about fleetNames tenants in all. In a large fleet they are
	// further apart, so that Redis gets 100 a second at most.
	fleetNames   = 2048
	fewestNames  = 16
	mostNames    = 512
	turnOfReport = 10 * time.Millisecond
)

// Gates is a node's fair gates, one for each key that is short and has requests with a priority or
// a tenant. It exchanges their demand with the other nodes. It is safe for concurrent use.
type Gates struct {
	count atomic.Int64
	byKey atomic.Pointer[hotkey.Set[gateEntry]] // nil until the first is opened

	clock    *clock.Clock
	link     *remote.Link // nil in a limiter without Redis
	accounts int          // that all the gates may have
	job      *Job

	mu     sync.Mutex
	opened []*gateEntry // since the job's last run

	entries []*gateEntry // only the job uses them
}

type gateEntry struct {
	*fair.Gate
	key  local.Key
	name string

	dueAt, reportedAt time.Duration // only the job uses them

	exchanging        atomic.Bool // whoever has set it uses the rest
	heardAt, noticeAt time.Duration
}

// Init readies gates for a node that may keep so many keys.
func (g *Gates) Init(clock *clock.Clock, link *remote.Link, maxKeys int) {
	g.clock, g.link, g.accounts = clock, link, (maxKeys+1)/2
	g.job = NewJob(planEvery, g.run)
}

// Stop ends the background work.
func (g *Gates) Stop() { g.job.Stop() }

// Any reports whether any key has a gate.
func (g *Gates) Any() bool { return g.count.Load() > 0 }

// Len is how many keys have one.
func (g *Gates) Len() int { return int(g.count.Load()) }

// Has reports whether a key has one. It is small enough to be inlined in the hot path.
func (g *Gates) Has(key *local.Key) bool { return g.count.Load() > 0 && g.has(key) }

//go:noinline
func (g *Gates) has(key *local.Key) bool { return g.Find(*key) != nil }

// Find returns the gate of a key, or nil. It takes no lock.
func (g *Gates) Find(key local.Key) *fair.Gate {
	if set := g.byKey.Load(); set != nil {
		if node := set.Find(key.Hash); node != nil && node.Value.key == key {
			return node.Value.Gate
		}
	}
	return nil
}

// Open returns the gate of a record, which may be new, or nil if there is no room for another.
func (g *Gates) Open(key local.Key, name string) *fair.Gate {
	most := (g.accounts + fewestAccounts - 1) / fewestAccounts
	if gate := g.Find(key); gate != nil || g.Len() >= most {
		return gate
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byKey.Load() == nil {
		g.byKey.Store(hotkey.NewSet[gateEntry](most))
	}
	node, now := new(hotkey.Node[gateEntry]), g.clock.Now()
	e := &node.Value
	e.Gate, e.key, e.name, e.reportedAt, e.heardAt = fair.NewGate(now, g.room), key, name, now, now
	if g.byKey.Load().Add(key.Hash, node) {
		g.opened = append(g.opened, e)
		g.count.Add(1)
		g.job.Schedule()
	}
	return g.Find(key)
}

// room is how many accounts each gate may have.
func (g *Gates) room() int { return min(max(g.accounts/max(g.Len(), 1), fewestAccounts), mostAccounts) }

// report is a gate's part in an exchange.
type report struct {
	remote.DemandExchange
	entry   *gateEntry
	own     fair.Report
	isShort bool
}

// run measures the gates that are due, those that have waited longest first.
func (g *Gates) run() (more bool) {
	g.mu.Lock()
	g.entries, g.opened = append(g.entries, g.opened...), nil
	g.mu.Unlock()

	now, byServer := g.clock.Now(), map[string][]*report{}
	var measured []*gateEntry
	exchanges := 0
	g.entries = slices.DeleteFunc(g.entries, func(e *gateEntry) bool {
		if now < e.dueAt || exchanges == exchangesPerRun {
			return false
		}
		r, finished := g.measure(e, now)
		if r != nil {
			server := g.link.Locate(e.name)
			byServer[server] = append(byServer[server], r)
			exchanges++
		}
		if !finished {
			measured = append(measured, e)
		}
		return true
	})
	g.entries = append(g.entries, measured...)
	for _, reports := range byServer {
		go g.exchange(reports)
	}
	return len(g.entries) > 0
}

// measure returns a gate's report, if there is one to send. A node that is on its own divides the
// key, or its share of it, by what it has seen itself.
func (g *Gates) measure(e *gateEntry, now time.Duration) (r *report, finished bool) {
	nodes := 1
	if g.link != nil {
		nodes = int(max(g.link.FleetSize(), 1))
	}
	state, own, interval := e.Measure(now, min(max(fleetNames/nodes, fewestNames), mostNames))
	interval = max(interval, time.Duration(nodes)*turnOfReport)
	life := 3 * max(interval, now-e.reportedAt)
	e.dueAt, e.reportedAt = now+interval, now
	switch {
	case state == fair.Finished:
		g.byKey.Load().Remove(e.key.Hash)
		g.count.Add(-1)
		return nil, true
	case state == fair.Idle:
	case g.link == nil:
		e.Plan(now, []fair.Report{own}, g.clock.Random())
	case !g.link.Up(e.name):
		e.PlanAlone(now, own, g.clock.Random())
	case !e.exchanging.Swap(true):
		return &report{remote.DemandExchange{Record: e.name, Report: own.Encode(), Life: life}, e, own, state == fair.Short}, false
	}
	return nil, false
}

// exchange sends reports to one server, and plans by its answers.
func (g *Gates) exchange(reports []*report) {
	exchanges := make([]*remote.DemandExchange, len(reports))
	for i, r := range reports {
		exchanges[i] = &r.DemandExchange
	}
	g.link.Backend.ExchangeDemand(untraced.Context(context.Background()), g.link.Node, exchanges)
	now, notices := g.clock.Now(), 0
	for _, r := range reports {
		e := r.entry
		// A node whose requests are all plain does not know that it should report.
		if othersMissing := g.plan(r, now); othersMissing && now >= e.noticeAt && notices < noticesPerRun && g.link.CanNotify() {
			g.link.Notify(remote.Notice{Kind: remote.Contended, Record: e.name})
			e.noticeAt = now + noticeEvery*time.Duration(len(r.Others)+1)
			notices++
		}
		e.exchanging.Store(false)
	}
}

// plan divides a key by the outcome of an exchange. It reports whether some nodes that ought to
// take part have not.
func (g *Gates) plan(r *report, now time.Duration) (othersMissing bool) {
	e := r.entry
	if r.Err != nil {
		if now-e.heardAt > r.Life { // until then the last plan is better than one without the others
			e.PlanAlone(now, r.own, g.clock.Random())
		}
		return false
	}
	e.heardAt = now
	all := []fair.Report{r.own}
	for _, data := range r.Others {
		if other, err := fair.Decode(data); err == nil { // or else its traffic only shows in what is left
			all = append(all, other)
		}
	}
	named := e.Plan(now, all, g.clock.Random())
	return named && r.isShort && (g.link.Transient || int64(len(all)) < g.link.FleetSize())
}
