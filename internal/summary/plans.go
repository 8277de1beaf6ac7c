package summary

import (
	"context"
	"encoding/json"
	"maps"
)

// Plans is what a node knows of a rule beside its main limit: enough for the command to form a key,
// and to find all of its records. It never changes once it is shared.
type Plans struct {
	Limits []Limit  `json:"limits,omitempty"` // of its overrides, or those given to Rule.With
	Form   *KeyForm `json:"form,omitempty"`   // nil unless the rule is of a rule set
}

// KeyForm is how a rule set forms a rule's keys, and what keeps a block from refusing them.
type KeyForm struct {
	By         []string `json:"by,omitempty"`
	Fold       bool     `json:"fold,omitempty"`
	IPv6Prefix int      `json:"ipv6_prefix,omitempty"`

	Shadow       bool `json:"shadow,omitempty"`
	Removed      bool `json:"removed,omitempty"` // from the set
	HasAllowList bool `json:"has_allow_list,omitempty"`
}

// AnyRule is an *allot.Rule. That package imports this one, which therefore cannot name it.
type AnyRule interface{ Name() string }

// DeclarePlans has a node publish a rule's form and overrides, in place of any earlier ones. Package
// allot sets it, which keeps it out of the public API.
var DeclarePlans func(rule AnyRule, form KeyForm, overrides []AnyRule)

// publishPlans stores the plans that have changed.
func (p *publisher) publishPlans(ctx context.Context, t Totals) {
	changed, texts := map[string]*Plans{}, map[string][]byte{}
	for _, r := range t.Rules {
		if p.plans[r.Name] != r.Plans && len(changed) < limitsBatch && p.link.Up(p.link.Space.PlansKey(r.Name)) {
			changed[r.Name] = r.Plans
			texts[r.Name], _ = json.Marshal(r.Plans)
		}
	}
	if len(changed) > 0 && p.store.PublishPlans(ctx, texts) == nil {
		maps.Copy(p.plans, changed)
	}
}

// MergePlans reads what nodes have published of a rule, the latest first. A rule set's latest word
// is complete. Plans that are set in code are those of all nodes together.
func MergePlans(published []string) (merged Plans) {
	for i, text := range published {
		var plans Plans
		switch err := json.Unmarshal([]byte(text), &plans); {
		case err != nil:
		case plans.Form == nil:
			merged.Limits = append(merged.Limits, plans.Limits...)
		case i == 0:
			return plans
		}
	}
	return merged
}
