package local

import "slices"

const (
	// PortionLife is how long a node keeps its portion of a key after it has claimed it.
	PortionLife = 60 * Second

	// MaxClaims is the most nodes with a portion of one key.
	MaxClaims = 256
)

// Claim is a node's request for a portion of a key: the part of the limit that it may admit by
// itself, should Redis go away.
type Claim struct {
	Node   string
	Seq    int64 // rises with each
	Demand int64 // the node's traffic, in millionths of the limit's rate
	Want   int64 // in millionths of the limit; the node uses no more than this from now on
}

// claims is the portions that a record has given out, and the twin of
// remote/lua/modules/claims.lua. They never add up to more than the whole, so one must shrink
// before another can grow.
type claims []claim

type claim struct {
	node                 string
	seq, demand, portion int64
	expires              Micros
}

func (c claims) keepUntil() (until Micros) {
	for _, held := range c {
		until = max(until, held.expires)
	}
	return until
}

// lapse ends all claims once the last has. Until then only a new one clears the others away.
func (c *claims) lapse(now Micros) {
	if now >= c.keepUntil() {
		*c = nil
	}
}

func (c claims) demand() (sum int64) {
	for _, held := range c {
		sum += held.demand
	}
	return sum
}

// apportion answers the request's claim.
func (s *step) apportion() {
	ask, x := s.q.Claim, s.editExtras()
	free := int64(WholeShare)
	var others claims
	for _, held := range x.claims {
		switch {
		case held.expires <= s.now:
		case held.node != ask.Node:
			others = append(others, held)
			free -= held.portion
		case held.seq >= ask.Seq: // a later one has overtaken it
			return
		}
	}
	if len(others) < MaxClaims {
		s.reply.Portion = min(ask.Want, free)
		x.claims = append(slices.Clip(others), claim{ask.Node, ask.Seq, ask.Demand, s.reply.Portion, s.now + PortionLife})
	}
}
