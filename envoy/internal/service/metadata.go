package service

import (
	"maps"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

type fields = map[string]*structpb.Value

// metadata describes the request, and has the metadata of the rules that it has passed.
func (c *call) metadata(statuses []*descriptorStatus) *structpb.Struct {
	descriptors := new(structpb.ListValue)
	for _, d := range c.request.GetDescriptors() {
		descriptors.Values = append(descriptors.Values, describe(d))
	}
	all := fields{"domain": structpb.NewStringValue(c.request.GetDomain()), "descriptors": structpb.NewListValue(descriptors)}
	if hits := c.request.GetHitsAddend(); hits > 0 {
		all["hitsAddend"] = structpb.NewNumberValue(float64(hits))
	}
	var passed *structpb.Struct
	for n, i := range c.counted {
		if statuses[i].GetCode() == ok {
			passed = merge(passed, c.rule(n).Metadata)
		}
	}
	if len(passed.GetFields()) > 0 {
		all["metadata"] = structpb.NewStructValue(passed)
	}
	return &structpb.Struct{Fields: all}
}

func describe(d *common.RateLimitDescriptor) *structpb.Value {
	entries := new(structpb.ListValue)
	for _, e := range d.GetEntries() {
		entries.Values = append(entries.Values, structpb.NewStringValue(e.GetKey()+"="+e.GetValue()))
	}
	all := fields{"entries": structpb.NewListValue(entries)}
	if limit := d.GetLimit(); limit != nil {
		all["limit"] = structpb.NewStringValue(limit.String())
	}
	if hits := d.GetHitsAddend(); hits != nil {
		all["hitsAddend"] = structpb.NewNumberValue(float64(hits.GetValue()))
	}
	return structpb.NewStructValue(&structpb.Struct{Fields: all})
}

// merge returns the fields of both. Where both have one, the first wins, unless both are structs,
// which are merged. It changes neither.
func merge(first, second *structpb.Struct) *structpb.Struct {
	if len(first.GetFields()) == 0 {
		return second
	}
	all := make(fields)
	maps.Copy(all, second.GetFields())
	for name, value := range first.GetFields() {
		if a, b := value.GetStructValue(), all[name].GetStructValue(); a != nil && b != nil {
			value = structpb.NewStructValue(merge(a, b))
		}
		all[name] = value
	}
	return &structpb.Struct{Fields: all}
}
