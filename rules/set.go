package rules

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/allot/allot"
)

// Set is the rules that are in force on a limiter. It is safe for concurrent use.
type Set struct {
	lim     *allot.Limiter
	log     *slog.Logger
	adapter Adapter
	// checkAttribute is nil unless [WithAttributeCheck] has set it.
	checkAttribute func(name string) error
	current        atomic.Pointer[program]
	fullLog        rate.Sometimes // that there is no room for a ban

	watching context.Context // ends with Close
	stop     context.CancelFunc

	mu       sync.Mutex
	counters map[string]*allot.Rule // by name; they outlive each load, and with them the usage
}

// Option changes how a [Set] works.
type Option func(*Set)

// WithLogger sets where reloads, bans and shadow rules are logged. The default is
// [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(s *Set) { s.log = cmp.Or(log, s.log) }
}

// New puts the rules of c in force on lim, which must have no others of their names.
func New(lim *allot.Limiter, c *Config, opts ...Option) (*Set, error) {
	if lim == nil {
		return nil, errors.New("rules: the limiter is nil")
	}
	s := &Set{lim: lim, log: slog.Default(), counters: map[string]*allot.Rule{}, fullLog: rate.Sometimes{Interval: time.Minute}}
	s.watching, s.stop = context.WithCancel(context.Background())
	for _, opt := range opts {
		opt(s)
	}
	if err := s.Load(c); err != nil {
		return nil, err
	}
	return s, nil
}

// Load replaces all the rules at once or, if there is an error, none. A rule keeps its
// usage unless its name, kind, key or window length changes.
func (s *Set) Load(c *Config) error {
	if err := c.check(); err != nil {
		return err
	}
	if err := s.checkAttributes(c); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.compile(c)
	if err != nil {
		return err
	}
	if err := s.adapt(c, p); err != nil {
		return err
	}
	s.current.Store(p)
	for i, r := range p.rules {
		if c.Rules[i].Adapt == nil {
			_ = s.counters[r.name].SetLimit(r.limit.Limit()) // for Stats; it has been checked
		}
	}
	return nil
}

// Close stops watching for changes. The rules stay in force, and the limiter open.
func (s *Set) Close() error {
	s.stop()
	return nil
}
