// Package server is the process around the service: its Redis clients, its source of configuration, its
// ports and its health.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/allot/allot/envoy/internal/counter"
	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/envoy/internal/settings"
	"github.com/allot/allot/envoy/internal/stats"
)

// Server is a running rate limit service.
type Server struct {
	Addrs Addrs

	settings *settings.Settings
	log      *slog.Logger
	registry *stats.Registry
	exporter *stats.Exporter
	service  *service.Service
	health   *health

	failure chan error // the first error that a part cannot go on from
	closers []func()   // in the order that the parts were started
	closing sync.Once
}

// Addrs is where a server listens.
type Addrs struct {
	GRPC, HTTP, Debug net.Addr
	Prometheus        net.Addr // nil if that is off
}

// Start returns once the server listens. Before that it gives Redis a moment to answer and, unless the
// settings force a start, waits for the first attempt to load a configuration. ctx bounds only the start.
func Start(ctx context.Context, set *settings.Settings, log *slog.Logger) (*Server, error) {
	for _, unused := range set.Unused {
		log.Warn("set, and without effect", "variables", strings.Join(unused.Names, " "), "why", unused.Why)
	}
	s := &Server{settings: set, log: log, registry: stats.NewRegistry(), health: newHealth(), failure: make(chan error, 1)}
	for _, start := range []func(context.Context) error{s.startStats, s.startService, s.startSource, s.startPorts} {
		if err := start(ctx); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

// Wait returns nil when ctx ends, or the error of a part that has stopped working.
func (s *Server) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.failure:
		return err
	}
}

// Close fails the health checks, finishes the requests in progress, settles with Redis and flushes the
// metrics. It is safe to repeat.
func (s *Server) Close() {
	s.closing.Do(func() {
		s.health.set(shuttingDown, true)
		for _, closePart := range slices.Backward(s.closers) {
			closePart()
		}
	})
}

// onClose has Close call f, before it closes the parts that were started earlier.
func (s *Server) onClose(f func()) { s.closers = append(s.closers, f) }

// inBackground runs a job until Close. An error from it ends Wait.
func (s *Server) inBackground(job func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := job(ctx); err != nil && !errors.Is(err, context.Canceled) {
			s.fail(err)
		}
	})
	s.onClose(func() {
		cancel()
		running.Wait()
	})
}

func (s *Server) fail(err error) {
	select {
	case s.failure <- err:
	default:
	}
}

func (s *Server) startStats(context.Context) (err error) {
	if s.exporter, err = stats.Export(s.registry, s.settings.Stats, s.log); err != nil {
		return err
	}
	s.onClose(func() {
		if err := s.exporter.Close(); err != nil {
			s.log.Warn("the last metrics were not sent", "cause", err)
		}
	})
	return nil
}

func (s *Server) startService(ctx context.Context) (err error) {
	set, answers := s.settings, s.settings.Answers
	counting := counter.Options{Timeout: set.Timeout, CalendarMonth: answers.CalendarMonth}
	if counting.Limiter, err = s.startLimiter(ctx, &set.Redis, set.Prefix(), redisAway); err != nil {
		return err
	}
	if set.UsePerSecond {
		if counting.PerSecond, err = s.startLimiter(ctx, &set.PerSecondRedis, set.PerSecondPrefix(), perSecondRedisAway); err != nil {
			return err
		}
	}
	counters, err := counter.New(counting)
	if err != nil {
		return fmt.Errorf("starting the service: %w", err)
	}
	s.onClose(counters.Close)

	options := service.Options{
		ShadowMode:      answers.ShadowMode,
		QuotaMode:       answers.QuotaMode,
		SpareWhenDenied: answers.SpareWhenDenied,
		NearLimitRatio:  answers.NearLimitRatio,
		DynamicMetadata: answers.DynamicMetadata,
	}
	if answers.Headers {
		options.Headers = &service.HeaderNames{Limit: answers.LimitHeader, Remaining: answers.RemainingHeader, Reset: answers.ResetHeader}
	}
	s.service = service.New(counters, s.registry, options)
	return nil
}
