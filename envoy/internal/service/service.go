// Package service answers Envoy's ShouldRateLimit.
package service

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/envoy/internal/counter"
	"github.com/allot/allot/envoy/internal/stats"
)

const (
	// MaxRequestBytes is the size of the largest request. Servers must refuse a larger one unread.
	MaxRequestBytes = 1 << 20
	maxDescriptors  = 1000
	maxLimits       = 256 // that one request meets; Redis could not count many more within the timeout
	maxEntries      = 256 // in one descriptor
)

// Options is the settings that change answers.
type Options struct {
	ShadowMode bool // allow every request, whatever its statuses say
	QuotaMode  bool // take every rule to have quota_mode
	// SpareWhenDenied has a request that is denied count only against the limits that it is over.
	SpareWhenDenied bool
	NearLimitRatio  float32
	DynamicMetadata bool
	Headers         *HeaderNames // nil for no headers
}

// HeaderNames is the names of the headers that tell a client its limit.
type HeaderNames struct{ Limit, Remaining, Reset string }

// Service implements [rls.RateLimitServiceServer]. It is safe for concurrent use.
type Service struct {
	rls.UnimplementedRateLimitServiceServer
	options  Options
	counters *counter.Counters
	stats    *stats.Registry
	config   atomic.Pointer[config.Config]
}

// New returns a service, which answers with errors until it has had [Service.SetConfig].
func New(counters *counter.Counters, registry *stats.Registry, o Options) *Service {
	return &Service{options: o, counters: counters, stats: registry}
}

// SetConfig replaces the rules. Counts carry over.
func (s *Service) SetConfig(c *config.Config) {
	var paths []string
	for _, rule := range c.Rules() {
		paths = append(paths, rule.Path)
	}
	s.stats.Declare(paths)
	s.config.Store(c)
}

// Config returns the rules in force, or nil.
func (s *Service) Config() *config.Config { return s.config.Load() }

// ShouldRateLimit counts a request's descriptors, and tells whether it is over a limit. It answers
// while Redis is away too. Its errors are gRPC statuses.
func (s *Service) ShouldRateLimit(_ context.Context, request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	c := call{Service: s, request: request}
	err := c.match()
	if err == nil {
		err = c.count()
	}
	if err != nil {
		s.stats.ServiceErrors.Add(1)
		return nil, err
	}
	c.record()
	return c.response(), nil
}

// call is one request on its way.
type call struct {
	*Service
	request *rls.RateLimitRequest
	matches []config.Match // by descriptor

	// These are for the descriptors that are counted, in their order.
	counted []int // their indexes
	hits    []counter.Hit
	counts  []counter.Count
}

// match finds the rule of each descriptor.
func (c *call) match() error {
	rules, descriptors := c.Config(), c.request.GetDescriptors()
	switch {
	case c.request.GetDomain() == "":
		return status.Error(codes.Unknown, "the request has no domain")
	case len(descriptors) == 0:
		return status.Error(codes.Unknown, "the request has no descriptors")
	case len(descriptors) > maxDescriptors:
		return status.Errorf(codes.InvalidArgument, "the request has %d descriptors, and may have %d", len(descriptors), maxDescriptors)
	case rules == nil:
		return status.Error(codes.Unknown, "no configuration has been loaded yet")
	}
	c.matches = make([]config.Match, len(descriptors))
	domain, known := rules.Domain(c.request.GetDomain())
	for i, d := range descriptors {
		var err error
		switch entries := len(d.GetEntries()); {
		case entries > maxEntries:
			err = fmt.Errorf("it has %d entries, and may have %d", entries, maxEntries)
		case known:
			c.matches[i], err = domain.Match(d)
		default:
			c.stats.DomainNotFound(c.request.GetDomain())
		}
		if err != nil {
			return status.Errorf(codes.InvalidArgument, "descriptor %d: %v", i+1, err)
		}
	}
	c.dropReplaced()
	return nil
}

// dropReplaced takes away the limits that another of the request's rules replaces.
func (c *call) dropReplaced() {
	var replaced []string
	for _, m := range c.matches {
		if m.Rule != nil {
			replaced = append(replaced, m.Rule.Replaces...)
		}
	}
	slices.Sort(replaced)
	for i, m := range c.matches {
		if m.Rule == nil || m.Rule.Unlimited {
			continue
		}
		if _, found := slices.BinarySearch(replaced, m.Rule.Limit.GetName()); found {
			c.matches[i] = config.Match{}
		}
	}
}

// count adds the hits of the descriptors that have limits.
func (c *call) count() (err error) {
	c.counted, c.hits = make([]int, 0, len(c.matches)), make([]counter.Hit, 0, len(c.matches))
	for i, m := range c.matches {
		if m.Rule == nil || m.Rule.Unlimited {
			continue
		}
		d := c.request.GetDescriptors()[i]
		hit := counter.Hit{Key: m.Counter, Limit: m.Rule.Limit, N: uint64(max(c.request.GetHitsAddend(), 1)), Negative: d.GetIsNegativeHits(), InShadow: m.Rule.ShadowMode}
		if own := d.GetHitsAddend(); own != nil {
			hit.N = own.GetValue()
		}
		c.counted, c.hits = append(c.counted, i), append(c.hits, hit)
	}
	if len(c.hits) > maxLimits {
		return status.Errorf(codes.InvalidArgument, "the request meets %d limits, and may meet %d", len(c.hits), maxLimits)
	}
	if c.options.SpareWhenDenied && len(c.hits) > 1 {
		c.counts, err = c.counters.AddUnlessDenied(c.hits, c.isDeniedBy)
	} else {
		c.counts, err = c.counters.Add(c.hits)
	}
	if err != nil { // the service is closing
		return status.Error(codes.Unavailable, err.Error())
	}
	return nil
}

// rule returns that of a descriptor that is counted.
func (c *call) rule(n int) *config.Rule { return c.matches[c.counted[n]].Rule }

func (c *call) isQuota(rule *config.Rule) bool {
	if rule == nil {
		return c.options.QuotaMode
	}
	return !rule.Unlimited && (rule.QuotaMode || c.options.QuotaMode)
}

// isDeniedBy reports whether some counts deny the request: any that is over, except that quotas deny
// only all together.
func (c *call) isDeniedBy(counts []counter.Count) bool {
	quotasOver := 0
	for n, count := range counts {
		switch rule := c.rule(n); {
		case !count.Over || rule.ShadowMode:
		case c.isQuota(rule):
			quotasOver++
		default:
			return true
		}
	}
	quotas := 0
	for _, m := range c.matches {
		if c.isQuota(m.Rule) {
			quotas++
		}
	}
	return quotas > 0 && quotasOver == quotas
}
