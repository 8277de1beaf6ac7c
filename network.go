package allot

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// The block of a network is an entry in the fleet list, as a key's is, and so outlasts an outage or
// a loss in the same way. Each node also keeps it in an index, in which it looks up keys that are
// addresses. A lease admits nobody while its key is in a blocked network, so the hot path never looks.

// BlockNetwork is [Rule.Block] for every key that is an IP address in a network, or is a network
// that overlaps it, such as the /64 by which the rules and middleware key an IPv6 client. It
// replaces any earlier block of the same network, and a d of zero lifts that. [Rule.Reset] of a key
// does not. The network counts as one key toward [ErrTooManyBlocks].
func (r *Rule) BlockNetwork(ctx context.Context, network netip.Prefix, d time.Duration) error {
	l, req := r.lim, r.request("", 1)
	switch err := req.validate(ctx); {
	case err != nil:
		return err
	case !network.IsValid():
		return errors.New("allot: BlockNetwork needs a valid network, such as 198.51.100.0/24")
	case d < 0:
		return fmt.Errorf("allot: BlockNetwork needs a duration above zero, or zero to lift a block, not %v", d)
	}
	ban := local.Ban{Subject: remote.NetworkSubject(r.subjects, address.Canonical(network)), For: min(local.Ceil(d), local.Century)}
	if l.link == nil {
		return l.banAlone(ban)
	}

	budget := l.link.Budget(ctx, l.clock.Now())
	if d == 0 {
		ban.Ends = liftLife // the list may have lost a block that some node will put back
	} else {
		l.mirror.Ban(local.Ban{Subject: remote.AnyNetworkSubject(r.subjects), Ends: ban.For + liftLife}) // it is sent no later than the block
	}
	_, err := l.awaitListing(&budget, l.mirror.Ban(ban))
	if errors.Is(err, ErrTooManyBlocks) {
		return err
	}
	if err == nil { // the mirror may have read it first, and be about to do the same
		l.listChanged(ban.Subject)
		l.listSettled()
	}
	return changeError(ctx, err)
}

// networksOf returns the networks that a key stands for: its own, and that of an IPv4 client inside
// it. Those that it does not have are invalid.
func networksOf(key string) (own, carried netip.Prefix) {
	own = address.Network(key)
	if own.IsSingleIP() {
		carried = netip.PrefixFrom(address.CarriedIPv4(own.Addr()), 32)
	}
	return own, carried
}

// networkBlockedFor is what is left of any block of a network that a key is in.
func (s *ruleState) networkBlockedFor(key string, now time.Duration) (left time.Duration) {
	networks := &s.lim.networks
	if !networks.Any() || !networks.Has(s.subjects) {
		return 0
	}
	own, carried := networksOf(key)
	left = networks.Left(s.subjects, own, now)
	if carried.IsValid() {
		left = max(left, networks.Left(s.subjects, carried, now))
	}
	return left
}

// indexNetwork follows news of the block of a network, which has the given subject.
func (l *Limiter) indexNetwork(subject string, network netip.Prefix) {
	subjects, _ := remote.SplitSubject(subject)
	now := l.clock.Now()
	l.networks.Update(subjects, network, now, func() time.Duration {
		left, _ := l.blocks.Left(subject, now)
		return left
	})
}

// listSettled follows the last of some calls of listChanged. It has the hot keys in the networks
// that those were about go by the news: in one pass, however many networks there were.
func (l *Limiter) listSettled() { l.networks.Settle(l.invalidateNetworks) }

func (l *Limiter) invalidateNetworks(overlaps func(subjects string, network netip.Prefix) bool) {
	if l.link == nil { // in a fleet, waiters look again within a second
		l.waiters.InvalidateAll()
		return
	}
	for _, holder := range l.background.Leases.Holders() {
		hot := holder.Owner.(*hotKey)
		own, carried := networksOf(hot.key)
		if overlaps(hot.rule.subjects, own) || overlaps(hot.rule.subjects, carried) {
			l.invalidateSubject(remote.SubjectOf(holder.Name))
		}
	}
}

// networkIDs returns the entries of the fleet list that a node without all of it must look up for a
// request's networks. At first that is the one which tells whether the rule has any.
func (req *request) networkIDs() (ids []string) {
	own, carried := networksOf(req.key)
	if !own.IsValid() {
		return nil
	}
	if !req.rule.hasListedNetworks() {
		return []string{remote.AnyNetworkSubject(req.rule.subjects)}
	}
	for _, network := range []netip.Prefix{own, carried} {
		for bits := range network.Bits() + 1 {
			ids = append(ids, remote.NetworkSubject(req.rule.subjects, netip.PrefixFrom(network.Addr(), bits).Masked()))
		}
	}
	return ids
}

// hasListedNetworks reports whether the node knows that the fleet list has networks of the rule.
func (s *ruleState) hasListedNetworks() bool {
	_, known := s.lim.blocks.Left(remote.AnyNetworkSubject(s.subjects), 0)
	return known
}
