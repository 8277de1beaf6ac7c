// Package counter counts hits as Envoy's rate limit service does, on allot's fixed windows. Every hit
// counts, even a denied one, and a key is over once its count is above its limit.
package counter

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/allot/allot"
)

// maxHits is the most that one hit counts for. It is far above any limit.
const maxHits = 1e12

// Options says where and how hits are counted.
type Options struct {
	Limiter   *allot.Limiter
	PerSecond *allot.Limiter // for limits with the unit SECOND; nil means Limiter
	// Timeout is that of the limiters.
	Timeout time.Duration
	// CalendarMonth makes a month that of the calendar in UTC, and not 30 days.
	CalendarMonth bool
}

// Counters is the counts of all keys. It is safe for concurrent use.
type Counters struct {
	timeout time.Duration
	windows map[unit]*window
	excess  *excess
}

// Hit is some hits on a key.
type Hit struct {
	Key      string
	Limit    *rls.RateLimitResponse_RateLimit
	N        uint64 // zero only looks at the count
	Negative bool   // take them off the count, down to zero
}

// Count is what has become of a [Hit].
type Count struct {
	Over bool
	// Room is what is left of the limit. If the key is over, it is what was left before the hit.
	Room       uint32
	Reset      time.Duration // until the window ends
	FromMemory bool
}

// New returns counters, which must be closed before their limiters.
func New(o Options) (*Counters, error) {
	c := &Counters{timeout: o.Timeout, windows: map[unit]*window{}}
	for u, length := range lengths {
		w, lim := &window{length: length, isCalendarMonth: o.CalendarMonth && u == month}, o.Limiter
		if u == second {
			lim = cmp.Or(o.PerSecond, lim)
		}
		var err error
		if w.rule, err = lim.Rule(strings.ToLower(u.String()), w.limit(1)); err != nil {
			return nil, fmt.Errorf("making the counters: %w", err)
		}
		c.windows[u] = w
	}
	c.excess = newExcess(o.Timeout)
	return c, nil
}

// Close charges the denied hits that Redis has not yet heard of.
func (c *Counters) Close() { c.excess.close() }

// Add counts each hit, whatever becomes of the others. Those that need Redis wait for it together.
func (c *Counters) Add(hits []Hit) ([]Count, error) {
	r := c.newRequest(hits)
	return r.counts, r.each(r.all(), r.add)
}

// request is the hits of one call, and what has become of them.
type request struct {
	*Counters
	hits   []Hit
	counts []Count
	// deadline is when to stop waiting for what need not be known before the answer.
	deadline time.Time
}

// A hit counts even if its caller has hung up, as Envoy does after it reports a cost. The limiter's
// timeout bounds each wait.
var ctx = context.Background()

func (c *Counters) newRequest(hits []Hit) *request {
	return &request{c, hits, make([]Count, len(hits)), time.Now().Add(c.timeout)}
}

func (r *request) all() []int {
	indexes := make([]int, len(r.hits))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// each calls f for some hits: in their order for one record, and for different ones at once.
func (r *request) each(indexes []int, f func(i int) error) error {
	if len(indexes) == 1 {
		return f(indexes[0])
	}
	byRecord := make(map[record][]int, len(indexes))
	for _, i := range indexes {
		byRecord[r.record(i)] = append(byRecord[r.record(i)], i)
	}
	errs := make([]error, len(r.hits))
	var running sync.WaitGroup
	for _, same := range byRecord {
		running.Go(func() {
			for _, i := range same {
				errs[i] = f(i)
			}
		})
	}
	running.Wait()
	return cmp.Or(errs...)
}

// record names a count in Redis.
type record struct {
	window *window
	key    string
}

func (r *request) record(i int) record {
	return record{r.windows[r.hits[i].Limit.GetUnit()], r.hits[i].Key}
}

func (h *Hit) limit() int64 { return int64(h.Limit.GetRequestsPerUnit()) }

func (h *Hit) cost() int64 { return int64(min(h.N, maxHits)) }

// takes reports whether the hit adds to its count.
func (h *Hit) takes() bool { return h.N > 0 && !h.Negative }

// add counts one hit.
func (r *request) add(i int) error {
	hit, rec := &r.hits[i], r.record(i)
	r.excess.catchUp(rec, hit, r.deadline)
	if hit.takes() {
		d, err := rec.window.under(hit.limit()).AllowN(ctx, hit.Key, hit.cost())
		if err == nil {
			r.note(i, &d)
			r.chargeIfOver(i, &d)
		}
		return err
	}
	if hit.N > 0 {
		// While Redis is away this takes off only what the node has admitted meanwhile.
		_ = rec.window.under(hit.limit()).Refund(ctx, hit.Key, hit.cost())
	}
	return r.look(i)
}

// look reads a count. At exactly its limit a key is not over, so it asks for one hit under a limit of one more.
func (r *request) look(i int) error {
	hit := &r.hits[i]
	d, err := r.record(i).window.under(hit.limit()+1).Peek(ctx, hit.Key)
	if err != nil {
		return err
	}
	d.Remaining = max(d.Remaining-1, 0)
	d.Allowed = d.Allowed || hit.Negative
	r.note(i, &d)
	return nil
}

func (r *request) note(i int, d *allot.Decision) {
	reset := d.ResetAfter // by Redis's clock
	if reset == 0 {       // the count is zero
		reset = r.record(i).window.rest(time.Now())
	}
	r.counts[i] = Count{Over: !d.Allowed, Room: uint32(d.Remaining), Reset: reset, FromMemory: d.Source == allot.FromMemory}
}

// chargeIfOver counts a hit that allot has denied, and so has not counted.
func (r *request) chargeIfOver(i int, d *allot.Decision) {
	if d.Reason == allot.Exhausted || d.Reason == allot.TooLarge {
		r.excess.add(r.record(i), &r.hits[i], &r.counts[i], r.deadline)
	}
}
