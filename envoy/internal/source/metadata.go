package source

import (
	"fmt"
	"maps"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

// addMetadata returns a descriptor's metadata with that of a field added, or nil if there is none.
func addMetadata(metadata *structpb.Struct, f field) (*structpb.Struct, error) {
	if isNull(f.value) {
		return nil, nil
	}
	if f.value.Kind != yaml.MappingNode {
		return nil, f.wants("a mapping")
	}
	added, err := structOf(f.value, spelledKey)
	if err != nil {
		return nil, err
	}
	switch {
	case metadata != nil:
		maps.Copy(metadata.Fields, added.Fields)
	case len(added.Fields) > 0:
		metadata = added
	}
	return metadata, nil
}

// spelledKey names a field at the top of the metadata.
func spelledKey(key *yaml.Node) (string, error) { return field{key: key, value: key}.text() }

// typedKey names a field further down, where Envoy's service turns on into true and 0x10 into 16.
func typedKey(key *yaml.Node) (string, error) {
	value, err := scalarOf(key)
	return fmt.Sprint(value), err
}

func structOf(mapping *yaml.Node, nameOf func(key *yaml.Node) (string, error)) (*structpb.Struct, error) {
	fields, err := fieldsOf(mapping)
	if err != nil {
		return nil, err
	}
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, f := range fields {
		name, err := nameOf(f.key)
		if err != nil {
			return nil, err
		}
		if _, err := structpb.NewValue(name); err != nil {
			return nil, errorAt(f.key, "metadata: %v", err)
		}
		if s.Fields[name], err = valueOf(f.value); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func valueOf(n *yaml.Node) (_ *structpb.Value, err error) {
	switch n.Kind {
	case yaml.MappingNode:
		s, err := structOf(n, typedKey)
		return structpb.NewStructValue(s), err
	case yaml.SequenceNode:
		values := make([]*structpb.Value, len(n.Content))
		for i, item := range n.Content {
			if values[i], err = valueOf(target(item)); err != nil {
				return nil, err
			}
		}
		return structpb.NewListValue(&structpb.ListValue{Values: values}), nil
	}
	scalar, err := scalarOf(n)
	if err != nil {
		return nil, err
	}
	value, err := structpb.NewValue(scalar)
	if err != nil {
		return nil, errorAt(n, "metadata: %v", err)
	}
	return value, nil
}

// scalarOf returns nil, a boolean, a number or a string. A date stays as it is spelled.
func scalarOf(n *yaml.Node) (value any, err error) {
	if flag, ok := boolean(n); ok {
		return flag, nil
	}
	if n.Tag == "!!timestamp" {
		return n.Value, nil
	}
	if err := n.Decode(&value); err != nil {
		return nil, errorAt(n, "metadata: %s is not a %.60q", describe(n), n.Tag)
	}
	return value, nil
}
