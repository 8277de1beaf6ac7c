package allot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// Usage is how much of its limit a key has used, for a customer's page or an invoice.
type Usage struct {
	// Used leaves out tokens that are leased and not spent, and counts those of a [Limiter.Hold].
	// It is above Limit after a downgrade, or a charge that went over.
	Used  int64
	Limit int64 // as in [Decision]

	// Resets is the end of the period of a [Calendar] or [FixedWindow]. For a bucket, a
	// [SlidingWindow] or a [Distinct], it is when Used will be back at zero. It is the zero time
	// if there is nothing to wait for, as with a [Quota] or [Concurrency].
	Resets       time.Time
	BlockedUntil time.Time // the zero time unless the key is blocked
}

const (
	// longestUsage bounds a call of Usage. It leaves time for a dead node to drop out of the fleet.
	longestUsage = 10 * time.Second
	// keysAtOnce is how many keys are read together, so that decisions do not queue behind them all.
	keysAtOnce = 256
	// overloadPause is the wait before keys are read again that Redis had no time for.
	overloadPause = 5 * time.Millisecond
)

var (
	errUnanswered = errors.New("a key's record did not answer, or Restore has not said what it has used")
	errLapsing    = errors.New("holds whose time is up are still being freed")
	errRestoring  = errors.New("a quota has lost data, and is hearing from the nodes")
)

// Usage returns that of each check's key under its rule, in their order, and takes nothing. The
// other fields of a check are ignored. There may be up to 1,000 checks, of any kinds.
//
// If any of the keys is leased, all nodes are asked what they have spent, and keep their leases.
// Usage waits for each that is alive, and so for about 4 s just after one has died. Where Redis
// refuses pub/sub, it waits 1 s for the leases to be renewed.
//
// It may take longer than the limiter's timeout, for as long as Redis keeps answering. After 10 s it
// returns an error that matches [context.DeadlineExceeded]. While Redis is away it returns
// [ErrUnavailable], within about one timeout.
func (l *Limiter) Usage(ctx context.Context, checks ...Check) ([]Usage, error) {
	if len(checks) > maxChecks {
		return nil, fmt.Errorf("allot: %d checks in one call are more than %d", len(checks), maxChecks)
	}
	readings := make([]*reading, len(checks))
	for i, check := range checks {
		readings[i] = new(reading)
		if err := l.readCheck(&Check{Rule: check.Rule, Key: check.Key}, reserving, &readings[i].request); err != nil {
			return nil, err
		}
	}
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(ctx, longestUsage)
	defer cancel()
	c := call{lim: l, ctx: bounded, mode: peeking}
	switch err := c.measure(readings); {
	case err == nil:
	case l.usable(ctx) != nil:
		return nil, l.usable(ctx)
	case bounded.Err() != nil:
		return nil, fmt.Errorf("allot: Usage gave up after %v: %w", longestUsage, err)
	default:
		return nil, unavailable(err)
	}
	usages := make([]Usage, len(readings))
	for i := range readings {
		usages[i] = readings[i].usage
	}
	return usages, nil
}

// reading is one key of a call of Usage, and what is known of it so far.
type reading struct {
	request request
	usage   Usage
	records []string
	// unsettled means that they may have admitted more than Redis has been told.
	unsettled bool
}

// measure reads the keys. If any is unsettled, it reads them again once the nodes have reported.
func (c *call) measure(readings []*reading) error {
	if err := c.readAll(readings); err != nil {
		return err
	}
	if !slices.ContainsFunc(readings, func(r *reading) bool { return r.unsettled }) {
		return nil
	}
	// The others are named too: a busy node may have let a lease run out, which looks like none.
	rollCall := remote.RollCall{ID: c.lim.newID()}
	for _, r := range readings {
		rollCall.Records = append(rollCall.Records, r.records...)
	}
	if err := c.lim.link.CallRoll(c.ctx, rollCall); err != nil {
		return err
	}
	return c.readAll(readings)
}

// answerRoll reports for a call of Usage, this node's or another's. It does not wait. If it fails,
// the node is asked again.
func (l *Limiter) answerRoll(notice remote.Notice) {
	rollCall, ok := l.link.ReadRollCall(notice)
	if !ok {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), longestUsage)
		defer cancel()
		if l.background.Report(ctx, rollCall.Records) == nil {
			l.link.AnswerRoll(rollCall.ID)
		}
	}()
}

// readAll reads the keys a part at a time, each under a timeout of its own.
func (c *call) readAll(readings []*reading) error {
	for part := range slices.Chunk(readings, keysAtOnce) {
		c.start()
		c.lookUpListed(part)
		if err := c.read(part); err != nil {
			return err
		}
	}
	return nil
}

// lookUpListed has the node hear what the fleet list has of the keys, unless it knows.
func (c *call) lookUpListed(readings []*reading) {
	l := c.lim
	if l.link == nil {
		return
	}
	var ids []string
	whole := l.mirror.IsWhole(c.now)
	for i := range readings {
		req := &readings[i].request
		if !whole || req.rule.blockedFor(req.key, c.now) > 0 { // another node may just have changed that
			ids = append(ids, req.subject())
		}
		if !whole && req.policy.spec.Kind.IsLasting() {
			ids = append(ids, l.link.Space.SalesID(req.target(), l.listTime(c.now)))
		}
	}
	l.lookUp(c, ids...)
}

