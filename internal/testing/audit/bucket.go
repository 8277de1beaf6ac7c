package audit

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// Bucket is a token bucket that holds burst tokens and gains n every per. A
// leaky bucket is Bucket(n, per, 1) and a cooldown is Bucket(1, d, 1). With
// n = 0 it denies everything, whatever the burst.
func Bucket(n int64, per time.Duration, burst int64) Limit {
	if n == 0 {
		burst = 0
	}
	return bucket{n: n, per: int64(per), burst: burst}
}

// bucket counts in units of 1/per of a token, of which it gains n each tick.
type bucket struct{ n, per, burst int64 }

func (b bucket) Exact() Limiter { return &bucketLimiter{bucket: b} }

type bucketLimiter struct {
	bucket
	used wide
	last int64
}

func (l *bucketLimiter) Allow(now, cost int64) bool {
	l.used, l.last = l.used.above(product(l.n, now-l.last)), now
	used := l.used.plus(product(cost, l.per))
	if product(l.burst, l.per).less(used) {
		return false
	}
	l.used = used
	return true
}

// Excess maximizes cost(s, t) - burst - rate*(t-s). The worst interval starts
// with some call and ends with some call, so it takes the calls in order of
// their ends t and asks a tree for the start s with the largest
// cost(s, t) + rate*s.
func (b bucket) Excess(admissions []Admission) int64 {
	if len(admissions) == 0 {
		return 0
	}
	starts := make([]int64, len(admissions))
	for i, a := range admissions {
		starts[i] = a.Before
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	earnedBy := func(t int64) wide { return product(b.n, t-starts[0]) }

	byEnd := slices.Clone(admissions)
	slices.SortFunc(byEnd, func(x, y Admission) int { return cmp.Compare(x.After, y.After) })

	tree := newStartTree(len(starts))
	var worst wide
	for _, a := range byEnd {
		start, _ := slices.BinarySearch(starts, a.Before)
		best := tree.add(start, earnedBy(a.Before), product(a.Cost, b.per))
		end := max(a.After, a.Before) // the clock may have been set back mid-call
		worst = larger(worst, best.above(earnedBy(end)))
	}
	return worst.above(product(b.burst, b.per)).ceilDiv(b.per)
}

// startTree is a segment tree with a leaf for each start time, in order. Node
// i has the children 2i and 2i+1, and the leaves are the second half.
type startTree []struct {
	cost wide // of the calls that started in this node's range
	best wide // the most, over starts s in the range, of earned(s) + its cost from s on
}

func newStartTree(starts int) startTree {
	return make(startTree, 2<<bits.Len(uint(starts-1)))
}

// add records a call and returns the best score of any start at or before the
// call's own, which are the starts of the intervals that contain it.
func (t startTree) add(start int, earned, cost wide) wide {
	i := len(t)/2 + start
	t[i].cost = t[i].cost.plus(cost)
	t[i].best = earned.plus(t[i].cost)
	best := t[i].best
	for ; i > 1; i /= 2 {
		left, right := t[i&^1], t[i|1]
		fromLeft := left.best.plus(right.cost)
		if i%2 == 0 {
			best = best.plus(right.cost)
		} else {
			best = larger(best, fromLeft)
		}
		t[i/2].cost = left.cost.plus(right.cost)
		t[i/2].best = larger(fromLeft, right.best)
	}
	return best
}
