package local

const (
	// QuotaGrace is how long a quota's usage outlives its end, so that a sale
	// that is extended late does not start again from full stock.
	QuotaGrace = Day

	// RestoreTime is how long a quota that lost data denies, while the nodes
	// report what they know.
	RestoreTime = 4 * Second

	// RunGap is the silence that ends a run of sales. To a record, a restart or a
	// failover looks like one.
	RunGap = Second
)

// counter is usage that ends with its window. A quota has one endless window.
type counter struct {
	Watermarks
	start, end Micros
	owed       int64  // by the windows to come
	restoring  Micros // until when a quota denies, after a loss of data
	run        int64  // of a quota's sales, those that this record made from Since on
}

func (c *counter) used() int64 { return c.Sold - c.Returned }

func (c *counter) advance(l *Limit, from, now Micros) {
	if l.Kind == Quota {
		if c.Since == 0 || now-from >= RunGap && now >= max(c.Since+RestoreTime, c.restoring) {
			c.Since, c.run = now, 0
		}
		c.end = max(c.end, l.Until)
		return
	}
	if now < c.end {
		return
	}
	start, end := l.Window(now)
	skipped := int64((max(start-c.end, 0) + l.Per/2) / l.Per) // a calendar's periods are only about Per long
	owed := max(c.owed-times(skipped, l.N), 0)
	due := min(owed, l.N)
	*c = counter{Watermarks: Watermarks{Sold: due, Since: max(start, 1)}, start: start, end: end, owed: owed - due}
}

// merge raises the counters to watermarks that a node has seen. If that adds sales to a
// quota then data was lost, and other nodes may know of more. Watermarks from before its
// current run cannot include the sales of that, so the two add up. It reports whether either
// counter rose.
func (c *counter) merge(q *Request, now Micros, seed SeedState) (rose bool) {
	l, seen := q.Limit, q.Watermarks
	switch {
	case l.Kind == Calendar && seen.Since != c.Since: // they are of another period
		return false
	case seen.Since < c.Since:
		seen.Sold = min(seen.Sold+c.run, MaxUsage)
	}
	if seed == Seeded { // the seed has those refunds taken off already
		c.Sold += max(seen.Returned-c.Returned, 0)
	}
	if seen.Sold > c.Sold && l.Kind == Quota && q.Op != Peek && !q.SecondHand {
		c.restoring = now + RestoreTime
	}
	rose = seen.Sold > c.Sold || seen.Returned > c.Returned
	c.Sold, c.Returned = max(c.Sold, seen.Sold), max(c.Returned, seen.Returned)
	return rose
}

func (c *counter) lapsed(_ *Limit, _, stamp Micros) bool { return stamp != 0 && stamp < c.start }

func (c *counter) charge(l *Limit, _ Micros, t tokens) {
	if t.carry && l.Kind != Quota {
		over := min(max(c.used()+t.leased+t.n-l.N, 0), t.n)
		c.owed = min(c.owed+over, MaxUsage)
		t.n -= over
	}
	c.Sold = min(c.Sold+t.n, MaxUsage)
	c.run = min(c.run+t.n, MaxUsage)
}

func (c *counter) credit(_ *Limit, _ Micros, t tokens) {
	forgiven := min(t.n, c.owed)
	c.owed -= forgiven
	c.Returned += min(t.n-forgiven, c.used())
}

func (c *counter) wait(l *Limit, now Micros, n int64) Micros {
	switch {
	case n <= 0:
		return 0
	case l.Kind == Quota || l.N == 0:
		return Century
	}
	// Debt fills the next windows; wait for one that holds little enough of it.
	extra := max(c.owed-max(c.used()-n, 0), 0)
	span, _ := mulDiv(ceilDiv(extra, l.N), int64(l.Per), 1, int64(Century))
	return min(c.end-now+Micros(span), Century)
}

func (c *counter) life(l *Limit, now Micros, _ int64) Micros {
	switch {
	case l.Kind == Quota:
		return max(c.end+QuotaGrace-now, 0)
	case c.owed > 0:
		return c.wait(l, now, MaxUsage)
	}
	return c.end - now
}

func (c *counter) restore(_ *Limit, _ Micros, u Usage) { c.Sold = max(c.Sold, c.Returned+u.Used) }

func (c *counter) clear() { c.Returned, c.owed = c.Sold, 0 }

func (c *counter) clone() engine { return new(*c) }
