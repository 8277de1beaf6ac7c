package rules

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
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
	allot.Check     // its Rule has the limit that applies; under [Rule.Hash] its Key is the hash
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
	for _, path := range paths {
		v.read(path)
		if p.deny.first(&v) >= 0 {
			return nil, DenyListed, nil
		}
	}
	listing := AllowListed
	for i, path := range paths {
		v.read(path)
		if p.allow.first(&v) >= 0 {
			continue
		}
		listing = Unlisted
		var few [16]int32
		for _, id := range p.match.find(few[:0], &v) {
			var err error
			hits, err = p.rules[id].appendHits(hits, &v, i > 0)
			if err != nil {
				return nil, Unlisted, err
			}
		}
	}
	return hits, listing, nil
}

// appendHits appends the rule under the limits that one reading of a request meets: one, unless
// an override selects the request only leniently. If again is set, hits may have the rule already.
func (r *rule) appendHits(hits []Hit, v *view, again bool) ([]Hit, error) {
	override := r.override.first(v)
	hits, err := r.appendHit(hits, v, override, again)
	if err != nil || r.lenientOverride == nil {
		return hits, err
	}
	if other := r.lenientOverride.first(v); other != override {
		return r.appendHit(hits, v, other, true)
	}
	return hits, nil
}

// appendHit appends the rule under an override, or under its own limit for -1. Its limits share
// their counters, so where hits has it already, the tighter limit stands for both if it can.
func (r *rule) appendHit(hits []Hit, v *view, override int32, again bool) ([]Hit, error) {
	limit := r.limit
	if override >= 0 {
		limit = r.overrides[override]
	}
	if r.terms != nil {
		var err error
		if limit, err = r.terms[override+1].anchored(limit, v); err != nil {
			return r.fail(hits, err)
		}
	}
	for i := 0; again && i < len(hits); i++ {
		switch h := &hits[i]; {
		case h.rule != r:
		case h.Rule == limit || isAsTight(h.Rule.Limit(), limit.Limit()):
			return hits, nil
		case isAsTight(limit.Limit(), h.Rule.Limit()):
			h.Rule, h.Override = limit, int(override)+1
			return hits, nil
		}
	}

	hits = append(hits, Hit{})
	hit := &hits[len(hits)-1]
	hit.Rule, hit.Override, hit.Shadow, hit.rule = limit, int(override)+1, r.shadow != nil, r
	applies, err := r.fill(&hit.Check, v)
	if applies && r.terms != nil {
		err = r.terms[override+1].fill(&hit.Check, r, v)
	}
	if err != nil || !applies {
		return r.fail(hits[:len(hits)-1], err)
	}
	return hits, nil
}

// fail ends a request's routing with err, unless that is nil or the rule is a shadow one.
func (r *rule) fail(hits []Hit, err error) ([]Hit, error) {
	if err != nil && r.shadow == nil {
		return nil, err
	}
	return hits, nil
}

// isAsTight reports whether a admits nothing that b would refuse. Both are limits of one rule.
func isAsTight(a, b allot.Limit) bool {
	countA, perA := a.Rate()
	countB, perB := b.Rate()
	switch kind := a.Kind(); {
	case b.Kind() == allot.KindUnlimited:
		return true
	case kind == allot.KindUnlimited:
		return false
	case kind == allot.KindTokenBucket || kind == allot.KindLeakyBucket || kind == allot.KindCooldown:
		return a.Burst() <= b.Burst() && float64(countA)/float64(perA) <= float64(countB)/float64(perB)
	case kind == allot.KindCalendar && (hasAnchor(a) || hasAnchor(b)):
		return a.WithCount(countB) == b && countA <= countB
	}
	return perA == perB && countA <= countB
}

func hasAnchor(calendar allot.Limit) bool { return calendar != calendar.From(time.Time{}) }

// escapeKey keeps the parts of a key apart: (x, y|z) is not (x|y, z).
var escapeKey = strings.NewReplacer(`\`, `\\`, `|`, `\|`)

// fill gives a check its key, cost and value, and reports whether the rule applies.
func (r *rule) fill(c *allot.Check, v *view) (bool, error) {
	var absent attribute
	for i, a := range r.by {
		part := v.key(a, r.fold)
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
	if r.secrecy == summary.Hashed {
		c.Key = hashKey(c.Key)
	}
	c.N = r.cost
	if r.of.name != "" {
		c.Value = v.key(r.of, r.fold)
		if c.Value == "" {
			absent = r.of
		}
	}

	if r.costFrom.name != "" {
		text := v.text(r.costFrom)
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
