package local

import (
	"math"
	"math/bits"
)

const (
	minSlots = 64
	rowCells = 8
)

// overflow is what a table remembers of the records it had no room for. Each is summarized
// in a cell of its own for as long as there are cells. Past that, records share hashed slots,
// each of which keeps the strictest of them. Groups do not share slots, so a flood of keys
// under one rule cannot make another strict.
type overflow struct {
	rows     [][rowCells]summary // nil until one is needed
	rowCount int
	latest   Instant // when the last summary ends, on each clock

	groups map[int32]*slots
	budget int // each group gets a quarter of the slots that are left
}

type slots struct {
	usage []Usage
	limit *Limit // tells which clock until is on
	until Micros // all are empty from then on
}

// summary is one key's usage, or its block, in 16 bytes.
type summary struct {
	word  uint64 // from the top: 38 bits of the key's Check, isBlock, isDated, and the tokens used
	until Micros
}

const (
	usedBits = 24
	isDated  = 1 << usedBits
	isBlock  = isDated << 1
	tagMask  = ^uint64(isBlock<<1 - 1)

	// The tokens are kept as a float64 without its sign, its bias and this many of its last
	// bits. That is exact up to 2^19, and rounds up by 4 in a million above.
	droppedBits = 34
)

func packUsed(n int64) uint64 {
	return (math.Float64bits(float64(max(n, 1))) - math.Float64bits(1) + 1<<droppedBits - 1) >> droppedBits
}

func (s summary) used() int64 {
	return int64(math.Float64frombits(s.word&(isDated-1)<<droppedBits + math.Float64bits(1)))
}

func (s summary) over(now Instant) bool {
	if s.word&isDated != 0 {
		return now.Date >= s.until
	}
	return now.Steady >= s.until
}

func newOverflow(records, summariesEach int) overflow {
	return overflow{rowCount: records * summariesEach / rowCells, budget: 4 * max(records, minSlots)}
}

// rowsOf returns the two rows that a key may be in. With a choice, they fill evenly.
func (o *overflow) rowsOf(key Key) [2]*[rowCells]summary {
	first, _ := bits.Mul64(key.Hash, uint64(len(o.rows)))
	second, _ := bits.Mul64(bits.RotateLeft64(key.Check, 38), uint64(len(o.rows)))
	return [2]*[rowCells]summary{&o.rows[first], &o.rows[second]}
}

// take returns what is remembered of a key, which is to have a record again.
func (o *overflow) take(key Key) (u Usage) {
	if g := o.groups[key.Group]; g != nil {
		u = g.usage[key.Check%uint64(len(g.usage))]
	}
	if o.rows == nil {
		return u
	}
	for _, row := range o.rowsOf(key) {
		for i, cell := range row {
			if (cell.word^key.Check)&tagMask != 0 || cell.until == 0 {
				continue
			}
			if cell.word&isBlock != 0 {
				u.Blocked = max(u.Blocked, cell.until)
			} else {
				u.Used, u.Until = cell.used(), cell.until // the record that this was had taken in the slot
			}
			row[i] = summary{}
		}
	}
	return u
}

// put remembers the usage of a key that has lost its record.
func (o *overflow) put(key Key, now Instant, u Usage, l *Limit) {
	tag, at := key.Check&tagMask, now.For(l)
	if l.Kind.Dated() {
		tag |= isDated
	}
	if u.Blocked <= at || o.putCell(key, now, summary{tag | isBlock, u.Blocked}) {
		u.Blocked = 0
	}
	if u.Used <= 0 || o.putCell(key, now, summary{tag | packUsed(u.Used), u.Until}) {
		u.Used, u.Until = 0, 0
	}
	if u != (Usage{}) {
		o.share(key, at, u, l)
	}
}

// putCell stores a summary in the emptier of a key's rows, and reports whether there was room.
func (o *overflow) putCell(key Key, now Instant, s summary) bool {
	if o.rowCount == 0 {
		return false
	}
	if o.rows == nil {
		o.rows = make([][rowCells]summary, o.rowCount)
	}
	var chosen *summary
	mostFree := 0
	for _, row := range o.rowsOf(key) {
		free := 0
		for i := range row {
			if row[i].over(now) {
				free++
				if free > mostFree {
					chosen, mostFree = &row[i], free
				}
			}
		}
	}
	if chosen == nil {
		return false
	}
	*chosen = s
	if s.word&isDated != 0 {
		o.latest.Date = max(o.latest.Date, s.until)
	} else {
		o.latest.Steady = max(o.latest.Steady, s.until)
	}
	return true
}

// share folds usage into the slot that a key shares with others of its group.
func (o *overflow) share(key Key, now Micros, u Usage, l *Limit) {
	g := o.groups[key.Group]
	if g == nil {
		if o.groups == nil {
			o.groups = map[int32]*slots{}
		}
		g = &slots{usage: make([]Usage, max(o.budget/4, minSlots/4)), limit: l}
		o.groups[key.Group] = g
		o.budget -= len(g.usage)
	}
	slot := &g.usage[key.Check%uint64(len(g.usage))]
	if now >= slot.Until {
		slot.Used = 0
	}
	*slot = Usage{max(slot.Used, u.Used), max(slot.Until, u.Until), max(slot.Blocked, u.Blocked)}
	g.until = max(g.until, u.Until, u.Blocked)
}

// sweep frees what has expired, and reports whether anything is left.
func (o *overflow) sweep(now Instant) bool {
	if now.Date >= o.latest.Date && now.Steady >= o.latest.Steady {
		o.rows = nil
	}
	for id, g := range o.groups {
		if now.For(g.limit) >= g.until {
			o.budget += len(g.usage)
			delete(o.groups, id)
		}
	}
	return o.rows != nil || len(o.groups) > 0
}
