package local

// A key's home record can be split into shards, each an ordinary record under an equal
// fraction of the limit. Home grants nothing from before any shard opens until after
// all have closed, and usage is handed over both ways:
//
//	Divide at home       it stops granting, and names the shards and their epoch
//	OpenShard at each    the shard starts from its fraction of home's usage
//	CloseShard at each   the shard stops for good, and tells its usage
//	Merge at home        it takes on the sum, and grants again
//
// Each step can be repeated, by any node, so one that dies halfway leaves nothing that
// the next request cannot finish. No step relies on two servers' clocks.

// How long an unused record remembers a split. A shard that has closed must outlast any
// OpenShard that is still on its way.
const (
	HomeMemory  = 3600 * Second
	ShardMemory = 600 * Second
)

// handOver is the holder of tokens that were in escrow at the other end of a split.
const handOver = "split"

// Layout is how a key is split. It is zero for one that is not.
type Layout struct {
	Epoch  Micros // tells this split from the key's others
	Tags   string // a hash tag for each shard, with commas between them
	Wanted Micros // for how much longer some node wants it so
}

// split is a record's part in one, and the twin of remote/lua/modules/split.lua. It is zero in a
// record that has none.
type split struct {
	live  bool // home is split, or the shard is open
	epoch Micros
	until Micros // at a live home, the end of Wanted; if not live, when all this is forgotten
	tags  string
}

// Part divides n among count shards, and returns the part of one. The last get the remainder.
func Part(n int64, shard, count int) int64 { return (n + int64(shard)) / int64(count) }

// Shard returns the limit for one of count shards.
func (l *Limit) Shard(shard, count int, epoch Micros) Limit {
	part := *l
	if l.Kind == TokenBucket && l.Per < Century/Micros(count) {
		part.Per *= Micros(count)
	} else {
		part.N = Part(l.N, shard, count)
	}
	part.Burst, part.Epoch, part.Whole = Part(l.Burst, shard, count), epoch, l
	return part
}

// moved reports whether the request belongs elsewhere. A node's share of a shard needs no opening.
func (s *step) moved() bool {
	state := &s.peekExtras().split
	if s.limit.Epoch == 0 {
		return state.live
	}
	return s.weight == noShare && (!state.live || state.epoch != s.limit.Epoch)
}

func (s *step) resplit() {
	op, args, epoch := s.q.Op, s.q.Split, s.limit.Epoch
	switch state := &s.editExtras().split; {
	case op == Divide && state.live:
		state.until = max(state.until, s.now+args.Wanted)
	case op == Divide && s.now >= state.until:
		*state = split{live: true, epoch: max(s.now, state.epoch+1), until: s.now + args.Wanted, tags: args.Tags}
	case op == Merge && state.live && state.epoch == args.Epoch:
		s.takeOver(args)
		*state = split{epoch: state.epoch, until: s.now + args.Rest}
	case (op == OpenShard || op == CloseShard) && state.epoch <= epoch:
		if state.epoch < epoch {
			s.takeOver(args)
			s.blocked = s.now + args.Blocked
			*state = split{live: true, epoch: epoch}
		}
		if op == CloseShard {
			*state = split{epoch: epoch, until: s.now + ShardMemory}
		}
	}
}

// takeOver makes the record's usage that of the other end. Tokens that are leased out
// there may be spent for another LeaseLife, and must not drain until then.
func (s *step) takeOver(from *Split) {
	s.engine.clear()
	s.pace = nil
	if from.DrainsIn > 0 {
		s.pace = &Limit{N: from.Used + from.Leased, Per: from.DrainsIn, Burst: from.Used + from.Leased}
	}
	s.refillBy(s.refillLimit(s.limit))
	if !s.engine.lapsed(s.limit, s.now, from.AsOf) {
		s.engine.charge(s.limit, s.now, tokens{n: from.Used})
	}
	if from.Leased > 0 {
		e := s.editEscrow()
		e.put(handOver, holder{tokens: from.Leased + e.remove(handOver).tokens, expires: s.now + LeaseLife})
	}
}

// keepUntil is the time until which the record must exist for the split's sake, given the
// time at which its usage ends.
func (s *split) keepUntil(usageEnds Micros) Micros {
	switch {
	case !s.live:
		return s.until
	case s.tags == "":
		return usageEnds + ShardMemory
	}
	return usageEnds + HomeMemory
}
