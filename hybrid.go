package allot

import (
	"cmp"
	"context"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// This file is a request's way, from top to bottom. Nearly every request for a hot key ends
// in allow. All others go through decide: from AllowAll, Reserve and Acquire in reservation.go,
// from Decide, Hold and AllowUpTo in files of their own, from Peek in admin.go, and from the waiters in wait.go.

// allow answers from a hot key's lease if it can, with no lock and no allocation.
func (r *Rule) allow(ctx context.Context, key string, n int64, d *Decision) error {
	p, fingerprint := r.policy.Load(), hotkey.NewFingerprint(key)
	if hot := r.findHot(p, fingerprint, n); hot != nil && !r.lim.gates.Has(&hot.Key) && ctx.Err() == nil {
		if v, update, signal := hot.Lease.Propose(r.lim.clock.Now(), n); signal == local.Answered {
			d.set(r, p, v, FromMemory) // before the commit, which flushes these writes: the caller's copy would wait for them
			if update.Commit() {
				return nil
			}
			hot.Lease.Collided()
		}
	}
	if uint64(n-1) < p.tableCost && r.allowFromTable(ctx, p, key, fingerprint, n, d) {
		return nil
	}
	if p.spec.Kind.IsSet() {
		d.Rule = r
		return r.wrongKind(p, "Allow")
	}
	items := [1]item{{request: request{rule: r, policy: p, key: key, fingerprint: fingerprint, cost: n}}}
	return r.lim.decideOne(ctx, taking, &items, d)
}

// allowFromTable is the same short way in a limiter without Redis. It reports whether it answered.
func (r *Rule) allowFromTable(ctx context.Context, p *policy, key string, fingerprint hotkey.Fingerprint, n int64, d *Decision) bool {
	l := r.lim
	if l.usable(ctx) != nil {
		return false
	}
	id, now := r.tableKey(p, fingerprint), l.clock.Now()
	if r.blockedFor(key, now) > 0 || l.gates.Has(&id) {
		return false
	}
	v, ok := l.table.Take(id, l.clock.Instant(now), &p.spec, n)
	l.sweeper.Schedule()
	if ok {
		d.set(r, p, v, FromMemory)
		r.countOne(id, key, now, FromMemory, d.Reason, n)
	}
	return ok
}

// item is one request of a call, and what has become of it.
type item struct {
	request request
	result  result
}

// request is what a caller asks of one key. The pipeline never changes it.
type request struct {
	rule        *Rule
	policy      *policy
	key         string
	fingerprint hotkey.Fingerprint
	cost        int64
	party       fair.Party
	member      string         // a value or a slot, in a set
	waiters     *local.Waiters // if it stands for the first callers in a queue
}

// mode is what a call wants done with its requests.
type mode uint8

const (
	taking    mode = iota
	reserving      // taking tokens that may be given back later
	peeking        // asking what a take would get
	trying         // taking from memory or not at all, for a caller who will otherwise wait
	queueing       // taking for a queue of waiters, who are counted as they pass
	holding        // taking as the parts of a hold, which is counted once it stands
	gathering      // taking some of what a caller wants, who is counted when that is over
	awaiting       // reserving for a caller who waits if it is denied, and is counted when that is over
	tryingAll      // awaiting, from memory or not at all
)

// reserves reports whether the caller gets a [Reservation].
func (m mode) reserves() bool { return m == reserving || m == awaiting || m == tryingAll }

// staysInMemory reports whether a request that memory cannot answer is left without an answer.
func (m mode) staysInMemory() bool { return m == trying || m == tryingAll }

// goesOn reports whether the caller waits or asks again after a denial, which is then not counted.
func (m mode) goesOn() bool { return m.staysInMemory() || m == gathering || m == awaiting }

// needsRecord reports whether only the record itself can answer: not a lease, nor what it said before.
func (m mode) needsRecord() bool { return m == peeking || m == queueing || m == holding }

// countsAtOnce reports whether an answer is its caller's last, and so is counted in the pipeline.
func (m mode) countsAtOnce() bool { return m == taking || m == reserving || m == trying }

// result is what has become of a request.
type result struct {
	progress  progress
	verdict   local.Verdict
	source    Source
	tooLarge  bool
	overShare bool         // refused by its key's gate
	counted   bool         // by the lease that answered
	reply     *local.Reply // in full, if the request is for waiters

	grant // where it was asked and, if it was allowed, the way to commit or return its tokens
	trail shard.Trail
	home  local.Key // of its key as a whole

	// While it is asking Redis, it has a step in a call or waits for a lease's renewal.
	pending *remote.Pending
	step    int
	waiter  *leasesync.Waiter
	// peeked means that an approximate Distinct was found to have room. It cannot forget a
	// value, so it is told of one only when all other requests have passed.
	peeked bool
	// unreported means that a Peek has counted the tokens of other nodes' long leases as used.
	unreported bool
	// overdue, unless zero, is for how long its record has counted tokens of holds whose time is up.
	overdue   local.Micros
	hasLeases bool // whether its record counted leased tokens as used
	// recalledAt is when it first waited for leased tokens to be handed back, or zero.
	recalledAt time.Duration
	seeds      uint8 // how often its record has been given its usage by [Restore]
}

// progress is how far a request has got.
type progress uint8

const (
	unrouted progress = iota
	routed
	asking
	unreachable // Redis cannot answer it
	answered
	// provisional: it would pass, but has no tokens yet. It is asked again if all the others pass.
	provisional
)

func (res *result) answer(v local.Verdict, source Source, from origin) {
	res.progress, res.verdict, res.source = answered, v, source
	if v.Allowed {
		res.origin = from
	}
}

func (res *result) hasAnswer() bool { return res.progress == answered || res.progress == provisional }

func (res *result) denied() bool { return res.progress == answered && !res.verdict.Allowed }

// decideOne is decide for a call with one request, which it validates.
func (l *Limiter) decideOne(ctx context.Context, m mode, items *[1]item, d *Decision) error {
	req := &items[0].request
	err := req.validate(ctx)
	if err == nil {
		c := call{lim: l, ctx: ctx, mode: m}
		c.start()
		err = c.decide(items[:])
	}
	if err != nil {
		*d = Decision{Rule: req.rule}
		return err
	}
	d.setResult(req, &items[0].result)
	return nil
}

// call is what the stages of one call of the API share. Its items are passed beside it: were
// they in it, they would have to be on the heap.
type call struct {
	lim    *Limiter
	ctx    context.Context
	mode   mode
	now    time.Duration
	budget remote.Budget // all waits for Redis share one timeout
	tie    *tiedHold     // if it is a Hold whose id goes with its takes
}

// start reads the clock, from which the call's timeout runs.
func (c *call) start() {
	c.now = c.lim.clock.Now()
	c.budget = remote.NewBudget(c.ctx, c.lim.clock, c.now, c.lim.timeout)
}

// decide answers valid requests: all of them pass, or none is charged. Its only errors are
// ErrClosed and those of ctx. An outage is not an error.
func (c *call) decide(items []item) (err error) {
	for i := range items {
		if isTooLarge(&items[i].request, items[:i]) && (c.mode != peeking || len(items) == 1) {
			return c.refuseTooLarge(&items[i].request, &items[i].result)
		}
	}

	if l := c.lim; l.link != nil && !l.mirror.IsWhole(c.now) {
		l.consultList(c, items)
	}

	// One denial decides the call. Later stages would only take tokens in order to return
	// them, so they are skipped, and the other requests may be left without an answer.
	for again := true; again; {
		c.route(items)
		if c.lim.gates.Any() && !c.passGates(items) {
			break
		}
		open := c.tryMemory(items)
		if c.mode.staysInMemory() {
			break
		}
		if open > 0 && !anyDenied(items) {
			err = c.askRedis(items)
		}
		if err == nil {
			err = c.lim.seedAll(c, items)
		}
		if err == nil && open > 0 && (c.mode == peeking || !anyDenied(items)) {
			c.failover(items)
		}
		again = err == nil && c.reopen(items)
	}
	c.tellGates(items)

	switch {
	case c.mode == peeking:
		return err
	case err == nil && allAllowed(items):
		c.commit(items)
	default:
		c.rollBack(items)
	}
	if err == nil && c.mode.countsAtOnce() {
		c.count(items)
	}
	return err
}

func allAllowed(items []item) bool {
	for i := range items {
		if res := &items[i].result; res.progress != answered || !res.verdict.Allowed {
			return false
		}
	}
	return true
}

func anyDenied(items []item) bool {
	for i := range items {
		if items[i].result.denied() {
			return true
		}
	}
	return false
}

// isTooLarge reports whether a request could not pass even on an untouched key, after the
// earlier ones of its call.
func isTooLarge(req *request, earlier []item) bool {
	total := req.cost
	for i := range earlier {
		if other := &earlier[i]; other.result.trail.Place != shard.Pinned && req.sharesTokens(&other.request) {
			total += other.request.cost
		}
	}
	return req.cost > req.policy.maxCost || total > max(req.cost, req.policy.capacity)
}

// refuseTooLarge denies a call with a cost that its limit could never hold, and finds out what
// is left of that key.
func (c *call) refuseTooLarge(req *request, res *result) error {
	var v local.Verdict
	known := req.policy.maxCost == 0
	if hot := req.rule.findHot(req.policy, req.fingerprint, 1); hot != nil {
		v, known = hot.Lease.Estimate(c.now)
	}
	source := FromMemory
	if !known {
		look, one := *c, *req
		look.mode, look.tie = peeking, nil
		one.cost, one.member, one.waiters = 1, "", nil
		d, err := look.peek(one)
		if err != nil {
			return err
		}
		v.Left, v.Reset, source = d.Remaining, d.ResetAfter, d.Source
	}
	res.answer(local.Verdict{Left: v.Left, Retry: Never, Reset: v.Reset}, source, nowhere)
	res.tooLarge, res.home = true, req.target().Key
	if c.mode.countsAtOnce() {
		req.count(res, c.now)
	}
	return nil
}

// Stage 1: route each request to its key's record, or to one of its shards, and find out
// whether that is hot on this node.
func (c *call) route(items []item) {
	l := c.lim
	for i := range items {
		req, res := &items[i].request, &items[i].result
		if res.progress != unrouted {
			continue
		}
		p := req.policy
		res.progress, res.rule, res.policy, res.cost, res.member = routed, req.rule.ruleState, p, req.cost, req.member
		if p.spec.Kind == local.Unlimited {
			res.Limit = &p.spec
			res.answer(local.Verdict{Ruling: local.Ruling{Allowed: true}, Left: p.capacity}, FromMemory, nowhere)
			c.tryBlock(req, res)
			continue
		}
		if res.trail.Place == shard.Pinned {
			res.hot = req.rule.findHot(p, shardFingerprint(req.fingerprint, res.Target), req.cost)
			continue
		}
		res.hot = req.rule.findHot(p, req.fingerprint, req.cost)
		if res.hot != nil {
			res.Target = res.hot.Target
		} else {
			res.Target = req.target()
			if l.link != nil && l.background.Leases.Wake(res.Key) {
				res.hot = req.rule.findHot(p, req.fingerprint, req.cost)
			}
		}
		res.home = res.Key
		if !p.splittable || p.shards == 0 && !l.shards.Any() || c.mode == peeking {
			continue
		}
		res.Target = l.shards.Route(&c.budget, shard.Key{Target: res.Target, Shards: p.shards}, req.cost, &res.trail)
		c.now = l.clock.Now() // it may have waited for a split or a merge
		switch res.trail.Place {
		case shard.AtShard:
			res.hot = req.rule.findHot(p, shardFingerprint(req.fingerprint, res.Target), req.cost)
		case shard.Lost, shard.TooLarge:
			res.progress = unreachable
		default:
		}
	}
}

// Stage 2: answer what memory can, without waiting. It returns how many requests are left.
func (c *call) tryMemory(items []item) (open int) {
	if c.lim.link == nil && len(items) > 0 {
		c.askTable(items)
		return 0
	}
	for i := range items {
		req, res := &items[i].request, &items[i].result
		if res.progress == routed && !c.mode.needsRecord() && req.waiters == nil {
			c.askMemory(req, res, len(items) > 1)
		} else if !res.hasAnswer() {
			c.tryBlock(req, res)
		}
		if !res.hasAnswer() {
			open++
		}
	}
	return open
}

// askMemory answers a request if it can. undoable means that another request of the call may
// yet be denied, and this one's tokens returned.
func (c *call) askMemory(req *request, res *result, undoable bool) {
	wasCold := res.hot == nil
	if wasCold {
		res.hot = c.lim.observe(req, res.Target, c.now)
	}
	if res.hot != nil { // the lease of a blocked key admits nobody
		c.tryLease(res, undoable)
	}
	if !res.hasAnswer() {
		c.tryBlock(req, res)
	}
	if wasCold && !res.hasAnswer() {
		res.tryKnownDenial(c.now)
	}
	if !res.hasAnswer() && req.policy.overdraft >= req.cost {
		c.tryOverdraft(res)
	}
}

// askTable answers the requests of a limiter without Redis, all in one step.
func (c *call) askTable(items []item) {
	l, now := c.lim, c.lim.clock.Instant(c.now)
	defer l.sweeper.Schedule()
	for i := 0; l.blocks.Any() && i < len(items); i++ {
		if req, res := &items[i].request, &items[i].result; res.progress == routed {
			c.tryBlock(req, res)
		}
	}
	if anyDenied(items) {
		return
	}
	if req, res := &items[0].request, &items[0].result; len(items) == 1 && res.progress == routed {
		var reply local.Reply
		q := c.message(req, res, false)
		l.table.Apply(res.Key, now, &q, &reply)
		res.readReply(&q, &reply, FromMemory, fromTable)
		return
	}

	asked, keys, takes := make([]int, 0, 4), make([]local.Key, 0, 4), make([]local.Request, 0, 4)
	for i := range items {
		if req, res := &items[i].request, &items[i].result; res.progress == routed {
			asked, keys, takes = append(asked, i), append(keys, res.Key), append(takes, c.message(req, res, false))
		}
	}
	replies := append(make([]local.Reply, 0, 4), make([]local.Reply, len(takes))...)
	from := nowhere
	if l.table.TakeAll(keys, now, takes, replies) {
		from = fromTable
	}
	for n, i := range asked {
		res := &items[i].result
		res.readReply(&takes[n], &replies[n], FromMemory, from)
		if from == nowhere && res.verdict.Allowed {
			res.progress = provisional
		}
	}
}

// tryLease answers from a hot key: with its tokens, or with what Redis last said of it.
func (c *call) tryLease(res *result, undoable bool) {
	hot := res.hot
	if c.mode.reserves() || undoable {
		res.receipt = hot.Lease.Receipt()
	}
	v, signal := hot.Lease.Take(c.now, res.cost, !c.mode.goesOn())
	if signal&local.Due != 0 {
		hot.Nudge()
	}
	if signal&local.Yield != 0 {
		c.lim.yielder.yield()
	}
	if signal&local.Answered != 0 {
		res.counted, res.stamp = res.trail.Place == shard.AtHome, res.receipt.Stamp
		res.answer(v, FromMemory, fromLease)
	}
}

// tryKnownDenial denies a request for a cold key if it is known not to pass yet.
func (res *result) tryKnownDenial(now time.Duration) {
	l := res.rule.lim
	if v, denied := l.cache.Deny(res.Target, res.cost, res.member, now); denied {
		res.answer(v, FromMemory, nowhere)
		l.yielder.answered()
	}
}

// tryOverdraft answers ahead of Redis, unless Redis is away or has too much to catch up on.
func (c *call) tryOverdraft(res *result) {
	l := c.lim
	if res.trail.Place != shard.AtHome || !l.link.Up(res.Name) || l.background.Overdrafts.Behind() {
		return
	}
	now := l.clock.Instant(c.now)
	v, signal := l.overdrafts.Take(res.Target, now, res.cost, res.policy.overdraft)
	if signal&local.Due != 0 {
		l.background.Overdrafts.Incurred()
	}
	l.sweeper.Schedule()
	if signal&local.Answered != 0 {
		res.stamp = now.Date
		res.answer(v, FromMemory, fromOverdraft)
		l.yielder.answered()
	}
}

// Stage 3: have Redis answer the rest, all at once. Those that it cannot are left unreachable.
func (c *call) askRedis(items []item) error {
	l := c.lim
	if err := l.usable(c.ctx); err != nil { // the caller may have left during an earlier wait
		return err
	}
	direct, othersOpen := make([]int, 0, 4), false
	for i := range items {
		res := &items[i].result
		if res.progress == routed {
			l.link.AwaitBeat(&c.budget, res.Target)
		}
		if res.progress == routed && !l.link.Serves(res.Target, c.now) {
			res.progress = unreachable
		}
		if res.progress == routed && items[i].request.waiters == nil {
			c.joinRenewal(res)
		}
		if res.progress == routed {
			direct = append(direct, i)
		} else if !res.hasAnswer() {
			othersOpen = true
		}
	}

	// Takes that one script call can carry are granted together or not at all. If anything else
	// is still open, each take is tentative: Redis tells other callers that it may be undone.
	switch fit := c.fitOneCall(items, direct); {
	case c.tie != nil && (!fit || !c.tie.fits(items, direct)):
		return errNotAtOnce
	case fit:
		c.submit(items, direct, othersOpen)
	default:
		for n := range direct {
			c.submit(items, direct[n:n+1], true)
		}
	}

	failed := false
	for i := range items {
		if req, res := &items[i].request, &items[i].result; res.progress == asking {
			endSpan := traceWait(c.ctx, req.rule.name)
			err := c.await(req, res)
			endSpan(err)
			if err != nil {
				res.progress, failed = unreachable, true
			}
		}
	}
	c.now = l.clock.Now()
	if failed {
		return l.usable(c.ctx)
	}
	return c.tie.outcome()
}

// joinRenewal has a request for a leased key wait for the lease's next renewal, if it has one.
func (c *call) joinRenewal(res *result) {
	if res.hot == nil || c.mode.needsRecord() {
		return
	}
	waiter := &leasesync.Waiter{Cost: res.cost}
	if res.hot.Join(waiter) {
		res.progress, res.waiter = asking, waiter
	}
}

// fitOneCall reports whether the requests with the given indexes are for different records on
// one server.
func (c *call) fitOneCall(items []item, indexes []int) bool {
	for n, i := range indexes {
		for _, j := range indexes[:n] {
			if items[i].result.Key == items[j].result.Key {
				return false
			}
		}
		if n > 0 && (c.mode == peeking || !c.lim.link.Together(items[indexes[0]].result.Name, items[i].result.Name)) {
			return false
		}
	}
	return true
}

// submit sends the requests with the given indexes in one call. What the node admitted of
// their keys in an outage goes first; afterCall sends it again if it does not arrive.
func (c *call) submit(items []item, indexes []int, tentative bool) {
	if len(indexes) == 0 || c.lim.shed(items, indexes) {
		return
	}
	l, pending := c.lim, remote.NewPending()
	for _, i := range indexes {
		if debt, owed := l.background.Debts.Take(items[i].result.Key, c.now); owed {
			debt.Request.Limit = debt.Limit
			pending.Add(debt.Name, &debt.Request)
		}
	}
	for n, i := range indexes {
		res := &items[i].result
		q := c.message(&items[i].request, res, tentative)
		q.Tentative = tentative && q.Op == local.Take && res.Limit.Kind != local.ApproxDistinct && c.mode != holding
		q.NeedsReports = c.mode == peeking
		if c.mode == peeking && res.hot != nil {
			q.Lease = res.hot.Standing()
		}
		q.WithNext = n < len(indexes)-1 || c.tie != nil
		res.progress, res.pending, res.step, res.waiter = asking, pending, len(pending.Steps), nil
		pending.Add(res.Name, &q)
	}
	c.tie.addTo(pending)
	pending.Finally = l.onOutcome
	l.link.Send(pending, c.now)
}

// shed leaves the requests with the given indexes unreachable if their call would wait too long
// behind others of the same rules. It reports whether it did.
func (l *Limiter) shed(items []item, indexes []int) bool {
	records := make([]string, 0, 4)
	for _, i := range indexes {
		records = append(records, items[i].result.Name)
	}
	if !l.link.Shed(records...) {
		return false
	}
	for _, i := range indexes {
		items[i].result.progress = unreachable
	}
	return true
}

// message is what a request asks of its record. undoable tells whether another request of
// the call may yet be denied.
func (c *call) message(req *request, res *result, undoable bool) local.Request {
	q := local.Request{Op: local.Take, Limit: res.Limit, Cost: req.cost, Member: req.member, Waiters: req.waiters, Hold: res.part}
	q.Refundable = (c.mode.reserves() || c.mode == holding || undoable) && res.Limit.Kind.IsBucket()
	if c.lim.link == nil {
		q.Limit, q.Seedable = res.tableLimit(), req.isSeedable()
	}
	if c.mode == peeking || undoable && res.Limit.Kind == local.ApproxDistinct && !res.peeked {
		q.Op = local.Peek
	}
	if req.waiters != nil && res.trail.Place == shard.AtShard {
		q.Waiters = req.waiters.ForShard(res.Limit)
	}
	return q
}

// await waits for the answer to a request that is asking Redis.
func (c *call) await(req *request, res *result) error {
	l := c.lim
	if w := res.waiter; w != nil {
		if err := l.link.Await(&c.budget, res.Name, w.Done); err != nil && res.hot.Leave(w) {
			return err
		}
		if w.Err == nil {
			res.receipt, res.stamp = w.Receipt, w.Receipt.Stamp
			res.answer(w.Verdict, FromRedis, fromLease)
		}
		return w.Err
	}

	if err := l.link.Wait(&c.budget, res.pending); err != nil {
		return err
	}
	step := &res.pending.Steps[res.step]
	if step.Err != nil {
		return step.Err
	}
	res.readReply(&step.Request, &step.Reply, FromRedis, fromRedis)
	if step.Withheld {
		res.progress, res.origin = provisional, nowhere
	} else {
		l.remember(res.Target, res.hot, &step.Request, &step.Reply, res.pending.Sent)
	}
	if c.mode == peeking {
		res.unreported = step.Reply.Unreported
		return nil
	}
	res.deferPeeked(&step.Request)
	if res.hot == nil && req.policy.longLeases && res.trail.Place == shard.AtHome {
		l.visit(req, &step.Reply, c.now)
	}
	return nil
}

// readReply answers a request with a record's reply to q.
func (res *result) readReply(q *local.Request, reply *local.Reply, source Source, from origin) {
	if q.Op == local.Peek {
		from = nowhere
	}
	if q.Waiters != nil {
		res.reply = new(*reply)
	}
	res.stamp, res.tentative = reply.Stamp, q.Tentative
	res.overdue, res.hasLeases = reply.Overdue(), reply.Out > 0
	res.answer(reply.Verdict(q), source, from)
}

// deferPeeked keeps a request provisional that passed as a Peek in place of a Take.
func (res *result) deferPeeked(q *local.Request) {
	if q.Op == local.Peek && res.verdict.Allowed {
		res.progress, res.peeked = provisional, true
	}
}

// Stage 4 is in failover.go: decide what is unreachable by its rule's outage policy.

// reopen comes after stage 4, and reports whether the call goes back to stage 1. A denial is
// final unless the request may pass at another shard, where its key has moved, or once leased
// or held tokens are back. If none is final, the requests that were denied or are provisional start again.
func (c *call) reopen(items []item) (again bool) {
	var pause time.Duration
	for i := range items {
		res := &items[i].result
		if c.mode == peeking && c.awaitLapses(items[i:i+1]) { // even if it would pass, more may be left
			res.progress = provisional
		}
		if !res.denied() || c.mayPassElsewhere(res) || c.mode != peeking && c.awaitLapses(items[i:i+1]) {
			continue
		}
		wait, hopeful := c.recall(res)
		if !hopeful {
			return false
		}
		pause = max(pause, wait)
	}
	if pause > 0 {
		if callerLeft := !c.budget.Pause(pause); callerLeft {
			return false
		}
		c.now = c.lim.clock.Now()
	}
	for i := range items {
		res := &items[i].result
		if res.denied() || res.progress == provisional {
			res.progress = unrouted
		}
		again = again || res.progress != answered
	}
	return again
}

func (c *call) mayPassElsewhere(res *result) bool {
	switch status := res.verdict.Status; {
	case status == local.Unseeded: // it has its usage now
		return true
	case c.mode == peeking:
		return false
	case status == local.Moved:
		c.lim.shards.Follow(&c.budget, shard.Key{Target: shard.Home(res.Target), Shards: res.policy.shards}, res.cost, &res.trail)
		return true
	case status == local.Blocked:
		return false
	}
	crowded := res.hot != nil && res.hot.Lease.Crowded()
	return res.trail.TryAnother(res.verdict.Retry, crowded) && (res.source == FromMemory || !c.budget.HalfSpent())
}

// recall asks for the leased tokens that a denied request needs. It returns how long to wait
// before asking Redis again, if there is time for that.
func (c *call) recall(res *result) (wait time.Duration, hopeful bool) {
	if !res.verdict.Recall {
		return 0, false
	}
	var asker *leasesync.Holder
	if res.hot != nil && c.mode != holding { // a hold cannot use the node's own lease
		asker = &res.hot.Holder
	}
	c.lim.background.Recalls.Send(remote.Notice{Kind: remote.Recall, Record: res.Name}, asker)
	res.recalledAt = cmp.Or(res.recalledAt, c.now)
	return leasesync.RecallWait(&c.budget, c.now-res.recalledAt)
}

// Stage 5: keep the tokens of all requests, or return them all.

func (c *call) commit(items []item) {
	for i := range items {
		res := &items[i].result
		if res.origin != nowhere {
			res.commit()
		}
		if res.recalledAt > 0 {
			c.lim.background.Recalls.Served(res.Target, res.cost)
		}
	}
}

// rollBack waits for Redis to have the tokens, while the budget lasts, so that the next request
// finds them there.
func (c *call) rollBack(items []item) {
	var returns []*sentChange
	for i := range items {
		res := &items[i].result
		if res.hasAnswer() && res.verdict.Allowed && res.Limit.Kind != local.Unlimited && (!c.mode.goesOn() || res.counted) {
			res.rule.refunded.Add(res.cost)
		}
		if sent := res.giveBack(res.cost); sent != nil {
			returns = append(returns, sent)
		}
		res.origin = nowhere
	}
	for _, sent := range returns {
		_ = c.lim.awaitChange(&c.budget, sent) // it goes ahead either way
	}
}

// Stage 6: count each answer, once.
func (c *call) count(items []item) {
	for i := range items {
		res := &items[i].result
		if res.hasAnswer() && !res.counted && (c.mode != trying || res.verdict.Allowed) {
			items[i].request.count(res, c.now)
		}
	}
	if len(items) > 1 && items[0].request.rule.setFacts.Load() == nil { // a rule set counts its own requests
		c.lim.recorder.countSurplus(items)
	}
}
