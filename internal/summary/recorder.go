package summary

import "github.com/allot/allot/local"

// DenyList is the rule under which the refusals of deny lists are counted, by client address. No
// rule of a set can have this name.
const DenyList = "#deny"

// Recorder is how package rules tells a limiter what only a rule set knows.
type Recorder interface {
	// SetVersion names the rules that are in force, and where they came from.
	SetVersion(version, source string)
	// Describe says that one of the limiter's rules belongs to a set, and what it is there.
	Describe(rule string, facts Facts)
	// Requests returns where sets count their requests, each of which may meet any number of rules.
	Requests() *Requests
	// CountDenyListed counts a decision under [DenyList].
	CountDenyListed(client string)
}

// Limiter is an *allot.Limiter. That package imports this one, which therefore cannot name it.
type Limiter interface{ Prefix() string }

// RecorderOf returns a limiter's recorder. Package allot sets it, which keeps the recorder out of
// the public API.
var RecorderOf func(Limiter) Recorder

// Requests counts answers.
type Requests struct{ Allowed, Denied local.StripedCount }

// Facts is what a limiter's rule is to a rule set.
type Facts struct {
	Role Role
	Keys Secrecy
}

// Role is what a rule's decisions mean.
type Role uint8

// The roles.
const (
	Own         Role = iota // the program asks it directly: it is in no set
	Enforced                // its denials refuse a set's requests
	Shadow                  // its denials are let through
	Bookkeeping             // it counts the strikes or bans of another rule
	Removed                 // a reload has dropped it
)

// IsShown reports whether summaries list such a rule, and its keys.
func (r Role) IsShown() bool { return r != Bookkeeping && r != Removed }
