// Package adapt moves a rule's limit between a floor and a ceiling: by the fleet's load,
// by a forecast of its traffic, and through a warm-up.
//
// It works off the request path. One node at a time computes each limit, through Redis,
// and every node applies that value. While Redis is away the last value stays.
// docs/adapt.md describes the controllers.
package adapt

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

// The settings are those of a rules file.
type (
	// Config says how a limit moves.
	Config = rules.Adapt
	// Step is a cap on the limit, for while a signal is over a mark.
	Step = rules.Step
	// WarmUp raises the limit evenly after a cold start or an idle time.
	WarmUp = rules.WarmUp
	// Forecast sets the limit from the traffic that is expected.
	Forecast = rules.Forecast
)

// Tuner moves the limits of one limiter's rules. It is safe for concurrent use.
type Tuner struct {
	lim     *allot.Limiter
	client  redis.UniversalClient
	node    string
	log     *slog.Logger
	meter   metric.MeterProvider
	changes metric.Int64Counter
	sensors *sensors

	running context.Context
	stop    context.CancelFunc

	mu          sync.Mutex
	controllers map[string]*controller
}

// Option changes how a [Tuner] works.
type Option func(*Tuner)

// WithSignal adds a signal of the program's own, such as a queue's length, for targets
// and steps to name. It is read four times a second, and averaged over the fleet.
func WithSignal(name string, read func() float64) Option {
	return func(t *Tuner) { t.sensors.readers[rules.Canonical(name)] = read }
}

// WithLogger sets where changes are logged. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(t *Tuner) { t.log = cmp.Or(log, t.log) } }

// WithMeterProvider sets where changes are counted. The default is the global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(t *Tuner) { t.meter = cmp.Or(provider, t.meter) }
}

// New returns a tuner for the rules of lim. client is the limiter's Redis or, for a local
// limiter, nil. Give it rules with [Tuner.Tune], or with [rules.WithAdapter].
func New(lim *allot.Limiter, client redis.UniversalClient, opts ...Option) (*Tuner, error) {
	if lim == nil {
		return nil, errors.New("adapt: the limiter is nil")
	}
	t := &Tuner{
		lim: lim, client: client, node: rand.Text()[:13], log: slog.Default(), meter: otel.GetMeterProvider(),
		sensors: newSensors(lim), controllers: map[string]*controller{},
	}
	for _, opt := range opts {
		opt(t)
	}
	var err error
	t.changes, err = t.meter.Meter("github.com/allot/allot/adapt").Int64Counter("allot.adapt.changes",
		metric.WithUnit("{change}"), metric.WithDescription("Changes of a rule's limit"))
	if err != nil {
		return nil, fmt.Errorf("adapt: %w", err)
	}
	t.running, t.stop = context.WithCancel(context.Background())
	return t, nil
}

// Tune moves the limit of rule until [Tuner.Close]. Rules made from it by With keep their own.
func (t *Tuner) Tune(rule *allot.Rule, c Config) error {
	if rule == nil {
		return errors.New("adapt: the rule is nil")
	}
	m := rules.Moving{Name: rule.Name(), Limit: rule.Limit(), Adapt: canonical(c), Set: rule.SetLimit}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.check(m); err != nil {
		return err
	}
	t.start(m, false)
	return nil
}

// Adapt implements [rules.Adapter], for one rule set.
func (t *Tuner) Adapt(moving []rules.Moving) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept, moving := map[string]bool{}, slices.Clone(moving)
	for i := range moving {
		moving[i].Adapt = canonical(moving[i].Adapt)
		m := moving[i]
		if c := t.controllers[m.Name]; c == nil || !c.fromSet {
			if err := t.check(m); err != nil {
				return err
			}
		} else if err := t.checkSettings(m); err != nil {
			return err
		}
		kept[m.Name] = true
	}
	for name, c := range t.controllers {
		if c.fromSet && !kept[name] {
			c.end()
			delete(t.controllers, name)
		}
	}
	for _, m := range moving {
		if c := t.controllers[m.Name]; c != nil {
			c.configure(m)
		} else {
			t.start(m, true)
		}
	}
	return nil
}

func (t *Tuner) check(m rules.Moving) error {
	if t.controllers[m.Name] != nil {
		return fmt.Errorf("adapt: rule %q is already being tuned", m.Name)
	}
	return t.checkSettings(m)
}

func (t *Tuner) checkSettings(m rules.Moving) error {
	err := m.Adapt.Check(m.Limit)
	for _, name := range signalsOf(&m.Adapt) {
		if err == nil && t.sensors.readers[name] == nil {
			err = fmt.Errorf("there is no signal %q here; add it with adapt.WithSignal", name)
		}
	}
	if t.running.Err() != nil {
		err = allot.ErrClosed
	}
	if err != nil {
		return fmt.Errorf("adapt: rule %q: %w", m.Name, err)
	}
	return nil
}

func (t *Tuner) start(m rules.Moving, fromSet bool) {
	c := &controller{tuner: t, fromSet: fromSet, board: new(localBoard)}
	if t.client != nil {
		c.board = newRedisBoard(t.client, t.lim.Prefix(), m.Name, t.node, t.sensors.counts(m.Name))
	}
	c.running, c.stop = context.WithCancel(t.running)
	c.configure(m)
	t.controllers[m.Name] = c
	go c.run()
}

// ObserveLatency feeds the signal "latency" with the time that one admitted request took.
// It takes no lock.
func (t *Tuner) ObserveLatency(d time.Duration) { t.sensors.latency.observe(d) }

// Close stops the tuning. The limits stay where they are, and another node takes over.
func (t *Tuner) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.controllers {
		c.end()
	}
	t.stop()
	return nil
}
