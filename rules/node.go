package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxMergeDepth = 16

// reader walks a YAML document, and collects what is wrong with it.
type reader struct {
	file   string
	rule   string // the name of the one being read
	errs   []error
	budget int // of values, since aliases can repeat any number
	depth  int // of merges
}

func (r *reader) origin(n *yaml.Node) string { return fmt.Sprintf("%s:%d", r.file, n.Line) }

func (r *reader) fail(n *yaml.Node, err error) {
	if r.rule != "" {
		err = fmt.Errorf("rule %q: %w", r.rule, err)
	}
	if len(r.errs) < maxErrors && r.budget >= 0 {
		r.errs = append(r.errs, fmt.Errorf("%s: %w", r.origin(n), err))
	}
}

// visit follows an alias. It returns nil once the budget is spent.
func (r *reader) visit(n *yaml.Node) *yaml.Node {
	if r.budget == 0 {
		r.fail(n, fmt.Errorf("the file has more than %d values", maxValues))
	}
	if r.budget--; r.budget < 0 {
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// entry is a key of a mapping, and its value.
type entry struct {
	name      string // as it was typed
	key, node *yaml.Node
}

// entries returns those of a mapping, in the order of their lines, with merges applied.
func (r *reader) entries(n *yaml.Node, what string) []entry {
	if n = r.visit(n); n == nil {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		r.fail(n, fmt.Errorf(`%s must be a mapping, with lines such as "name: value"`, what))
		return nil
	}
	var list, merged []entry
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		switch name := Canonical(key.Value); {
		case key.Tag == "!!merge":
			for _, source := range r.list(pair[1]) {
				if r.depth++; r.depth > maxMergeDepth {
					r.fail(key, fmt.Errorf("merges are nested more than %d deep", maxMergeDepth))
				} else {
					merged = append(merged, r.entries(source, "what is merged")...)
				}
				r.depth--
			}
		case seen[name]:
			r.fail(key, fmt.Errorf("%q is given twice", key.Value))
		case r.visit(key) != nil:
			seen[name], list = true, append(list, entry{key.Value, key, pair[1]})
		}
	}
	for _, e := range merged {
		if name := Canonical(e.name); !seen[name] {
			seen[name], list = true, append(list, e)
		}
	}
	return list
}

// fields is the values of a mapping whose keys are known, by name.
type fields map[string]*yaml.Node

// fields refuses the entries whose names are not among those known. Case is free, and
// so is - for _.
func (r *reader) fields(entries []entry, known ...string) fields {
	f := fields{}
	for _, e := range entries {
		if name := word(e.name); slices.Contains(known, name) {
			f[name] = e.node
		} else {
			r.fail(e.key, fmt.Errorf("unknown field %q; want one of %s", e.name, strings.Join(known, ", ")))
		}
	}
	return f
}

var separators = strings.NewReplacer("_", "-", " ", "-")

func word(s string) string { return separators.Replace(strings.ToLower(strings.TrimSpace(s))) }

// list returns the items of a sequence, or anything else as one item.
func (r *reader) list(n *yaml.Node) []*yaml.Node {
	if n == nil {
		return nil
	}
	if n = r.visit(n); n == nil {
		return nil
	}
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// scalar reads a single value with parse. Where there is no node, it gives the zero value.
func scalar[T any](r *reader, n *yaml.Node, field string, parse func(string) (T, error)) (value T) {
	if n == nil {
		return value
	}
	target := r.visit(n)
	var err error
	switch {
	case target == nil:
	case target.Kind != yaml.ScalarNode:
		r.fail(n, fmt.Errorf("%s must be a single value; quote it if it starts with { or [", field))
	case target.Tag == "!!null":
		r.fail(n, fmt.Errorf("%s has no value", field))
	default:
		if value, err = parse(target.Value); err != nil {
			r.fail(n, fmt.Errorf("%s: %w", field, err))
		}
	}
	return value
}

func asText(s string) (string, error) { return s, nil }

// oneOf parses the words of a table.
func oneOf[T any](table map[string]T) func(string) (T, error) {
	return func(s string) (T, error) {
		for name, value := range table {
			if strings.ReplaceAll(word(s), "-", "") == strings.ReplaceAll(name, "-", "") {
				return value, nil
			}
		}
		var none T
		return none, fmt.Errorf("%q is not one of %s", s, strings.Join(slices.Sorted(maps.Keys(table)), ", "))
	}
}

var asBool = oneOf(map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false})
