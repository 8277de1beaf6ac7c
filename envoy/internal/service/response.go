package service

import (
	"math"
	"strconv"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	ok        = rls.RateLimitResponse_OK
	overLimit = rls.RateLimitResponse_OVER_LIMIT
)

type descriptorStatus = rls.RateLimitResponse_DescriptorStatus

func (c *call) response() *rls.RateLimitResponse {
	r := &rls.RateLimitResponse{OverallCode: ok, Statuses: c.statuses()}
	switch denied := c.isDeniedBy(c.counts); {
	case denied && c.options.ShadowMode:
		c.stats.GlobalShadowMode.Add(1)
	case denied:
		r.OverallCode = overLimit
	}
	if names := c.options.Headers; names != nil {
		r.ResponseHeadersToAdd = names.describe(c.tightest(r.Statuses))
	}
	if c.options.DynamicMetadata {
		r.DynamicMetadata = c.metadata(r.Statuses)
	}
	return r
}

func (c *call) statuses() []*descriptorStatus {
	statuses := make([]*descriptorStatus, len(c.matches))
	for i, m := range c.matches {
		statuses[i] = &descriptorStatus{Code: ok}
		if m.Rule != nil && m.Rule.Unlimited {
			statuses[i].LimitRemaining = math.MaxUint32
		}
	}
	for n, count := range c.counts {
		s, rule := statuses[c.counted[n]], c.rule(n)
		s.CurrentLimit = rule.Limit
		s.DurationUntilReset = &durationpb.Duration{Seconds: int64((count.Reset + time.Second - 1) / time.Second)}
		if !count.Over {
			s.LimitRemaining = count.Room
		} else if !rule.ShadowMode {
			s.Code = overLimit
		}
	}
	return statuses
}

// tightest returns the last status that denies by itself, or else the first with the least left, or nil.
func (c *call) tightest(statuses []*descriptorStatus) (found *descriptorStatus) {
	least := uint32(math.MaxUint32)
	for n, i := range c.counted {
		if s := statuses[i]; s.GetLimitRemaining() < least || s.GetCode() == overLimit && !c.isQuota(c.rule(n)) {
			found, least = s, s.GetLimitRemaining()
		}
	}
	return found
}

func (names *HeaderNames) describe(s *descriptorStatus) []*core.HeaderValue {
	if s == nil {
		return nil
	}
	return []*core.HeaderValue{
		{Key: names.Limit, Value: strconv.FormatUint(uint64(s.GetCurrentLimit().GetRequestsPerUnit()), 10)},
		{Key: names.Remaining, Value: strconv.FormatUint(uint64(s.GetLimitRemaining()), 10)},
		{Key: names.Reset, Value: strconv.FormatInt(s.GetDurationUntilReset().GetSeconds(), 10)},
	}
}
