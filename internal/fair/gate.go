// Package fair divides a key that is short between priorities and tenants. It does no I/O, and
// takes the time as an argument.
//
// A [Gate] stands in front of a key's tokens, as in core-stateless fair queueing. It measures what
// each tenant asks for on its node. From the [Report] of every node it finds the weighted max-min
// level, and holds a tenant to its node's part of that. What the gate lets through must still get
// its tokens, so a gate can only refuse more than the limit does.
package fair

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/local"
)

const (
	// Nodes report three times in the span over which demand is averaged, within these bounds.
	fastestReports = 160 * time.Millisecond
	slowestReports = time.Second

	// linger is how long a gate outlasts a shortage, and an account its last request, at least.
	// A tenant that calls that often finds tokens kept for it.
	linger = time.Minute
	// trial is how long a gate that another node has asked for waits to hear of a priority or a tenant.
	trial = 10 * time.Second

	// A tenant with fewer than steadyRequests in the span over which demand is averaged may stand out by chance.
	steadyRequests = 4

	// A gate passes its first requests. So few tell nothing of a rate.
	firstRequests = 16

	// smallSlack is how much more than their shares the small tenants may take together.
	smallSlack = 1.05

	// A window lets tenants take their shares ahead of time, as far as would leave enough if the others
	// asked for caution times as much as they do.
	caution = 2

	// For tenants within their shares, headroom times the square root of the slots that they hold on
	// average is kept free: they hold more by chance.
	headroom = 1.5
)

// Gate decides which requests for one key may ask for tokens. It is safe for concurrent use.
type Gate struct {
	room func() int // how many accounts it may have

	mu       sync.Mutex
	gauge    gauge
	accounts accounts
	largest  float64 // recent cost on this node
	taken    float64 // tokens or slots, since the last measurement
	charged  float64 // tokens since then that were for no tenant in particular
	starts   float64 // slots taken a second, on average
	requests int64

	dividing bool // whether the division holds
	division division
	advance  float64 // how many seconds of its share a tenant may take ahead of time
	frozen   bool    // whether it is kept through an outage: see PlanAlone
	heldTo   float64 // what this node is expected to take, if it has refused under the fleet's division; else infinite
	rounding float64 // from 0 to 1: a share of slots is rounded up if its fraction is more
	// small holds back the tenants whose shares are under a request. Each one's first passes, so
	// enough of them could drain the key.
	small allowance

	born, measuredAt, plannedAt time.Duration
	pace                        time.Duration // between the last two measurements, which a large fleet or a busy node spaces out
	shortAt                     time.Duration // when the key was last short
	namedAt                     time.Duration // when any node last had a priority or a tenant
}

// NewGate returns a gate that refuses nobody until it has had a [Gate.Plan].
func NewGate(now time.Duration, room func() int) *Gate {
	return &Gate{room: room, gauge: gauge{part: 1, cost: 1, smallest: math.Inf(1)}, heldTo: math.Inf(1), born: now, measuredAt: now, plannedAt: now, shortAt: now, namedAt: now}
}

// Refusal is how long a request that a gate has refused should wait, and when its key is full again.
type Refusal struct{ Retry, Reset time.Duration }

// Admit charges a request to its tenant's account, and returns that. It returns nil if it refuses.
func (g *Gate) Admit(now time.Duration, limit *local.Limit, party Party, tokens int64) (*Account, Refusal) {
	id, cost := party.ID(), float64(tokens)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gauge.limit = limit
	g.requests++
	a := g.account(now, id, float64(max(party.Weight, 1)))
	a.cost, a.lastSeen = min(a.expect(cost), float64(limit.Burst)), max(a.lastSeen, now)
	unstated := max(a.cost-cost, 0) // it shows only later, so the reserve and the averages allow for it twice
	g.largest, g.gauge.smallest = max(g.largest, a.cost+unstated), min(g.gauge.smallest, cost)
	if wait := g.waitFor(now, a); wait > 0 {
		a.asked += a.cost
		g.shortAt = now
		return nil, g.refusal(now, wait, cost)
	}
	a.promised = 0
	a.take(cost)
	return a, Refusal{}
}