// read asks the records of the keys. It asks again those that first need their usage from
// [Restore], have moved to or from shards, or count holds whose time is up, and those that a busy
// Redis has not answered in time.
func (c *call) read(readings []*reading) error {
	for tries := 0; len(readings) > 0; {
		if tries > max(maxSeeds, shard.MaxDetours) {
			return errUnanswered
		}
		items, ends := make([]item, 0, len(readings)), make([]int, len(readings))
		for i, r := range readings {
			items = c.lim.appendRecords(items, r.request)
			ends[i] = len(items)
		}
		if err := c.peekAll(items); err != nil {
			return err
		}
		if c.awaitLapses(items) {
			continue
		}
		if slices.ContainsFunc(items, func(it item) bool { return it.result.overdue > local.Second }) {
			if !c.budget.HalfSpent() { // it was not for want of time
				return errLapsing
			}
			c.start()
			continue
		}
		var again []*reading
		start := 0
		for i, r := range readings {
			done, err := c.sumUp(r, items[start:ends[i]])
			if err != nil {
				return err
			}
			if !done {
				again = append(again, r)
			}
			start = ends[i]
		}
		readings = again
		hasUnanswered := slices.ContainsFunc(items, func(it item) bool { return it.result.progress == unreachable })
		if len(again) > 0 && (hasUnanswered || c.budget.Left() == 0) {
			c.start()
			c.budget.Pause(overloadPause)
		} else {
			tries++
		}
	}
	return nil
}

// failure is why a record has not answered, or nil if it only needs more time. A server that answers
// nobody for a whole timeout is taken down, and so is not waited for.
func (c *call) failure(res *result) error {
	link := c.lim.link
	timedOut, shed := c.budget.Left() == 0, res.pending == nil && link.Serves(res.Target, c.now)
	if timedOut || shed {
		return link.Outage(res.Name)
	}
	return cmp.Or(link.Outage(res.Name), errUnanswered)
}

// peekAll takes items through the stages that ask their records, and leaves each whole reply in its
// result. Unlike decide, it goes on after a denial, and has no failover.
func (c *call) peekAll(items []item) error {
	l := c.lim
	if err := l.usable(c.ctx); err != nil {
		return err
	}
	c.route(items)
	if l.link != nil {
		if err := c.askRedis(items); err != nil {
			return err
		}
	}
	for i := range items {
		switch req, res := &items[i].request, &items[i].result; {
		case res.progress == routed: // in a limiter without Redis
			q, reply := c.message(req, res, false), new(local.Reply)
			l.table.Apply(res.Key, l.clock.Instant(c.now), &q, reply)
			res.readReply(&q, reply, FromMemory, nowhere)
			res.reply = reply
		case res.progress == unreachable:
			// sumUp finds out why.
		case res.pending != nil:
			res.reply = &res.pending.Steps[res.step].Reply
		}
	}
	return l.seedAll(c, items)
}

// sumUp works out a key's usage from the replies of its records. It reports false if they must be
// asked again.
func (c *call) sumUp(r *reading, records []item) (done bool, err error) {
	l, req := c.lim, &r.request
	*r = reading{request: *req, usage: Usage{Limit: req.policy.capacity}}
	blocked := req.rule.blockedFor(req.key, c.now)
	for i := range records {
		res := &records[i].result
		switch reply := res.reply; {
		case res.progress == unreachable:
			return false, c.failure(res)
		case reply == nil: // it is Unlimited
			continue
		case reply.Status == local.Moved:
			return false, l.shards.Refresh(&c.budget, shard.Key{Target: req.target(), Shards: req.policy.shards})
		case reply.Status == local.Unseeded && (res.isUnseeded() || c.budget.Left() == 0): // it has its usage now, or soon
			return false, nil
		case reply.Status == local.Unseeded:
			return false, errUnanswered
		case reply.Status == local.Unavailable:
			return false, errRestoring
		case reply.Status == local.Blocked:
			blocked = max(blocked, reply.Retry.Duration())
		}
		r.add(res)
	}
	if blocked > 0 {
		r.usage.BlockedUntil = time.Now().Add(blocked).Round(0)
	}
	return true, nil
}

// add takes in the reply of one of the key's records.
func (r *reading) add(res *result) {
	l, reply := res.rule.lim, res.reply
	r.usage.Used += reply.Spent(res.Limit)
	if resets := resetTime(res.Limit, reply); resets.After(r.usage.Resets) {
		r.usage.Resets = resets
	}
	r.records = append(r.records, res.Name)
	if l.link != nil && (reply.Out > 0 || res.policy.overdraft > 0) {
		r.unsettled = true
	}
}

// resetTime is [Usage.Resets] for one record.
func resetTime(l *local.Limit, reply *local.Reply) time.Time {
	spent, wait := reply.Spent(l), reply.Reset
	switch {
	case l.Kind == local.Quota || l.Kind == local.Concurrency:
		return time.Time{}
	case l.Kind.Dated():
		_, end := l.Window(reply.Now)
		return time.UnixMicro(int64(end)).In(cmp.Or(l.Zone, time.Local))
	case spent == 0 || wait >= local.Century:
		return time.Time{}
	case l.Kind.IsBucket(): // the reply's wait is also for the tokens that are leased
		wait = local.Micros(float64(wait) * float64(spent) / float64(spent+reply.Out))
	}
	return time.Now().Add(wait.Duration()).Round(0)
}
