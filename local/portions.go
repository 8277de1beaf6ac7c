package local

import (
	"hash/maphash"
	"maps"
	"math"
	"math/bits"
	"sync"
	"time"
)

const (
	// A key is in steady use once it has had steadyCalls, over at least steadySpan.
	steadyCalls, steadySpan = 3, 500 * time.Millisecond

	// An equal share is enough for a key whose traffic could grow by this factor within it.
	equalHeadroom = 4

	// A portion is claimed again after reclaimAfter. If it should shrink, or it or the demand
	// should change by more than one part in tolerance, that is after rebalanceAfter, which
	// grows with the fleet from crowd nodes on.
	reclaimAfter, rebalanceAfter = 10 * time.Second, 250 * time.Millisecond
	tolerance, crowd             = 32, 16

	// A key's traffic is measured over its last trafficRequests, or the last PortionLife.
	trafficRequests = 500

	maxDemand = 1_000_000 * WholeShare
)

// Portions is a node's side of claims.go. It measures the traffic of each key, claims a portion of
// those that an equal share may not cover, and keeps what Redis has granted. Claims travel with
// requests that go to Redis anyway. It is safe for concurrent use.
type Portions struct {
	node string
	size int

	mu         sync.Mutex
	candidates []candidate // by hash; nil until one is needed
	claimed    map[uint64]*portion
	seq        int64
}

// candidate is the recent use of a key that has no claim. Another key may take its place.
type candidate struct {
	tag    uint16
	calls  uint16
	tokens float32 // after the first call's
	since  time.Duration
}

// portion is a node's claim to a key.
type portion struct {
	tokens, seconds float64 // its traffic, in sums that fade
	usedAt          time.Duration
	shape           *shape // of a sliding window

	seq       int64 // of the latest claim
	claimedAt time.Duration
	others    int64 // the demand of the other nodes
	told      int64 // this node's, as Redis has it

	held, wanted int64
	until        time.Duration
}

// NewPortions returns the portions of a node, for up to size keys.
func NewPortions(node string, size int) *Portions { return &Portions{node: node, size: size} }

func hashOf(name string) uint64 { return maphash.String(keySeeds[0], name) }

// Claim returns what to add to a request to a record, or nil if no claim is due.
func (t *Portions) Claim(name string, l *Limit, now time.Duration, fleet int64) *Claim {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.claimed[hashOf(name)]
	if p == nil || l.N == 0 {
		return nil
	}
	demand := int64(min(p.tokens/p.seconds/l.rate()*WholeShare, maxDemand)) + 1
	want, _ := mulDiv(demand, WholeShare, demand+p.others, WholeShare)
	pause := reclaimAfter
	if want < p.held || differs(want, p.held) || p.others > 0 && differs(demand, p.told) {
		pause = rebalanceAfter * time.Duration(max(fleet/crowd, 1))
	}
	if p.claimedAt > 0 && now-p.claimedAt < min(pause, reclaimAfter) {
		return nil
	}
	t.seq++
	p.seq, p.claimedAt = t.seq, now
	p.held, p.wanted = min(p.held, want), want // before Redis hears of it
	return &Claim{Node: t.node, Seq: t.seq, Demand: demand, Want: want}
}

func differs(a, b int64) bool { return max(a, b)-min(a, b) > max(a, b)/tolerance }

