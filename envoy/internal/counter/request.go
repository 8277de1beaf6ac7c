package counter

import (
	"cmp"
	"context"
	"time"

	"github.com/allot/allot"
)

// request is the hits of one call, and what has become of them.
type request struct {
	*Counters
	hits   []Hit
	counts []Count

	// Each step has a whole timeout. So that a slow Redis cannot make those add up, no step waits for
	// another past startBy, and the answer waits for a charge only until endBy.
	startBy, endBy time.Time
}

// A hit counts even if its caller has hung up, as Envoy does after it reports a cost. The limiter's
// timeout bounds each wait.
var ctx = context.Background()

func (c *Counters) newRequest(hits []Hit) *request {
	now := time.Now()
	return &request{c, hits, make([]Count, len(hits)), now.Add(c.timeout / 5), now.Add(c.timeout)}
}

// each calls f for some hits at once, except that those for one record keep their order.
func (r *request) each(indexes []int, f func(i int) error) (err error) {
	if len(indexes) == 1 {
		return f(indexes[0])
	}
	steps, last := make([]*step, len(indexes)), make(map[record]*step, len(indexes))
	for n, i := range indexes {
		earlier := last[r.record(i)]
		steps[n] = start(func() error {
			earlier.waitUntil(r.startBy)
			return f(i)
		})
		last[r.record(i)] = steps[n]
	}
	for _, s := range steps {
		err = cmp.Or(err, s.wait())
	}
	return err
}

func (r *request) all() []int {
	indexes := make([]int, len(r.hits))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// record names a count in Redis.
type record struct {
	window *window
	key    string
}

func (r *request) record(i int) record {
	return record{r.windows[r.hits[i].Limit.GetUnit()], r.hits[i].Key}
}

// add counts one hit.
func (r *request) add(i int) error {
	hit, rec := &r.hits[i], r.record(i)
	r.catchUp(i)
	if hit.takes() {
		d, err := rec.window.under(hit.limit()).AllowN(ctx, hit.Key, hit.cost())
		if err == nil {
			r.note(i, &d)
			r.settle(i, &d)
		}
		return err
	}
	if hit.N > 0 {
		// While Redis is away this takes off only what the node has admitted meanwhile.
		start(func() error { return rec.window.under(hit.limit()).Refund(ctx, hit.Key, hit.cost()) }).waitUntil(r.startBy)
	}
	return r.look(i)
}

// catchUp charges the earlier denied hits on a key, if they may change the answer to this one.
func (r *request) catchUp(i int) {
	r.excess.catchUp(r.record(i), &r.hits[i]).waitUntil(r.startBy)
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

// settle brings the key's excess in line with a decision. A key that allows a hit is no longer over.
// A hit that allot has denied, and so has not counted, is charged. One request that is denied for
// tokens which may yet come back is left out: counting it would make its denial true.
func (r *request) settle(i int, d *allot.Decision) {
	mayComeBack := d.RetryAfter < d.ResetAfter && d.Source != allot.FromFallback && r.hits[i].N == 1
	if d.Allowed {
		r.excess.clear(r.record(i)) // its window has ended, or another replica has lowered its count
	} else if d.Reason == allot.TooLarge || d.Reason == allot.Exhausted && !mayComeBack {
		r.chargeDenied(i)
	}
}

func (r *request) chargeDenied(i int) {
	r.excess.add(r.record(i), &r.hits[i], &r.counts[i]).waitUntil(r.endBy)
}
