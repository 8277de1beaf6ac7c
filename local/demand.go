package local

import (
	"math"
	"time"
)

// What makes a lease worth having. The horizon is the time from one renewal to
// the next: as short as keeps calls rare, and longer for a key with few requests.
const (
	shortHorizon = 50 * time.Millisecond
	longHorizon  = 500 * time.Millisecond // half of LeaseLife
	rationTick   = 25 * time.Millisecond  // the horizon when tokens are rationed

	// With many holders the tick grows, so that a record gets rationCalls a second in
	// all, but only up to crowdTick. A tick's tokens lie free in the record, which stops
	// rationing at a tenth of a second's worth, and the fleet lags an exact limiter by as much.
	rationCalls = 500
	crowdTick   = 80 * time.Millisecond

	// Far from its limit a key can take its time: until a lease has served easyRequests,
	// and until the node's hot keys together need only easyCalls renewals a second.
	easyRequests, easyCalls = 64, 1000
	easyHorizon             = 750 * time.Millisecond
	// A counter's tokens do not drain, so it loses nothing if they are reported late. Its leases may serve more.
	counterRequests = 256

	leaseRequests = 8   // that a lease should serve
	roomyRequests = 1.5 // the same, where it is held only so that nobody waits
	burstRequests = 32  // that a limit must hold, or its keys stay exact
	coldRate      = 6   // requests per second below which a key is no longer hot
)

// demand measures what callers ask of a key, in sums that fade with time.
type demand struct {
	calls, tokens, seconds float64
	asked                  int64         // tokens, since the last renewal
	easy                   time.Duration // the horizon far from the limit; zero when near it
	long                   time.Duration // the horizon of a long lease; zero for a short one
	quiet                  time.Duration // since the last measurement that found a call
	roundTrip              time.Duration // of the last renewal
	hotKeys                int32         // on the node, this one included
	idle                   bool          // whether a whole horizon has passed without a call
	roomy                  bool          // whether half of the limit is left
	refilling              bool          // whether over a quarter is in use, and comes back bit by bit
	far                    bool          // whether Redis last had room for a long lease
	mayBeLong              bool          // whether the rule permits one, and the node has notices
}

// relax sets the horizon for a key with so much left. It is far from its limit if
// most is left, and a lease would take only a little of that.
func (d *demand) relax(l *Limit, left int64) {
	d.easy = min(max(timeFor(easyRequests, d.callRate()), time.Duration(d.hotKeys)*time.Second/easyCalls), easyHorizon)
	if left < l.Burst/4*3 || 2*d.tokenRate()*d.easy.Seconds() > float64(left)/16 || d.easy > d.wrapTime() {
		d.easy = 0
	} else if l.Kind.IsCounter() {
		d.easy = max(d.easy, min(timeFor(counterRequests, d.callRate()), timeFor(float64(left)/32, d.tokenRate())))
	}
	d.roomy, d.refilling = left >= l.Burst/2, left < l.Burst/4*3 && !l.Kind.IsCounter()
	d.chooseLong(l)
}

// add counts the requests of the last span. Old figures fade over memory, or
// at once if traffic has jumped. A span under a millisecond cannot show that: other cores
// go on calling between the reading of the clock and that of the tallies.
func (d *demand) add(calls, tokens int64, span, memory time.Duration) {
	fade := math.Exp(-float64(span) / float64(memory))
	if float64(calls) > 2*d.callRate()*span.Seconds()+2*leaseRequests && d.calls > 0 && span >= time.Millisecond {
		fade = min(fade, float64(calls)/d.calls, span.Seconds()/d.seconds)
	}
	if d.long > 0 { // its memory is too long to show a flood that comes in small leases
		fade = min(fade, easyRequests/float64(easyRequests+calls))
	}
	d.calls = d.calls*fade + float64(calls)
	d.tokens = d.tokens*fade + float64(tokens)
	d.seconds = d.seconds*fade + max(span.Seconds(), 1e-6)
}

func (d *demand) callRate() float64 { return d.calls / max(d.seconds, 1e-6) }

func (d *demand) tokenRate() float64 { return d.tokens / max(d.seconds, 1e-6) }

// wrapTime is the longest between two reviews in which a tally's count of calls is far
// from wrapping.
func (d *demand) wrapTime() time.Duration {
	return time.Duration(min(callMask/16/d.callRate(), 1) * float64(time.Second))
}

// cost is that of the average request.
func (d *demand) cost() float64 { return max(d.tokens/max(d.calls, 1e-9), 1) }

