package local

// A key's home record can be split into shards, each an ordinary record under an equal
// fraction of the limit. Home grants nothing from before any shard opens until after
// all have closed, and usage is handed over both ways:
//
//	Divide at home   it stops granting, and names the shards and their epoch
//	Begin at each    the shard starts from its fraction of home's usage
//	End at each      the shard stops for good, and tells its usage
//	Merge at home    it takes on the sum, and grants again
//
// Each step can be repeated, by any node, so one that dies halfway leaves nothing that
// the next request cannot finish. No step relies on two servers' clocks.
const (
	// SplitRest is how long a merged key refuses to be split again.
	SplitRest = 10 * Second

	// How long an unused record remembers a split. A shard that has ended must outlast
	// any Begin that is still on its way.
	homeMemory  = 3600 * Second
	shardMemory = 600 * Second

	handOver = "split" // the holder of tokens that were in escrow elsewhere
)

// Layout is how a key is split. It is zero for one that is not.
type Layout struct {
	Epoch  Micros // tells this split from the key's others
	Tags   string // a hash tag for each shard, with commas between them
	Wanted Micros // for how much longer some node wants it so
}

// split is a record's part in one, and the twin of remote/lua/split.lua.
type split struct {
	live  bool // home is split, or the shard is open
	epoch Micros
	until Micros // at a live home, the end of Wanted; if not live, when all this is forgotten
	tags  string
}

// Shard returns the limit for one of count shards.
func (l Limit) Shard(count int64, epoch Micros) Limit {
	if l.Kind == TokenBucket && l.Per < Century/Micros(count) {
		l.Per *= Micros(count)
	} else {
		l.N /= count
	}
	l.Burst, l.Epoch = l.Burst/count, epoch
	return l
}

// moved reports whether requests under l belong elsewhere.
func (s *split) moved(l *Limit) bool {
	if l.Epoch == 0 {
		return s != nil && s.live
	}
	return s == nil || !s.live || s.epoch != l.Epoch
}

func (r *Record) resplit(q *Request, now Micros) {
	var s split
	if r.split != nil {
		s = *r.split
	}
	switch epoch := q.Limit.Epoch; {
	case q.Op == Divide && s.live:
		s.until = max(s.until, now+q.Patience)
	case q.Op == Divide && now >= s.until:
		s = split{live: true, epoch: now, until: now + q.Patience, tags: q.Member}
	case q.Op == Merge && s.live && s.epoch == Micros(q.Lease.Seq):
		r.takeOver(q, now)
		s = split{epoch: s.epoch, until: now + SplitRest}
	case (q.Op == Begin || q.Op == End) && s.epoch <= epoch:
		if s.epoch < epoch {
			r.takeOver(q, now)
			r.blocked = now + q.Patience
			s = split{live: true, epoch: epoch}
		}
		if q.Op == End {
			s = split{epoch: epoch, until: now + shardMemory}
		}
	default:
		return
	}
	r.split = &s
}

// takeOver makes the record's usage that of the request. Tokens that are leased out
// elsewhere may be spent for another LeaseLife, and must not drain until then.
func (r *Record) takeOver(q *Request, now Micros) {
	r.engine.clear()
	r.engine.charge(q.Limit, now, tokens{n: q.Cost, stamp: q.Stamp})
	if q.Count > 0 {
		r.leases().hold(handOver, q.Count, now+LeaseLife)
	}
}

// keep is the time until which the record must exist for the split's sake.
func (s *split) keep(now, life Micros) Micros {
	switch {
	case s == nil:
		return 0
	case !s.live:
		return s.until
	case s.tags == "":
		return now + life + shardMemory
	}
	return now + life + homeMemory
}
