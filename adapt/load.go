package adapt

import (
	"fmt"
	"math"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

const (
	// What one step may do. CPU grows in step with the rate, so the limit may rise on it by
	// fastRise. Other signals have a knee, which is approached by slowRise.
	deepestCut, slowRise, fastRise = 0.6, 1.05, 3

	// A step closes a part of the CPU's distance to its target: leastGain while readings fall
	// on both sides, as noise does, and more for each in a row on one side. A distance of
	// farOff is no noise, and is closed at once.
	leastGain, gainGrowth, farOff = 0.15, 1.6, 0.4

	// A CPU this busy may hide how much more is asked of it, so the gain grows on past 1.
	saturated, saturatedGain = 0.97, 16

	// A limit has slack if less than slackBelow of it is used. On a busy CPU it then drops to
	// the traffic, but by no more than longestDrop, since the cause may lie elsewhere.
	slackBelow, longestDrop = 0.8, 32
	roomyBurst              = 16 // requests

	longestStep = 10 * stepEvery

	// Smaller changes are not worth telling the fleet.
	deadBand = 0.015
)

// traffic is what a limit has met since the last step.
type traffic struct {
	known    bool // false if the counts span an outage
	seconds  float64
	admitted float64 // tokens a second
	slack    bool    // whether a token bucket's rate is well above that
	biting   bool    // whether a higher limit would have admitted more
}

// meet reads the counts, and sets s.Full.
func (s *state) meet(rule *rules.Moving, n *news) traffic {
	elapsed := float64(n.now-s.At) / 1e6
	if s.At == 0 || elapsed <= 0 || elapsed > longestStep.Seconds() || n.Tokens < s.Tokens {
		return traffic{}
	}
	allowed, denied, tokens := float64(n.Allowed-s.Allowed), float64(n.Denied-s.Denied), float64(n.Tokens-s.Tokens)
	t := traffic{known: true, seconds: elapsed, admitted: tokens / elapsed}
	// Right after a step in which the limit was used up, little traffic may only be a pause.
	low, wasFull := t.admitted < slackBelow*s.Rate, s.Full
	if s.Full = !low && denied > 0; low && !wasFull && rule.Limit.Kind() == allot.KindTokenBucket {
		// A small burst denies much that the rate would allow. So does a starved node with
		// any burst, because it meets its requests in clumps.
		starved := n.signals["cpu"] >= saturated && s.burst(rule)*allowed >= roomyBurst*tokens
		t.slack = denied <= allowed/10 || starved
	}
	t.biting = denied > 0 && !t.slack
	return t
}

// followTargets moves s.Load by the signal that is furthest over its target, or allows the
// least rise.
func (s *state) followTargets(rule *rules.Moving, n *news, t traffic) (detail string) {
	if !t.known {
		return ""
	}
	factor, cutting := math.Inf(1), s.Gain < 0
	for _, name := range signalsOf(&rule.Adapt) {
		target, level := rule.Adapt.Targets[name], n.signals[name]
		f := target / max(level, 1e-9)
		switch {
		case target == 0:
			continue
		case name == "cpu":
			f = min(s.followCPU(f, level >= saturated), fastRise)
		case f > 1:
			f = min((1+f)/2, slowRise)
		}
		if f < factor {
			factor, detail = max(f, deepestCut), fmt.Sprintf("%s is %.3g, target %.3g", name, level, target)
		}
	}

	switch cpu, target := n.signals["cpu"], rule.Adapt.Targets["cpu"]; {
	case factor > 1 && !t.biting: // nothing shows what more would do
		s.Load *= min(factor, slowRise)
	case target > 0 && cpu > target && t.slack && (cutting || t.admitted < s.Rate/2):
		// Cuts would take long to bite.
		if s.Gain = 0; cpu >= saturated && t.admitted < s.Rate/2 { // a backlog has grown meanwhile
			factor = deepestCut
		}
		s.Load = max(min(t.admitted, s.Load), s.Load/longestDrop) * factor
	case factor < 1 || s.Reason == "load":
		s.Load *= factor
	}
	return detail
}

// followCPU returns the factor to move the limit by, given the one that would meet the target
// if the reading were exact.
func (s *state) followCPU(ideal float64, saturated bool) float64 {
	off := math.Log(ideal)
	gain := min(max(math.Abs(off)/farOff, leastGain), 1)
	switch last := math.Abs(s.Gain); {
	case off*s.Gain <= 0:
	case saturated && s.Gain <= -1:
		gain = min(2*last, saturatedGain)
	case off > 0: // to overshoot costs a backlog, so the last of a rise is slow
		gain = max(gain, min(gainGrowth*last, 2*off/farOff, 1))
	default:
		gain = max(gain, min(gainGrowth*last, 1))
	}
	s.Gain = math.Copysign(gain, off)
	return math.Exp(gain * off)
}
