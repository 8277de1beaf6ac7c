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
	Limit     string `json:"limit"`
	LimitFrom string `json:"limit_from"`

	Allowed    bool     `json:"allowed"` // a request of cost 1
	Reason     string   `json:"reason,omitempty"`
	Capacity   int64    `json:"capacity"`
	Remaining  int64    `json:"remaining"`
	RetryAfter *float64 `json:"retry_after_seconds"` // nil for never
	ResetAfter *float64 `json:"reset_after_seconds"`

	decision allot.Decision
}

func newKeyState(s subject, d allot.Decision) keyState {
	seconds := func(wait time.Duration) *float64 {
		if wait == allot.Never {
			return nil
		}
		return new(wait.Seconds())
	}
	state := keyState{
		Rule: s.rule, Key: s.key, Limit: describe(s.limit), LimitFrom: s.from, decision: d,
		Allowed: d.Allowed, Capacity: d.Limit, Remaining: d.Remaining, RetryAfter: seconds(d.RetryAfter), ResetAfter: seconds(d.ResetAfter),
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

func (s keyState) String() string {
	var text strings.Builder
	line := func(label, value string) { fmt.Fprintf(&text, "%-11s%s\n", label, value) }
	if s.Done != "" {
		line("Done", s.Done+"; every node follows within a second")
	}
	line("Rule", inert(s.Rule))
	line("Key", fmt.Sprintf("%q", s.Key))
	line("Limit", inert(s.Limit)+" (from the "+s.LimitFrom+")")

	d := s.decision
	switch {
	case d.Allowed:
		line("State", "allowed")
	case d.Reason == allot.Unavailable:
		line("State", "denied: Redis has lost data or is moving it, and the usage is not known yet")
	case d.RetryAfter == allot.Never:
		line("State", "denied ("+s.Reason+"); waiting will not help")
	default:
		line("State", "denied ("+s.Reason+") for "+roughly(d.RetryAfter))
	}
	if d.Allowed || d.Reason == allot.Exhausted {
		left := humanize.Comma(d.Remaining) + " of " + humanize.Comma(d.Limit)
		if d.Remaining < d.Limit && d.ResetAfter > 0 && d.ResetAfter != allot.Never {
			left += "; full again in " + roughly(d.ResetAfter)
		}
		line("Remaining", left)
	}
	return text.String()
}

func roughly(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return max(d.Round(time.Millisecond), time.Millisecond).String()
}
