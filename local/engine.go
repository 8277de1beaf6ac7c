package local

// engine is one way of counting usage. Every call follows an advance to now.
type engine interface {
	// advance lets time pass.
	advance(l *Limit, from, now Micros)
	used() int64
	// lapsed reports whether the period of tokens with the given stamp is over. Such
	// tokens must not be charged or credited under that stamp.
	lapsed(l *Limit, now, stamp Micros) bool
	charge(l *Limit, now Micros, t tokens)
	// credit stops at zero usage.
	credit(l *Limit, now Micros, t tokens)
	// wait is the time until n tokens have come back. Those beyond used count as spent now.
	wait(l *Limit, now Micros, n int64) Micros
	// life is the time for which usage, plus out more tokens, must be remembered.
	life(l *Limit, now Micros, out int64) Micros
	// restore raises usage to what u allows for at now, which is before u.Until.
	restore(l *Limit, now Micros, u Usage)
	clear()
	clone() engine
}

// tokens is an amount to charge or credit.
type tokens struct {
	n      int64
	stamp  Micros // when they were granted; zero means now
	taken  int64  // for a credit with a stamp, the grant that they are a part of
	member string // in a set, who holds them
	weight Weight // in a set, what a member counts for
	long   bool   // they are a long slot
	carry  bool   // what exceeds the limit is owed by later periods
	leased int64  // with carry, the tokens in escrow, which may fill a window
}

// blankEngine returns one with no usage. It may reuse old, as a bucket's record expires whenever
// the bucket is full.
func blankEngine(k Kind, old engine) engine {
	switch b, wasBucket := old.(*bucket); {
	case k.IsBucket() && wasBucket:
		b.clear()
		return b
	case k.IsBucket():
		return new(bucket)
	case k.IsCounter():
		return new(counter)
	case k == SlidingWindow:
		return new(log)
	case k == ApproxDistinct:
		return new(sketch)
	default:
		return new(set)
	}
}