func (g *Gate) account(now time.Duration, id ID, weight float64) *Account {
	a := g.accounts.byID[id]
	if a == nil {
		a = &Account{gate: g, id: id, share: allowance{rate: g.division.share(weight, 0, 0), at: now}}
		a.share.credit = a.share.rate * g.gauge.memory() / 8 // it may be new on every node at once
		g.accounts.add(a, g.room(), g.gauge.memory())
	}
	a.weight = weight
	return a
}

// waitFor returns how long a tenant is over its share, in seconds.
func (g *Gate) waitFor(now time.Duration, a *Account) float64 {
	switch {
	case !g.isRationed(now, a):
		return 0
	case a.id.Priority < g.division.priority:
		return math.Inf(1)
	case g.gauge.countsSlots() && g.hasSlotFor(a):
		return 0
	case g.gauge.countsSlots():
		return math.Inf(1)
	}
	memory := g.gauge.memory()
	a.share.refill(now, a.share.rate*memory/2+a.cost)
	g.small.refill(now, g.small.rate*memory/8+a.cost)
	wait := a.share.wait(g.advance)
	if a.isOver {
		wait = max(wait, g.gauge.recovery(now))
	}
	switch {
	case a.promised != 0 && now >= a.promised: // its share may have shrunk since
		wait = 0
	case wait < g.opensIn():
		a.promised = now + span(wait)
	default:
		a.promised = 0
	}
	if g.division.most(a.weight)*memory < a.cost {
		return max(wait, g.small.wait(g.advance))
	}
	return wait
}

// hasSlotFor reports whether a tenant of the division's priority may take one more. One that holds none
// has the best claim, unless it has its share on other nodes.
func (g *Gate) hasSlotFor(a *Account) bool {
	if a.held == 0 && (!a.isOver || g.division.most(a.weight) < 1) {
		return true
	}
	return float64(a.held)+g.rounding < a.share.rate
}

// isRationed reports whether a tenant gets no more than its share just now.
func (g *Gate) isRationed(now time.Duration, a *Account) bool {
	return g.dividing && g.requests > firstRequests && a.id.Priority <= g.division.priority && (g.frozen || !g.gauge.hasPlenty(now, now-g.born))
}

// opensIn is the time in which the gate opens if nobody calls.
func (g *Gate) opensIn() float64 {
	return min(g.gauge.memory()/2, g.gauge.untilPlenty()) + g.reportLag()
}

// reportLag is the time in which a request is reported, heard of and taken in.
func (g *Gate) reportLag() float64 { return 3 * max(g.interval(), g.pace).Seconds() }

func (g *Gate) refusal(now time.Duration, wait, cost float64) Refusal {
	retry := span(max(min(wait, g.opensIn()), g.gauge.wait(now, cost)))
	return Refusal{retry, max(g.gauge.resetAt-now, retry)}
}

// span converts seconds, rounding up.
func span(seconds float64) time.Duration {
	return time.Duration(min(seconds, local.Century.Duration().Seconds())*float64(time.Second)) + time.Microsecond
}

// Charge counts tokens that were used for no tenant in particular. They are put down to the tenants
// by how much each has lately been admitted. It does nothing on a nil Gate.
func (g *Gate) Charge(tokens int64) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.charged += float64(tokens)
}

func (g *Gate) spreadCharges() {
	var stated float64
	for _, a := range g.accounts.list {
		stated += max(a.stated, 0)
	}
	for _, a := range g.accounts.list {
		if a.stated > 0 && g.charged > 0 {
			a.correct(g.charged * a.stated / stated)
		}
	}
	g.charged = 0
}

// Find returns a tenant's account, or nil.
func (g *Gate) Find(id ID) *Account {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.accounts.byID[id]
}

// OnRelease has f called once, when a party next frees a slot. It replaces any earlier function.
func (g *Gate) OnRelease(party Party, f func()) {
	id := party.ID()
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.accounts.byID[id]; a != nil && a.held > 0 {
		a.onRelease = f
	}
}

