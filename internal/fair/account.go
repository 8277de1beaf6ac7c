package fair

import "time"

// A tenant that has been silent for long is taken to ask for no more than silentRequests in that time.
const silentRequests = 2

// allowance is a token bucket that admits any cost while it is not in debt.
type allowance struct {
	rate, credit float64
	at           time.Duration
}

func (a *allowance) refill(now time.Duration, most float64) {
	a.credit = min(a.credit+a.rate*max(now-a.at, 0).Seconds(), most)
	a.at = max(a.at, now)
}

func (a *allowance) debt() float64 { return max(-a.credit, 0) }

// wait is the time until it owes no more than it gains in advance seconds.
func (a *allowance) wait(advance float64) float64 {
	if a.credit >= 0 {
		return 0
	}
	return max(a.debt()/a.rate-advance, 0) // infinite without a rate
}

// Account is what a gate knows of one tenant, at one priority, on this node.
type Account struct {
	gate   *Gate
	id     ID
	weight float64

	asked      float64 // since the last measurement: tokens, or slots that it did not get
	demand     float64 // on average
	cost       float64 // that its last request is expected to come to
	lastSeen   time.Duration
	waitsUntil time.Duration // see [Gate.Backlog]

	held      int32  // slots
	onRelease func() // see [Gate.OnRelease]

	// A request may cost more than it says, as when a reply is charged as it streams. So a share pays
	// in advance for what its requests have lately come to, and gets back what they do not.
	stated, used float64 // recent tokens: as admitted, and as corrected
	prepaid      float64

	share    allowance     // of slots, only the rate counts
	isOver   bool          // whether it asks for more than that
	promised time.Duration // when it was last told that its share would have room, or zero
}

// expect returns what a request that states a cost will come to.
func (a *Account) expect(cost float64) float64 {
	one := max(cost, 1) // request that costs what it says, so that a new tenant is believed
	return cost * max((a.used+one)/(max(a.stated, 0)+one), 1)
}

// returnPrepaid gives the share back up to so much of what it has paid in advance.
func (a *Account) returnPrepaid(most float64) {
	back := min(max(most, 0), a.prepaid)
	a.prepaid -= back
	a.share.credit += back
}

// take counts a request that has been admitted.
func (a *Account) take(cost float64) {
	g := a.gate
	if g.gauge.countsSlots() {
		a.held++
		g.taken++
		return
	}
	if extra := a.expect(cost) - cost; g.isRationed(a.lastSeen, a) {
		a.prepaid += extra
		a.share.credit -= extra
	}
	a.stated += cost
	a.use(cost)
}

// use counts tokens that the tenant has used, or given back if they are negative.
func (a *Account) use(tokens float64) {
	g := a.gate
	a.asked += tokens
	a.used += tokens
	g.taken += tokens
	if tokens > 0 && !g.isRationed(a.lastSeen, a) { // what nobody else wanted leaves no debt
		return
	}
	a.share.credit -= tokens
	g.small.credit = max(g.small.credit-tokens, -g.small.rate*(g.gauge.memory()/8+g.advance)-g.largest)
}

func (a *Account) correct(tokens float64) {
	a.use(tokens)
	a.returnPrepaid(tokens)
}

// Correct changes the cost of a request that was admitted. Giving back 1 frees a slot. It does
// nothing on a nil Account.
func (a *Account) Correct(tokens int64) {
	if a == nil {
		return
	}
	g := a.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.gauge.countsSlots() {
		a.correct(float64(tokens))
		return
	}
	a.held--
	g.gauge.left++
	if a.onRelease != nil {
		go a.onRelease()
		a.onRelease = nil
	}
}

// Unserved undoes the charge for a request that its key has denied. It still counts as demand.
func (a *Account) Unserved(tokens int64) {
	g, cost := a.gate, float64(tokens)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.gauge.countsSlots() {
		a.held--
		g.taken--
		a.asked++
		return
	}
	a.stated -= cost
	a.use(-cost)
	a.returnPrepaid(a.expect(cost) - cost)
	a.asked += a.expect(cost)
}

// measure takes the last span into the average, of which it becomes a fraction. A request for a slot
// that was refused counts for the time that a job takes.
func (a *Account) measure(elapsed, fraction, jobTime float64) {
	latest := a.asked / elapsed // refunds may take it below zero for a while
	if a.gate.gauge.countsSlots() {
		latest = float64(a.held) + latest*jobTime
	}
	a.demand += fraction * (latest - a.demand)
	a.asked = 0
	a.stated *= 1 - fraction
	a.used *= 1 - fraction
	a.returnPrepaid(a.prepaid * fraction)
}

// wants is the tenant's demand, which falls faster than the average once it has stopped. What it has
// taken of its share ahead of time is demand until that is paid.
func (a *Account) wants(now time.Duration, g *gauge) float64 {
	demand := max(a.demand, 0)
	switch silence := (now - a.lastSeen).Seconds(); {
	case now < a.waitsUntil:
		return max(demand, g.rate())
	case g.countsSlots():
		return demand
	case silence > g.memory()/2:
		demand = min(demand, silentRequests*a.cost/silence)
	}
	if horizon := g.horizon(now); horizon > 0 {
		return max(demand, a.share.debt()/horizon)
	}
	return demand
}
