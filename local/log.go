package local

import "slices"

// A log is exact up to LogEntries entries. Past that, entries less than
// 1/LogSlices of the window apart are merged toward the later time, so that
// tokens come back late, never early.
const (
	LogEntries = 100
	LogSlices  = 80
)

// log is usage in which each token comes back one window after it was spent.
type log struct {
	entries []logEntry // oldest first
	total   int64
}

type logEntry struct {
	at Micros
	n  int64
}

func (g *log) used() int64 { return g.total }

func (g *log) advance(l *Limit, _, now Micros) {
	for len(g.entries) > 0 && g.entries[0].at+l.Per <= now {
		g.total -= g.entries[0].n
		g.entries = g.entries[1:]
	}
}

func (g *log) lapsed(l *Limit, now, stamp Micros) bool { return stamp != 0 && stamp+l.Per <= now }

func (g *log) charge(l *Limit, now Micros, t tokens) {
	at := now
	if t.stamp != 0 {
		at = min(t.stamp, now)
	}
	t.n = min(t.n, MaxUsage-g.total)
	var over int64
	if t.carry && l.N > 0 {
		over = min(max(g.total+t.n-l.N, 0), t.n)
	}
	g.add(l, at, t.n-over)
	if over > 0 { // it stays for a second window, or until it and any earlier excess are paid at the limit's rate
		span, _ := mulDiv(over, int64(l.Per), l.N, int64(Century/2))
		paid := max(g.entries[len(g.entries)-1].at, at) + Micros(span)
		g.add(l, max(at+l.Per, min(paid, at+Century/2)), over)
	}
}

func (g *log) add(l *Limit, at Micros, n int64) {
	if n == 0 {
		return
	}
	g.total += n
	i := len(g.entries)
	for i > 0 && g.entries[i-1].at > at {
		i--
	}
	g.entries = slices.Insert(g.entries, i, logEntry{at, n})
	if len(g.entries) > LogEntries {
		g.compact(l)
	}
}

func (g *log) compact(l *Limit) {
	span := max(l.Per, g.entries[len(g.entries)-1].at-g.entries[0].at)
	slice := span/LogSlices + 1
	merged := g.entries[:1]
	for _, e := range g.entries[1:] {
		if last := &merged[len(merged)-1]; last.at/slice == e.at/slice {
			*last = logEntry{e.at, last.n + e.n}
		} else {
			merged = append(merged, e)
		}
	}
	g.entries = merged
}

// credit takes stamped tokens from the first entries that could hold them, and
// others from the newest.
func (g *log) credit(_ *Limit, _ Micros, t tokens) {
	for i := range g.entries {
		e := &g.entries[i]
		if t.stamp == 0 {
			e = &g.entries[len(g.entries)-1-i]
		}
		if e.at >= t.stamp {
			n := min(t.n, e.n)
			e.n -= n
			t.n -= n
			g.total -= n
		}
	}
	g.entries = slices.DeleteFunc(g.entries, func(e logEntry) bool { return e.n == 0 })
}

func (g *log) wait(l *Limit, now Micros, n int64) Micros {
	if n <= 0 {
		return 0
	}
	if n < g.total {
		for _, e := range g.entries {
			if n <= e.n {
				return e.at + l.Per - now
			}
			n -= e.n
		}
	}
	var last Micros
	if g.total > 0 {
		last = g.entries[len(g.entries)-1].at
	}
	if n > g.total {
		last = max(last, now)
	}
	return last + l.Per - now
}

func (g *log) life(l *Limit, now Micros, out int64) Micros { return g.wait(l, now, g.total+out) }

func (g *log) restore(l *Limit, now Micros, u Usage) {
	g.add(l, min(u.Until-l.Per, now+l.Per), max(u.Used-g.total, 0))
}

func (g *log) clear() { *g = log{} }

func (g *log) clone() engine { return &log{slices.Clone(g.entries), g.total} }
