package local

import "math"

// Record is the usage of one key, and the twin of remote/lua/record.lua. The
// zero Record is a key that nobody has used.
type Record struct {
	engine  engine
	escrow  *escrow // nil without leases
	split   *split  // nil unless it has had a part in one
	at      Micros  // the latest time seen: the clock never runs back within a key
	blocked Micros
	expires Micros // from then on it is as good as new
}

// Apply answers q at the time now.
func (r *Record) Apply(now Micros, q *Request) Reply { return r.applyShare(now, q, 1) }

// applyShare answers q for one of fleet nodes that cannot reach each other.
// Each token is counted fleet times, as if every node had spent one, which
// gives shares that are fractional and need no limit of their own.
func (r *Record) applyShare(now Micros, q *Request, fleet int64) Reply {
	if q.Op == Peek {
		r = r.clone()
	}
	l := q.Limit
	now = r.advance(l, now)
	if c, ok := r.engine.(*counter); ok && l.Kind == Quota {
		c.merge(now, q.Marks)
	}

	named := tokens{n: times(q.Cost, fleet), stamp: q.Stamp, member: q.Member, carry: q.Op == Repay}
	switch q.Op {
	case Charge, Repay:
		r.engine.charge(l, now, named)
	case Refund:
		if !r.split.moved(l) {
			r.engine.credit(l, now, named)
		}
	case Unbook:
		r.unbook(l, now, named)
	case Block:
		r.blocked = now + q.Patience
	case Reset:
		r.engine.clear()
		r.blocked = 0
	case Divide, Begin, End, Merge:
		r.resplit(q, now)
	default:
	}

	reply := Reply{Now: now}
	reply.Status, reply.Retry = r.status(l, now)
	switch {
	case q.Op == Renew:
		r.renew(q, now, &reply)
	case q.Op <= Hold && reply.Status == Open:
		r.take(q, now, fleet, &reply)
	}
	r.describe(l, now, &reply)
	return reply
}

// advance brings the record up to now, or to the latest time it has seen.
func (r *Record) advance(l *Limit, now Micros) Micros {
	if r.engine == nil || now >= r.expires {
		*r = Record{engine: newEngine(l.Kind), at: now}
	}
	now = max(now, r.at)
	if r.split != nil && !r.split.live && now >= r.split.until {
		r.split = nil
	}
	if now >= r.windowEnd(l) {
		r.escrow.void()
	}
	if spent, when := r.escrow.expire(now); spent > 0 {
		r.engine.advance(l, r.at, when)
		r.at = when
		r.engine.charge(l, when, tokens{n: spent})
	}
	r.engine.advance(l, r.at, now)
	r.at = now
	return now
}

// windowEnd is when all that is used or in escrow stops counting.
func (r *Record) windowEnd(l *Limit) Micros {
	if c, ok := r.engine.(*counter); ok && l.Kind != Quota {
		return c.end
	}
	return math.MaxInt64
}

func (r *Record) status(l *Limit, now Micros) (Status, Micros) {
	switch c, _ := r.engine.(*counter); {
	case l.Kind == Quota && now >= l.Until:
		return Ended, Century
	case r.split.moved(l):
		return Moved, max(r.blocked-now, 0)
	case now < r.blocked:
		return Blocked, r.blocked - now
	case c != nil && now < c.restoring:
		return Restoring, c.restoring - now
	}
	return Open, 0
}

// left is what is neither used nor in escrow.
func (r *Record) left(l *Limit) int64 { return l.Burst - r.engine.used() - r.escrow.total() }

