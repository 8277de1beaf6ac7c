package local

// take admits as many of the request's costs as fit, in their order.
func (s *step) take() {
	q, reply := &s.q, &s.reply
	if reply.Status != Open {
		s.dequeue()
		return
	}
	if members, ok := s.engine.(*set); ok && members.has(q.Member) {
		reply.Granted = 1
		if q.Op == Take {
			s.grant(q.Cost)
		}
		return
	}

	runs := []Run{{q.Cost, 1}}
	var ahead int64
	if q.Waiters != nil {
		runs, ahead = q.Waiters.Runs, s.bookable()
	}
	reply.Claimed = s.claimed()
	before := s.left()
	left := before
	var spent, lastCost, refused int64
	for _, run := range runs {
		price, room := s.weight.Of(run.Cost), s.room(run.Cost)
		var count int64
		if spare := left + ahead - reply.Claimed - room; spare >= 0 && room+s.leases().total() <= s.limit.Burst {
			count = min(run.Count, 1+spare/price)
			lastCost = run.Cost
		}
		reply.Granted += count
		spent += count * run.Cost
		left -= count * price
		if count < run.Count {
			refused = room
			break
		}
	}

	if spent > 0 && q.Op == Take {
		s.grant(spent)
		if s.limit.Kind == Distinct {
			reply.Stamp = s.now + s.limit.Per
		}
		if ahead > 0 {
			reply.Wait = s.wait(s.room(lastCost) - (left + s.weight.Of(lastCost)))
		}
	}
	if refused > 0 {
		reply.Retry = s.wait(refused + reply.Claimed - left)
	}
	if q.Waiters != nil {
		s.enqueue(refused, q.Waiters.Total-spent, left)
	}
}

// takePlain is Apply for the commonest request, without its request and reply: a Take of a cost
// that fits the burst. It reports false, having taken nothing, unless the record holds only
// usage under that limit.
func (r *Record) takePlain(l *Limit, now Micros, cost int64) (v Verdict, ok bool) {
	now, refill := r.advance(l, now)
	if r.extras != nil || now < r.blocked || refill != l || l.HasEnded(now) {
		return v, false
	}
	used := r.engine.used()
	v.Allowed = used+cost <= l.Burst
	if v.Allowed {
		r.engine.charge(l, now, tokens{n: cost})
		used += cost
	} else {
		v.Retry = r.engine.wait(l, now, used+cost-l.Burst).Duration()
	}
	reset := r.engine.wait(l, now, used)
	v.Left, v.Reset = max(l.Burst-used, 0), reset.Duration()
	r.conclude(l, now, reset)
	return v, true
}

// room is what must be free for a cost to pass. A price above the burst, in a leaky bucket
// or a small share, passes when the bucket is full and leaves it in debt. The other engines
// need room for the true cost, and carry the rest of the price into later periods.
func (s *step) room(cost int64) int64 {
	if s.limit.Kind.IsBucket() {
		return min(s.weight.Of(cost), s.limit.Burst)
	}
	return cost
}

// grant charges the tokens of a Take.
func (s *step) grant(n int64) {
	s.refillBy(s.limit)
	s.expectRefunds()
	s.engine.charge(s.limit, s.now, tokens{
		n: s.weight.Of(n), member: s.q.Member, weight: s.weight, long: s.q.GrantsLongSlot(s.now), carry: s.weight > FullWeight,
	})
	if s.q.Hold != nil {
		s.addPart()
	}
	if s.q.Tentative {
		x := s.editExtras()
		x.pending = min(x.pending+n, MaxUsage)
		x.pendingUntil = s.now + PendingLife
	}
}

// expectRefunds has a bucket keep its low points, if the request asks for that.
func (s *step) expectRefunds() {
	if b, ok := s.engine.(*bucket); ok && s.q.Refundable && b.lows == nil {
		b.lows = &lows{{s.now, 0}}
	}
}

// bookable is the number of tokens that waiters may take before they have come back.
// Nothing is booked while a bucket refills at the rate of an earlier limit.
func (s *step) bookable() int64 {
	b, ok := s.engine.(*bucket)
	if !ok || s.refill != s.limit {
		return 0
	}
	back, _ := b.refill(s.limit, s.q.Waiters.BookAhead)
	return max(min(back, s.limit.Queue-s.queuedByOthers()), 0)
}

// TakeAll applies a request to each record, at its own time, and reports whether each was
// granted. If not, it undoes the takes that were. The replies tell what each would have got.
func TakeAll(records []*Record, now []Micros, requests []Request, replies []Reply) (granted bool) {
	granted = true
	for i, q := range requests {
		if q.Limit.Kind == ApproxDistinct { // it cannot forget a value, so it is told of one last
			q.Op = Peek
		}
		records[i].apply(now[i], &q, noShare, &replies[i])
		granted = granted && replies[i].Granted > 0
	}
	for i := range requests {
		switch q := &requests[i]; {
		case q.Limit.Kind == ApproxDistinct && granted:
			replies[i] = records[i].Apply(now[i], q)
			replies[i].Granted, replies[i].Retry = 1, 0 // an earlier value of this call may have filled it
		case q.Limit.Kind != ApproxDistinct && !granted && replies[i].Granted > 0:
			undo := q.Undo(replies[i].Stamp, q.Cost)
			records[i].Apply(now[i], &undo)
		}
	}
	return granted
}

// Undo returns the Refund of so many tokens, all that the Take q was granted at stamp.
func (q *Request) Undo(stamp Micros, n int64) Request {
	return Request{Op: Refund, Limit: q.Limit, Cost: n, Taken: n, Member: q.Member, Stamp: stamp, Tentative: q.Tentative, Hold: q.Hold}
}
