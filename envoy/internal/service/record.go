package service

import (
	"github.com/allot/allot/envoy/internal/counter"
	"github.com/allot/allot/envoy/internal/stats"
)

// record adds the request's hits to the metrics of its rules.
func (c *call) record() {
	for n, i := range c.counted {
		hit, count, m := &c.hits[n], &c.counts[n], &c.matches[i]
		rule := c.stats.Rule(m.Rule.Path, m.Detail)
		if hit.Negative {
			rule.TotalNegativeHits.Add(hit.N)
			continue
		}
		rule.TotalHits.Add(hit.N)
		if count.Over {
			recordOver(rule, hit, count, m.Rule.ShadowMode)
		} else {
			rule.WithinLimit.Add(hit.N)
		}
		rule.NearLimit.Add(hitsNearLimit(hit, count, c.options.NearLimitRatio))
	}
}

func recordOver(rule *stats.Rule, hit *counter.Hit, count *counter.Count, inShadow bool) {
	over := hit.N - min(uint64(count.Room), hit.N)
	rule.OverLimit.Add(over)
	if count.FromMemory {
		rule.OverLimitWithLocalCache.Add(over)
	}
	if inShadow {
		rule.ShadowMode.Add(over)
	}
}

// hitsNearLimit is how many of the hits were above a fraction of the limit, and not above the limit.
func hitsNearLimit(hit *counter.Hit, count *counter.Count, ratio float32) uint64 {
	limit := uint64(hit.Limit.GetRequestsPerUnit())
	margin := limit - min(uint64(float32(limit)*ratio), limit)
	room := uint64(count.Room)
	if count.Over {
		return min(room, margin, hit.N)
	}
	return min(margin-min(room, margin), hit.N)
}
