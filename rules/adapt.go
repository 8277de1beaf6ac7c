package rules

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/allot/allot"
)

// Adapt says how a rule's limit moves. The adapt package does the moving; this is only
// data, so that a program which does not adapt links none of it. What is set combines,
// and the lowest limit wins.
type Adapt struct {
	// Floor and Ceiling bound the count of the limit, in its own period.
	Floor, Ceiling int64

	// Targets lowers the limit while any signal is over its target, and then raises it
	// gently toward the ceiling. "cpu" and "memory" are fractions of the container's
	// quota, "latency" is the 95th percentile in seconds, and others are the program's own.
	Targets map[string]float64
	// Steps caps the limit while a signal is over a mark.
	Steps []Step

	WarmUp   *WarmUp
	Forecast *Forecast
}

// Step is a cap on the limit, for while a signal is over a mark.
type Step struct {
	Signal string
	Over   float64
	Limit  int64
}

// WarmUp raises the limit evenly, from the first request after a cold start or an idle time.
type WarmUp struct {
	From float64       // the fraction of the limit to start with
	Over time.Duration // the time to reach all of it
	Idle time.Duration // the time without requests that makes the fleet cold; zero means 5 minutes
}

// Forecast sets the limit for each interval from the traffic that is expected in it. It
// counts the requests to the whole rule, and so suits one with a single key and a cost of 1.
type Forecast struct {
	Interval time.Duration // zero means a minute
	NoGuard  bool          // learn from anomalies too
}

// Moving is a rule whose limit an [Adapter] should move.
type Moving struct {
	Name  string
	Limit allot.Limit // as configured
	Adapt Adapt
	Set   func(allot.Limit) error
}

// Adapter moves limits. An adapt.Tuner is one.
type Adapter interface {
	// Adapt replaces the rules that an earlier call gave it, or changes nothing and fails.
	Adapt(rules []Moving) error
}

// WithAdapter has a move the limits of the rules that have an Adapt. Without one, such
// rules are refused.
func WithAdapter(a Adapter) Option { return func(s *Set) { s.adapter = a } }

// Check reports what is wrong with a for a rule under limit.
func (a *Adapt) Check(limit allot.Limit) error {
	n, per := limit.Rate()
	positive := func(x float64) bool { return x > 0 && !math.IsInf(x, 0) }
	switch kind := limit.Kind(); {
	case kind == allot.KindCooldown || kind == allot.KindQuota || kind == allot.KindDistinct || kind == allot.KindUnlimited:
		return fmt.Errorf("a %v limit cannot adapt", kind)
	case a.Floor < 1 || a.Floor > n || n > a.Ceiling || a.Ceiling > 1e12:
		return fmt.Errorf("want 1 <= floor <= limit <= ceiling <= 10^12, not %d, %d and %d", a.Floor, n, a.Ceiling)
	case len(a.Targets) == 0 && len(a.Steps) == 0 && a.WarmUp == nil && a.Forecast == nil:
		return errors.New("it needs targets, steps, a warm-up or a forecast")
	case len(a.Targets) > 0 && (kind == allot.KindCalendar || (kind == allot.KindFixedWindow || kind == allot.KindSlidingWindow) && per > time.Second):
		return errors.New("targets need a token bucket, or a window of a second at most: a longer one lets its whole count through at once")
	case a.WarmUp != nil && (!positive(a.WarmUp.From) || a.WarmUp.From >= 1 || a.WarmUp.Over < time.Second || a.WarmUp.Idle < 0):
		return errors.New("a warm-up starts from between 0% and 100%, and lasts a second or more")
	case a.Forecast != nil && per == 0:
		return errors.New("a forecast needs a rate")
	case a.Forecast != nil && a.Forecast.Interval != 0 && (a.Forecast.Interval < 10*time.Second || a.Forecast.Interval > 24*time.Hour):
		return errors.New("the interval of a forecast must be from 10 s to a day")
	}
	marks := slices.Clone(a.Steps)
	for signal, target := range a.Targets {
		marks = append(marks, Step{signal, target, a.Floor})
	}
	for _, m := range marks {
		switch fraction := m.Signal == "cpu" || m.Signal == "memory"; {
		case !positive(m.Over) || fraction && m.Over >= 1:
			return fmt.Errorf("%s: %v must be above 0 and, for cpu and memory, below 100%%", m.Signal, m.Over)
		case m.Limit < a.Floor || m.Limit > a.Ceiling:
			return fmt.Errorf("a step's limit, %d, must be between the floor and the ceiling", m.Limit)
		}
	}
	return nil
}

