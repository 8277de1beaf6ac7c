package fair

import (
	"math"
	"time"

	"github.com/allot/allot/local"
)

// Times in arithmetic are in seconds.
const (
	// Demand is averaged over the time in which so many of the largest requests refill, and no
	// less than shortestMemory.
	memoryRequests = 24
	shortestMemory = 0.5
	slotMemory     = 2.0

	// The reserve is what refills in reserveTime, or so many of the largest requests if that is
	// more. Nodes ration a key that has under a tenth of a second's worth, whoever asks.
	reserveTime     = 0.15
	reserveRequests = 8

	// What a sliding window keeps back is lost in every period, so that is only a fraction of it.
	slidingReserve = 0.04
	// The supply of an empty key is cut by a further fraction of the rate, however small its reserve.
	emptyCut = 0.2

	// In a shorter window than this, reports would come too late to let tenants take their shares ahead of time.
	shortestHorizon = 5.0

	readingsPerShard = 4 // over which what is left of a split key is averaged
)

// Reading is what the answer to a request has said of its key.
type Reading struct {
	Left   int64
	Reset  time.Duration
	Shards int64   // if above zero, Left is an estimate from one of so many
	Part   float64 // of the limit, and of Left, that there is to divide: 1, or the node's share in an outage
}

// IsShort reports whether at most half of a limit is left.
func (r Reading) IsShort(l *local.Limit) bool { return r.Left <= l.Burst/2 }

// Divides reports whether a limit is one that a gate can divide. What is kept back of a Quota for
// demand that never comes would be lost, and the other kinds have no amount to share.
func Divides(l *local.Limit) bool {
	switch l.Kind {
	case local.TokenBucket, local.LeakyBucket, local.FixedWindow, local.SlidingWindow, local.Calendar, local.Concurrency:
		return l.N > 0
	default:
		return false
	}
}

// gauge follows what is left of a key, and so knows how much can be given out.
type gauge struct {
	limit    *local.Limit
	part     float64 // as in the last reading
	cost     float64 // of the largest recent request, on any node
	smallest float64 // recent cost on this node
	left     float64 // at the last reading, or as estimated since
	readAt   time.Duration
	resetAt  time.Duration // as in the last reading

	// Readings of a leased or split key scatter, so the supply goes by their mean.
	surpluses, readings float64
}

func (g *gauge) countsSlots() bool { return g.limit.Kind == local.Concurrency }

func (g *gauge) isWindow() bool { return !g.countsSlots() && !g.limit.Kind.IsBucket() }

func (g *gauge) period() float64 { return g.limit.Per.Duration().Seconds() }

func (g *gauge) burst() float64 { return g.part * float64(g.limit.Burst) }

// rate is what the limit gives in the long run: tokens a second, or slots.
func (g *gauge) rate() float64 {
	if g.countsSlots() {
		return g.burst()
	}
	return g.part * float64(g.limit.N) / g.period()
}

// memory is the time over which demand is averaged.
func (g *gauge) memory() float64 {
	if g.countsSlots() {
		return slotMemory
	}
	memory := max(memoryRequests*g.cost/g.rate(), shortestMemory)
	if g.isWindow() {
		return max(memory, g.period()/4)
	}
	return memory
}

// reserve is what is kept in the key, so that tenants within their shares find tokens.
func (g *gauge) reserve() float64 {
	if g.limit.Kind == local.SlidingWindow {
		return slidingReserve * g.burst()
	}
	most := max(g.burst()/3, min(g.cost, g.burst()*3/4))
	return min(max(g.rate()*reserveTime, reserveRequests*g.cost), most)
}

// plenty is the level of a bucket above which anybody may take from it.
func (g *gauge) plenty() float64 { return min(2*g.reserve(), (g.reserve()+g.burst())/2) }

// horizon is the time for which what is left of a window must last. It is zero unless tenants may
// take their shares ahead of time.
func (g *gauge) horizon(now time.Duration) float64 {
	switch {
	case !g.isWindow() || g.period() < shortestHorizon:
		return 0
	case g.limit.Kind.IsCounter():
		return max((g.resetAt - now).Seconds(), 0)
	}
	return g.period()
}

// spare is how much of what is left of a window they may take so.
func (g *gauge) spare() float64 {
	if g.limit.Kind.IsCounter() {
		return g.left - g.cost
	}
	return g.left - g.reserve()
}

