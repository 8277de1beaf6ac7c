// Package summary is what nodes publish about themselves in Redis, as JSON, for the
// command to show. Fields may be added; none may change its meaning.
package summary

import "cmp"

// The most rules and keys in a Node.
const (
	MaxRules = 50
	MaxKeys  = 30
)

// Node is one node over the last second or so. Rates are per second.
type Node struct {
	Host        string  `json:"host"`
	PID         int     `json:"pid"`
	ServersAway int     `json:"servers_away"`
	RedisCalls  float64 `json:"redis_calls"`
	RedisMicros float64 `json:"redis_us"` // the mean round trip; zero if there was none
	TrackedKeys int     `json:"tracked_keys"`
	Allowed     float64 `json:"allowed"` // requests, however many rules each has met
	Denied      float64 `json:"denied"`
	Rules       []Rule  `json:"rules"` // the busiest, and those that refuse most
	Keys        []Key   `json:"keys"`  // the hottest, and those refused most

	Roster Roster `json:"roster"`

	RulesVersion string `json:"rules_version,omitempty"` // of its rule set, if it has one
	RulesSource  string `json:"rules_source,omitempty"`
}

// Rule is a rule's decisions.
type Rule struct {
	Name     string  `json:"name"`
	Limit    string  `json:"limit"`
	Allowed  float64 `json:"allowed"`
	Denied   float64 `json:"denied"`
	Fallback float64 `json:"fallback"`         // of both
	Shadow   bool    `json:"shadow,omitempty"` // its denials are let through
}

// Key is the requests for a key that is hot, or has been denied.
type Key struct {
	Rule    string  `json:"rule"`
	Key     string  `json:"key"`
	Offered float64 `json:"offered"`
	Denied  float64 `json:"denied"`
	Shards  int     `json:"shards,omitempty"`
	Secrecy Secrecy `json:"secrecy,omitempty"` // unless it is Open, Key is a mask
	Shadow  bool    `json:"shadow,omitempty"`  // as its rule is
}

// HottestFirst is an order of keys.
func HottestFirst(a, b Key) int {
	return cmp.Or(cmp.Compare(b.Offered, a.Offered), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key))
}

// Limit is enough of a rule's limit to find and read its records.
type Limit struct {
	Kind        string `json:"kind"` // as allot.Kind prints it
	N           int64  `json:"n"`
	PerMicros   int64  `json:"per_us,omitempty"` // for a calendar, 1, 7 or 30 days
	Burst       int64  `json:"burst"`
	UntilMicros int64  `json:"until_us,omitempty"` // since the Unix epoch
	Zone        string `json:"zone,omitempty"`
	From        int64  `json:"from,omitempty"` // if a calendar has an anchor, a Unix time that has it
	Approximate bool   `json:"approximate,omitempty"`

	Keys Secrecy `json:"keys,omitempty"`
}
