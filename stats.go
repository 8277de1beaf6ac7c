package allot

import (
	"slices"
	"sync/atomic"
	"time"
)

// Stats is what a node has done since it started, and its state now. The OpenTelemetry
// metrics are the same figures.
type Stats struct {
	Rules []RuleStats // in the order they were added

	FleetSize   int
	ServersAway int // while above zero, keys on those servers follow their outage policies

	TrackedKeys int // with usage, or a word from Redis, in memory; an estimate
	HotKeys     int
	SplitKeys   int

	RedisCalls      int64 // script calls about keys, which leaves out heartbeats
	RedisErrors     int64 // of those
	RedisRoundTrips int64
	RedisTime       time.Duration // of all the round trips
}

// RuleStats is the figures of a rule, and of those made from it by [Rule.With].
type RuleStats struct {
	Name            string
	Limit           Limit
	Allowed, Denied int64
	Tokens          int64           // the cost of those allowed, and what Settle has added
	Refunded        int64           // by Refund, Settle or Cancel, or because another rule denied the request
	Decisions       []DecisionCount // those that there have been

	// Tokens that Redis has leased to this node, that it has handed back, and that
	// expired or were lost on their way back.
	Leased, Returned, Wasted int64
}

// DecisionCount is how many decisions had one source and reason. No reason means allowed.
type DecisionCount struct {
	Source Source
	Reason Reason
	Count  int64
}

// redisTraffic counts a node's calls to Redis.
type redisTraffic struct{ calls, errors, trips, time atomic.Int64 }

// Stats returns the node's figures. It takes time in proportion to the rules and hot keys.
func (l *Limiter) Stats() Stats {
	s := Stats{FleetSize: 1, TrackedKeys: l.table.Len()}
	if k := l.link; k != nil {
		s.HotKeys = l.background.Count()
		s.FleetSize, s.ServersAway = int(k.fleet.Size()), int(k.away.Load())
		s.TrackedKeys += l.overdrafts.Len() + l.memo.len() + s.HotKeys
		s.SplitKeys = l.splits.live()
		s.RedisCalls, s.RedisErrors = k.traffic.calls.Load(), k.traffic.errors.Load()
		s.RedisRoundTrips, s.RedisTime = k.traffic.trips.Load(), time.Duration(k.traffic.time.Load())
	}
	for _, r := range l.allRules() {
		s.Rules = append(s.Rules, r.stats())
	}
	return s
}

func (l *Limiter) allRules() []*Rule {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.rules)
}

func (r *Rule) stats() RuleStats {
	s := RuleStats{Name: r.name, Limit: r.Limit(), Leased: r.leased.Load(), Returned: r.returned.Load(), Wasted: r.wasted.Load()}
	for source := range r.outcomes {
		for reason := range r.outcomes[source] {
			n := r.outcomes[source][reason].Load()
			if n == 0 {
				continue
			}
			if s.Decisions = append(s.Decisions, DecisionCount{Source(source), Reason(reason), n}); reason == 0 {
				s.Allowed += n
			} else {
				s.Denied += n
			}
		}
	}
	s.Tokens, s.Refunded = s.Allowed+r.surcharge.Load(), r.refunded.Load()
	return s
}