// Observe takes in the reply to a request for tokens. written tells whether the record has kept
// what the request did. It reports whether that begins a claim.
func (t *Portions) Observe(name string, q *Request, reply *Reply, written bool, now time.Duration, fleet int64) (begun bool) {
	tokens, granted, unit := q.traffic(reply)
	if !written {
		tokens, granted = 0, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	hash := hashOf(name)
	p := t.claimed[hash]
	if p == nil {
		t.consider(hash, tokens, q.Limit, reply, now, fleet)
		return t.claimed[hash] != nil
	}
	if p.shape != nil {
		p.shape.add(q.Limit, granted, p.usedAt, now)
	}
	p.measure(tokens, unit, now)
	switch latest := q.Claim != nil && q.Claim.Seq == p.seq; {
	case latest && written:
		p.held, p.told, p.until = reply.Portion, q.Claim.Demand, p.claimedAt+lastSpend(0, PortionLife)
	case latest:
		p.claimedAt = 0
		return false
	case reply.Demand == 0 && now-p.claimedAt > rebalanceAfter: // the record has been lost
		p.claimedAt = 0
	}
	p.others = max(reply.Demand-p.told, 0)
	return false
}

// traffic returns the tokens that callers have asked for through q, those that its reply has given
// their node, and the cost of one request.
func (q *Request) traffic(reply *Reply) (asked, granted, unit int64) {
	switch {
	case q.Op == Renew:
		return q.Lease.Asked, reply.Granted, max(q.Lease.Unit, 1)
	case q.Op == Overdraw:
		return q.Cost, q.Cost, 1
	case q.Waiters != nil: // those who are not served will ask again
		return q.Tokens(reply.Granted), q.Tokens(reply.Granted), q.Cost
	}
	return q.Cost, q.Tokens(reply.Granted), q.Cost
}

func (p *portion) measure(tokens, unit int64, now time.Duration) {
	span, requests := (now - p.usedAt).Seconds(), float64(tokens)/float64(unit)
	fade := math.Exp(-span/PortionLife.Duration().Seconds()) * trafficRequests / (trafficRequests + requests)
	p.tokens = p.tokens*fade + float64(tokens)
	p.seconds = p.seconds*fade + max(span, 1e-6)
	p.usedAt = now
}

// consider counts the use of a key that has no claim. Once that is steady, it begins one if an
// equal share may not be enough, or other nodes have claims and must know of this one's traffic.
func (t *Portions) consider(hash uint64, tokens int64, l *Limit, reply *Reply, now time.Duration, fleet int64) {
	if tokens == 0 || l.N == 0 {
		return
	}
	if t.candidates == nil {
		t.candidates = make([]candidate, 1<<bits.Len(uint(t.size/2)))
	}
	c, tag := &t.candidates[hash&uint64(len(t.candidates)-1)], uint16(hash>>48)
	span := now - c.since
	if stale := c.calls == 0 || span > 2*PortionLife.Duration(); stale || c.tag != tag {
		if lucky := (hash^uint64(now))*0x9e3779b97f4a7c15>>62 == 0; stale || lucky { // or two keys could keep each other out
			*c = candidate{tag: tag, calls: 1, since: now}
		}
		return
	}
	c.calls, c.tokens = min(c.calls+1, steadyCalls), c.tokens+float32(tokens)
	if c.calls < steadyCalls || span < steadySpan || len(t.claimed) >= t.size {
		return
	}
	load := float64(c.tokens) / span.Seconds() / l.rate()
	if l.Kind.IsSet() { // a member counts for as long as it stays
		load = float64(l.Burst-reply.Left) / float64(l.Burst)
	}
	if reply.Demand > 0 || load*float64(fleet)*equalHeadroom >= 1 {
		if t.claimed == nil {
			t.claimed = map[uint64]*portion{}
		}
		p := &portion{tokens: float64(c.tokens), seconds: span.Seconds(), usedAt: now, others: reply.Demand}
		if l.Kind == SlidingWindow {
			p.shape = &shape{c.tokens}
		}
		t.claimed[hash], *c = p, candidate{}
	}
}

// Weight returns that of the node's share of a record. Portions that held at the time since last
// through an outage which began then. A node that has got under half of what it wants, up to an
// equal share, has that instead: those who hold the rest may have no more traffic.
func (t *Portions) Weight(name string, since time.Duration, fleet int64) Weight {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, equal := t.claimed[hashOf(name)], EqualWeight(fleet)
	if p == nil || since >= p.until {
		return equal
	}
	held, due := weightOf(p.held), max(weightOf(p.wanted), equal)
	if held/2 > due {
		return due
	}
	return held
}

// Shaped returns the snapshot of a sliding window with what the node knows of its tokens' ages.
func (t *Portions) Shaped(name string, last *Snapshot) *Snapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.claimed[hashOf(name)]
	if p == nil || p.shape == nil || last == nil {
		return last
	}
	shaped := *last
	shaped.shape = new(*p.shape)
	return &shaped
}

// Sweep forgets the keys that have not been used for the life of a portion by some time, and
// reports whether any is left.
func (t *Portions) Sweep(by time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.claimed, func(_ uint64, p *portion) bool { return by >= max(p.usedAt+PortionLife.Duration(), p.until) })
	if len(t.claimed) == 0 {
		t.claimed = nil
	}
	return t.claimed != nil
}
