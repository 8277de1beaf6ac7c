package rules

import "github.com/allot/allot/internal/summary"

// declarePlans has the node publish how each rule of p forms its keys, and its overrides, for the
// command. old is the program that p replaces, or nil.
func declarePlans(p, old *program) {
	declared := map[string]bool{}
	for _, r := range p.rules {
		form := summary.KeyForm{Fold: r.fold, IPv6Prefix: p.ipv6Prefix, Shadow: r.shadow != nil, HasAllowList: p.hasAllowList}
		for _, a := range r.by {
			form.By = append(form.By, a.name)
		}
		var overrides []summary.AnyRule
		for _, override := range r.overrides {
			if override != r.limit {
				overrides = append(overrides, override)
			}
		}
		summary.DeclarePlans(r.limit, form, overrides)
		declared[r.name] = true
	}
	if old == nil {
		return
	}
	for _, r := range old.rules {
		if !declared[r.name] {
			summary.DeclarePlans(r.limit, summary.KeyForm{Removed: true}, nil)
		}
	}
}