// Backlog notes that a party has callers who wait, and will ask again after a span. They ask only
// as fast as they are served, so until then the party is taken to want all there is.
func (g *Gate) Backlog(now time.Duration, party Party, retry time.Duration) {
	id := party.ID()
	g.mu.Lock()
	defer g.mu.Unlock()
	if a := g.accounts.byID[id]; a != nil {
		a.waitsUntil = now + min(retry, span(g.opensIn())) + 2*max(g.interval(), g.pace)
	}
}

// Observe takes in what the answer to a request has said of the key.
func (g *Gate) Observe(now time.Duration, limit *local.Limit, r Reading) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gauge.limit = limit
	g.gauge.read(now, r)
	if r.IsShort(limit) {
		g.shortAt = now
	}
}

// interval is the time between reports while the key is short.
func (g *Gate) interval() time.Duration {
	if g.gauge.countsSlots() {
		return fastestReports
	}
	return max(time.Duration(min(g.gauge.memory()/3, slowestReports.Seconds())*float64(time.Second)), fastestReports)
}

// outlasts reports whether something that happened at a time is too long ago to matter.
func (g *Gate) outlasts(now, then time.Duration) bool {
	return now-then > linger && (now-then).Seconds() > 8*g.gauge.memory()
}

// State is what a gate needs of its node.
type State uint8

// The states.
const (
	Idle     State = iota // it has had no request, and has nothing to report
	Calm                  // the key has not been short for some seconds
	Short                 // the key is short
	Finished              // the gate is no longer needed
)

// Measure returns the gate's state, the node's report with at most so many tenants by name, and
// how soon to measure again.
func (g *Gate) Measure(now time.Duration, named int) (State, Report, time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch hasLimit := g.gauge.limit != nil; {
	case !hasLimit && now-g.born < trial:
		return Idle, Report{}, fastestReports
	case !hasLimit || g.outlasts(now, g.shortAt) || g.plannedAt-g.namedAt > trial:
		return Finished, Report{}, 0
	}

	// A young gate averages over its age, but takes no brief rush for a steady rate.
	memory, elapsed := g.gauge.memory(), max(now-g.measuredAt, time.Millisecond).Seconds()
	fraction := min(elapsed/min(max((now-g.born).Seconds(), memory/4), memory), 1)
	g.accounts.trim(func(a *Account) bool { return a.held == 0 && g.outlasts(now, a.lastSeen) }, g.room(), memory, fraction)
	g.spreadCharges()
	g.starts += fraction * (g.taken/elapsed - g.starts)
	jobTime, owed := g.jobTime(), 0.0
	demands := append(make([]Demand, 0, len(g.accounts.list)+maxCrowds), g.accounts.crowds...)
	for _, a := range g.accounts.list {
		a.measure(elapsed, fraction, jobTime)
		a.share.refill(now, a.share.rate*memory/2+a.cost)
		owed += a.share.debt()
		demands = append(demands, Demand{a.id.Priority, a.id.Hash, a.wants(now, &g.gauge), a.weight})
	}
	report := newReport(g.largest, demands, named, steadyRequests*g.largest/memory)
	report.Taken, report.Owed, g.taken = max(g.taken, 0)/elapsed, owed, 0
	g.pace = min(now-g.measuredAt, trial)
	fading := 1 - min(elapsed/memory, 1)/8
	g.measuredAt, g.largest, g.gauge.smallest = now, g.largest*fading, g.gauge.smallest/fading
	if now-g.shortAt > 3*slowestReports {
		return Calm, report, slowestReports
	}
	return Short, report, g.interval()
}

// jobTime is for how long a slot is held, by Little's law, or the span of the average if that is less.
func (g *Gate) jobTime() float64 {
	var held float64
	for _, a := range g.accounts.list {
		held += float64(a.held)
	}
	if held == 0 || held >= g.starts*slotMemory {
		return slotMemory
	}
	return held / g.starts
}

