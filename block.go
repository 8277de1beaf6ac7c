package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unique"

	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// A block belongs to a rule and a key. It is an entry in the fleet list, which every node mirrors
// and heeds under any limit. It is also written to the record that its caller's limit names, where
// it holds from that instant on, before any mirror has it.

// Block denies key for d, with the reason [Blocked], in place of any earlier block. It holds
// under every limit of the rule, [Unlimited] too, and through an outage or a loss of Redis's data.
// It holds on this node when Block returns, and on the others within a second. It does not stop
// waiters whose tokens are booked.
//
// A fleet can have 131,072 keys blocked at once. Past that, Block returns [ErrTooManyBlocks].
func (r *Rule) Block(ctx context.Context, key string, d time.Duration) error {
	req := r.request(key, 1)
	switch err := req.validate(ctx); {
	case err != nil:
		return err
	case d <= 0:
		return fmt.Errorf("allot: Block needs a duration above zero, not %v; Reset lifts a block", d)
	}
	return req.block(ctx, min(local.Ceil(d), local.Century))
}

// BlockedKey is a key that a rule denies, because of [Rule.Block] or [Rule.BlockNetwork].
type BlockedKey struct {
	// A name or key that takes over 64 bytes in Redis is given as "#" and a digest.
	Rule, Key string
	Until     time.Time
	IsNetwork bool // whether Key is that of BlockNetwork, such as "198.51.100.0/24"
}

// Blocks lists the fleet's blocks by rule and key, also those of rules that this limiter does not
// have. While Redis is away it returns the ones that the node knows of, with [ErrUnavailable].
func (l *Limiter) Blocks(ctx context.Context) (blocks []BlockedKey, err error) {
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	if l.link != nil {
		err = changeError(ctx, l.mirror.ReadAll(ctx))
	}
	live, now := l.blocks.Live(l.clock.Now()), time.Now()
	for subject, left := range live {
		rule, key := remote.ReadSubject(subject)
		network := remote.SubjectNetwork(subject)
		if network.IsValid() {
			key = network.String()
		}
		blocks = append(blocks, BlockedKey{rule, key, now.Add(left), network.IsValid()})
	}
	slices.SortFunc(blocks, func(a, b BlockedKey) int { return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key)) })
	return blocks, err
}

// subject names the request's rule and key in the fleet list.
func (req *request) subject() string { return req.rule.subjects + remote.Text(req.key) }

// blockedFor is what is left of any block of a key, or of a network that it is in.
func (s *ruleState) blockedFor(key string, now time.Duration) time.Duration {
	if !s.lim.blocks.Any() {
		return 0
	}
	return max(s.keyBlockedFor(key, now), s.networkBlockedFor(key, now))
}

// keyBlockedFor is what is left of any block of the key itself.
func (s *ruleState) keyBlockedFor(key string, now time.Duration) (left time.Duration) {
	if blocks := &s.lim.blocks; blocks.Any() {
		left, _ = blocks.Left(s.subjects+remote.Text(key), now)
	}
	return left
}

// block blocks the request's key for a span. The record comes before the list, so whoever replaces
// the block in the list can then take it out of the record.
func (req *request) block(ctx context.Context, span local.Micros) error {
	l, ban := req.rule.lim, local.Ban{Subject: req.subject(), For: span}
	if l.link == nil {
		defer l.waiters.Invalidate(req.target().Key)
		return l.banAlone(ban)
	}

	budget := l.link.Budget(ctx, l.clock.Now())
	isRecorded, isFirst := false, req.rule.keyBlockedFor(req.key, l.clock.Now()) == 0
	if limit := req.policy.spec; limit.Kind != local.Unlimited {
		limit.Zone, limit.Queue = nil, 0 // to lift a block needs neither
		ban.Limit = unique.Make(limit)
		isRecorded = req.change(&budget, local.Request{Op: local.Block, BlockFor: span}) == nil
	}
	if req.rule.facts().Keys == summary.Masked {
		l.mirror.Ban(local.Ban{Subject: remote.SecretMarkSubject(req.rule.subjects), Ends: span + liftLife}) // it is sent no later than the block
	}
	previous, err := l.awaitListing(&budget, l.mirror.Ban(ban))
	if err != nil && isRecorded && isFirst && !l.transient && !errors.Is(err, ErrTooManyBlocks) {
		err = l.banAlone(ban) // only the list is away, and it is told on its return
		l.blocks.Unlist(ban.Subject)
	}
	switch {
	case errors.Is(err, ErrTooManyBlocks):
		req.unblock(&budget, ban)
		return err
	case req.recordOf(previous).Name != req.target().Name:
		req.unblock(&budget, previous)
	case previous.At+previous.For > l.listTime(l.clock.Now())+span: // its own write may have come after this one's
		req.unblock(&budget, previous)
	}
	return changeError(ctx, err)
}

