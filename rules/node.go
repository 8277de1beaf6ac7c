package rules

import (
	"errors"
	"fmt"
	"iter"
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
	if r.stopped() {
		return
	}
	if r.rule != "" {
		err = fmt.Errorf("rule %q: %w", r.rule, err)
	}
	r.errs = append(r.errs, fmt.Errorf("%s: %w", r.origin(n), err))
}

// stopped reports whether there is no point in reading on: no further error would be told.
func (r *reader) stopped() bool { return r.budget < 0 || len(r.errs) == maxErrors }

// plainTags are the tags that YAML gives to values by itself. Writing one changes nothing.
var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!map", "!!seq", "!!merge"}

// visit follows an alias. It returns nil for a node that is refused, and once the reader has stopped.
func (r *reader) visit(n *yaml.Node) *yaml.Node {
	if r.budget == 0 {
		r.fail(n, errTooManyValues)
	}
	r.budget--
	if r.stopped() {
		return nil
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains(plainTags, n.Tag) {
		r.fail(n, tagError(n.Tag))
		return nil
	}
	return n
}

// entry is a key of a mapping, and its value.
type entry struct {
	name      string // as it was typed
	key, node *yaml.Node
}

// entries returns those of a mapping, in the order of their lines, with merges applied. Two
// keys are the same if normalize makes them so.
func (r *reader) entries(n *yaml.Node, what string, normalize func(string) string) []entry {
	n = r.visit(n)
	if n == nil {
		return nil
	}
	if n.Kind != yaml.MappingNode {
		r.fail(n, fmt.Errorf(`%s must be a mapping, with lines such as "name: value"`, what))
		return nil
	}
	var list, merged []entry
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key := r.visit(pair[0]); {
		case key == nil:
		case key.Kind != yaml.ScalarNode:
			r.fail(pair[0], errors.New("a key must be a single name"))
		case key.Tag == "!!merge":
			merged = append(merged, r.merged(pair[1], normalize)...)
		case seen[normalize(key.Value)]:
			r.fail(pair[0], fmt.Errorf("%q is given twice", key.Value))
		default:
			seen[normalize(key.Value)] = true
			list = append(list, entry{key.Value, pair[0], pair[1]})
		}
	}
	for _, e := range merged {
		if name := normalize(e.name); !seen[name] {
			seen[name] = true
			list = append(list, e)
		}
	}
	return list
}

// merged returns the entries of the mappings that follow <<.
func (r *reader) merged(sources *yaml.Node, normalize func(string) string) (list []entry) {
	if r.depth == maxMergeDepth {
		r.fail(sources, fmt.Errorf("merges are nested more than %d deep", maxMergeDepth))
		return nil
	}
	r.depth++
	for source := range r.items(sources) {
		list = append(list, r.entries(source, "what is merged", normalize)...)
	}
	r.depth--
	return list
}

// fields is the values of a mapping whose keys are known, by name.
type fields map[string]*yaml.Node

// fields reads a mapping whose keys must be among those known. Case is free, and so is - for _.
func (r *reader) fields(n *yaml.Node, what string, known ...string) fields {
	return r.knownFields(r.entries(n, what, word), known)
}

func (r *reader) knownFields(entries []entry, known []string) fields {
	f := fields{}
	for _, e := range entries {
		if name := word(e.name); slices.Contains(known, name) {
			f[name] = e.node
		} else if !r.stopped() {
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

// items is list for a loop that ends when the reader stops.
func (r *reader) items(n *yaml.Node) iter.Seq[*yaml.Node] {
	return func(yield func(*yaml.Node) bool) {
		for _, item := range r.list(n) {
			if r.stopped() || !yield(item) {
				return
			}
		}
	}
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
