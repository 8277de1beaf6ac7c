package rules

import (
	"fmt"
	"strings"
)

const maxSegments = 64

// segment is a place in a tree of path patterns.
type segment struct {
	named table[*segment]
	any   *segment
	// The matches whose patterns end here, and those that also take anything below.
	ending, below []int32
}

func (x *index) addPattern(id int32, pattern string) error {
	slashed := len(pattern) > 1 && strings.HasSuffix(pattern, "/")
	if strings.HasSuffix(pattern, "/{$}") { // net/http's way to say that nothing may follow
		pattern = strings.TrimSuffix(pattern, "{$}")
	}
	parts := strings.FieldsFunc(pattern, func(c rune) bool { return c == '/' })
	switch {
	case pattern[0] != '/':
		return fmt.Errorf("the pattern %q must start with /", pattern)
	case strings.ContainsAny(pattern, "?#"):
		return fmt.Errorf("the pattern %q must be only a path; match a query with query:NAME", pattern)
	case slashed:
		return fmt.Errorf("routers differ on what %q means; leave the last slash out for that path alone, or add ** for all below it", pattern)
	case len(parts) > maxSegments:
		return fmt.Errorf("a pattern has more than %d segments", maxSegments)
	case !strings.ContainsAny(pattern, "*{}:"):
		x.addExact(id, readings(nil, pattern)[0])
		return nil
	}

	if x.patterns == nil {
		x.patterns = new(segment)
	}
	s := x.patterns
	for i, part := range parts {
		last := i == len(parts)-1
		braced := part[0] == '{' && strings.IndexAny(part[1:], "{}:") == len(part)-2 && part[len(part)-1] == '}'
		rest := part == "**" || braced && strings.HasSuffix(part, "...}")
		switch {
		case (rest || part == "*") && last:
			s.below = append(s.below, id)
			return nil
		case !rest && (part == "*" || braced || part[0] == ':'):
			if s.any == nil {
				s.any = new(segment)
			}
			s = s.any
		case strings.ContainsAny(part, "*{}"):
			return fmt.Errorf("in the pattern %q, a wildcard must be a whole segment: * or {name}, or ** at the end", pattern)
		default:
			s = s.child(unescape(part))
		}
	}
	s.ending = append(s.ending, id)
	return nil
}

func (s *segment) child(name string) *segment {
	if s.named.get(name) == nil {
		s.named.set(name, new(segment))
	}
	return s.named.get(name)
}

// find appends the matches for what is left of a path: nothing, or a slash and more.
func (s *segment) find(ids []int32, rest string) []int32 {
	if ids = append(ids, s.below...); rest == "" {
		return append(ids, s.ending...)
	}
	name := rest[1:]
	if i := strings.IndexByte(name, '/'); i >= 0 {
		name = name[:i]
	}
	rest = rest[1+len(name):]
	if next := s.named.get(name); next != nil {
		ids = next.find(ids, rest)
	}
	if s.any != nil {
		ids = s.any.find(ids, rest)
	}
	return ids
}
