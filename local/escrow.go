package local

import (
	"maps"
	"math"
)

// LeaseLife is how long leased tokens stay in escrow after a renewal. It is
// also the longest that a node can go on without hearing of a block or reset.
const LeaseLife = Second

// flowWrap keeps escrow.given exact in Lua. Passing it costs each holder one
// unevenly rationed grant.
const flowWrap = 1 << 50

// escrow is the record's side of its leases, and the twin of
// remote/lua/escrow.lua. Leased tokens have left the limit but do not drain or
// age until they are reported spent. If they did, the limit would refill
// behind the leases, and the fleet could spend both at once.
type escrow struct {
	holders map[string]holder
	out     int64  // tokens, over all holders
	demand  int64  // tokens per second, over all holders
	given   int64  // tokens ever leased, modulo flowWrap
	soonest Micros // no lease expires before this
}

type holder struct {
	seq, tokens, demand int64
	expires             Micros
	supply              int64 // given + left at its last renewal
	credit              int64 // thousandths of a token earned and not yet granted
}

func (r *Record) leases() *escrow {
	if !r.escrow.active() {
		r.escrow = &escrow{holders: map[string]holder{}}
	}
	return r.escrow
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

func (e *escrow) hold(id string, n int64, expires Micros) {
	n += e.remove(id).tokens
	e.put(id, holder{tokens: n, expires: expires})
}

// expire ends the leases whose time is up. It returns their tokens, which count
// as spent, and the last instant at which any of them could have been.
func (e *escrow) expire(now Micros) (spent int64, when Micros) {
	if !e.active() || now < e.soonest {
		return 0, 0
	}
	e.soonest = now + LeaseLife
	for id, h := range e.holders {
		if h.expires > now {
			e.soonest = min(e.soonest, h.expires)
		} else if e.remove(id); h.tokens > 0 {
			spent, when = spent+h.tokens, max(when, h.expires-1)
		}
	}
	return spent, when
}

// void takes every token out of escrow, at the end of the window they belong
// to. The holders stay, or the first to renew would find no demand but its own
// and take half of the new window.
func (e *escrow) void() {
	if e.total() == 0 {
		return
	}
	for id, h := range e.holders {
		h.tokens = 0
		e.holders[id] = h
	}
	e.out = 0
}

// renew settles a lease against its holder's report, and tops it up.
func (r *Record) renew(q *Request, now Micros, reply *Reply) {
	l, ask, e := q.Limit, &q.Lease, r.leases()
	h, known := e.holders[ask.ID]
	if known && ask.Seq <= h.seq {
		reply.Status = Stale
		return
	}
	e.remove(ask.ID)
	reply.Kept = min(ask.Held, h.tokens)
	back := min(ask.Back, h.tokens-reply.Kept)
	r.engine.charge(l, now, tokens{n: h.tokens - reply.Kept - back})
	if ask.Demand == 0 && reply.Kept == 0 {
		return
	}

	h.seq, h.demand, h.expires = ask.Seq, ask.Demand, now+LeaseLife
	left := r.left(l) - reply.Kept
	if reply.Status == Open && ask.Demand > 0 {
		e.grant(l, ask, &h, max(left, 0), known, reply)
	}
	h.tokens = reply.Kept + reply.Granted
	e.put(ask.ID, h)
	reply.TTL, reply.Out = min(h.expires, r.windowEnd(l))-now, -h.tokens
	if reply.Status == Open {
		reply.Retry = r.engine.wait(l, now, 1+max(reply.Granted-left, 0))
	}
}

// grant decides how many of the free tokens go to h, which is not among e's holders.
//
// While tokens are plenty, waiting callers get what they need and a lease grows
// to half of its holder's share, so leases shrink as the budget runs out. When
// they are scarce and demand exceeds the rate, a holder gets its share of the
// tokens that came free since its last renewal, however often it asks.
//
// The conversions to float64 forbid fused multiply-adds, which Lua lacks.
func (e *escrow) grant(l *Limit, ask *Renewal, h *holder, free int64, known bool, reply *Reply) {
	kept, demand := reply.Kept, e.demand+ask.Demand
	share := float64(ask.Demand) / float64(demand)
	fair := float64(share * float64(free))
	credit := fair
	most := max(ask.Need+ask.Want-kept, 0)

	rate := float64(l.N) / float64(l.Per) * 1e6
	scarce := min(float64(l.Burst)/2, rate*2, max(rate/10, float64(4*int64(len(e.holders)+1))*float64(ask.Unit)))
	if l.Kind == SlidingWindow && known { // its tokens come back in clumps, which the first to ask would drain
		scarce = max(scarce, float64(demand)/40)
	}
	if !l.Kind.IsCounter() && float64(demand) > rate && float64(free) < scarce {
		if known {
			credit = float64(h.credit)/1000 + float64(share*float64(max(e.given+free-h.supply, 0)))
			credit += (fair - credit) / 16 // hands out what nobody claimed, forgets old errors
		}
		reply.Share = int64(math.Ceil(share * 1e6))
		units := math.Floor(max(credit, 0)/float64(ask.Unit) + 0.5)
		reply.Granted = min(int64(min(units*float64(ask.Unit), float64(free))), most)
	} else {
		need := max(ask.Need-kept, 0)
		extra := int64(math.Floor(share*float64(free+kept)/2)) - kept
		reply.Granted = min(max(need, extra), most, free)
	}
	if ask.Need > 0 && kept+reply.Granted < ask.Unit {
		reply.Granted = 0
	}
	credit = min(credit-float64(reply.Granted), float64(l.Burst))
	h.supply, h.credit = e.given+free, int64(math.Floor(credit*1000))
	e.given = (e.given + reply.Granted) % flowWrap
}
