package source

// Envoy's service reads YAML 1.1 with yaml.v2. This file gives yaml.v3's nodes that meaning: yes and
// off are booleans, a key may be repeated, and a merge overrides the keys above it.

import (
	"fmt"
	"math"
	"slices"

	"go.yaml.in/yaml/v3"
)

func errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}

// target follows an alias.
func target(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// describe is how a node shows in an error.
func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(n):
		return "nothing"
	case n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		return fmt.Sprintf("the quoted text %.60q", n.Value)
	}
	return fmt.Sprintf("%.60q", n.Value)
}

// field is a key of a mapping and its value. Neither is an alias.
type field struct {
	key, value *yaml.Node
	merged     bool // it came by <<
}

func (f field) name() string { return f.key.Value }

func (f field) wants(what string) error {
	return errorAt(f.key, "%s must be %s, not %s", f.name(), what, describe(f.value))
}

// fieldsOf returns those of a mapping, merges included, so that a later one overrides an earlier one.
func fieldsOf(mapping *yaml.Node) ([]field, error) {
	return appendFields(make([]field, 0, len(mapping.Content)/2), mapping, false)
}

func appendFields(fields []field, mapping *yaml.Node, merged bool) (_ []field, err error) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		f := field{target(pair[0]), target(pair[1]), merged}
		switch {
		case f.key.Kind != yaml.ScalarNode:
			return nil, errorAt(f.key, "a key must be a name, not %s", describe(f.key))
		case f.key.Tag != "!!merge":
			fields = append(fields, f)
		default:
			if fields, err = appendMerged(fields, f); err != nil {
				return nil, err
			}
		}
	}
	return fields, nil
}

func appendMerged(fields []field, merge field) (_ []field, err error) {
	sources := []*yaml.Node{merge.value}
	if merge.value.Kind == yaml.SequenceNode {
		sources = merge.value.Content
	}
	for _, source := range slices.Backward(sources) { // the first has the last word
		if target(source).Kind != yaml.MappingNode {
			return nil, merge.wants("a mapping or a list of mappings")
		}
		if fields, err = appendFields(fields, target(source), true); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// items returns those of a list, which may be null.
func (f field) items() ([]*yaml.Node, error) {
	if f.value.Kind != yaml.SequenceNode && !isNull(f.value) {
		return nil, f.wants(`a list, with "- " before each item`)
	}
	return f.value.Content, nil
}

// text returns a single value as it is spelled. Null is empty.
func (f field) text() (text string, err error) {
	if _, ok := boolean(f.value); ok {
		return f.value.Value, nil
	}
	if f.value.Kind != yaml.ScalarNode || f.value.Decode(&text) != nil {
		return "", f.wants("text")
	}
	return text, nil
}

// flag returns a boolean. Null is false.
func (f field) flag() (bool, error) {
	flag, ok := boolean(f.value)
	if !ok && !isNull(f.value) {
		return false, f.wants("true or false")
	}
	return flag, nil
}

func boolean(n *yaml.Node) (value, ok bool) {
	if n.Kind != yaml.ScalarNode || (n.Style != 0 && n.Tag != "!!bool") {
		return false, false
	}
	switch n.Value {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return true, true
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return false, true
	}
	return false, false
}

// count returns a whole number. Null is 0.
func (f field) count() (count uint32, err error) {
	if !isNull(f.value) && (f.value.Tag != "!!int" || f.value.Decode(&count) != nil) {
		return 0, f.wants(fmt.Sprintf("a whole number from 0 to %d", uint32(math.MaxUint32)))
	}
	return count, nil
}
