package local

// change carries out an op that asks for no tokens.
func (s *step) change() {
	q := &s.q
	s.reply.Unreported = s.awaitsReports()
	if s.reply.Unreported && q.Op != Block { // a block need not wait, and is safe to repeat
		return
	}
	named := tokens{n: s.weight.Of(q.Cost), taken: s.weight.Of(q.Taken), stamp: q.Stamp, member: q.Member, weight: s.weight, long: q.GrantsLongSlot(s.now)}
	if q.Op == Confirm || q.Op == Refund && q.Tentative {
		x := s.editExtras()
		x.pending = max(x.pending-q.Cost, 0)
	}
	hasNothingToRefund := q.Op == Refund && q.Hold != nil && !s.removePart()
	switch {
	case hasNothingToRefund:
	case q.Op == KeepSlot && s.wasReset(q.Stamp):
		s.reply.Status, s.reply.Granted = Stale, 1
		return
	case q.Op == Refund && s.wasReset(q.Stamp):
	case q.Op.MovesTokens() && s.moved():
		s.setStatus()
		return
	case q.Op == Refund:
		s.refund(named)
	default:
		s.run(named)
	}
	if s.extras != nil && (q.Op == Refund || q.Op == Reset || q.Op == Unbook) {
		s.extras.waiters.shorten(s.now)
	}
	s.reply.Granted = 1
	s.setStatus()
}

func (s *step) run(named tokens) {
	lapsed := s.engine.lapsed(s.limit, s.now, named.stamp)
	named.leased = s.leases().total()
	fitsPace := s.isHeldBack() && named.n <= s.refill.Burst // so that it is no long wait at that pace
	if s.q.Op.MovesTokens() && named.n > 0 && s.left() >= 0 && !fitsPace {
		s.refillBy(s.limit)
	}
	switch s.q.Op {
	case Charge, KeepSlot:
		named.stamp, named.carry = 0, lapsed
		s.engine.charge(s.limit, s.now, named)
	case Overdraw:
		if !lapsed {
			named.stamp, named.carry = 0, true
			s.engine.charge(s.limit, s.now, named)
		}
		s.reply.Claimed = s.claimed()
	case Repay:
		if !lapsed {
			s.engine.charge(s.limit, s.now, named)
		}
	case Unbook:
		s.unbook(named)
	case Dequeue:
		s.dequeue()
	case Report:
		s.report(true)
	case Block:
		s.blocked = s.now + s.q.BlockFor
	case Reset:
		s.reset()
	case Seed:
		if !lapsed && s.peekExtras().seed == AwaitsSeed {
			s.engine.restore(s.limit, s.now, Usage{Used: named.n})
			s.extras.seed = Seeded
		}
	case KeepPart:
		s.keepPart()
	case DeferPart:
		s.deferPart()
	case ListParts:
		s.listParts()
	case Divide, OpenShard, CloseShard, Merge:
		s.resplit()
	default:
	}
}

// wasReset reports whether a Reset has cleared the tokens with the given stamp.
func (s *step) wasReset(stamp Micros) bool { return stamp != 0 && stamp < s.peekExtras().resetAt }

func (s *step) refund(t tokens) {
	switch {
	case s.limit.Kind == Concurrency: // a slot is named by its member alone
		t.stamp = 0
	case t.stamp != 0 && t.stamp == s.peekExtras().resetAt: // it may be from the very microsecond of the reset
		t.stamp--
	}
	if !s.engine.lapsed(s.limit, s.now, t.stamp) {
		s.engine.credit(s.refill, s.now, t)
	}
}

// reset clears the usage, and remembers that for as long as the usage would have lasted.
// Grants from now on get a later stamp than any before, even within this microsecond.
func (s *step) reset() {
	life := s.engine.life(s.refill, s.now, s.leases().total())
	if s.peekExtras().split.live { // the usage is in the shards
		life = max(life, s.wait(s.limit.Burst))
	}
	if life > 0 {
		x := s.editExtras()
		x.resetAt = max(s.now, x.resetAt) + 1
		x.resetUntil = max(x.resetUntil, s.now+life)
	}
	s.engine.clear()
	s.dropParts()
	s.blocked = 0
	if s.peekExtras().seed == AwaitsSeed {
		s.extras.seed = Seeded
	}
}

// unbook returns a booking only if it is the last. Were A, then B booked, and
// A's token returned, the next booking would fall due at the same time as B's.
func (s *step) unbook(t tokens) {
	b, ok := s.engine.(*bucket)
	if !ok || t.stamp <= s.now {
		return
	}
	back, _ := b.refill(s.refill, t.stamp-s.now)
	if b.level+s.leases().total()-back <= max(s.limit.Burst, t.n) {
		b.lows.lower(0, t.n)
		b.lower(t.n)
	}
}
