// Package pushed keeps a fleet's pushed rules in Redis: their history, and what each node
// that follows them reports.
//
// The newest change in the history says what is in force. Every node holds a copy of the
// history, and two copies merge by taking the changes of both. So after Redis has lost data,
// nodes may write theirs back in any order, and the newest change still wins.
package pushed

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// A history forgets its oldest changes beyond these. The bytes are those of its distinct
	// texts, and allow for three files of the largest size.
	maxChanges = 50
	maxBytes   = 12 << 20

	versionDigits = 8
)

// Action is how a change was made.
type Action string

// The actions.
const (
	Push     Action = "push"
	Rollback Action = "rollback"
	Unpush   Action = "unpush"
)

// Change gives a fleet a rules file, or returns each node to its own rules.
type Change struct {
	// At is when it was made, in Unix microseconds. It orders and identifies changes.
	At     int64  `json:"at"`
	Action Action `json:"action"`
	By     string `json:"by,omitempty"`
	// Sum is the SHA-256 of Text. Both are empty for a return to the nodes' own rules.
	Sum  string `json:"sum,omitempty"`
	Text string `json:"-"`
	// Restores is the At of the change that a rollback went back to, or zero if it went
	// back to before the first push.
	Restores int64 `json:"restores,omitempty"`
	// First is whether nothing had been pushed before.
	First bool `json:"first,omitempty"`
}

// Version returns the short digest that names a text.
func Version(text string) string { return digest(text)[:versionDigits] }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// HasRules reports whether c gives the nodes rules, in place of their own.
func (c Change) HasRules() bool { return c.Sum != "" }

// Version names the rules of c. It is empty if there are none.
func (c Change) Version() string { return c.Sum[:min(len(c.Sum), versionDigits)] }

// Time returns when c was made.
func (c Change) Time() time.Time { return time.UnixMicro(c.At).UTC() }

// History is a fleet's latest changes, the oldest first. Its methods never modify it.
type History []Change

// Latest returns the change that is in force. That of an empty history is the zero Change,
// which leaves the nodes their own rules.
func (h History) Latest() Change {
	if len(h) == 0 {
		return Change{}
	}
	return h[len(h)-1]
}

// index returns the place of the change that was made at a time, or -1.
func (h History) index(at int64) int {
	return slices.IndexFunc(h, func(c Change) bool { return c.At == at })
}

// merge returns the changes of both histories, within the bounds. Of two changes with one
// time, that of h stands.
func (h History) merge(other History) History {
	all := slices.Concat(h, other)
	slices.SortStableFunc(all, func(a, b Change) int { return cmp.Compare(a.At, b.At) })
	all = slices.CompactFunc(all, func(a, b Change) bool { return a.At == b.At })

	size, counted := 0, map[string]bool{}
	for i, c := range slices.Backward(all) {
		if !counted[c.Sum] {
			counted[c.Sum] = true
			size += len(c.Text)
		}
		if newer := all[i+1:]; len(newer) == maxChanges || len(newer) > 0 && size > maxBytes {
			return slices.Clone(newer) // so that the older texts can be freed
		}
	}
	return all
}

// add returns h with c as its latest change, even if the clock has gone back.
func (h History) add(c Change, now time.Time) History {
	c.At = max(now.UnixMicro(), h.Latest().At+1)
	return h.merge(History{c})
}

// Find returns the latest change to the version that starts with the given digits.
func (h History) Find(version string) (Change, error) {
	var found Change
	for _, c := range h {
		if version == "" || !strings.HasPrefix(c.Sum, strings.ToLower(version)) {
			continue
		}
		if found.HasRules() && found.Sum != c.Sum {
			return Change{}, fmt.Errorf("%q may be version %s or %s", version, found.Version(), c.Version())
		}
		found = c
	}
	if !found.HasRules() {
		return Change{}, fmt.Errorf("the history has no version %q", version)
	}
	return found, nil
}

// Plan picks the next change to a history, or says why there is none to make.
type Plan func(History) (Change, error)

// errInForce is the answer of a plan whose work is done already.
var errInForce = errors.New("those rules are in force already")

// PlanPush plans to put a text in force, unless it is.
func PlanPush(text string) Plan {
	return func(h History) (Change, error) {
		c := Change{Action: Push, Sum: digest(text), Text: text, First: len(h) == 0}
		if c.Sum == h.Latest().Sum {
			return Change{}, errInForce
		}
		return c, nil
	}
}

// PlanUnpush plans to return the nodes to their own rules.
func PlanUnpush(h History) (Change, error) {
	if !h.Latest().HasRules() {
		return Change{}, errors.New("no pushed rules are in force")
	}
	return Change{Action: Unpush}, nil
}

// PlanRollbackTo plans to put an earlier version in force again.
func PlanRollbackTo(version string) Plan {
	return func(h History) (Change, error) {
		target, err := h.Find(version)
		if err != nil {
			return Change{}, err
		}
		if target.Sum == h.Latest().Sum {
			return Change{}, fmt.Errorf("version %s is in force already", target.Version())
		}
		return rollbackTo(target), nil
	}
}

// PlanRollback plans to go back to what was in force before the present rules were pushed.
// Unlike a swap of the last two, a second rollback thus goes further back.
func PlanRollback(h History) (Change, error) {
	errAtStart := errors.New("there is nothing to roll back: the nodes have their own rules, as before any push")
	if len(h) == 0 {
		return Change{}, errAtStart
	}
	origin := len(h) - 1
	for origin >= 0 && h[origin].Action == Rollback {
		if h[origin].Restores == 0 {
			return Change{}, errAtStart
		}
		origin = h[:origin].index(h[origin].Restores)
	}
	// A push that raced with the nodes' putting the history back may repeat the one before it.
	for origin > 0 && h[origin-1].Sum == h[origin].Sum {
		origin--
	}
	switch {
	case origin > 0:
		return rollbackTo(h[origin-1]), nil
	case origin == 0 && h[0].First:
		return rollbackTo(Change{}), nil
	}
	return Change{}, errors.New("the history goes no further back")
}

func rollbackTo(target Change) Change {
	return Change{Action: Rollback, Sum: target.Sum, Text: target.Text, Restores: target.At}
}
