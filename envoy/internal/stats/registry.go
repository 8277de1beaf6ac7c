// Package stats counts what the service does, and exports that under the names that dashboards know.
//
// Requests only add to atomic counters in a [Registry]. An [Exporter] reads them in the background, or
// at a scrape, and does all the naming, mapping and I/O.
package stats

import (
	"sync"
	"sync/atomic"
	"time"
)

// These bound the names that have text from requests.
const (
	maxDetails        = 20_000
	maxDetailsOfRule  = 10_000 // so that a rule by address leaves room for the others
	maxUnknownDomains = 100
	maxNameBytes      = 1024
	// maxIdle is how long a name outlives its last hit, unless it is the path of a configured rule.
	maxIdle = time.Hour
	// otherDomains stands for the unknown domains that there is no room for.
	otherDomains = "_other"
)

// Registry holds the service's counts. It is safe for concurrent use.
type Registry struct {
	GlobalShadowMode  atomic.Uint64 // requests that only SHADOW_MODE has let through
	ServiceErrors     atomic.Uint64 // requests that got an error
	ConfigLoadSuccess atomic.Uint64
	ConfigLoadError   atomic.Uint64

	paths, details, unknownDomains table
	calls                          latencies
	configured                     atomic.Pointer[map[string]bool] // by path

	mu      sync.Mutex // for readers, which requests never wait for; it guards the fields below and in each counter
	service []counter  // those that are not in a table
	// totalRequests is a copy of the number of calls, which is made for each reader.
	totalRequests atomic.Uint64
	runtime       runtimeCounts
	expired       []*entry // those that the last call of expire removed
}

// Rule is the counts of one rule, in hits.
type Rule struct {
	TotalHits, WithinLimit, NearLimit, OverLimit, OverLimitWithLocalCache, ShadowMode, TotalNegativeHits atomic.Uint64
}

// NewRegistry returns one without counts.
func NewRegistry() *Registry {
	r := new(Registry)
	r.service = append(r.runtime.counters(),
		counter{name: "ratelimit.service.global_shadow_mode", count: &r.GlobalShadowMode},
		counter{name: "ratelimit.service.call.should_rate_limit.service_error", count: &r.ServiceErrors},
		counter{name: "ratelimit.service.config_load_success", count: &r.ConfigLoadSuccess},
		counter{name: "ratelimit.service.config_load_error", count: &r.ConfigLoadError},
		counter{name: "ratelimit_server.ShouldRateLimit.total_requests", count: &r.totalRequests},
	)
	r.Declare(nil)
	return r
}

// Rule returns the counts under detail, which has values from a request. If that is empty or too long, or
// there is no room for another such, it returns those under path, which is from the configuration.
// The caller adds to them at once, and does not keep them.
func (r *Registry) Rule(path, detail string) *Rule {
	if detail == "" || len(detail) > maxNameBytes {
		return &r.paths.get(path).Rule
	}
	if e := r.details.find(detail); e != nil {
		return &e.Rule
	}
	rule := r.paths.get(path)
	if e := r.details.add(detail, rule, maxDetails); e != nil {
		return &e.Rule
	}
	return &rule.Rule
}

// DomainNotFound counts a descriptor in a domain that has no rules.
func (r *Registry) DomainNotFound(domain string) {
	e := r.unknownDomains.find(domain)
	if e == nil && len(domain) <= maxNameBytes {
		e = r.unknownDomains.add(domain, nil, maxUnknownDomains)
	}
	if e == nil {
		e = r.unknownDomains.get(otherDomains)
	}
	e.domainNotFound.Add(1)
}

// ObserveCall counts a gRPC call, and how long it took.
func (r *Registry) ObserveCall(took time.Duration) { r.calls.add(took) }

// Declare gives the paths of the rules in force, whose counts are kept however long they are idle.
// Like any other, they show from their first hit.
func (r *Registry) Declare(paths []string) {
	configured := make(map[string]bool, len(paths))
	for _, path := range paths {
		configured[path] = true
	}
	r.configured.Store(&configured)
}

// totals returns every count that is not zero, by its statsd name.
func (r *Registry) totals() map[string]uint64 {
	totals := map[string]uint64{}
	r.eachCounter(func(name string, _ *counter, count uint64) { totals[name] += count })
	return totals
}

// drain returns the names that totals does, each with what it has gained since the last drain.
func (r *Registry) drain() map[string]uint64 {
	gains := map[string]uint64{}
	r.eachCounter(func(name string, c *counter, count uint64) {
		gains[name] += count - c.drained
		c.drained = count
	})
	return gains
}

// eachCounter visits those that are not zero. Several may have the same name.
func (r *Registry) eachCounter(visit func(name string, c *counter, count uint64)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	visitAll := func(prefix string, counters []counter) {
		for i := range counters {
			c := &counters[i]
			if count := c.count.Load(); count > 0 {
				visit(prefix+c.name, c, count)
			}
		}
	}
	r.totalRequests.Store(r.calls.snapshot().total())
	visitAll("", r.service)
	for _, t := range []*table{&r.paths, &r.details, &r.unknownDomains} {
		for e := range t.all() {
			visitAll(e.prefix(), e.counters[:])
		}
	}
}

// expire removes the names that its calls have seen no hits for in maxIdle.
//
// A request may find an entry, lose the processor while the entry is removed, and then add to it. So
// removed entries are kept until the next call, which moves such late hits to where they now belong.
func (r *Registry) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.expired {
		if e.hits() != e.hitsSeen {
			e.moveUndrained(e.table.get(e.key))
		}
	}
	r.expired = nil
	configured := *r.configured.Load()
	for _, t := range []*table{&r.details, &r.unknownDomains, &r.paths} {
		for e := range t.all() {
			isNeeded := t == &r.paths && (configured[e.key] || e.children.Load() > 0)
			if idle := e.idleFor(now); idle >= maxIdle && !isNeeded {
				t.remove(e)
				r.expired = append(r.expired, e)
			}
		}
	}
}
