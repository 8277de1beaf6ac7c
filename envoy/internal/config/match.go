package config

import (
	"errors"
	"strings"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// Match is the rule that a request's descriptor meets.
type Match struct {
	Rule *Rule // nil if there is none
	// Counter names its count, which all rules with one unit share. No two descriptors have the same
	// but through share_threshold.
	Counter string
	// Detail is the path that its metrics go under if that has values of the request, or else empty.
	Detail string
}

// Domain is the rules of one domain.
type Domain struct {
	name string
	root *node
}

// Domain returns the domain of a name, if there is one.
func (c *Config) Domain(name string) (d Domain, ok bool) {
	root, ok := c.domains[name]
	return Domain{name, root}, ok
}

// Match finds a descriptor's rule. Each entry goes to the child with its value, or else the first
// whose pattern it fits, or else the one with its key alone. The last entry's has the rule. A
// descriptor that brings its own limit meets that.
func (d Domain) Match(descriptor *common.RateLimitDescriptor) (Match, error) {
	var few [8]step
	steps, at := few[:0], d.root
	for _, e := range descriptor.GetEntries() {
		steps = append(steps, step{entry: entry{e.GetKey(), e.GetValue()}})
	}
	if own := descriptor.GetLimit(); own != nil {
		rule, err := d.override(own)
		return Match{rule, d.counter(steps), d.path(steps, true, false)}, err
	}

	hasValueInMetric, isShared := false, false
	for i := range steps {
		if at = at.next(steps[i].entry); at == nil {
			return Match{}, nil
		}
		steps[i].node = at
		if at.shareThreshold && at.value != "" {
			steps[i].value = at.value
		} else if at.shareThreshold { // the star is in its key
			steps[i].value = at.key
		}
		hasValueInMetric, isShared = hasValueInMetric || at.valueToMetric, isShared || at.shareThreshold
	}
	m := Match{Rule: at.rule}
	if m.Rule == nil {
		return m, nil
	}
	m.Counter = d.counter(steps)
	if m.Rule.detailedMetric || hasValueInMetric {
		m.Detail = d.path(steps, m.Rule.detailedMetric, m.Rule.detailedMetric && !isShared)
	}
	return m, nil
}

// step is an entry of a request, with the value that it is counted under, and the node that it meets.
type step struct {
	entry
	node *node
}

func (n *node) next(e entry) *node {
	if child := n.children[e]; child != nil && e.value != "" {
		return child
	}
	for i := range n.patterns {
		if p := &n.patterns[i]; p.matches(e) {
			return p.node
		}
	}
	return n.children[entry{key: e.key}]
}

func (d Domain) override(own *common.RateLimitDescriptor_RateLimitOverride) (*Rule, error) {
	unit, known := rls.RateLimitResponse_RateLimit_Unit_value[own.GetUnit().String()]
	if !known || own.GetUnit() == typev3.RateLimitUnit_UNKNOWN {
		return nil, errors.New("its limit has no unit, or an unknown one")
	}
	limit := &rls.RateLimitResponse_RateLimit{RequestsPerUnit: own.GetRequestsPerUnit(), Unit: rls.RateLimitResponse_RateLimit_Unit(unit)}
	return &Rule{Path: d.name + ".override", Limit: limit}, nil
}

var separators = strings.NewReplacer(`\`, `\\`, `|`, `\|`, `=`, `\=`)

// counter returns "domain|key=value|key=value", with credentials masked.
func (d Domain) counter(steps []step) string {
	var few [128]byte
	text := append(few[:0], separators.Replace(d.name)...)
	for _, s := range steps {
		text = append(append(text, '|'), separators.Replace(s.key)...)
		text = append(append(text, '='), separators.Replace(s.maskedValue())...)
	}
	return string(text)
}

// genericKey is the key that Envoy gives to a constant from its own configuration.
const genericKey = "generic_key"

func (e entry) maskedValue() string {
	if e.key != genericKey && rules.IsCredential(e.key) {
		return allot.Mask(e.value)
	}
	return e.value
}

// path is like a rule's, with the request's values: all, or those whose nodes ask for that. With
// markEmpty, a key with an empty value keeps its underscore, as in Envoy's detailed metrics.
func (d Domain) path(steps []step, all, markEmpty bool) string {
	var text strings.Builder
	text.WriteString(d.name)
	for _, s := range steps {
		shown := s.entry
		if !all && !s.node.valueToMetric {
			shown.value = s.node.value
		}
		text.WriteByte('.')
		text.WriteString(shown.String())
		if markEmpty && shown.value == "" {
			text.WriteByte('_')
		}
	}
	return text.String()
}
