package local

import (
	"maps"
	"math"
)

const (
	// LeaseLife is how long leased tokens stay in escrow after a renewal, unless the lease is a
	// long one. It is also the longest that a node can go on without hearing of a block or reset.
	LeaseLife = Second

	// ExpiredLife is how long a record waits for a node to say what it spent of a lease
	// that ran out.
	ExpiredLife = Day

	// FlowWrap keeps escrow.flow exact in Lua. Passing it costs each holder one
	// unevenly rationed grant.
	FlowWrap = 1 << 50
)

// escrow is the record's side of its leases, and the twin of
// remote/lua/modules/escrow.lua. Leased tokens have left the limit but do not drain or
// age until they are reported spent. If they did, the limit would refill
// behind the leases, and the fleet could spend both at once.
type escrow struct {
	holders map[string]holder
	out     int64  // tokens, over all holders
	demand  int64  // tokens per second, over all holders
	flow    int64  // once the limit has run out under overload, one more than the tokens leased since; else zero
	soonest Micros // no lease expires before this
}

type holder struct {
	seq, tokens, demand int64
	expires             Micros
	spent               int64 // the most that its node has reported
}

// leases returns the escrow, which may be nil.
func (r *Record) leases() *escrow { return r.peekExtras().escrow }

func (r *Record) editEscrow() *escrow {
	if !r.leases().active() {
		r.editExtras().escrow = &escrow{holders: map[string]holder{}}
	}
	return r.leases()
}

func (e *escrow) active() bool { return e != nil && len(e.holders) > 0 }

func (e *escrow) total() int64 {
	if e == nil {
		return 0
	}
	return e.out
}

func (e *escrow) clone() *escrow {
	if e == nil {
		return nil
	}
	c := *e
	c.holders = maps.Clone(e.holders)
	return &c
}

func (e *escrow) put(id string, h holder) {
	if len(e.holders) == 0 || h.expires < e.soonest {
		e.soonest = h.expires
	}
	e.holders[id] = h
	e.out += h.tokens
	e.demand += h.demand
}

func (e *escrow) remove(id string) holder {
	h := e.holders[id]
	delete(e.holders, id)
	e.out -= h.tokens
	e.demand -= h.demand
	return h
}

// expireLeases ends the leases whose time is up. Their tokens count as spent at the last
// instant at which they could have been, until their nodes say otherwise.
//
// At the end of a window its tokens leave escrow uncounted. Their holders stay, or the
// first to renew would find no demand but its own and take half of the new window.
func (r *Record) expireLeases(refill *Limit, now Micros) {
	e := r.leases()
	windowOver := e.out > 0 && now >= r.windowEnd(refill)
	if !windowOver && now < e.soonest {
		return
	}
	maps.DeleteFunc(r.peekExtras().expired, func(_ string, h holder) bool { return h.expires+ExpiredLife <= now })
	var spent int64
	var when Micros
	e.soonest = now + LongestLife
	for id, h := range e.holders {
		if windowOver {
			e.out -= h.tokens
			h.tokens = 0
			e.holders[id] = h
		}
		if h.expires > now {
			e.soonest = min(e.soonest, h.expires)
			continue
		}
		e.remove(id)
		if h.tokens > 0 {
			spent += h.tokens
			when = max(when, h.expires-1)
			r.noteExpired(id, h)
		}
	}
	if spent > 0 {
		r.engine.advance(refill, r.at, when)
		r.at = when
		r.engine.charge(refill, when, tokens{n: spent})
	}
}

func (r *Record) noteExpired(id string, h holder) {
	x := r.editExtras()
	if x.expired == nil {
		x.expired = map[string]holder{}
	}
	x.expired[id] = h
}

// chargeSpent moves what h's node has newly reported from its escrow to the usage.
func (s *step) chargeSpent(h *holder) {
	n := min(max(s.q.Lease.Spent-h.spent, 0), h.tokens)
	s.expectRefunds()
	s.engine.charge(s.limit, s.now, tokens{n: n})
	if n > 0 && s.isHeldBack() && s.engine.used() > s.refill.Burst { // the lease's own limit is in use
		s.refillBy(s.limit)
	}
	h.tokens -= n
	h.spent = max(h.spent, s.q.Lease.Spent)
}

// report charges what the sender's lease has spent. Unless the lease goes on, the rest is freed.
func (s *step) report(goesOn bool) {
	if !s.leases().active() {
		return
	}
	id := s.q.Lease.ID
	if h, known := s.leases().holders[id]; known {
		s.leases().remove(id)
		s.chargeSpent(&h)
		if goesOn {
			s.leases().put(id, h)
		}
	}
}

// settleExpired refunds what the sender did not spend of a lease that ran out, if there is
// one. It reports false if the renewal cannot go on: one that holds tokens left before the
// lease ended, and more may have been spent since.
func (s *step) settleExpired() bool {
	ask := s.q.Lease
	h, found := s.peekExtras().expired[ask.ID]
	switch {
	case !found:
		return true
	case h.expires+ExpiredLife <= s.now:
	case ask.Seq <= h.seq:
		s.reply.Status = Stale
		return false
	case ask.Held > 0:
		s.reply.Status = Expired
		return false
	case !s.wasReset(h.expires - 1):
		unspent := h.tokens - min(max(ask.Spent-h.spent, 0), h.tokens)
		s.refund(tokens{n: unspent, taken: h.tokens, stamp: h.expires - 1})
	}
	delete(s.extras.expired, ask.ID)
	return true
}

