package local

import (
	"math/bits"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Networks finds the blocked networks that a key is in. It is an index over some of a node's
// [Blocks]. It is safe for concurrent use.
type Networks struct {
	count    atomic.Int32 // the length of live
	settling sync.Mutex

	mu      sync.RWMutex
	live    networkTries
	changed networkTries // since the last call of Settle
}

// Any reports whether any network may be blocked.
func (n *Networks) Any() bool { return n.count.Load() > 0 }

// Update takes in what is left of the block of a rule's network, which is zero if it is lifted. It
// calls left under its lock, so of two updates at once the later one stands.
func (n *Networks) Update(rule string, network netip.Prefix, now time.Duration, left func() time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var until time.Duration
	if span := left(); span > 0 {
		until = after(now, span)
	}
	n.live.set(rule, network, until)
	n.changed.set(rule, network, Never)
	n.count.Store(int32(len(n.live)))
}

// Left returns what is left of the longest block of a rule's networks that overlap the given one.
func (n *Networks) Left(rule string, network netip.Prefix, now time.Duration) time.Duration {
	n.mu.RLock()
	defer n.mu.RUnlock()
	until := n.live.until(rule, network)
	if until == Never {
		return Never
	}
	return max(until-now, 0)
}

// Has reports whether a rule may have blocked networks.
func (n *Networks) Has(rule string) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.live[trieID{rule, false}] != nil || n.live[trieID{rule, true}] != nil
}

// Settle calls follow if any networks have been updated since it last did, with a test for overlap
// with those. When it returns, all earlier updates have been followed, by this call or another.
func (n *Networks) Settle(follow func(overlaps func(rule string, network netip.Prefix) bool)) {
	n.settling.Lock()
	defer n.settling.Unlock()
	n.mu.Lock()
	changed := n.changed
	n.changed = nil
	n.mu.Unlock()
	if changed != nil {
		follow(func(rule string, network netip.Prefix) bool { return changed.until(rule, network) > 0 })
	}
}

// Sweep forgets the blocks that are over.
func (n *Networks) Sweep(now time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, root := range n.live {
		n.live.replace(id, root.sweep(now))
	}
	n.count.Store(int32(len(n.live)))
}

// networkTries has a trie for each rule and version of IP.
type networkTries map[trieID]*networkTrie

type trieID struct {
	rule string
	is6  bool
}

func (t *networkTries) set(rule string, network netip.Prefix, until time.Duration) {
	if *t == nil {
		*t = networkTries{}
	}
	id := trieID{rule, network.Addr().Is6()}
	t.replace(id, (*t)[id].set(network, until))
}

func (t *networkTries) replace(id trieID, root *networkTrie) {
	if root == nil {
		delete(*t, id)
	} else {
		(*t)[id] = root
	}
}

func (t *networkTries) until(rule string, network netip.Prefix) time.Duration {
	return (*t)[trieID{rule, network.Addr().Is6()}].latestOverlapping(network)
}

// networkTrie is a binary trie with a node only for a blocked network or a fork. A lookup takes at
// most a step for each bit of an address, however many networks there are. Nil is the empty trie.
type networkTrie struct {
	network netip.Prefix
	until   time.Duration   // the end of its own block; zero if it is only a fork
	latest  time.Duration   // the latest until in it and below it
	halves  [2]*networkTrie // by the bit that follows the network's
}

// set returns the trie with the end of a network's block changed. Zero takes the network out.
func (t *networkTrie) set(network netip.Prefix, until time.Duration) *networkTrie {
	if t == nil {
		t = &networkTrie{network: network}
	}
	if common := commonNetwork(t.network, network); common != t.network {
		fork := &networkTrie{network: common}
		*fork.halfWith(t.network) = t
		t = fork
	}
	if t.network == network {
		t.until = until
	} else {
		half := t.halfWith(network)
		*half = (*half).set(network, until)
	}
	return t.tidy()
}

// halfWith returns the place for a smaller network that is inside that of t.
func (t *networkTrie) halfWith(network netip.Prefix) **networkTrie {
	bytes := network.Addr().As16() // an IPv4 address is in the last four
	bit := 128 - network.Addr().BitLen() + t.network.Bits()
	return &t.halves[bytes[bit/8]>>(7-bit%8)&1]
}

// tidy follows a change in or below t. It returns t, or what takes its place if it is not needed.
func (t *networkTrie) tidy() *networkTrie {
	switch {
	case t.until == 0 && t.halves[0] == nil:
		return t.halves[1]
	case t.until == 0 && t.halves[1] == nil:
		return t.halves[0]
	}
	t.latest = t.until
	for _, half := range t.halves {
		if half != nil {
			t.latest = max(t.latest, half.latest)
		}
	}
	return t
}

// latestOverlapping returns the latest end of the blocks that contain a network or are inside it.
func (t *networkTrie) latestOverlapping(network netip.Prefix) (until time.Duration) {
	for t != nil && t.network.Overlaps(network) {
		if t.network.Bits() >= network.Bits() {
			return max(until, t.latest)
		}
		until = max(until, t.until)
		t = *t.halfWith(network)
	}
	return until
}

// sweep returns the trie without the blocks that are over.
func (t *networkTrie) sweep(now time.Duration) *networkTrie {
	if t == nil || t.latest <= now {
		return nil
	}
	if t.until <= now {
		t.until = 0
	}
	t.halves = [2]*networkTrie{t.halves[0].sweep(now), t.halves[1].sweep(now)}
	return t.tidy()
}

// commonNetwork is the smallest network that contains two of one version of IP.
func commonNetwork(a, b netip.Prefix) netip.Prefix {
	x, y := a.Addr().As16(), b.Addr().As16()
	same := a.Addr().BitLen() - 128
	for i := range x {
		same += bits.LeadingZeros8(x[i] ^ y[i])
		if x[i] != y[i] {
			break
		}
	}
	return netip.PrefixFrom(a.Addr(), min(same, a.Bits(), b.Bits())).Masked()
}
