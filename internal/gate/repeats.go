package gate

import (
	"fmt"
	"slices"

	"github.com/allot/allot/rules"
)

// maxReadings bounds the work that one request can cause.
const maxReadings = 64

// repeats is the headers and query parameters that rules have asked for, and that came
// with several values. A handler may read any of them, so taking the first, the last
// or all joined would let a client dodge a rule by adding one. A request is charged by
// its first values, and passes only if no others would have been charged differently.
type repeats []repeat

type repeat struct {
	name   string
	values int
	picked int
}

// pick returns the value that an attribute has in the current reading.
func (rs *repeats) pick(name string, values []string) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return values[0]
	}
	for _, r := range *rs {
		if r.name == name {
			return values[r.picked]
		}
	}
	*rs = append(*rs, repeat{name: name, values: len(values)})
	return values[0]
}

// next moves to another reading, depth first, and reports whether there is one.
func (rs *repeats) next() bool {
	for ; len(*rs) > 0; *rs = (*rs)[:len(*rs)-1] {
		if last := &(*rs)[len(*rs)-1]; last.picked+1 < last.values {
			last.picked++
			return true
		}
	}
	return false
}

// settled returns an error unless every reading of req, whose values come from pick,
// is charged as the first is.
func (rs *repeats) settled(set *rules.Set, req rules.Request) error {
	first, _, err := enforced(set, req)
	for readings := 1; err == nil && rs.next(); readings++ {
		name := (*rs)[len(*rs)-1].name
		hits, listing, otherErr := enforced(set, req)
		if readings == maxReadings || otherErr != nil || listing == rules.DenyListed || !slices.EqualFunc(first, hits, sameCharge) {
			err = fmt.Errorf("%w: %s must have only one value", rules.ErrAttribute, name)
		}
	}
	return err
}

func enforced(set *rules.Set, req rules.Request) ([]rules.Hit, rules.Listing, error) {
	hits, listing, err := set.Explain(req)
	return slices.DeleteFunc(hits, func(h rules.Hit) bool { return h.Shadow }), listing, err
}

// sameCharge compares rules by name, since a reload may come between two readings.
func sameCharge(a, b rules.Hit) bool {
	sameRule := a.Rule.Name() == b.Rule.Name() && a.Override == b.Override && a.Rule.Limit().String() == b.Rule.Limit().String()
	a.Rule, b.Rule = nil, nil
	return sameRule && a.Check == b.Check
}