// renew settles a lease against its holder's report, and tops it up.
func (s *step) renew() {
	ask, reply, e := s.q.Lease, &s.reply, s.editEscrow()
	h, known := e.holders[ask.ID]
	if known && ask.Seq <= h.seq {
		reply.Status = Stale
		return
	}
	if !known && !s.settleExpired() {
		return
	}
	e.remove(ask.ID)
	overtaken := min(max(h.spent-ask.Spent, 0), ask.Held) // held tokens that a later Report has charged
	s.chargeSpent(&h)
	kept := min(ask.Held-overtaken, h.tokens)
	reply.Kept = kept + overtaken
	if ask.Demand == 0 && kept == 0 {
		return
	}

	reply.Claimed = s.claimed()
	free := s.left() - kept - reply.Claimed
	if reply.Status == Open && ask.Demand > 0 {
		e.grant(s.limit, ask, kept, max(free, 0), reply)
	}
	if reply.Granted > 0 && !s.isHeldBack() {
		s.refillBy(s.limit)
	}
	h.seq, h.tokens, h.demand, h.expires = ask.Seq, kept+reply.Granted, ask.Demand, s.now+max(ask.Life, LeaseLife)
	e.put(ask.ID, h)
	reply.TTL = min(h.expires, s.windowEnd(s.limit)) - s.now
	reply.Out = -h.tokens
	if reply.Status == Open {
		spare := free - reply.Granted
		reply.Retry = s.wait(1 + max(-spare, 0))
		if !s.limit.Kind.IsBucket() && s.q.Cost > 1+max(spare, 0) {
			reply.Wait = s.wait(s.q.Cost - spare)
		}
	}
}

// grant decides how many of the free tokens go to a lease that is not among e's holders.
//
// As a rule, waiting callers get what they need and a lease grows to half of its holder's
// share, so leases shrink as the budget runs out. Once it has run out, and until demand
// falls to the rate or half of it is back, tokens are rationed whenever they are scarce: a holder
// gets its share of those that came free since its last renewal, however often it asks.
//
// The conversions to float64 forbid fused multiply-adds, which Lua lacks.
func (e *escrow) grant(l *Limit, ask *Renewal, kept, free int64, reply *Reply) {
	demand, rate := float64(e.demand+ask.Demand), l.rate()
	share := float64(ask.Demand) / demand
	need, most := max(ask.Need-kept, 0), max(ask.Need+ask.Want-kept, 0)
	if ask.Life > 0 {
		most = max(min(most, e.longRoom(l, ask.Unit, free+kept)-kept), need)
	}

	scarce := min(float64(l.Burst)/2, rate*2, max(rate/10, float64(4*int64(len(e.holders)+1))*float64(ask.Unit)))
	if l.Kind == SlidingWindow && e.flow > 0 { // its tokens come back in clumps, which the first to ask would drain
		scarce = max(scarce, demand/40)
	}
	overloaded := !l.Kind.IsCounter() && demand > rate && float64(free) < max(scarce, float64(l.Burst)/2)
	if !overloaded {
		e.flow = 0
	}

	fair := float64(share * float64(free))
	credit := fair
	if e.flow == 0 || float64(free) >= scarce {
		half := int64(math.Floor(share*float64(free+kept)/2)) - kept
		reply.Granted = min(max(need, half), most, free)
	} else {
		if ask.Ration.Supply > 0 && share < 1 {
			fresh := max(e.flow+free-ask.Ration.Supply, 0)
			credit = float64(ask.Ration.Credit)/1000 + float64(share*float64(fresh))
			// Hand out what nobody has claimed, and forget old errors: sooner once a clump has passed.
			if fresh == 0 && l.Kind == SlidingWindow {
				credit += (fair - credit) / 2
			} else {
				credit += (fair - credit) / 16
			}
		}
		reply.Share = int64(math.Ceil(share * WholeShare))
		units := math.Floor(max(credit, 0)/float64(ask.Unit) + 0.5)
		reply.Granted = min(int64(min(units*float64(ask.Unit), float64(free))), most)
		if share == 1 { // what it has kept may need less than a unit to serve a caller
			reply.Granted = max(reply.Granted, min(need, free))
		}
	}
	if ask.Need > 0 && kept+reply.Granted < ask.Unit {
		reply.Granted = 0
	}

	if e.flow > 0 {
		credit = min(credit-float64(reply.Granted), float64(l.Burst))
		reply.Ration = Ration{Supply: e.flow + free, Credit: int64(math.Floor(credit * 1000))}
		e.flow = (e.flow+reply.Granted-1)%FlowWrap + 1
	} else if overloaded && float64(free-reply.Granted) < max(float64(ask.Unit), rate/200) { // or 5 ms' worth
		e.flow = 1
	}
}
