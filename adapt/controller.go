package adapt

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/rules"
)

const (
	// The limit is computed every stepEvery. Under a controller of load, nodes report and
	// listen more often, so that each step sees what the last one did.
	stepEvery = time.Second
	tickEvery = stepEvery / 4

	redisPatience = 2 * time.Second
)

// controller is one node's part in moving one limit.
type controller struct {
	tuner   *Tuner
	fromSet bool
	board   board
	running context.Context
	stop    context.CancelFunc

	mu      sync.Mutex
	rule    rules.Moving
	known   state       // the fleet's, as last heard; zero until then
	applied allot.Limit // zero until there is one

	// These belong to run.
	predictor predictor
	failing   bool
}

func (c *controller) configure(m rules.Moving) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rule = m
	if c.known.Rate == 0 {
		c.applied = allot.Limit{}
	}
	c.apply(true)
}

// end stops the controller. It changes no limit afterwards.
func (c *controller) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stop()
}

func (c *controller) run() {
	for pause := time.Duration(0); ; {
		select {
		case <-time.After(pause):
		case <-c.running.Done():
			return
		}
		c.mu.Lock()
		rule := c.rule
		c.mu.Unlock()
		if pause = stepEvery; len(signalsOf(&rule.Adapt)) > 0 {
			pause = tickEvery
		}
		err := c.tick(&rule)
		if err != nil && !c.failing && c.running.Err() == nil {
			c.tuner.log.Warn("allot: a limit cannot adapt without Redis, and keeps its value", "rule", rule.Name, "cause", err.Error())
		}
		c.failing = err != nil
	}
}

// tick reports to the fleet, takes a step if that is this node's turn, and applies the result.
func (c *controller) tick(rule *rules.Moving) error {
	background := untraced.Context(c.running)
	ctx, cancel := context.WithTimeout(background, redisPatience)
	defer cancel()
	news, err := c.board.exchange(ctx, c.tuner.sensors.report(rule))
	if err != nil {
		return err
	}
	if news.leading {
		next := c.resume(&news)
		if rule.Adapt.Forecast != nil {
			if err := c.predictor.advance(background, c.board, rule, &next, &news); err != nil {
				return err
			}
		}
		if step(rule, &next, &news); next.Rate < news.state.Rate/2 {
			c.adopt(next) // on a node that is overloaded, the store may take seconds
		}
		ctx, cancel := context.WithTimeout(background, redisPatience) // a fit may have taken a while
		defer cancel()
		stored, err := c.board.store(ctx, next)
		if err != nil || !stored { // another node has taken over meanwhile
			return err
		}
		news.state = next
	}
	c.adopt(news.state)
	return nil
}

func (c *controller) adopt(s state) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.Rate > 0 && c.running.Err() == nil {
		c.known = s
		c.apply(false)
	}
}

// resume returns the state to step from: the fleet's or, if Redis has lost that, this node's.
func (c *controller) resume(n *news) state {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n.state.Rate > 0 || c.known.Rate == 0 {
		return n.state
	}
	s := c.known
	s.At, s.counts, n.fresh = 0, n.counts, false
	return s
}

// apply puts the known limit in force, within this node's own bounds.
func (c *controller) apply(always bool) {
	s := c.known
	if s.Rate == 0 {
		s = initial(&c.rule)
	}
	limit := s.limit(&c.rule)
	if limit == c.applied && !always {
		return
	}
	if err := c.rule.Set(limit); err != nil {
		c.tuner.log.Error("allot: a limit could not be changed", "rule", c.rule.Name, "cause", err.Error())
		return
	}
	before, _ := cmp.Or(c.applied, c.rule.Limit).Rate()
	count, _ := limit.Rate()
	if c.applied = limit; count != before {
		c.tuner.log.Info("allot: a limit has changed", "rule", c.rule.Name, "from", before, "to", count, "reason", s.Reason, "detail", s.Detail)
		c.tuner.changes.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allot.fleet", c.tuner.lim.Prefix()),
			attribute.String("allot.rule", c.rule.Name), attribute.String("allot.adapt.reason", s.Reason)))
	}
}

// seconds is the period of a rule's limit, or 1 if it has none.
func seconds(rule *rules.Moving) float64 {
	if _, per := rule.Limit.Rate(); per > 0 {
		return per.Seconds()
	}
	return 1
}

// canonical returns a with its signals named as in a rules file.
func canonical(a Config) Config {
	targets := a.Targets
	a.Targets, a.Steps = map[string]float64{}, slices.Clone(a.Steps)
	for name, target := range targets {
		a.Targets[rules.Canonical(name)] = target
	}
	for i := range a.Steps {
		a.Steps[i].Signal = rules.Canonical(a.Steps[i].Signal)
	}
	return a
}

// signalsOf lists the signals that a goes by.
func signalsOf(a *Config) (names []string) {
	for name := range a.Targets {
		names = append(names, name)
	}
	for _, s := range a.Steps {
		names = append(names, s.Signal)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
