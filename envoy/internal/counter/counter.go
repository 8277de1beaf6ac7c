// Package counter counts hits as Envoy's rate limit service does, on allot's fixed windows. Every hit
// counts, even a denied one, and a key is over once its count is above its limit.
package counter

import (
	"cmp"
	"fmt"
	"math"
	"strings"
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
	InShadow bool   // whether the key denies nothing when it is over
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
		var err error // each hit brings its limit, so the rule's own is the highest that there can be
		if w.rule, err = lim.Rule(strings.ToLower(u.String()), w.limit(math.MaxUint32)); err != nil {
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

func (h *Hit) limit() int64 { return int64(h.Limit.GetRequestsPerUnit()) }

func (h *Hit) cost() int64 { return int64(min(h.N, maxHits)) }

// takes reports whether the hit adds to its count.
func (h *Hit) takes() bool { return h.N > 0 && !h.Negative }
