package local

import "slices"

// MaxLows is the most low points that a bucket remembers.
const MaxLows = 16

// lows tells how low a bucket's level has been since any time, and never says more than
// the truth. The level only rises with a charge, so it keeps the level before each charge,
// and drops those that a later one undercuts. Times and levels both rise along the list.
type lows []low

type low struct {
	at    Micros
	level int64
}

// note takes in the level just before a charge.
func (p *lows) note(now Micros, level int64) {
	list := *p
	for len(list) > 0 && list[len(list)-1].level >= level {
		list = list[:len(list)-1]
	}
	if len(list) == 0 || list[len(list)-1].at < now {
		list = append(list, low{now, level})
	}
	if len(list) > MaxLows { // the closest two become one, with the lower level and the later time
		closest := 1
		for i := 2; i < len(list); i++ {
			if list[i].level-list[i-1].level < list[closest].level-list[closest-1].level {
				closest = i
			}
		}
		list[closest-1].at = list[closest].at
		list = slices.Delete(list, closest, closest+1)
	}
	*p = list
}

// since returns the lowest level after stamp, given the level now. A nil list knows nothing.
func (p *lows) since(stamp Micros, level int64) int64 {
	if p == nil {
		return 0
	}
	for _, point := range *p {
		if point.at > stamp {
			return min(point.level, level)
		}
	}
	return level
}

// lower rewrites the past as if n tokens that were charged at stamp never had been.
func (p *lows) lower(stamp Micros, n int64) {
	if p == nil {
		return
	}
	old := *p
	*p = old[:0]
	for _, point := range old {
		if point.at > stamp {
			point.level = max(point.level-n, 0)
		}
		p.note(point.at, point.level)
	}
}