// take admits as many of q's requests as fit.
func (r *Record) take(q *Request, now Micros, fleet int64, reply *Reply) {
	l, count := q.Limit, max(q.Count, 1)
	members, _ := r.engine.(*set)
	if members != nil && members.has(q.Member) {
		if q.Op != Peek {
			members.charge(l, now, tokens{n: fleet, member: q.Member})
		}
		reply.Granted = 1
		return
	}

	// A price above the burst, in a leaky bucket or a small share, passes when
	// the bucket is full and leaves it in debt. The other engines need room for
	// the true cost and carry the rest of the price into later periods.
	price, room := times(q.Cost, fleet), q.Cost
	if l.Kind.IsBucket() {
		room = min(price, l.Burst)
	}
	left, ahead := r.left(l), r.bookable(q, room)
	switch {
	case left+ahead < room:
	case q.Op == Peek:
		reply.Granted = 1
	default:
		reply.Granted = min(count, 1+(left+ahead-room)/price)
		spent := reply.Granted * price
		if q.Op == Hold {
			r.leases().hold(q.Lease.ID, spent, now+LeaseLife)
		} else {
			r.engine.charge(l, now, tokens{n: spent, member: q.Member, carry: fleet > 1})
		}
		if members != nil {
			reply.Stamp = now + l.Per
		}
		left -= spent
		reply.Wait = r.engine.wait(l, now, room-(left+price))
	}
	if reply.Granted < count {
		reply.Retry = r.engine.wait(l, now, room-left)
	}
}

// bookable is the number of tokens that q may take before they have come back.
// Escrow does not drain, so a request that needs some of it cannot be booked.
func (r *Record) bookable(q *Request, room int64) int64 {
	b, ok := r.engine.(*bucket)
	if !ok || q.Patience == 0 || room+r.escrow.total() > q.Limit.Burst {
		return 0
	}
	back, _ := b.refill(q.Limit, q.Patience)
	return min(back, q.Limit.Queue)
}

// unbook returns a booking only if it is the last. Were A, then B booked, and
// A's token returned, the next booking would fall due at the same time as B's.
func (r *Record) unbook(l *Limit, now Micros, t tokens) {
	b, ok := r.engine.(*bucket)
	if !ok || t.stamp <= now {
		return
	}
	back, _ := b.refill(l, t.stamp-now)
	if b.level+r.escrow.total()-back <= max(l.Burst, t.n) {
		b.credit(l, now, t)
	}
}

// describe completes a reply with the state that the request left behind.
func (r *Record) describe(l *Limit, now Micros, reply *Reply) {
	out := r.escrow.total()
	reply.Left = r.left(l)
	reply.Reset = r.engine.wait(l, now, l.Burst-reply.Left)
	reply.Out += out
	if c, ok := r.engine.(*counter); ok && l.Kind == Quota {
		reply.Marks = c.Marks
	}
	if s := r.split; s != nil && s.tags != "" {
		reply.Layout = Layout{Epoch: s.epoch, Tags: s.tags, Wanted: max(s.until-now, 0)}
	}
	r.keep(l, now)
}

// keep sets the expiry: past the last lease and a full refill, and past any block.
func (r *Record) keep(l *Limit, now Micros) {
	life := r.engine.life(l, now, r.escrow.total())
	if r.escrow.active() {
		life += LeaseLife
	}
	r.expires = max(now+life, r.blocked, r.split.keep(now, life)) + Millisecond
}

// usage summarizes the record as of its latest request.
func (r *Record) usage() Usage {
	return Usage{Used: r.engine.used() + r.escrow.total(), Until: r.expires - Millisecond, Blocked: r.blocked}
}

// restore makes the record at least as strict as u.
func (r *Record) restore(l *Limit, now Micros, u Usage) {
	now = r.advance(l, now)
	if now < u.Until && u.Used > 0 {
		r.engine.restore(l, now, u)
	}
	r.blocked = max(r.blocked, u.Blocked)
	r.keep(l, now)
}

// clone returns a copy that can be advanced without changing r.
func (r *Record) clone() *Record {
	c := *r
	if r.engine != nil {
		c.engine, c.escrow = r.engine.clone(), r.escrow.clone()
	}
	return &c
}

// Expires is when the record's twin in Redis may be deleted.
func (r *Record) Expires() Micros { return r.expires }
