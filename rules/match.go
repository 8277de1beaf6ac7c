package rules

import (
	"fmt"
	"maps"
	"slices"
)

// matcher finds which of many matches select a request, without trying them all. Each
// is filed under its one most telling attribute, and only then tried on the rest.
type matcher struct {
	always  []int32
	indexes []*index
	rest    [][]*index // for each match
}

// selector is a match, and how its values are compared.
type selector struct {
	match Match
	comparison
}

// selectors gives each of some matches the same comparison.
func selectors(matches []Match, c comparison) []selector {
	all := make([]selector, len(matches))
	for i, m := range matches {
		all[i] = selector{m, c}
	}
	return all
}

func newMatcher(selectors []selector) (*matcher, error) {
	type value struct{ name, text string }
	users := map[value]int{}
	for _, s := range selectors {
		for name, values := range s.match {
			for _, text := range values {
				users[value{Canonical(name), text}]++
			}
		}
	}

	m := &matcher{rest: make([][]*index, len(selectors))}
	type filing struct {
		attribute
		comparison
	}
	filed := map[filing]*index{}
	for i, s := range selectors {
		match := s.match
		id, names := int32(i), slices.Sorted(maps.Keys(match))
		if len(names) == 0 {
			m.always = append(m.always, id)
			continue
		}
		crowd := map[string]int{}
		for _, name := range names {
			for _, text := range match[name] {
				crowd[name] = max(crowd[name], users[value{Canonical(name), text}])
			}
		}
		telling := slices.MinFunc(names, func(a, b string) int { return crowd[a] - crowd[b] })
		for _, name := range names {
			a, err := newAttribute(name)
			if err != nil {
				return nil, err
			}
			c := s.of(a.form)
			x := filed[filing{a, c}]
			switch {
			case name != telling:
				x = &index{attribute: a, comparison: c}
				m.rest[i] = append(m.rest[i], x)
			case x == nil:
				x = &index{attribute: a, comparison: c}
				filed[filing{a, c}] = x
				m.indexes = append(m.indexes, x)
			}
			if err := x.add(id, match[name]); err != nil {
				return nil, fmt.Errorf("%s: %w", a.name, err)
			}
		}
	}
	return m, nil
}

// find appends the matches that select v, in order, to the empty slice ids.
func (m *matcher) find(ids []int32, v *view) []int32 {
	ids = append(ids, m.always...)
	for _, x := range m.indexes {
		ids = x.find(ids, v)
	}
	if !slices.IsSorted(ids) {
		slices.Sort(ids)
	}
	found, previous := ids[:0], int32(-1)
	for _, id := range ids {
		if id != previous && selects(m.rest[id], v) {
			found = append(found, id)
		}
		previous = id
	}
	return found
}

// first returns the first match that selects v, or -1.
func (m *matcher) first(v *view) int32 {
	if len(m.rest) == 0 {
		return -1
	}
	return m.search(v)
}

func (m *matcher) search(v *view) int32 {
	var few [8]int32
	if ids := m.find(few[:0], v); len(ids) > 0 {
		return ids[0]
	}
	return -1
}

func selects(conditions []*index, v *view) bool {
	var few [8]int32
	for _, x := range conditions {
		if len(x.find(few[:0], v)) == 0 {
			return false
		}
	}
	return true
}
