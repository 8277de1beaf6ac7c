package local

import (
	"math"
	"time"
)

// This file is how a node sizes and times a long lease, within the bounds of long.go.

// SuitsLongLease reports whether a key with this traffic, far from its limit, should have one.
func (h Heat) SuitsLongLease(l *Limit) bool {
	d := h.demand(l)
	return d.long > 0
}

// unit is the cost of the average request, in whole tokens.
func (d *demand) unit() int64 { return int64(math.Round(d.cost())) }

// chooseLong sets the time between the renewals of a long lease, or zero if the key should not
// have one. As for a short one, that is until it has served enough requests, and the node's hot
// keys together need few renewals.
func (d *demand) chooseLong(l *Limit) {
	d.long = 0
	if !d.mayBeLong || !d.far || d.idle {
		return
	}
	life := min(max(LongLife.Duration(), time.Duration(d.hotKeys)*time.Second/mostRenewals), LongestLife.Duration())
	seconds := min(max(easyRequests/d.callRate(), float64(d.hotKeys)/easyCalls), (life - longMargin).Seconds())
	if d.refilling { // what it tells its callers is left would fall behind
		seconds = min(seconds, max(l.Refill(l.Burst/8).Duration(), longMargin).Seconds())
	}
	lasts := min(seconds, float64(l.largestLongLease(d.unit()))/d.tokenRate())
	if l.Kind == FixedWindow { // each window takes a renewal, and so must have a request as a rule
		window := l.Per.Duration().Seconds()
		if d.callRate()*window < 0.5 {
			return
		}
		seconds, lasts = min(seconds, 4*window), min(lasts, window)
	}
	shortServes := d.callRate() >= coldRate && d.suitsShort(l, false)
	if seconds > easyHorizon.Seconds() && (lasts > easyHorizon.Seconds() || !shortServes) {
		d.long = time.Duration(seconds * float64(time.Second))
	}
}

// life is how long a renewal asks for the lease to last, if that is longer than LeaseLife.
func (d *demand) life() Micros {
	if d.long == 0 {
		return 0
	}
	return Ceil(d.long + longMargin)
}

// wantLong is the size of a long lease: the demand until its next renewal and half as much
// again, but not out of proportion to what has been seen.
func (d *demand) wantLong(l *Limit) int64 {
	unit := d.unit()
	expected := min(1.5*d.tokenRate()*d.long.Seconds(), 16*d.tokens, tokenMask/2)
	return min(int64(expected)+(ReserveRequests+1)*unit, l.largestLongLease(unit))
}

// lowLong is what is left of a long lease when it is renewed early: its reserve, or the demand
// of a slow round trip.
func (d *demand) lowLong(unit, lease int64) int64 {
	return max(ReserveRequests*unit, min(int64(d.tokenRate()*(2*shortHorizon).Seconds()), lease/2))
}

// batchMargin is how far above its low mark a long lease is renewed with a batch, given how far it
// is when it has just been renewed: enough for the requests until the next batch, as a rule.
func (d *demand) batchMargin(aboveLow int64) int32 {
	soon := int64(math.Ceil(3*d.callRate()*BatchEvery.Seconds())) * d.unit()
	return int32(min(soon, max(aboveLow, 0)/3, math.MaxInt32))
}

// runsLow reports whether a long lease with so many tokens should be renewed with the next batch.
func (s *Lease) runsLow(tokens int64) bool {
	return s.Long() && tokens < s.low.get()+int64(s.account.batchMargin)
}

// HurryIfLow makes a Review due, if the lease should be renewed with this batch.
func (s *Lease) HurryIfLow() {
	if s.runsLow(s.balance.tokens()) {
		s.Hurry()
	}
}
