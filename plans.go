package allot

import (
	"slices"

	"github.com/allot/allot/internal/summary"
)

// A node publishes the limits that each rule is used under, so that "allot inspect" and "allot
// reset" find a key's records under all of them.

// A rule's first mostPlans limits are published. After that, only those with a new kind or window
// are, since their records have other names, up to mostPlanShapes in all.
const mostPlans, mostPlanShapes = 32, 64

func init() { summary.DeclarePlans = declarePlans }

func declarePlans(rule summary.AnyRule, form summary.KeyForm, overrides []summary.AnyRule) {
	plans := &summary.Plans{Form: &form}
	for _, override := range overrides {
		if limit := override.(*Rule).Limit().summary(); isWorthPublishing(limit, plans.Limits) {
			plans.Limits = append(plans.Limits, limit)
		}
	}
	rule.(*Rule).plans.Store(plans)
}

// notePlan adds a limit of [Rule.With] to the rule's plans, unless a rule set has declared those.
func (s *ruleState) notePlan(p *policy) {
	if p.err != nil || s.lim.link == nil || s.lim.transient {
		return
	}
	limit := p.summary()
	limit.From = 0 // each key may have its own
	for {
		var known []summary.Limit
		old := s.plans.Load()
		if old != nil {
			known = old.Limits
		}
		if old != nil && old.Form != nil || !isWorthPublishing(limit, known) {
			return
		}
		if s.plans.CompareAndSwap(old, &summary.Plans{Limits: append(slices.Clip(known), limit)}) {
			return
		}
	}
}

func isWorthPublishing(limit summary.Limit, known []summary.Limit) bool {
	if len(known) < mostPlans {
		return !slices.Contains(known, limit)
	}
	isBucket := limit.Kind == KindTokenBucket.String() || limit.Kind == KindLeakyBucket.String() || limit.Kind == KindCooldown.String()
	for i := range known {
		if k := &known[i]; k.Kind == limit.Kind && k.From == limit.From && (isBucket || k.PerMicros == limit.PerMicros) {
			return false
		}
	}
	return len(known) < mostPlanShapes
}
