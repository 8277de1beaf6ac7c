package adapt

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/allot/allot/rules"
)

// state is what the fleet knows about one limit. It is stored as JSON in Redis, so fields
// may be added and none may change its meaning. Rates are per second, and times are
// Redis's, in microseconds since the Unix epoch.
type state struct {
	Rate   float64 `json:"rate"`
	Reason string  `json:"reason"`
	Detail string  `json:"detail,omitempty"`

	At int64 `json:"at"` // of the last step
	counts

	Stretch float64 `json:"stretch,omitempty"` // the burst, over one in proportion to the rate; zero for 1
	Used    float64 `json:"used,omitempty"`    // the most of it that any key can have used
	Drifted int64   `json:"drifted,omitempty"` // when it last could change while in use

	Configured float64 `json:"configured"`
	Load       float64 `json:"load,omitempty"`       // the rate that the targets allow
	Full       bool    `json:"full,omitempty"`       // whether the last step used up the limit
	Gain       float64 `json:"gain,omitempty"`       // of the last step on CPU; negative for a cut
	StepCap    float64 `json:"step_cap,omitempty"`   // the rate of the step that is in force,
	StepUntil  int64   `json:"step_until,omitempty"` // and for how long at least

	Busy   int64 `json:"busy,omitempty"`   // when there last were requests
	Warmed int64 `json:"warmed,omitempty"` // when they began; zero while the fleet is cold

	Forecast float64 `json:"forecast,omitempty"` // zero until there is enough history
	Model    string  `json:"model,omitempty"`
	Interval int64   `json:"interval,omitempty"` // the start of the one being counted
	Before   int64   `json:"before,omitempty"`   // the requests before it; negative if it has a gap
}

const (
	// stepHold keeps a step in force, since it brings its own signal back under the mark.
	stepHold = 10 * time.Second

	defaultIdle = 5 * time.Minute
)

// initial is the state of a node that has not heard from the fleet.
func initial(rule *rules.Moving) (s state) {
	step(rule, &s, &news{})
	return s
}

// step moves s on to the time of n. It is pure.
func step(rule *rules.Moving, s *state, n *news) {
	a, per := &rule.Adapt, seconds(rule)
	count, _ := rule.Limit.Rate()
	configured, floor, ceiling := float64(count)/per, float64(a.Floor)/per, float64(a.Ceiling)/per

	rate, reason, detail := configured, "configured", ""
	switch {
	case a.Forecast != nil && s.Forecast > 0:
		rate, reason, detail = s.Forecast, "forecast", s.Model
	case a.Forecast == nil && len(a.Targets) > 0:
		rate = ceiling
	}
	rate = min(max(rate, floor), ceiling)
	full := rate
	lower := func(to float64, why, about string) {
		if to <= rate {
			rate, reason, detail = to, why, about
		}
	}

	met, burst := s.meet(rule, n), s.burst(rule)
	s.use(burst, met)
	if s.Configured != configured || n.fresh { // start again from what the user has said
		s.Configured, s.Load, burst = configured, 0, 0
	}
	if len(a.Targets) > 0 {
		s.Load = min(cmp.Or(s.Load, configured), full)
		about := s.followTargets(rule, n, met)
		s.Load = min(max(s.Load, floor), full)
		if s.Reason == "load" && floor < s.Load && s.Load < full && math.Abs(s.Load/s.Rate-1) < deadBand {
			lower(s.Rate, "load", s.Detail)
		} else if s.Load < full || a.Forecast == nil {
			lower(s.Load, "load", about)
		}
	}
	if about := s.followSteps(a.Steps, per, n); s.StepCap > 0 {
		lower(s.StepCap, "step", about)
	}
	if part := s.warmth(a.WarmUp, n); part < 1 {
		lower(part*rate, "warm-up", fmt.Sprintf("%.0f%%", 100*part))
	} else if s.Reason == "warm-up" && reason == "configured" {
		reason, detail = "warm-up", "100%"
	}
	s.Rate, s.Reason, s.Detail = max(rate, floor), reason, detail
	s.followBurst(rule, burst, n.now)
	s.At, s.counts = n.now, n.counts
}

// followSteps sets s.StepCap to the lowest step whose signal is over its mark.
func (s *state) followSteps(steps []Step, per float64, n *news) (detail string) {
	var lowest float64
	for _, step := range steps {
		if level, rate := n.signals[step.Signal], float64(step.Limit)/per; level > step.Over && (lowest == 0 || rate < lowest) {
			lowest, detail = rate, fmt.Sprintf("%s is %.3g, over %.3g", step.Signal, level, step.Over)
		}
	}
	if lowest > 0 && lowest <= s.StepCap || s.StepCap == 0 || n.now >= s.StepUntil || len(steps) == 0 {
		s.StepCap, s.StepUntil = lowest, n.now+stepHold.Microseconds()
	}
	return detail
}

// warmth is the fraction of the limit that the warm-up has reached.
func (s *state) warmth(w *WarmUp, n *news) float64 {
	if w == nil {
		return 1
	}
	// Requests are counted through an outage, so that is no idle time. A fleet that was
	// gone altogether has only new nodes.
	busy := n.offered() > s.offered()
	if n.fresh || !busy && n.now-s.Busy >= cmp.Or(w.Idle, defaultIdle).Microseconds() {
		s.Warmed = 0
	}
	if busy {
		s.Busy, s.Warmed = n.now, cmp.Or(s.Warmed, n.now)
	}
	if s.Warmed == 0 {
		return w.From
	}
	return min(w.From+(1-w.From)*float64(n.now-s.Warmed)/float64(w.Over.Microseconds()), 1)
}
