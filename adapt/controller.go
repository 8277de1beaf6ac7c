package adapt

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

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
	known   state // the fleet's, as last heard; zero until then
	applied int64

	// These belong to run.
	predictor predictor
	failing   bool
}

func (c *controller) configure(m rules.Moving) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rule = m
	if c.known.Rate == 0 {
		c.applied = 0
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
	ctx, cancel := context.WithTimeout(c.running, redisPatience)
	defer cancel()
	news, err := c.board.exchange(ctx, c.tuner.sensors.report(rule.Name, signalsOf(&rule.Adapt)))
	if err != nil {
		return err
	}
	if news.leading {
		next := news.state
		if rule.Adapt.Forecast != nil {
			if err := c.predictor.advance(c.running, c.board, rule, &next, &news); err != nil {
				return err
			}
		}
		step(rule, &next, &news)
		ctx, cancel := context.WithTimeout(c.running, redisPatience) // a fit may have taken a while
		defer cancel()
		stored, err := c.board.store(ctx, next)
		if err != nil || !stored { // another node has taken over meanwhile
			return err
		}
		news.state = next
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if news.state.Rate > 0 && c.running.Err() == nil {
		c.known = news.state
		c.apply(false)
	}
	return nil
}

// apply puts the known limit in force, within this node's own bounds.
func (c *controller) apply(always bool) {
	s := c.known
	if s.Rate == 0 {
		s = initial(&c.rule)
	}
	a := &c.rule.Adapt
	count := min(max(int64(math.Round(s.Rate*seconds(&c.rule))), a.Floor), a.Ceiling)
	if count == c.applied && !always {
		return
	}
	if err := c.rule.Set(c.rule.Limit.WithCount(count)); err != nil {
		c.tuner.log.Error("allot: a limit could not be changed", "rule", c.rule.Name, "cause", err.Error())
		return
	}
	before := c.applied
	if before == 0 {
		before, _ = c.rule.Limit.Rate()
	}
	if c.applied = count; count != before {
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
