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
	globs []segmentGlob
	// The matches whose patterns end here, and those that also take anything below.
	ending, below []int32
}

// segmentGlob leads on from the segments that a name with wildcards, such as signin.*, matches.
type segmentGlob struct {
	glob
	next *segment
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
	}
	if err := checkPathPattern(pattern); err != nil {
		return err
	}
	if !strings.ContainsAny(pattern, "*{}:") {
		x.addExact(id, x.pathCase(readings(nil, pattern)[0]))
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
		case strings.ContainsAny(part, "{}") || strings.Contains(part, "**"):
			return fmt.Errorf("in the pattern %q, {name} must be a whole segment, and ** the whole of the last; within a segment, write *", pattern)
		case strings.Contains(part, "*"):
			next := new(segment)
			s.globs = append(s.globs, segmentGlob{x.pathGlob(part), next})
			s = next
		default:
			s = s.child(x.pathCase(unescape(part)))
		}
	}
	if strings.HasSuffix(pattern, "*") { // as in /signin*, which takes the rest of the path
		s.below = append(s.below, id)
	} else {
		s.ending = append(s.ending, id)
	}
	return nil
}

// pathCase puts a piece of a pattern in the case that paths are compared in.
func (x *index) pathCase(text string) string {
	if x.lenient {
		return strings.ToLower(text)
	}
	return text
}

func (x *index) pathGlob(part string) (g glob) {
	for literal := range strings.SplitSeq(part, "*") {
		g = append(g, x.pathCase(unescape(literal)))
	}
	return g
}

func (s *segment) child(name string) *segment {
	if s.named.get(name) == nil {
		s.named.set(name, new(segment))
	}
	return s.named.get(name)
}

// find appends the matches for what is left of a path: nothing, or a slash and more.
func (s *segment) find(ids []int32, rest string) []int32 {
	ids = append(ids, s.below...)
	if rest == "" {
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
	for _, g := range s.globs {
		if g.matches(name) {
			ids = g.next.find(ids, rest)
		}
	}
	return ids
}
