package local

import (
	"maps"
	"math"
	"slices"
)

// PendingLife is how long a tentative take counts as undecided if nothing follows it.
const PendingLife = Second

// Record is the usage of one key, and the twin of remote/lua/record.lua. The
// zero Record is a key that nobody has used.
type Record struct {
	engine  engine
	extras  *extras // nil in most records
	pace    *Limit  // the limit that its usage was incurred under, if that may matter: see refillLimit
	at      Micros  // the latest time seen: the clock never runs back within a key
	blocked Micros
	expires Micros // from then on it is as good as new
}

// extras is the state that few records have. Each part lapses by itself.
type extras struct {
	escrow  *escrow // nil without leases
	split   split
	waiters waitList
	claims  claims
	parts   *parts            // nil without holds
	expired map[string]holder // leases that ran out, until their nodes say what was spent

	// Tokens with a stamp before resetAt were cleared by a Reset, and would all have come
	// back by resetUntil.
	resetAt, resetUntil Micros

	pending      int64 // tokens of tentative takes
	pendingUntil Micros

	seed SeedState
}

// SeedState is whether a record's usage has come from the program.
type SeedState uint8

// The states.
const (
	NeedsNoSeed SeedState = iota
	AwaitsSeed            // it was made by a Seedable request
	Seeded
)

var noExtras extras

// peekExtras returns the extras for reading only.
func (r *Record) peekExtras() *extras {
	if r.extras == nil {
		return &noExtras
	}
	return r.extras
}

func (r *Record) editExtras() *extras {
	if r.extras == nil {
		r.extras = new(extras)
	}
	return r.extras
}

// step is one request on its way through a record.
type step struct {
	*Record
	q      Request // this and the reply are copies, so that the caller's can stay on its stack
	reply  Reply
	limit  *Limit
	refill *Limit // the limit that tokens come back by
	now    Micros
	weight Weight
}

// Apply answers q at the time now.
func (r *Record) Apply(now Micros, q *Request) (reply Reply) {
	r.apply(now, q, noShare, &reply)
	return reply
}

func (r *Record) apply(now Micros, q *Request, weight Weight, reply *Reply) {
	if q.Op == Unblock {
		r.blocked = 0
	}
	if q.Op == Peek || q.Op == Unblock {
		r = r.clone()
	}
	s := step{Record: r, q: *q, limit: q.Limit, weight: weight}
	isNew := r.engine == nil || now >= r.expires
	if q.isAside() && now < r.expires {
		s.now, s.refill = r.advance(r.atPace(q.Limit), now)
	} else {
		s.now, s.refill = r.advance(q.Limit, now)
	}
	s.reply.Now, s.reply.Stamp = s.now, max(s.now, r.peekExtras().resetAt)
	if s.limit.Kind.IsLasting() {
		if lostWrites := r.engine.(*counter).merge(q, s.now, r.peekExtras().seed); lostWrites {
			r.dropParts() // some may have been refunded or kept already
		}
	}
	if q.Seedable && isNew {
		r.editExtras().seed = AwaitsSeed
	}
	if q.Claim != nil {
		s.apportion()
	}
	if q.Liveness != nil {
		r.engine.(*set).dropDead(s.limit, s.now, q.Liveness.Deaths)
	}

	switch q.Op {
	case Take, Peek:
		if q.Op == Peek && q.Lease != nil {
			s.report(false)
		}
		s.reply.Unreported = s.awaitsReports()
		s.setStatus()
		s.take()
	case Renew:
		s.setStatus()
		s.renew()
	default:
		s.change()
	}
	s.describe()
	*reply = s.reply
}

// advance brings the record up to now, or to the latest time it has seen. It returns that
// time, and the limit that tokens come back by.
func (r *Record) advance(l *Limit, now Micros) (Micros, *Limit) {
	if r.engine == nil || now >= r.expires {
		*r = Record{engine: blankEngine(l.Kind, r.engine), at: now}
	}
	now = max(now, r.at)
	refill := r.refillLimit(l)
	if r.extras != nil {
		r.extras.lapse(now)
		r.lapseParts(refill, now)
	}
	if r.leases().active() {
		r.expireLeases(refill, now)
	}
	r.engine.advance(refill, r.at, now)
	r.at = now
	return now, refill
}

func (x *extras) lapse(now Micros) {
	if !x.split.live && now >= x.split.until {
		x.split = split{}
	}
	if now >= x.resetUntil {
		x.resetAt, x.resetUntil = 0, 0
	}
	if now >= x.pendingUntil {
		x.pending = 0
	}
	x.waiters.lapse(now)
	x.claims.lapse(now)
}

// refillLimit returns l, at the rate of the limit that the usage was incurred under if that
// is higher. Otherwise a bucket spent at 10,000 a minute and then lowered to 10 would take 16
// hours to refill. This ends with the first tokens that fit under the lower limit.
func (r *Record) refillLimit(l *Limit) *Limit {
	if r.pace == nil || r.pace == l || r.pace.rate() <= l.rate() {
		return l
	}
	return r.atPace(l)
}

