// Package stats counts what the service does, and exports that under the names that dashboards know.
package stats

import (
	"sync"
	"sync/atomic"
)

// Registry holds the service's counts. It is safe for concurrent use.
type Registry struct {
	GlobalShadowMode  atomic.Uint64 // requests that only SHADOW_MODE has let through
	ServiceErrors     atomic.Uint64 // requests that got an error
	ConfigLoadSuccess atomic.Uint64
	ConfigLoadError   atomic.Uint64

	rules sync.Map
}

// Rule is the counts of one rule, in hits.
type Rule struct {
	TotalHits, WithinLimit, NearLimit, OverLimit, OverLimitWithLocalCache, ShadowMode, TotalNegativeHits atomic.Uint64
}

// NewRegistry returns one without counts.
func NewRegistry() *Registry { return new(Registry) }

// Rule returns the counts under detail, which has values from a request. If that is empty, or there is no
// room for another such, it returns those under path, which is from the configuration.
func (r *Registry) Rule(path, detail string) *Rule {
	found, _ := r.rules.LoadOrStore(path+detail, new(Rule))
	return found.(*Rule)
}

// DomainNotFound counts a descriptor in a domain that has no rules.
func (r *Registry) DomainNotFound(domain string) { r.Rule(domain, "") }