// reset clears the record of the request's key, and lifts any block.
func (req *request) reset(ctx context.Context) error {
	l, now := req.rule.lim, req.rule.lim.clock.Now()
	lift, wasBlocked := local.Ban{Subject: req.subject()}, req.rule.keyBlockedFor(req.key, now) > 0
	budget := remote.NewBudget(ctx, l.clock, now, l.timeout)
	if l.link == nil {
		_ = l.banAlone(lift) // there is always room for a lift
		return req.clear(&budget)
	}

	if wasBlocked || l.transient || !l.mirror.IsWhole(now) || l.link.ListMayBePartial(now) {
		lift.Ends = liftLife // the list may have lost a block that some node will put back
	}
	listing := l.mirror.Ban(lift)
	err := req.clear(&budget)
	previous, listErr := l.awaitListing(&budget, listing)
	req.unblock(&budget, previous)
	if wasBlocked || l.transient || req.policy.spec.Kind == local.Unlimited { // or else the list had nothing to lift
		err = cmp.Or(err, listErr)
	}
	return changeError(ctx, err)
}

// liftLife is the least time for which the fleet list keeps a lift that finds no block.
const liftLife = 60 * local.Second

func (req *request) clear(b *remote.Budget) error {
	if req.policy.spec.Kind == local.Unlimited {
		req.rule.lim.waiters.Invalidate(req.target().Key)
		return nil
	}
	return req.change(b, local.Request{Op: local.Reset})
}

// awaitListing waits for a ban to reach the fleet list, and returns the one that it has replaced.
func (l *Limiter) awaitListing(b *remote.Budget, listing *leasesync.ListRequest) (local.Ban, error) {
	if err := l.link.AwaitList(b, listing.Done); err != nil {
		if b.Context().Err() == nil {
			listing.Withdraw()
		}
		return local.Ban{}, err
	}
	if errors.Is(listing.Err, leasesync.ErrListFull) {
		return local.Ban{}, ErrTooManyBlocks
	}
	return listing.Previous, listing.Err
}

// banAlone makes a ban on this node only.
func (l *Limiter) banAlone(ban local.Ban) error {
	now := l.clock.Now()
	if !l.blocks.Set(ban, l.listTime(now), now) {
		return ErrTooManyBlocks
	}
	l.listChanged(ban.Subject)
	l.listSettled()
	return nil
}

// listTime is the time that the blocks go by: Redis's, or without it one that never steps.
func (l *Limiter) listTime(now time.Duration) local.Micros {
	if l.link == nil {
		return l.clock.Steady(now)
	}
	return l.clock.Instant(now).Date
}

// recordOf returns the record that holds a block of the request's key too, or the zero Target.
func (req *request) recordOf(ban local.Ban) local.Target {
	if ban.For == 0 || ban.Limit == (unique.Handle[local.Limit]{}) {
		return local.Target{}
	}
	limit := ban.Limit.Value()
	limit.Zone = time.UTC
	return local.NewTarget(req.rule.lim.link.Space.Key(req.rule.name, &limit, req.key), &limit)
}

// unblock takes a block out of its record, if it has one. That is always safe, since it is the list
// that counts. It goes ahead even if the budget runs out.
func (req *request) unblock(b *remote.Budget, ban local.Ban) {
	if l, record := req.rule.lim, req.recordOf(ban); record.Limit != nil {
		_ = l.awaitChange(b, l.send(record, local.Request{Op: local.Unblock}, durable))
	}
}

