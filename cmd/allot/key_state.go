package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/allot/allot"
)

// keyState is what inspect, reset and block print.
type keyState struct {
	Done      string `json:"done,omitempty"` // "reset" or "block"
	Rule      string `json:"rule"`
	Key       string `json:"key"`
	IsNetwork bool   `json:"is_network,omitempty"` // it then has no limit and no usage
	LimitFrom string `json:"limit_from"`
	limitState

	BlockedNetwork string `json:"blocked_network,omitempty"` // that the key is in
	// Others is the key's state under the other limits that its requests may meet.
	Others []limitState `json:"other_limits,omitempty"`
}

// limitState is a key's state under one limit.
type limitState struct {
	Limit      string   `json:"limit"`
	Allowed    bool     `json:"allowed"` // a request of cost 1
	Reason     string   `json:"reason,omitempty"`
	Capacity   int64    `json:"capacity"`
	Remaining  int64    `json:"remaining"`
	RetryAfter *float64 `json:"retry_after_seconds"` // nil for never
	ResetAfter *float64 `json:"reset_after_seconds"`

	decision    allot.Decision
	isUnlimited bool
}

func newLimitState(d allot.Decision) limitState {
	seconds := func(wait time.Duration) *float64 {
		if wait == allot.Never {
			return nil
		}
		return new(wait.Seconds())
	}
	state := limitState{
		decision: d, Allowed: d.Allowed, Capacity: d.Limit, Remaining: d.Remaining,
		RetryAfter: seconds(d.RetryAfter), ResetAfter: seconds(d.ResetAfter),
	}
	if d.Rule != nil {
		state.Limit, state.isUnlimited = describe(d.Rule.Limit()), d.Rule.Limit().Kind() == allot.KindUnlimited
	}
	if !d.Allowed {
		state.Reason = d.Reason.String()
	}
	return state
}

// describe leaves out a leaky bucket's queue, which nodes do not publish.
func describe(limit allot.Limit) string {
	text, _, _ := strings.Cut(limit.String(), ", queue")
	return text
}

func (s *keyState) String() string {
	var text strings.Builder
	line := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-11s%s\n", label, value)
		}
	}
	if s.Done != "" {
		line("Done", s.Done+"; every node follows within a second")
	}
	line("Rule", inert(s.Rule))
	state := s.verdict()
	if s.IsNetwork {
		line("Network", s.Key)
	} else {
		line("Key", fmt.Sprintf("%q", s.Key))
		line("Limit", inert(s.Limit)+" (from the "+s.LimitFrom+")")
	}
	switch {
	case s.BlockedNetwork != "" && s.BlockedNetwork != s.Key:
		state += ", by the block of the network " + s.BlockedNetwork
	case s.IsNetwork && s.Allowed:
		state = "not blocked as a whole"
	case len(s.Others) > 0:
		state += ", if that is the limit that its requests meet"
	}
	line("State", state)
	if !s.IsNetwork {
		line("Remaining", s.left())
	}
	for _, other := range s.Others {
		line("Or under", inert(other.Limit)+": "+strings.TrimSuffix(other.verdict()+"; "+other.left(), "; "))
	}
	return text.String()
}

func (s *limitState) verdict() string {
	switch d := s.decision; {
	case d.Allowed:
		return "allowed"
	case d.Reason == allot.Unavailable:
		return "denied: Redis has lost data or is moving it, and the usage is not known yet"
	case d.RetryAfter == allot.Never:
		return "denied (" + s.Reason + "); waiting will not help"
	default:
		return "denied (" + s.Reason + ") for " + roughly(d.RetryAfter)
	}
}

// left tells what is left, or is empty if that does not matter.
func (s *limitState) left() string {
	d := s.decision
	if s.isUnlimited || !d.Allowed && d.Reason != allot.Exhausted {
		return ""
	}
	left := humanize.Comma(d.Remaining) + " of " + humanize.Comma(d.Limit)
	if d.Remaining < d.Limit && d.ResetAfter > 0 && d.ResetAfter != allot.Never {
		left += "; full again in " + roughly(d.ResetAfter)
	}
	return left
}

func roughly(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return max(d.Round(time.Millisecond), time.Millisecond).String()
}
