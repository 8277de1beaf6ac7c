package replay

import (
	"context"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/local"
	"github.com/allot/allot/rules"
)

// This file finds a rule's lowest limit in one pass. A key's need is the lowest count under which
// none of its requests would be refused. Until its first refusal a key is charged for everything,
// so its need depends only on its own requests. A count then refuses just the keys that need more.

// impossible is the need of a key that every count would refuse.
const impossible = local.MaxTokens + 1

// keysPerRefused says that the lowest limit refuses fewer than one key in a thousand.
const keysPerRefused = 1000

// need is the highest that has been seen for a key.
type need int64

func (n need) score() int64 { return int64(n) }

// needs follows the needs of a rule's keys. It leaves out the requests that an override takes.
type needs struct {
	rule    *rules.Rule
	keys    keyCount
	highest ranking[uint64, need] // by the keys' hashes

	buckets map[uint64]envelope // the live keys by their hashes, if the rule has a bucket
	counter *allot.Rule         // otherwise its counters in the probe, once it has been met
	limit   allot.Limit         // that counter stands for; its anchor may differ between requests
}

// newNeeds returns nil, which does nothing, for a rule whose limit has no count to be found.
func newNeeds(r *rules.Rule) *needs {
	switch r.Limit.Kind() {
	case allot.KindCooldown, allot.KindConcurrency, allot.KindUnlimited:
		return nil
	case allot.KindTokenBucket, allot.KindLeakyBucket:
		return &needs{rule: r, buckets: map[uint64]envelope{}}
	default:
		return &needs{rule: r}
	}
}

// add takes in a request that has met the rule.
func (n *needs) add(ctx context.Context, p *probe, hit *rules.Hit, at int64) error {
	if n == nil || hit.Override > 0 && n.rule.Overrides[hit.Override-1].Limit != (allot.Limit{}) {
		return nil
	}
	hash := hashKey(hit.Key)
	if n.buckets == nil {
		n.keys.add(hash)
		count, err := n.measure(ctx, p, hit)
		n.raise(hash, count)
		return err
	}
	e, live := n.buckets[hash]
	if !live {
		n.keys.add(hash)
	}
	if rose := e.add(&n.rule.Limit, at, hit.N); rose {
		n.raise(hash, e.need)
	}
	n.buckets[hash] = e
	return nil
}

func (n *needs) raise(hash uint64, count int64) {
	if count <= n.highest.forgotten {
		return
	}
	switch known, isRanked := n.highest.byKey[hash]; {
	case !isRanked:
		n.highest.add(hash, need(count))
	case need(count) > known:
		n.highest.byKey[hash] = need(count)
	}
}

// sweep forgets the buckets that have drained, and returns how many are left.
func (n *needs) sweep(now int64) (live int) {
	if n == nil {
		return 0
	}
	for hash, e := range n.buckets {
		if e.hasDrained(&n.rule.Limit, now) {
			delete(n.buckets, hash)
		}
	}
	return len(n.buckets)
}

// lowest returns the lowest count that refuses under 0.1% of the keys, and how many it refuses.
// With more than 25 million keys, it returns the lowest that refuses under 25,000.
func (n *needs) lowest() (count, refusedKeys int64, found bool) {
	if n == nil || n.keys.count() == 0 {
		return 0, 0, false
	}
	leaders := n.highest.sorted()
	count = leaders[min((n.keys.count()-1)/keysPerRefused, keptLeaders-1, int64(len(leaders)-1))].score
	for leaders[refusedKeys].score > count {
		refusedKeys++
	}
	return count, refusedKeys, count < impossible
}

// exceedLimit reports whether the rule by itself would refuse any key.
func (n *needs) exceedLimit() bool {
	if n == nil {
		return false
	}
	count, _ := n.rule.Limit.Rate()
	for _, need := range n.highest.byKey {
		if need.score() > count {
			return true
		}
	}
	return false
}

// probe is a limiter whose limits are all as high as can be. What a window or a quota has in use
// there, by the real algorithm, is the count that its key needs.
type probe struct{ limiter }

func newProbe(start time.Time) (*probe, error) {
	lim, err := newLimiter(start)
	return &probe{lim}, err
}

// measure charges a request to the probe, and returns the count that it needs.
func (n *needs) measure(ctx context.Context, p *probe, hit *rules.Hit) (count int64, err error) {
	switch limit := hit.Rule.Limit(); {
	case n.counter == nil:
		if n.counter, err = p.Rule(n.rule.Name, limit.WithCount(local.MaxTokens)); err != nil {
			return 0, err
		}
		n.limit = limit
	case limit != n.limit:
		n.counter, n.limit = n.counter.With(limit.WithCount(local.MaxTokens)), limit
	}

	var d allot.Decision
	switch {
	case n.limit.Kind() != allot.KindDistinct:
		d, err = n.counter.AllowN(ctx, hit.Key, hit.N)
	case n.limit == n.limit.Approximate(): // when full, it refuses even the values that it has counted
		if d, err = n.counter.Peek(ctx, hit.Key); err == nil {
			d.Remaining--
			_, err = n.counter.AllowValue(ctx, hit.Key, hit.Value)
		}
	default:
		d, err = n.counter.AllowValue(ctx, hit.Key, hit.Value)
	}
	if !d.Allowed {
		return impossible, err
	}
	return d.Limit - d.Remaining, err
}
