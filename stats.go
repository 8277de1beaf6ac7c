package allot

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
)

// Stats is what a node has done since it started, and its state now. The OpenTelemetry
// metrics are the same figures.
type Stats struct {
	Rules []RuleStats // in the order they were added; "#deny" counts the refusals of a rule set's deny list

	FleetSize   int
	ServersAway int // while above zero, keys on those servers follow their outage policies

	ServersEvicting int // that may evict any record, even a quota's or a calendar's

	TrackedKeys int // with usage, or news from Redis, in memory; an estimate
	HotKeys     int // with a lease, or busy enough for one
	SplitKeys   int

	RedisCalls      int64 // requests about keys, which leaves out heartbeats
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

// ruleCounters is a rule's figures. A hot key counts its own, in the atomic operation that
// answers, and adds them here in the background.
type ruleCounters struct {
	outcomes                 [len(sourceNames)][len(reasonNames)]atomic.Int64 // no reason means allowed
	surcharge                atomic.Int64                                     // what allowed requests have cost, over one token each
	refunded                 atomic.Int64
	leased, returned, wasted atomic.Int64
}

// count counts the answer to a request.
func (req *request) count(res *result, now time.Duration) {
	r := req.rule
	if req.policy.spec.Kind == local.Unlimited && res.verdict.Allowed { // it has no keys to tell apart
		r.outcomes[res.source][0].Add(1)
		r.surcharge.Add(req.cost - 1)
		return
	}
	r.countOne(res.home, req.key, now, res.source, res.reason(), req.cost)
}

// countOne counts a decision about a cost.
func (s *ruleState) countOne(id local.Key, key string, now time.Duration, source Source, reason Reason, cost int64) {
	s.count(id, key, now, source, reason, 1)
	if reason == 0 && cost > 1 {
		s.surcharge.Add(cost - 1)
	}
}

// count counts n decisions for a key.
func (s *ruleState) count(id local.Key, key string, now time.Duration, source Source, reason Reason, n int64) {
	if n == 0 {
		return
	}
	s.outcomes[source][reason].Add(n)
	var denied int64
	if reason != 0 {
		denied = n
	}
	s.lim.top.Add(id.Hash, topGroup{s, id}, key, now, n, denied)
}

// Stats returns the node's figures. It takes time in proportion to the rules and hot keys.
func (l *Limiter) Stats() Stats {
	s := Stats{FleetSize: 1}
	if l.link == nil {
		s.TrackedKeys = l.table.Len()
	} else {
		traffic := l.link.Traffic()
		s.FleetSize, s.ServersAway = int(l.link.FleetSize()), l.link.ServersDown()
		s.ServersEvicting = l.link.ServersEvicting()
		l.background.Leases.Count()
		s.HotKeys, s.SplitKeys = l.background.Leases.Len(), l.shards.Live()
		s.TrackedKeys = l.shares.Len() + l.overdrafts.Len() + l.cache.Len() + l.ledger.Len() + s.HotKeys
		s.RedisCalls, s.RedisErrors, s.RedisRoundTrips, s.RedisTime = traffic.Requests, traffic.Errors, traffic.RoundTrips, traffic.Time
	}
	for _, r := range l.allRules() {
		s.Rules = append(s.Rules, r.stats())
	}
	return s
}

// allRules returns the rules in the order they were added.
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
			s.Decisions = append(s.Decisions, DecisionCount{Source(source), Reason(reason), n})
			if reason == 0 {
				s.Allowed += n
			} else {
				s.Denied += n
			}
		}
	}
	s.Tokens, s.Refunded = s.Allowed+r.surcharge.Load(), r.refunded.Load()
	return s
}

const maxHotKeys = 100

// HotKey is a key that this node is often asked for.
type HotKey struct {
	Rule string
	Key  string // if it is over 128 bytes, its start and an ellipsis; if a rule set keeps it secret, its mask
	// Requests per second on this node, over the last few seconds.
	Offered, Denied float64
	Shards          int // zero unless the key is split
}

// topGroup is what the sketch of the busiest keys keeps beside each.
type topGroup struct {
	rule *ruleState
	id   local.Key
}

// Show implements [hotkey.Group].
func (g topGroup) Show(key string) string { return g.rule.show(key) }

// HotKeys lists up to 100 of the keys that this node is asked for most or has just denied, the
// hottest first. They come from a sketch of fixed size, which may underestimate a rate.
func (l *Limiter) HotKeys() []HotKey {
	var keys []HotKey
	for _, k := range summary.Notable(l.recentKeys(), maxHotKeys, summary.Key.Refusals) {
		keys = append(keys, HotKey{Rule: k.Rule, Key: k.Key, Offered: k.Offered, Denied: k.Denied, Shards: k.Shards})
	}
	return keys
}

// recentKeys returns all the keys of the sketch that may be shown, the hottest first.
func (l *Limiter) recentKeys() (keys []summary.Key) {
	if l.link != nil {
		l.background.Leases.Count()
	}
	for _, e := range l.top.Entries(l.clock.Now()) {
		facts := e.Group.rule.facts()
		if !facts.Role.IsShown() {
			continue
		}
		key := summary.Key{
			Rule: e.Group.rule.name, Key: facts.Keys.Show(e.Key), // a reload may have made it secret since it was counted
			Offered: e.Offered, Denied: e.Denied, Secrecy: facts.Keys, Shadow: facts.Role == summary.Shadow,
		}
		if l.link != nil {
			key.Shards = l.shards.Count(e.Group.id)
		}
		keys = append(keys, key)
	}
	slices.SortFunc(keys, summary.HottestFirst)
	return keys
}

// totals returns the figures that the node publishes for "allot top" and "allot inspect".
func (l *Limiter) totals() summary.Totals {
	stats := l.Stats()
	t := summary.Totals{TrackedKeys: stats.TrackedKeys, Keys: l.recentKeys()}
	if v := l.recorder.version.Load(); v != nil {
		t.RulesVersion, t.RulesSource = v.name, v.source
	}
	for i, r := range l.allRules()[:len(stats.Rules)] {
		t.Rules = append(t.Rules, stats.Rules[i].totals(r.facts()))
		t.Rules[i].Plans = r.plans.Load()
	}
	t.Allowed, t.Denied = l.recorder.requests(t.Rules)
	return t
}

func (s RuleStats) totals(facts summary.Facts) summary.RuleTotals {
	t := summary.RuleTotals{Name: s.Name, Role: facts.Role, Limit: s.Limit.summary(), Describe: s.Limit.String, Allowed: s.Allowed, Denied: s.Denied}
	t.Limit.Keys = facts.Keys
	if s.Name == summary.DenyList {
		t.Describe = func() string { return "the deny list" }
	}
	for _, d := range s.Decisions {
		if d.Source == FromFallback {
			t.Fallback += d.Count
		}
	}
	return t
}

func (l Limit) summary() summary.Limit {
	s := &l.spec
	n, per := l.Rate()
	out := summary.Limit{
		Kind: l.Kind().String(), N: n, PerMicros: per.Microseconds(), Burst: s.Burst,
		UntilMicros: int64(s.Until), Approximate: s.Kind == local.ApproxDistinct,
	}
	if s.Zone != nil {
		out.Zone = s.Zone.String()
	}
	if s.Anchor != 0 {
		out.From = s.AnchorTime().Unix()
	}
	return out
}
