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
)

// Gate decides which requests for one key may ask for tokens. It is safe for concurrent use.
type Gate struct {
	room func() int // how many accounts it may have

	mu       sync.Mutex
	gauge    gauge
	accounts accounts
	largest  float64 // recent cost on this node
	taken    float64 // tokens, since the last measurement
	requests int64

	dividing bool // whether the division holds
	division division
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
	return &Gate{room: room, gauge: gauge{part: 1, cost: 1}, heldTo: math.Inf(1), born: now, measuredAt: now, plannedAt: now, shortAt: now, namedAt: now}
}

// Refusal is how long a request that a gate has refused should wait, and when its key is full again.
type Refusal struct{ Retry, Reset time.Duration }

// Admit charges a request to its tenant's account, and returns that. It returns nil if it refuses.
func (g *Gate) Admit(now time.Duration, limit *local.Limit, party Party, tokens int64) (*Account, Refusal) {
	id, cost := party.id(), float64(tokens)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gauge.limit, g.largest = limit, max(g.largest, cost)
	g.requests++
	a := g.account(now, id, float64(max(party.Weight, 1)))
	a.cost, a.lastSeen = cost, max(a.lastSeen, now)
	if wait := g.waitFor(now, a); wait > 0 {
		a.asked += cost
		g.shortAt = now
		return nil, g.refusal(now, wait, cost)
	}
	a.promised = 0
	g.charge(a, cost)
	return a, Refusal{}
}

func (g *Gate) account(now time.Duration, id tenantID, weight float64) *Account {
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
	case a.id.priority < g.division.priority:
		return math.Inf(1)
	case g.gauge.countsSlots() && float64(a.held)+g.rounding < a.share.rate:
		return 0
	case g.gauge.countsSlots():
		return math.Inf(1)
	}
	memory := g.gauge.memory()
	a.share.refill(now, a.share.rate*memory/2+a.cost)
	g.small.refill(now, g.small.rate*memory/8+a.cost)
	wait := a.share.wait()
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
		return max(wait, g.small.wait())
	}
	return wait
}

// isRationed reports whether a tenant gets no more than its share just now.
func (g *Gate) isRationed(now time.Duration, a *Account) bool {
	return g.dividing && g.requests > firstRequests && a.id.priority <= g.division.priority && (g.frozen || !g.gauge.hasPlenty(now, now-g.born))
}

// opensIn is the time in which the gate opens if nobody calls.
func (g *Gate) opensIn() float64 {
	const plans = 3 // for the last requests to be reported, heard of and taken in
	return min(g.gauge.memory(), g.gauge.untilPlenty()) + plans*max(g.interval(), g.pace).Seconds()
}

func (g *Gate) refusal(now time.Duration, wait, cost float64) Refusal {
	retry := span(max(min(wait, g.opensIn()), g.gauge.wait(now, cost)))
	return Refusal{retry, max(g.gauge.resetAt-now, retry)}
}

// span converts seconds, rounding up.
func span(seconds float64) time.Duration {
	return time.Duration(min(seconds, local.Century.Duration().Seconds())*float64(time.Second)) + time.Microsecond
}

// charge counts tokens or slots that a tenant has taken, or given back if they are negative.
func (g *Gate) charge(a *Account, cost float64) {
	if g.gauge.countsSlots() {
		a.held += int32(cost)
		a.peak = max(a.peak, a.held)
		return
	}
	a.asked += cost
	g.taken += cost
	if cost > 0 && !g.isRationed(a.lastSeen, a) { // what nobody else wanted leaves no debt
		return
	}
	a.share.credit -= cost
	g.small.credit = max(g.small.credit-cost, -g.small.rate*g.gauge.memory()/8-g.largest)
}

// Correct changes the cost of a request that was admitted. Giving back 1 frees a slot. It does
// nothing on a nil Account.
func (a *Account) Correct(tokens int64) {
	if a == nil {
		return
	}
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	a.gate.charge(a, float64(tokens))
}

// Unserved undoes the charge for a request that its key has denied. It still counts as demand.
func (a *Account) Unserved(tokens int64) {
	a.gate.mu.Lock()
	defer a.gate.mu.Unlock()
	a.gate.charge(a, -float64(tokens))
	a.asked += float64(tokens)
}

// Backlog notes that a party has callers who wait, and will ask again after a span. They ask only
// as fast as they are served, so until then the party is taken to want all there is.
func (g *Gate) Backlog(now time.Duration, party Party, retry time.Duration) {
	id := party.id()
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
	demands := append(make([]Demand, 0, len(g.accounts.list)+maxCrowds), g.accounts.crowds...)
	for _, a := range g.accounts.list {
		a.measure(elapsed, fraction, g.gauge.countsSlots())
		demands = append(demands, Demand{a.id.priority, a.id.hash, a.wants(now, &g.gauge), a.weight})
	}
	report := newReport(g.largest, demands, named, steadyRequests*g.largest/memory)
	report.Taken, g.taken = max(g.taken, 0)/elapsed, 0
	g.pace = min(now-g.measuredAt, trial)
	g.measuredAt, g.largest = now, g.largest*(1-min(elapsed/memory, 1)/8)
	if now-g.shortAt > 3*slowestReports {
		return Calm, report, slowestReports
	}
	return Short, report, g.interval()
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
	switch {
	case fleet.total <= g.gauge.rate() || fleet.isLone():
	case g.gauge.limit.Kind.IsCounter(): // what it lacks will not come back before its end
		g.division, g.dividing = divide(fleet.demands, supply)
	default:
		g.division, g.dividing = divideWithin(fleet.demands, supply, g.gauge.rate())
	}
	g.setShares(now, fleet)
}

func (g *Gate) setShares(now time.Duration, fleet *fleetDemand) {
	var asked, above, expected float64 // on this node: by all, by higher priorities, and under the shares
	memory := g.gauge.memory()
	for _, a := range g.accounts.list {
		here := a.wants(now, &g.gauge)
		asked += here
		if a.id.priority > g.division.priority {
			above += here
		}
		if !g.dividing || a.id.priority != g.division.priority {
			a.share, a.isOver = allowance{at: now}, false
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