// horizon is the time in which a lease serves enough requests and outlasts its
// renewal, but no longer than the limit allows.
func (d *demand) horizon(l *Limit) time.Duration {
	if d.long > 0 {
		return d.long
	}
	return max(min(max(timeFor(leaseRequests, d.callRate()), shortHorizon, 2*d.roundTrip), maxHorizon(l)), d.easy)
}

// tick is the horizon under rationing, given the node's share in millionths:
// the time in which it earns two requests and is asked for several, and longer
// if a small share shows that there are many holders.
func (d *demand) tick(l *Limit, share int64) time.Duration {
	earned := requestRate(l, d.cost()) * float64(share) / WholeShare
	longest := maxHorizon(l)
	if l.Kind == SlidingWindow { // up to 2% of the rate is worth not asking for less than a request
		longest = max(longest, min(timeFor(2, earned), (l.Per/48).Duration()))
	}
	turn := min(timeFor(1, rationCalls*float64(share)/WholeShare), crowdTick)
	return min(max(timeFor(2, earned), timeFor(leaseRequests, d.callRate()), turn, rationTick), longest)
}

// want is the size of a lease: twice a horizon's demand, so that it is renewed
// half full. It is no more than has lately been asked for, so a short rush
// cannot take much out of a slow limit.
func (d *demand) want(l *Limit) int64 {
	switch {
	case d.idle:
		return 0
	case d.long > 0:
		return d.wantLong(l)
	}
	want := int64(min(math.Ceil(2*d.tokenRate()*d.horizon(l).Seconds()), 2*d.tokens, tokenMask/2))
	if d.roomy { // a few requests may come at once, however few are usual
		want = max(want, leaseRequests*d.unit())
	}
	return min(want, largestShortLease(l))
}

// largestShortLease keeps a node that dies from taking much of a plan with it. Other kinds soon
// have those tokens again.
func largestShortLease(l *Limit) int64 {
	if l.Kind == Calendar {
		return l.mostAtRisk()
	}
	return l.Burst
}

// low is what is left of a lease when it is renewed early: half, or less if that is still
// plenty. Demand that wavers then costs a long lease no further calls.
func (d *demand) low(lease int64) int64 {
	plenty := max(d.tokenRate()*(LeaseLife.Duration()-easyHorizon).Seconds(), easyRequests*d.cost())
	return min(lease/2, int64(min(plenty, tokenMask)))
}

// isLeasable reports whether the tokens of a limit can be leased at all.
func (l *Limit) isLeasable() bool {
	return l.N > 0 && (l.Kind == TokenBucket || l.Kind == FixedWindow || l.Kind == Calendar || l.Kind == SlidingWindow)
}

// leasable reports whether a lease of either sort is worth having.
func (d *demand) leasable(l *Limit, held bool) bool { return d.long > 0 || d.suitsShort(l, held) }

// suitsShort reports whether a short lease would save calls or, with room to spare, waits. One that is already held
// is given up only when it clearly does not, lest the key flip to and fro.
func (d *demand) suitsShort(l *Limit, held bool) bool {
	slack := 1.0
	if held {
		slack = 0.5
	}
	served := d.callRate() * max(maxHorizon(l), d.easy).Seconds()
	fits := float64(l.Burst) >= slack*burstRequests*d.cost() && float64(largestShortLease(l)) >= slack*ReserveRequests*d.cost()
	return l.isLeasable() && fits && (served >= slack*leaseRequests/2 || d.roomy && served >= slack*roomyRequests)
}

// trickles reports whether a bucket has run dry and refills by less than a
// request a tick. Asking for each token then takes fewer calls than rationing.
func (d *demand) trickles(l *Limit, left int64) bool {
	return l.Kind == TokenBucket && float64(left) < leaseRequests*d.cost() && requestRate(l, d.cost())*rationTick.Seconds() < 1
}

// maxHorizon bounds the time for which spent tokens go unreported, because they
// do not drain or age until then. In a bucket, that would cap throughput near
// burst/horizon; in a sliding window it lengthens the window.
func maxHorizon(l *Limit) time.Duration {
	switch {
	case l.Kind == TokenBucket && l.N > 0:
		return min((l.Refill(l.Burst) / 8).Duration(), longHorizon)
	case l.Kind == SlidingWindow:
		return min((l.Per / 128).Duration(), longHorizon)
	case l.Kind == FixedWindow:
		return min((l.Per / 4).Duration(), longHorizon)
	}
	return longHorizon
}

func requestRate(l *Limit, cost float64) float64 { return l.rate() / cost }

// timeFor is the time that n events take at a rate per second, up to longHorizon.
func timeFor(n, rate float64) time.Duration {
	return time.Duration(min(n/rate, longHorizon.Seconds()) * float64(time.Second))
}
