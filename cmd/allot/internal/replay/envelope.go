package replay

import (
	"math/bits"
	"slices"
	"sort"

	"github.com/allot/allot"
)

// envelope finds the lowest count under which a bucket would allow all of one key's requests.
//
// A bucket allows them if every run of requests, from some start until now, costs no more than the
// burst and what has drained meanwhile. Draw the tokens spent so far against time: whatever the
// rate, the worst start is a corner of the lower convex hull of that line. A higher rate only moves
// it to a later corner, so the corners before it are dropped, and few are ever kept.
type envelope struct {
	need  int64
	spent int64
	first corner
	later []corner // oldest first; most keys have none
}

// corner is a start: the time of a request, and the tokens spent before it.
type corner struct{ at, spent int64 }

// add takes in a request, and reports whether that has raised the need. limit gives the period, and
// how the burst goes with the count.
func (e *envelope) add(limit *allot.Limit, at, cost int64) (rose bool) {
	if e.need == impossible {
		return false
	}
	e.addCorner(corner{at, e.spent})
	cost = min(cost, impossible)
	for before := e.need; ; {
		e.dropStarts(limit)
		if e.allows(limit, e.need, at, cost) {
			e.spent += cost
			return e.need > before
		}
		e.need = firstAbove(e.need, func(count int64) bool { return e.allows(limit, count, at, cost) })
		if e.need == impossible {
			return true
		}
	}
}

func (e *envelope) addCorner(c corner) {
	if e.spent == 0 {
		e.first = c
	}
	n := len(e.later)
	if e.corner(n).at == c.at { // a run is worst from the first request of an instant
		return
	}
	for ; n > 0; n-- {
		a, b := e.corner(n-1), e.corner(n)
		if !isAtMost(c.spent-b.spent, b.at-a.at, b.spent-a.spent, c.at-b.at) {
			break
		}
	}
	e.later = append(e.later[:n], c)
}

// corner returns the one with an index, where the first has 0.
func (e *envelope) corner(i int) corner {
	if i == 0 {
		return e.first
	}
	return e.later[i-1]
}

// dropStarts drops each start after which the bucket was empty again, under the present need.
func (e *envelope) dropStarts(limit *allot.Limit) {
	dropped := 0
	for _, next := range e.later {
		if !drains(limit, e.need, next.spent-e.first.spent, next.at-e.first.at) {
			break
		}
		e.first = next
		dropped++
	}
	e.later = slices.Delete(e.later, 0, dropped)
}

// allows reports whether a request passes under a count, in a run from the first corner.
func (e *envelope) allows(limit *allot.Limit, count, at, cost int64) bool {
	largest, room := count, int64(0) // a leaky bucket takes any cost up to its count, when it is empty
	if limit.Kind() == allot.KindTokenBucket {
		largest = limit.WithCount(count).Burst()
		room = largest - cost
	}
	return count > 0 && cost <= largest && drains(limit, count, e.spent-e.first.spent-room, at-e.first.at)
}

// hasDrained reports whether the bucket is empty, so that the key can start afresh.
func (e *envelope) hasDrained(limit *allot.Limit, now int64) bool {
	return e.need == impossible || drains(limit, e.need, e.spent-e.first.spent, now-e.first.at)
}

// drains reports whether some tokens drain within a span, at count tokens in the limit's period.
func drains(limit *allot.Limit, count, tokens, span int64) bool {
	_, per := limit.Rate()
	return tokens <= 0 || isAtMost(tokens, per.Microseconds(), count, span)
}

// isAtMost reports whether a*b <= c*d, for numbers that are not negative.
func isAtMost(a, b, c, d int64) bool {
	leftHigh, leftLow := bits.Mul64(uint64(a), uint64(b))
	rightHigh, rightLow := bits.Mul64(uint64(c), uint64(d))
	return leftHigh < rightHigh || leftHigh == rightHigh && leftLow <= rightLow
}

// firstAbove returns the lowest count above low that is enough, or impossible.
func firstAbove(low int64, isEnough func(count int64) bool) int64 {
	span := int64(1)
	for low+span < impossible && !isEnough(low+span) {
		low += span
		span *= 2
	}
	span = min(span, impossible-low)
	return low + 1 + int64(sort.Search(int(span-1), func(i int) bool { return isEnough(low + 1 + int64(i)) }))
}