// atPace returns l, at the rate of the limit that the usage was incurred under.
func (r *Record) atPace(l *Limit) *Limit {
	if r.pace == nil || r.pace == l || r.pace.rate() == l.rate() {
		return l
	}
	paced := *l
	paced.N, paced.Per, paced.Burst = r.pace.N, r.pace.Per, r.pace.Burst
	return &paced
}

// isHeldBack reports whether tokens come back more slowly than the request's limit has it.
func (s *step) isHeldBack() bool { return s.refill != s.limit && s.refill.rate() < s.limit.rate() }

// refillBy changes the limit that tokens come back by.
func (s *step) refillBy(l *Limit) {
	if s.refill != l {
		s.refill = l
		s.engine.advance(l, s.now, s.now)
	}
}

// windowEnd is when all that is used or in escrow stops counting.
func (r *Record) windowEnd(l *Limit) Micros {
	if c, ok := r.engine.(*counter); ok && l.Kind != Quota {
		return c.end
	}
	return math.MaxInt64
}

// setStatus tells the reply whether the record is open, and if not, for how long.
func (s *step) setStatus() {
	reply := &s.reply
	switch c, _ := s.engine.(*counter); {
	case s.limit.HasEnded(s.now):
		reply.Status, reply.Retry = Ended, Century
	case s.moved():
		reply.Status, reply.Retry = Moved, max(s.blocked-s.now, 0)
	case s.now < s.blocked:
		reply.Status, reply.Retry = Blocked, s.blocked-s.now
	case s.q.Seedable && s.peekExtras().seed == AwaitsSeed:
		reply.Status = Unseeded
	case c != nil && s.now < c.restoring && c.used() < s.limit.Burst: // more news could not change a refusal
		reply.Status, reply.Retry = Unavailable, c.restoring-s.now
	}
}

// left is what is neither used nor in escrow.
func (s *step) left() int64 { return s.limit.Burst - s.engine.used() - s.leases().total() }

// wait is the time until n tokens have come back.
func (s *step) wait(n int64) Micros { return s.engine.wait(s.refill, s.now, n) }

// describe completes the reply with the state that the request left behind.
func (s *step) describe() {
	reply, out := &s.reply, s.leases().total()
	reply.Left = s.left()
	reply.Reset = s.wait(s.limit.Burst - reply.Left)
	reply.Out += out
	if s.limit.Kind.IsLasting() {
		reply.Watermarks = s.engine.(*counter).Watermarks
	}
	if x := s.extras; x != nil {
		reply.Pending, reply.Waiting, reply.Demand = x.pending, int64(len(x.waiters)), x.claims.demand()
		if x.parts != nil {
			reply.Pending += min(x.parts.tokens, s.engine.used())
			reply.Due = x.parts.byDue[0].due
		}
		if x.split.tags != "" {
			reply.Layout = Layout{Epoch: x.split.epoch, Tags: x.split.tags, Wanted: max(x.split.until-s.now, 0)}
		}
	}
	s.conclude(s.refill, s.now, reply.Reset)
}

// conclude ends a request. It notes the limit that tokens come back by, if that may matter later,
// and sets the expiry, given the time until they all have.
func (r *Record) conclude(refill *Limit, now, reset Micros) {
	life, paceMatters := reset, r.pace != nil
	switch e := r.engine.(type) {
	case *bucket:
		paceMatters = paceMatters || e.level+r.leases().total() > 1 // one token is no longer a wait than any limit has
	case *counter:
		life, paceMatters = e.life(refill, now, 0), paceMatters || e.owed > 0
	case *sketch:
		life = e.life(refill, now, 0)
	}
	if paceMatters && r.pace != refill {
		r.pace = refill
	}
	r.keep(now, life)
}

// keep sets the expiry, given the time for which usage must be remembered. The record
// also outlives its leases, any block, and its extras.
func (r *Record) keep(now, life Micros) {
	if r.leases().active() {
		life += LongestLife
	}
	end := max(now+life, r.blocked)
	if x := r.extras; x != nil {
		end = max(end, x.split.keepUntil(now+life), x.resetUntil, x.waiters.keepUntil(), x.claims.keepUntil())
	}
	r.expires = end + Millisecond
}

// usage summarizes the record as of its latest request.
func (r *Record) usage() Usage {
	return Usage{Used: r.engine.used() + r.leases().total(), Until: r.expires - Millisecond, Blocked: r.blocked}
}

// restore makes the record at least as strict as u.
func (r *Record) restore(l *Limit, now Micros, u Usage) {
	now, refill := r.advance(l, now)
	if now < u.Until && u.Used > 0 {
		r.engine.restore(refill, now, u)
	}
	r.blocked = max(r.blocked, u.Blocked)
	r.keep(now, r.engine.life(refill, now, r.leases().total()))
}

// clone returns a copy that can be advanced without changing r.
func (r *Record) clone() *Record {
	c := *r
	if r.engine != nil {
		c.engine = r.engine.clone()
	}
	if r.extras != nil {
		c.extras = new(*r.extras)
		c.extras.escrow = r.extras.escrow.clone()
		c.extras.waiters, c.extras.expired = slices.Clone(r.extras.waiters), maps.Clone(r.extras.expired)
	}
	return &c
}

// Expires is when the record's twin in Redis may be deleted.
func (r *Record) Expires() Micros { return r.expires }
