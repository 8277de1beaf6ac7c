package local

const minSlots = 64

// overflow is what a table remembers of the records it had no room for: in each
// hashed slot, the strictest of them. Groups do not share slots, so a flood of
// keys under one rule cannot make another strict.
type overflow struct {
	groups map[int32]*slots
	budget int // each group gets a quarter of the slots that are left
}

type slots struct {
	usage []Usage
	limit *Limit // tells which clock until is on
	until Micros // all are empty from then on
}

func (o *overflow) get(key Key) Usage {
	g := o.groups[key.Group]
	if g == nil {
		return Usage{}
	}
	return g.usage[key.Check%uint64(len(g.usage))]
}

func (o *overflow) fold(key Key, now Micros, u Usage, l *Limit) {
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

// sweep frees the groups that have expired, and reports whether any is left.
func (o *overflow) sweep(now Clock) bool {
	for id, g := range o.groups {
		if now.For(g.limit) >= g.until {
			o.budget += len(g.usage)
			delete(o.groups, id)
		}
	}
	return len(o.groups) > 0
}