// listChanged follows news in the node's copy of the fleet list. If that is of a block, it sees to
// it that the next decision on the subject goes by it.
func (l *Limiter) listChanged(subject string) {
	l.sweeper.Schedule()
	if network := remote.SubjectNetwork(subject); network.IsValid() {
		l.indexNetwork(subject, network)
	} else if subject != "" && l.link != nil {
		l.invalidateSubject(subject)
	}
}

// invalidateSubject has the leases and waiters of a subject heed a change in its blocks.
func (l *Limiter) invalidateSubject(subject string) {
	now := l.clock.Now()
	for holder := range l.background.Leases.OfSubject(subject) {
		holder.Invalidate(now, holder.Owner.BlockedFor() > 0)
	}
	if r := l.ruleOf(subject); r != nil && l.waiters.Any() { // those under other limits look again within a second
		_, key := remote.ReadSubject(subject)
		req := r.request(key, 1)
		l.waiters.Invalidate(req.target().Key)
	}
}

// consultList has a node that lacks part of the fleet list look up what concerns some requests: one
// that has just started, or a Transient one. It waits for a quarter of the timeout at most.
func (l *Limiter) consultList(c *call, items []item) {
	first := l.listIDs(items, c.now)
	l.lookUp(c, first...)
	if l.mirror.IsWhole(c.now) || !l.blocks.Any() {
		return
	}
	if ids := l.listIDs(items, c.now); len(ids) > len(first) { // a rule has turned out to have networks
		l.lookUp(c, ids...)
	}
}

// listIDs returns the entries of the fleet list that concern some requests.
func (l *Limiter) listIDs(items []item, now time.Duration) (ids []string) {
	for i := range items {
		req := &items[i].request
		if req.policy.overdraft > 0 { // it does not wait for Redis
			continue
		}
		ids = append(append(ids, req.subject()), req.networkIDs()...)
		if req.policy.spec.Kind.IsLasting() {
			ids = append(ids, l.link.Space.SalesID(req.target(), l.listTime(now)))
		}
	}
	return ids
}

func (l *Limiter) lookUp(c *call, ids ...string) {
	if len(ids) == 0 || l.link.ListOutage() != nil {
		return
	}
	lookup, brief := l.mirror.Lookup(ids...), c.budget.FirstQuarter()
	if l.link.AwaitList(&brief, lookup.Done) != nil {
		lookup.Withdraw()
	}
	c.now = l.clock.Now()
}

// tryBlock denies a request whose key is blocked. A hot key then denies the next ones by itself.
// A Peek asks its record first: see addBlock.
func (c *call) tryBlock(req *request, res *result) {
	left := req.rule.blockedFor(req.key, c.now)
	if left == 0 || c.mode == peeking || res.Limit.HasEnded(c.lim.clock.Instant(c.now).Date) {
		return
	}
	if res.hot != nil {
		res.hot.Block(c.now, left)
	}
	q := local.Request{Op: local.Peek, Limit: res.Limit, Cost: req.cost, Waiters: req.waiters}
	res.readReply(&q, &local.Reply{Status: local.Blocked, Retry: local.Ceil(left), Reset: res.knownReset(c.now)}, FromMemory, nowhere)
}

// knownReset is how long the usage of a grant's record lasts, as far as the node knows.
func (g *grant) knownReset(now time.Duration) local.Micros {
	l := g.rule.lim
	switch at := l.clock.Instant(now); {
	case g.Limit.Kind == local.Unlimited || g.Limit.Kind == local.Concurrency:
	case l.link == nil:
		var reply local.Reply
		l.table.Apply(g.Key, at, &local.Request{Op: local.Peek, Limit: g.Limit, Cost: 1}, &reply)
		return reply.Reset
	default:
		if last := g.lastSnapshot(); last != nil {
			return last.Usage.Until - at.For(g.Limit)
		}
	}
	return 0
}

// addBlock makes the answer to a Peek heed the key's block.
func (d *Decision) addBlock(left time.Duration) {
	if left == 0 || d.Reason == Ended {
		return
	}
	if d.Reason == Blocked {
		left = max(left, d.RetryAfter)
	}
	d.Allowed, d.Reason, d.Remaining, d.RetryAfter, d.ResetAfter = false, Blocked, 0, left, max(d.ResetAfter, left)
}
