package allot

import (
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	leasesync "github.com/allot/allot/sync"
)

// slotRetry is the RetryAfter of a full Concurrency limit. Nobody knows when a
// slot will be released.
const slotRetry = 100 * time.Millisecond

// claim is one request to one key, on its way to an answer and after it.
type claim struct {
	rule *Rule
	*plan
	key    string
	print  hotkey.Print
	cost   int64
	member string // a value or a slot in a set, or the name of a hold

	// tentative means that the tokens must be returnable, without a trace, if
	// another claim of the same request is denied.
	tentative bool

	route
	hot    *hotKey
	record string // Redis's name for the key, once it has been needed

	// While Redis is being asked.
	session  *session
	waiter   *leasesync.Waiter
	question *question

	decision Decision
	counted  bool // by the hot key that decided
	grantor  grantor
	stamp    local.Micros // tells the grantor which tokens these were
	slot     *leasesync.Slot
}

// grantor is where the tokens of an allowed claim were counted.
type grantor uint8

const (
	nobody  grantor = iota
	byTable         // of a local limiter
	byLease
	byRedis
	byOverdraft
	byShare
)

func (r *Rule) claim(key string, cost int64) (c claim) {
	c.init(r, key, cost)
	return c
}

func (c *claim) init(r *Rule, key string, cost int64) {
	c.rule, c.plan, c.key, c.print, c.cost = r, r.plan.Load(), key, hotkey.NewPrint(key), cost
}

func (c *claim) valid(ctx context.Context) error {
	switch {
	case c.err != nil:
		return c.err
	case c.cost < 1:
		return fmt.Errorf("%w, not %d", ErrCost, c.cost)
	case c.rule.lim.closed.Load():
		return ErrClosed
	}
	return ctx.Err()
}

// id names the claim's record in a table.
func (c *claim) id() local.Key { return c.rule.id(c.plan, c.print) }

// homeID is id for the key as a whole, and not the shard that the claim may be at.
func (c *claim) homeID() local.Key { return c.rule.id(c.homePlan(), c.print) }

const kindMask = 1<<4 - 1

func (c *counters) id(p *plan, key hotkey.Print) local.Key {
	return local.Key{
		Group: c.index<<4 | int32(p.spec.Kind),
		Hash:  c.secret.Hash(key) ^ p.recordSalt, Check: c.check.Hash(key) ^ p.recordSalt,
	}
}

// name names the claim's record in Redis.
func (c *claim) name() string {
	switch {
	case c.hot != nil:
		return c.hot.Name
	case c.record == "":
		c.record = c.rule.lim.space.Key(c.rule.name, &c.spec, c.key)
	}
	return c.record
}

func (c *claim) server() *server {
	link := c.rule.lim.link
	if link.only != nil {
		return link.only
	}
	return link.server(c.name())
}

// request asks for the claim's tokens.
func (c *claim) request() local.Request {
	q := local.Request{Op: local.Take, Limit: &c.spec, Cost: c.cost, Member: c.member}
	if c.tentative && c.spec.Kind == local.ApproxDistinct {
		q.Op = local.Peek // it cannot forget a value, so it is told of one last
	}
	return q
}

// apply runs q on a local limiter's table.
func (c *claim) apply(now time.Duration, q local.Request) local.Reply {
	lim := c.rule.lim
	q.Limit = c.tableLimit()
	defer lim.remembered()
	return lim.table.Apply(c.id(), lim.clock.Read(now), &q)
}

// tableLimit is the claim's limit for use in memory, where a slot needs no renewal and
// a shard no opening.
func (c *claim) tableLimit() *local.Limit {
	if c.spec.Kind != local.Concurrency && c.spec.Epoch == 0 {
		return &c.spec
	}
	l := c.spec
	if l.Epoch = 0; l.Kind == local.Concurrency {
		l.Per = local.Century
	}
	return &l
}

// granted takes the claim's answer from the reply to its request.
func (c *claim) granted(reply *local.Reply, source Source, by grantor) {
	if c.stamp = reply.Now; c.spec.Kind.IsSet() {
		c.stamp = reply.Stamp
	}
	c.answer(reply.Verdict(), source, by)
}

func (c *claim) answer(v local.Verdict, source Source, by grantor) {
	if c.spec.Kind == local.Concurrency && v.Status == local.Open && c.maxCost > 0 {
		v.Retry, v.Reset = min(v.Retry, slotRetry), min(v.Reset, slotRetry)
	}
	c.decision.set(c.rule, c.plan, v, source)
	if c.moved = v.Status == local.Moved; c.home != nil {
		c.speakForAll()
	}
	if v.Allowed {
		c.grantor = by
	}
}
