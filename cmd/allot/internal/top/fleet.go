// Package top reads what a fleet's nodes publish about themselves, and shows it in a
// terminal.
package top

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/summary"
)

// mostKeys bounds the keys that are shown.
const mostKeys = 100

// Fleet is the whole fleet at one time. Its JSON form is the output of "allot top --json".
// Rates are per second.
type Fleet struct {
	Prefix  string        `json:"prefix"`
	Time    time.Time     `json:"time"`
	Allowed float64       `json:"allowed"` // requests
	Denied  float64       `json:"denied"`
	Rules   []Rule        `json:"rules"` // the busiest first
	Keys    []summary.Key `json:"keys"`  // the hottest first
	Nodes   []Node        `json:"nodes"` // those in trouble first
	Servers []Server      `json:"servers"`

	Versions []Version `json:"rules_versions"` // more than one means that nodes differ
}

// Rule is a rule's decisions on all nodes.
type Rule struct {
	summary.Rule
	LimitsDiffer bool `json:"limits_differ,omitempty"` // between nodes; Limit is one of them
	PartlyShadow bool `json:"partly_shadow,omitempty"` // some nodes enforce it, and so Shadow is false
}

// Node is a live node.
type Node struct {
	ID      string        `json:"id"`
	Summary *summary.Node `json:"summary"` // nil if it has none that can be read
}

// addUp makes a fleet of its nodes' summaries.
func addUp(summaries map[string][]byte) Fleet {
	f := Fleet{Rules: []Rule{}, Keys: []summary.Key{}, Nodes: []Node{}}
	rules, keys := map[string]Rule{}, map[[2]string]summary.Key{}
	for _, id := range slices.Sorted(maps.Keys(summaries)) {
		var s summary.Node
		if json.Unmarshal(summaries[id], &s) != nil {
			f.Nodes = append(f.Nodes, Node{ID: id})
			continue
		}
		f.Nodes = append(f.Nodes, Node{id, &s})
		f.Allowed, f.Denied = f.Allowed+s.Allowed, f.Denied+s.Denied
		for _, r := range s.Rules {
			sum, seen := rules[r.Name]
			sum.PartlyShadow = sum.PartlyShadow || seen && sum.Shadow != r.Shadow
			sum.Shadow = r.Shadow && !sum.PartlyShadow
			sum.Name, sum.Limit = r.Name, cmp.Or(sum.Limit, r.Limit)
			sum.Allowed, sum.Denied, sum.Fallback = sum.Allowed+r.Allowed, sum.Denied+r.Denied, sum.Fallback+r.Fallback
			sum.LimitsDiffer = sum.LimitsDiffer || sum.Limit != r.Limit
			rules[r.Name] = sum
		}
		for _, k := range s.Keys {
			name := [2]string{k.Rule, k.Key}
			sum, seen := keys[name]
			k.Shadow = k.Shadow && (sum.Shadow || !seen)
			k.Offered, k.Denied, k.Shards = k.Offered+sum.Offered, k.Denied+sum.Denied, max(k.Shards, sum.Shards)
			keys[name] = k
		}
	}

	f.Rules, f.Keys = slices.AppendSeq(f.Rules, maps.Values(rules)), slices.AppendSeq(f.Keys, maps.Values(keys))
	slices.SortFunc(f.Rules, func(a, b Rule) int {
		return cmp.Or(cmp.Compare(b.Allowed+b.Denied, a.Allowed+a.Denied), cmp.Compare(a.Name, b.Name))
	})
	slices.SortFunc(f.Keys, summary.HottestFirst)
	f.Versions = versionsOf(f.Nodes)
	slices.SortStableFunc(f.Nodes, func(a, b Node) int {
		if a.Summary == nil || b.Summary == nil {
			return cmp.Compare(b.state(), a.state())
		}
		return cmp.Or(cmp.Compare(b.state(), a.state()), cmp.Compare(a.Summary.Host, b.Summary.Host), cmp.Compare(a.Summary.PID, b.Summary.PID))
	})
	return f
}

type state int

const (
	well state = iota
	silent
	fallingBack
)

func (s state) String() string { return [...]string{"ok", "no summary", "fallback"}[s] }

func (n Node) state() state {
	switch s := n.Summary; {
	case s == nil:
		return silent
	case s.ServersAway > 0 || slices.ContainsFunc(s.Rules, func(r summary.Rule) bool { return r.Fallback > 0 }):
		return fallingBack
	}
	return well
}
