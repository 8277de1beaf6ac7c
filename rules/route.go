package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/allot/allot"
)

// Listing is the list that a request is on.
type Listing uint8

// The listings.
const (
	Unlisted Listing = iota
	AllowListed
	DenyListed
)

// Hit is a rule that a request meets.
type Hit struct {
	allot.Check     // its Rule has the limit that applies
	Override    int // which one gave that limit, from 1; zero for none
	Shadow      bool

	rule *rule
}

// Explain returns the rules and keys that a request meets, and charges nothing. A
// listed request meets none.
func (s *Set) Explain(req Request) ([]Hit, Listing, error) { return s.current.Load().route(nil, req) }

// route appends the hits of a request.
func (p *program) route(hits []Hit, req Request) ([]Hit, Listing, error) {
	var onePath [1]string
	paths := readings(onePath[:0], req.Attribute("path"))
	var v view
	v.Request, v.ipv6Prefix, v.cleanPath = req, p.ipv6Prefix, paths[0]
	for _, v.path = range paths {
		if p.deny.first(&v) >= 0 {
			return nil, DenyListed, nil
		}
	}
	listing := AllowListed
	for _, v.path = range paths {
		if p.allow.first(&v) >= 0 {
			continue
		}
		listing = Unlisted
		var few [16]int32
		earlier := len(hits)
		for _, id := range p.match.find(few[:0], &v) {
			r := p.rules[id]
			limit, override := r.limit, r.override.first(&v)
			if override >= 0 {
				limit = r.overrides[override]
			}
			if earlier > 0 && slices.ContainsFunc(hits[:earlier], func(h Hit) bool { return h.Rule == limit }) {
				continue
			}
			hits = append(hits, Hit{})
			hit := &hits[len(hits)-1]
			hit.Rule, hit.Override, hit.Shadow, hit.rule = limit, int(override)+1, r.shadow != nil, r
			if applies, err := r.fill(&hit.Check, &v); err != nil && !hit.Shadow {
				return nil, Unlisted, err
			} else if !applies {
				hits = hits[:len(hits)-1]
			}
		}
	}
	return hits, listing, nil
}

// escapeKey keeps the parts of a key apart: (x, y|z) is not (x|y, z).
var escapeKey = strings.NewReplacer(`\`, `\\`, `|`, `\|`)

// fill gives a check its key, cost and value, and reports whether the rule applies.
func (r *rule) fill(c *allot.Check, v *view) (bool, error) {
	var absent attribute
	for i, a := range r.by {
		part := v.key(a)
		if part == "" {
			absent = a
		}
		switch {
		case len(r.by) == 1:
			c.Key = part
		case i == 0:
			c.Key = escapeKey.Replace(part)
		default:
			c.Key += "|" + escapeKey.Replace(part)
		}
	}
	c.N = r.cost
	if r.of.name != "" {
		if c.Value = v.key(r.of); c.Value == "" {
			absent = r.of
		}
	}

	if r.costFrom.name != "" {
		text := strings.TrimSpace(v.value(r.costFrom))
		if text == "" && r.missing == Skip {
			return false, nil
		}
		var err error
		if c.N, err = strconv.ParseInt(text, 10, 64); err != nil || c.N < 1 {
			return false, fmt.Errorf("%w: rule %q needs %s to be a whole number above 0", ErrAttribute, r.name, r.costFrom.name)
		}
	}
	if absent.name != "" && r.missing == Reject {
		return false, fmt.Errorf("%w: rule %q needs %s", ErrAttribute, r.name, absent.name)
	}
	return absent.name == "" || r.missing == Share, nil
}
