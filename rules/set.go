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
	"github.com/allot/allot/internal/summary"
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
	own      *version               // the latest from the file or from code
	inForce  *version
	// overridden is whether pushed rules hold back the set's own.
	overridden bool
	// refusal is why the set could not follow the latest change in Redis.
	refusal error
	// followers has a channel for each call of Follow, which is closed when it has ended.
	followers []<-chan struct{}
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
	v, err := codeVersion(c)
	if err != nil {
		return nil, err
	}
	return newSet(lim, v, opts)
}

func newSet(lim *allot.Limiter, v *version, opts []Option) (*Set, error) {
	if lim == nil {
		return nil, errors.New("rules: the limiter is nil")
	}
	s := &Set{lim: lim, log: slog.Default(), counters: map[string]*allot.Rule{}, fullLog: rate.Sometimes{Interval: time.Minute}}
	s.watching, s.stop = context.WithCancel(context.Background())
	for _, opt := range opts {
		opt(s)
	}
	if err := s.setOwn(v); err != nil {
		return nil, err
	}
	return s, nil
}

// Load replaces all the set's own rules at once or, if there is an error, none. A rule keeps
// its usage unless its name, kind, key or window length changes. While pushed rules are in
// force, the new ones are held back, and that is logged: see [Set.Follow].
func (s *Set) Load(c *Config) error {
	v, err := codeVersion(c)
	if err != nil {
		return err
	}
	return s.setOwn(v)
}

// setOwn replaces the set's own rules, and puts them in force unless pushed rules are.
func (s *Set) setOwn(v *version) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overridden && s.watching.Err() == nil {
		return s.holdBack(v)
	}
	if err := s.activate(v); err != nil {
		return err
	}
	if errors.Is(s.refusal, errOwnRules) {
		s.refusal = nil
	}
	s.own = v
	return nil
}

// holdBack keeps v for when the pushed rules are withdrawn. The caller holds s.mu.
func (s *Set) holdBack(v *version) error {
	if err := s.checkAttributes(v.config); err != nil {
		return err
	}
	if v.id != s.own.id && v.id != s.inForce.id {
		s.log.Warn("allot: new rules are held back while pushed ones are in force; push them too, or run allot rules unpush",
			append(v.logArgs(), "in_force", s.inForce.id)...)
	}
	s.own = v
	return nil
}

// activate puts v in force or, if there is an error, changes nothing. The caller holds s.mu.
func (s *Set) activate(v *version) error {
	c := v.config
	if err := s.checkAttributes(c); err != nil {
		return err
	}
	p, err := s.compile(c)
	if err != nil {
		return err
	}
	if err := s.adapt(c, p); err != nil {
		return err
	}
	s.announce(p)
	s.current.Store(p)
	for i, r := range p.rules {
		if c.Rules[i].Adapt == nil {
			_ = s.counters[r.name].SetLimit(r.limit.Limit()) // for Stats; it has been checked
		}
	}
	switch {
	case s.inForce == nil:
		s.log.Info("allot: loaded rules", v.logArgs()...)
	case s.inForce.id != v.id || s.inForce.source != v.source:
		s.log.Info("allot: loaded new rules", v.logArgs()...)
	}
	s.inForce = v
	summary.RecorderOf(s.lim).SetVersion(v.id, string(v.source))
	return nil
}

// logRefusal logs why the rules at a place, a path or a key in Redis, were not loaded.
func (s *Set) logRefusal(place string, err error) {
	if !errors.Is(err, allot.ErrClosed) {
		s.log.Error("allot: the new rules cannot be used; the old ones stay in force", "source", place, "cause", err.Error())
	}
}

// Close stops watching for changes. The rules stay in force, and the limiter open.
func (s *Set) Close() error {
	s.stop()
	s.mu.Lock()
	followers := s.followers
	s.mu.Unlock()
	patience := time.After(leaveTimeout)
	for _, ended := range followers {
		select {
		case <-ended:
		case <-patience:
			return nil
		}
	}
	return nil
}