func (r *Rule) checkAdapt() error {
	if r.Adapt == nil {
		return nil
	}
	if r.Adapt.Forecast != nil && (len(r.By) > 0 || r.Cost > 1 || r.CostFrom != "") {
		return errors.New(`adapt: a forecast is of the whole rule's requests, so it cannot go with "by" or "cost"`)
	}
	if err := r.Adapt.Check(r.Limit); err != nil {
		return fmt.Errorf("adapt: %w", err)
	}
	return nil
}

// adapt hands the adapter the rules that move.
func (s *Set) adapt(c *Config, p *program) error {
	var moving []Moving
	for i, r := range c.Rules {
		limit, counters := p.rules[i].limit, s.counters[r.Name]
		if r.Adapt != nil {
			set := func(l allot.Limit) error { return errors.Join(limit.SetLimit(l), counters.SetLimit(l)) }
			moving = append(moving, Moving{Name: r.Name, Limit: r.Limit, Adapt: *r.Adapt, Set: set})
		}
	}
	switch {
	case s.adapter != nil:
		return s.adapter.Adapt(moving)
	case len(moving) > 0:
		return fmt.Errorf(`rules: rule %q has "adapt", which needs the option rules.WithAdapter`, moving[0].Name)
	}
	return nil
}

func (r *reader) adapt(n *yaml.Node) *Adapt {
	f := r.fields(n, "adapt", "floor", "ceiling", "targets", "steps", "warm-up", "forecast")
	a := &Adapt{Floor: scalar(r, f["floor"], "floor", asPositive), Ceiling: scalar(r, f["ceiling"], "ceiling", asPositive)}
	if f["targets"] != nil {
		a.Targets = map[string]float64{}
		for _, e := range r.entries(f["targets"], "targets", Canonical) {
			a.Targets[Canonical(e.name)] = scalar(r, e.node, e.name, asLevel(Canonical(e.name)))
		}
	}
	for item := range r.items(f["steps"]) {
		s := r.fields(item, "a step", "signal", "over", "limit")
		signal := cmp.Or(Canonical(scalar(r, s["signal"], "signal", asText)), "cpu")
		a.Steps = append(a.Steps, Step{signal, scalar(r, s["over"], "over", asLevel(signal)), scalar(r, s["limit"], "limit", asPositive)})
	}
	if f["warm-up"] != nil {
		w := r.fields(f["warm-up"], "warm-up", "from", "over", "idle")
		a.WarmUp = &WarmUp{scalar(r, w["from"], "from", asLevel("")), scalar(r, w["over"], "over", asSpan), scalar(r, w["idle"], "idle", asSpan)}
	}
	if f["forecast"] != nil {
		c := r.fields(f["forecast"], "forecast", "interval", "guard")
		a.Forecast = &Forecast{scalar(r, c["interval"], "interval", asSpan), c["guard"] != nil && !scalar(r, c["guard"], "guard", asBool)}
	}
	return a
}

// asLevel reads a time for latency, and otherwise a number or a percentage.
func asLevel(signal string) func(string) (float64, error) {
	return func(s string) (float64, error) {
		if signal == "latency" {
			span, err := asSpan(s)
			return span.Seconds(), err
		}
		number, percent := strings.CutSuffix(s, "%")
		level, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil {
			return 0, fmt.Errorf("%q must be a number or a percentage, such as 0.8 or 80%%", s)
		}
		if percent {
			level /= 100
		}
		return level, nil
	}
}