// holdsReserve reports whether the limit has room for a reserve beside a request.
func (g *gauge) holdsReserve() bool { return g.burst() >= 2*min(g.cost, g.smallest) }

// hasPlenty reports whether so much is left that anybody may have it. A window is full at every
// start, so that says nothing once the gate is older than one.
func (g *gauge) hasPlenty(now, age time.Duration) bool {
	switch rest := (g.resetAt - now).Seconds(); {
	case g.limit.Kind.IsBucket():
		return g.left > g.plenty() && g.holdsReserve()
	case g.limit.Kind.IsCounter() && rest > 0 && g.left > 1.25*g.rate()*rest+g.cost: // or it would go unused
		return true
	}
	return g.left > g.burst()/2 && (g.countsSlots() || age.Seconds() < g.period())
}

// untilPlenty is how long a bucket needs for that, if nobody takes from it.
func (g *gauge) untilPlenty() float64 {
	if !g.limit.Kind.IsBucket() || !g.holdsReserve() {
		return math.Inf(1)
	}
	return max(g.plenty()-g.left, 0) / g.rate()
}

func (g *gauge) read(now time.Duration, r Reading) {
	if r.Part != g.part {
		g.surpluses, g.readings = 0, 0
	}
	left := r.Part * float64(r.Left)
	if r.Shards > 0 && r.Part == g.part { // shards fill unevenly
		left = g.left + (left-g.left)/float64(readingsPerShard*r.Shards)
	}
	g.part, g.left, g.readAt, g.resetAt = r.Part, left, now, now+min(r.Reset, local.Century.Duration())
	g.surpluses += g.surplus(now)
	g.readings++
}

// surplus is how much more than the rate can be given out, or less if it is negative. That steers
// a bucket to its reserve, and a fixed window to run out just as it ends.
func (g *gauge) surplus(now time.Duration) float64 {
	switch kind, rest := g.limit.Kind, (g.resetAt - now).Seconds(); {
	case g.countsSlots() || !g.holdsReserve():
		return 0
	case kind.IsCounter() && rest <= 0:
		return 0
	case kind.IsCounter():
		return (g.left - g.cost - g.rate()*rest) / max(rest, shortestMemory/2)
	}
	lacking := max(1-g.left/g.reserve(), 0)
	cut := emptyCut * g.rate() * lacking * lacking
	if g.limit.Kind == local.SlidingWindow { // a rush would come free at once, and so recur in every period
		return min(g.left-g.reserve(), g.reserve()/2)/max(g.period(), shortestMemory) - cut/2
	}
	return (g.left-g.reserve())/max(g.memory()/2, shortestMemory) - cut
}

// supply is how much there is to divide. A node that has had no reading, as when it refuses all its
// requests, goes by the rate at which the fleet has used tokens since the last call.
func (g *gauge) supply(now, elapsed time.Duration, used float64) float64 {
	if g.readings == 0 {
		g.coast(elapsed.Seconds(), used)
		return g.rate() + g.surplus(now)
	}
	mean := g.surpluses / g.readings
	g.surpluses, g.readings = 0, 0
	return g.rate() + mean
}

func (g *gauge) coast(elapsed, used float64) {
	switch {
	case g.countsSlots():
	case g.limit.Kind.IsCounter():
		g.left = max(g.left-used*elapsed, 0)
	default:
		g.left = min(max(g.left+(g.rate()-used)*elapsed, 0), g.burst())
	}
}

// recovery is the time until a bucket has half of its reserve again, if nobody takes from it.
func (g *gauge) recovery(now time.Duration) float64 {
	if !g.limit.Kind.IsBucket() || !g.holdsReserve() {
		return 0
	}
	return max((g.reserve()/2-g.left)/g.rate()-(now-g.readAt).Seconds(), 0)
}

// wait is how long the key itself needs to have a cost.
func (g *gauge) wait(now time.Duration, cost float64) float64 {
	switch lacking := min(cost, g.burst()) - g.left; {
	case lacking <= 0 || g.countsSlots():
		return 0
	case g.limit.Kind.IsCounter():
		return (g.resetAt - now).Seconds()
	default:
		return lacking / g.rate()
	}
}
