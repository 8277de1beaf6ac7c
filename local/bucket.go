package local

// bucket is usage that drains at N tokens per Per. It is exact: the fraction of
// a token that has drained is kept as the integer part/per. At 3 tokens per
// second, 400 ms drain one token and leave part = 200,000 of per = 1,000,000.
type bucket struct {
	level     int64
	part, per int64
	lows      *lows // nil unless tokens that may be refunded have been granted since it was empty
}

func (b *bucket) used() int64 { return b.level }

// wholeLevel is the level, rounded down.
func (b *bucket) wholeLevel() int64 { return b.level - min(b.part, 1) }

// refill returns the whole tokens that drain in span, and the part left over.
func (b *bucket) refill(l *Limit, span Micros) (whole, part int64) {
	whole, part = mulDiv(int64(span), l.N, int64(l.Per), MaxUsage)
	part += b.part
	if part >= int64(l.Per) {
		return whole + 1, part - int64(l.Per)
	}
	return whole, part
}

func (b *bucket) advance(l *Limit, from, now Micros) {
	if b.part > 0 && b.per != int64(l.Per) {
		b.part, _ = mulDiv(b.part, int64(l.Per), b.per, int64(Century))
	}
	b.per = int64(l.Per)
	var whole int64
	whole, b.part = b.refill(l, now-from)
	b.lower(whole)
}

func (b *bucket) lower(n int64) {
	b.level -= n
	if b.level <= 0 {
		b.clear()
	}
}

func (b *bucket) lapsed(*Limit, Micros, Micros) bool { return false }

func (b *bucket) charge(_ *Limit, now Micros, t tokens) {
	if b.lows != nil && t.n > 0 {
		b.lows.note(now, b.wholeLevel())
	}
	b.level = min(b.level+t.n, MaxUsage)
}

// credit gives stamped tokens back only as far as they have not come back by themselves.
// Had they never been taken, the level would have stopped at zero, so at most the lowest
// level since the stamp is owed. That is at least the grant less all that has drained
// since, and lows may know it to be more.
func (b *bucket) credit(l *Limit, now Micros, t tokens) {
	if t.stamp != 0 {
		drained, part := mulDiv(int64(max(now-t.stamp, 0)), l.N, int64(l.Per), MaxUsage)
		undrained := max(t.taken, t.n) - drained
		lowest := b.lows.since(t.stamp, b.wholeLevel())
		t.n = min(t.n, max(undrained, lowest))
		if t.n == undrained && undrained > lowest { // the token that is draining is one of these
			b.part = max(b.part-part, 0)
		}
		b.lows.lower(t.stamp, t.n)
	}
	b.lower(t.n)
}

func (b *bucket) wait(l *Limit, _ Micros, n int64) Micros {
	switch {
	case n <= 0:
		return 0
	case l.N == 0:
		return Century
	}
	// The ceiling of (n*per - part) / N, with the first token taken apart.
	span, rest := mulDiv(n-1, int64(l.Per), l.N, int64(Century))
	return min(Micros(span+ceilDiv(rest+int64(l.Per)-b.part, l.N)), Century)
}

func (b *bucket) life(l *Limit, now Micros, out int64) Micros { return b.wait(l, now, b.level+out) }

func (b *bucket) restore(l *Limit, now Micros, u Usage) {
	level, part := u.Used, int64(0)
	if whole, rest := mulDiv(int64(u.Until-now), l.N, int64(l.Per), MaxUsage); whole < level && l.N > 0 {
		level, part = whole+1, min(int64(l.Per)-rest, int64(l.Per)-1)
	}
	if level > b.level || level == b.level && part < b.part {
		b.level, b.part, b.lows = level, part, nil
	}
}

func (b *bucket) clear() { b.level, b.part, b.lows = 0, 0, nil }

// clone leaves out the lows, which only a credit reads.
func (b *bucket) clone() engine { return &bucket{level: b.level, part: b.part, per: b.per} }
