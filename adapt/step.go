package adapt

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// state is what the fleet knows about one limit. It is stored as JSON in Redis, so fields
// may be added and none may change its meaning. Rates are per second, and times are
// Redis's, in microseconds since the Unix epoch.
type state struct {
	Rate   float64 `json:"rate"`
	Reason string  `json:"reason"`
	Detail string  `json:"detail,omitempty"`

	At      int64 `json:"at"` // of the last step
	Allowed int64 `json:"allowed"`
	Denied  int64 `json:"denied"`

	Configured float64 `json:"configured"`
	Load       float64 `json:"load,omitempty"`       // the rate that the targets allow
	Saturated  int     `json:"saturated,omitempty"`  // the steps in a row in which the CPU was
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
	// A busy CPU cannot show how much more is asked of it, so at saturated the limit is cut
	// by saturatedCut more than the target would say, for each step that this has lasted.
	saturated, saturatedCut, deepestCut = 0.95, 0.12, 0.6

	// A rise closes gain of the distance to the target. CPU grows in step with the rate,
	// and may rise by fastRise at once. Other signals have a knee, so by slowRise.
	gain, fastRise, slowRise = 0.5, 1.25, 1.05

	// Changes below this fraction are noise.
	deadBand = 0.02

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

	if s.Configured != configured || n.fresh { // start again from what the user has said
		s.Configured, s.Load = configured, 0
	}
	if len(a.Targets) > 0 {
		s.Load = min(cmp.Or(s.Load, configured), full)
		about := s.followTargets(rule, n)
		s.Load = min(max(s.Load, floor), full)
		if s.Load < full || a.Forecast == nil {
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
	s.At, s.Allowed, s.Denied = n.now, n.allowed, n.denied
}

// followTargets moves s.Load by the signal that is furthest over its target, or allows the
// least rise.
func (s *state) followTargets(rule *rules.Moving, n *news) (detail string) {
	elapsed := float64(n.now-s.At) / 1e6
	if s.At == 0 || elapsed > 5*stepEvery.Seconds() { // the counts span an outage
		return ""
	}
	factor, full := math.Inf(1), false
	for _, name := range signalsOf(&rule.Adapt) {
		target, level := rule.Adapt.Targets[name], n.signals[name]
		f := target / max(level, 1e-9)
		switch {
		case target == 0:
			continue
		case name == "cpu" && level >= max(saturated, target):
			f, full = max(f-saturatedCut*float64(s.Saturated), deepestCut), true
		case f < 1:
			f = max(f, deepestCut)
		case name == "cpu":
			f = min(1+gain*(f-1), fastRise)
		default:
			f = min(1+gain*(f-1), slowRise)
		}
		if f < factor {
			factor, detail = f, fmt.Sprintf("%s is %.3g, target %.3g", name, level, target)
		}
	}

	if s.Saturated++; !full {
		s.Saturated = 0
	}
	switch {
	case math.Abs(factor-1) < deadBand && !full:
	case full && s.Load >= s.Configured && rule.Limit.Kind() != allot.KindConcurrency:
		// A limit far above the traffic would take long to bite. Requests may cost more than
		// a token each, so their rate is only a hint.
		admitted := float64(n.allowed-s.Allowed) / elapsed
		s.Load = min(s.Load, max(1.2*admitted, s.Load/8)) * deepestCut
	case factor > 1 && n.denied == s.Denied: // nothing shows what more would do
		s.Load *= min(factor, slowRise)
	case factor < 1 || s.Reason == "load":
		s.Load *= factor
	}
	return detail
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
	busy := n.allowed+n.denied > s.Allowed+s.Denied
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
