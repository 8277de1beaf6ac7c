package source

import (
	"cmp"
	"fmt"

	rlsconf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/allot/allot/envoy/internal/config"
)

// fromResources makes the resources of an xDS response a configuration.
func fromResources(resources []*anypb.Any, merge bool) (*config.Config, error) {
	files := make([]config.File, len(resources))
	for i, resource := range resources {
		var c rlsconf.RateLimitConfig
		if err := resource.UnmarshalTo(&c); err != nil {
			return nil, fmt.Errorf("resource %d: %w", i+1, err)
		}
		files[i] = config.File{
			Name:        fmt.Sprintf("resource %.200q", cmp.Or(c.GetName(), c.GetDomain())),
			Domain:      c.GetDomain(),
			Descriptors: fromDescriptors(c.GetDescriptors()),
		}
	}
	return config.New(files, merge)
}

func fromDescriptors(list []*rlsconf.RateLimitDescriptor) []config.Descriptor {
	descriptors := make([]config.Descriptor, len(list))
	for i, d := range list {
		descriptors[i] = config.Descriptor{
			Key: d.GetKey(), Value: d.GetValue(),
			RateLimit:   fromPolicy(d.GetRateLimit()),
			Descriptors: fromDescriptors(d.GetDescriptors()),
			ShadowMode:  d.GetShadowMode(), QuotaMode: d.GetQuotaMode(), DetailedMetric: d.GetDetailedMetric(),
		}
		if len(d.GetMetadata().GetFields()) > 0 {
			descriptors[i].Metadata = d.GetMetadata()
		}
	}
	return descriptors
}

func fromPolicy(p *rlsconf.RateLimitPolicy) *config.RateLimit {
	if p == nil {
		return nil
	}
	limit := &config.RateLimit{RequestsPerUnit: p.GetRequestsPerUnit(), Unit: p.GetUnit().String(), Unlimited: p.GetUnlimited(), Name: p.GetName()}
	for _, replaced := range p.GetReplaces() {
		limit.Replaces = append(limit.Replaces, replaced.GetName())
	}
	return limit
}