// Plan divides the key by the reports of all nodes, this one's included. random is any number
// that differs between nodes and calls. Plan reports whether any has a priority or a tenant.
func (g *Gate) Plan(now time.Duration, reports []Report, random uint64) (named bool) {
	fleet := addUp(reports)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.plan(now, &fleet, random)
	return !fleet.isPlain()
}

// PlanAlone divides the node's share of the key in an outage. A node that the fleet's division held
// far below that share keeps to the division: the other nodes' shares count on what it left them.
func (g *Gate) PlanAlone(now time.Duration, own Report, random uint64) {
	fleet := addUp([]Report{own})
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.frozen = g.heldTo < g.gauge.rate()/2; !g.frozen {
		g.plan(now, &fleet, random)
		g.heldTo = math.Inf(1)
	}
}

func (g *Gate) plan(now time.Duration, fleet *fleetDemand, random uint64) {
	g.gauge.cost = max(fleet.cost, 1)
	supply := g.gauge.supply(now, now-g.plannedAt, fleet.taken)
	g.plannedAt, g.rounding = now, float64(random>>11)/(1<<53)
	if !fleet.isPlain() {
		g.namedAt = now
	}

	g.dividing, g.frozen = false, false
	switch rate, horizon := g.gauge.rate(), g.gauge.horizon(now); {
	case fleet.total <= rate || fleet.isLone():
	case g.gauge.countsSlots():
		atLimit, _ := divide(fleet.demands, rate)
		g.division, g.dividing = divideWithin(fleet.demands, rate-headroom*math.Sqrt(atLimit.modest), rate)
	case g.gauge.limit.Kind.IsCounter(): // what it lacks will not come back before its end
		if horizon > 0 {
			supply += fleet.owed / horizon
		}
		g.division, g.dividing = divide(fleet.demands, supply)
	default:
		g.division, g.dividing = divideWithin(fleet.demands, supply, rate)
	}
	g.advance = g.advanceFor(now, fleet)
	g.setShares(now, fleet)
}

// advanceFor returns how many seconds of its share a tenant may take ahead of time. A window has the
// tokens already, so pacing a tenant who is within its share of them would refuse it for nothing.
func (g *Gate) advanceFor(now time.Duration, fleet *fleetDemand) float64 {
	horizon := g.gauge.horizon(now)
	if !g.dividing || horizon == 0 || g.division.level == 0 {
		return 0
	}
	demands := slices.Clone(fleet.demands)
	for i := range demands {
		demands[i].Rate *= caution
	}
	unreported := fleet.total * g.interval().Seconds() // at most
	cautious, short := divide(demands, (g.gauge.spare()+fleet.owed-unreported)/horizon)
	part := 1.0
	switch {
	case short && cautious.priority > g.division.priority:
		return 0
	case short && cautious.priority == g.division.priority:
		part = min(cautious.level/g.division.level, 1)
	}
	return max(part*horizon-g.reportLag(), 0)
}

func (g *Gate) setShares(now time.Duration, fleet *fleetDemand) {
	var asked, above, expected float64 // on this node: by all, by higher priorities, and under the shares
	memory := g.gauge.memory()
	for _, a := range g.accounts.list {
		here := a.wants(now, &g.gauge)
		asked += here
		if a.id.Priority > g.division.priority {
			above += here
		}
		if !g.dividing || a.id.Priority != g.division.priority {
			a.share, a.prepaid, a.isOver = allowance{at: now}, 0, false
			continue
		}
		a.share.refill(now, a.share.rate*memory/2+a.cost)
		a.share.rate = g.division.share(a.weight, here, fleet.of(a.id, here))
		a.isOver = here > a.share.rate
		expected += min(here, a.share.rate)
	}
	for _, crowd := range g.accounts.crowds {
		if crowd.Priority == g.division.priority {
			expected += min(crowd.Rate, g.division.level*crowd.Weight/fleet.spread)
		}
	}
	g.small.rate, g.heldTo = expected*smallSlack, math.Inf(1)
	if g.dividing && (above+expected)*smallSlack < asked {
		g.heldTo = above + expected
	}
}
