package server

import (
	"context"
	"fmt"
	"sync"

	"github.com/allot/allot/envoy/internal/config"
	"github.com/allot/allot/envoy/internal/settings"
	"github.com/allot/allot/envoy/internal/source"
)

// configSource is a directory or an xDS server.
type configSource interface {
	Run(context.Context, source.Receiver) error
}

// startSource keeps the service's configuration up to date. Unless the start is forced, it waits for the
// first load to succeed or fail.
func (s *Server) startSource(ctx context.Context) error {
	from, err := s.newSource()
	if err != nil {
		return err
	}
	s.health.set(noConfiguration, !s.settings.StartWithoutConfig) // so that a broken file stops a rollout
	s.health.set(noDomain, s.settings.HealthNeedsDomain)
	tried := make(chan struct{})
	noteTried := sync.OnceFunc(func() { close(tried) })
	s.inBackground(func(ctx context.Context) error {
		return from.Run(ctx, func(c *config.Config, err error) {
			s.receive(c, err)
			noteTried()
		})
	})
	if s.settings.StartWithoutConfig {
		return nil
	}
	s.log.Info("waiting for the first configuration")
	select {
	case <-tried:
		return nil
	case err := <-s.failure:
		return err
	case <-ctx.Done():
		return fmt.Errorf("waiting for the first configuration: %w", ctx.Err())
	}
}

func (s *Server) receive(c *config.Config, err error) {
	if err != nil {
		s.registry.ConfigLoadError.Add(1)
		outcome := "the configuration was refused, and the last one stays in force"
		if s.service.Config() == nil {
			outcome = "the configuration was refused, and requests get errors until one loads"
		}
		s.log.Error(outcome, "cause", err)
		return
	}
	s.service.SetConfig(c)
	s.health.set(noConfiguration, false)
	s.health.set(noDomain, s.settings.HealthNeedsDomain && c.IsEmpty())
	s.registry.ConfigLoadSuccess.Add(1)
	s.log.Info("loaded the configuration", "rules", len(c.Rules()))
}

func (s *Server) newSource() (configSource, error) {
	if s.settings.ConfigType == settings.FromFiles {
		files := s.settings.Files
		return source.Dir{
			Root: files.Root, Subdirectory: files.Subdirectory, AppDirectory: files.AppDirectory,
			WatchRoot: files.WatchRoot, IgnoreDotFiles: files.IgnoreDotFiles,
			Merge: s.settings.MergeDomains, Log: s.log,
		}, nil
	}
	set := s.settings.XDS
	xds := source.XDS{
		Server: set.Server, NodeID: set.NodeID, NodeMetadata: set.NodeMetadata, Headers: set.Headers,
		MaxMessageBytes: set.MaxMessageBytes, RetryInterval: set.RetryInterval,
		Backoff: source.Backoff{Initial: set.BackoffInitial, Max: set.BackoffMax, RandomFactor: set.BackoffFactor, Jitter: set.BackoffJitter},
		Merge:   s.settings.MergeDomains, Log: s.log,
	}
	if set.UseTLS {
		var err error
		if xds.TLS, err = xdsTLS(&set, s.log); err != nil {
			return nil, fmt.Errorf("CONFIG_GRPC_XDS_*_TLS_*: %w", err)
		}
	}
	return xds, nil
}
