// Package config is the service's rules: how they are written, and which one a descriptor meets.
package config

import "google.golang.org/protobuf/types/known/structpb"

// File is one domain's rules, as a YAML file or an xDS resource states them.
type File struct {
	Name        string // for errors
	Domain      string
	Descriptors []Descriptor
}

// Descriptor matches one entry of a request's descriptor. Those nested in it match the next.
type Descriptor struct {
	Key         string
	Value       string // empty for any value; * is any text
	RateLimit   *RateLimit
	Descriptors []Descriptor
	Metadata    *structpb.Struct
	Line        int // for errors; 0 if it is not from YAML

	ShadowMode     bool // count, and allow all the same
	QuotaMode      bool // deny only if all such descriptors of the request are over their limits
	DetailedMetric bool // name the metrics after all of the request's values
	ValueToMetric  bool // or after this one
	ShareThreshold bool // all values that match the pattern share one count
}

// RateLimit is the limit of the requests whose last entry matches a [Descriptor].
type RateLimit struct {
	RequestsPerUnit uint32
	Unit            string // in any case
	Unlimited       bool
	Name            string
	Replaces        []string // the names of limits that do not apply to a request which meets this one
}
