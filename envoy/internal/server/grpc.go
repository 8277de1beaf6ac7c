package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/envoy/internal/stats"
)

// streamWorkers is how many goroutines are kept for requests, so that their stacks need not grow anew
// for each. When all are busy, a request gets a new one. More did not help.
const streamWorkers = 64

func (s *Server) serveGRPC(ctx context.Context) (net.Addr, error) {
	options, err := s.grpcOptions(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := s.listenGRPC()
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(options...)
	rls.RegisterRateLimitServiceServer(server, timedService{s.service, s.registry})
	healthpb.RegisterHealthServer(server, s.health.grpc)
	go func() {
		if err := server.Serve(listener); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			s.fail(fmt.Errorf("serving gRPC: %w", err))
		}
	}()
	s.onClose(func() {
		impatience := time.AfterFunc(drainTimeout+s.settings.Timeout, server.Stop)
		defer impatience.Stop()
		server.GracefulStop()
		_ = listener.Close() // in case Serve has not begun
	})
	return listener.Addr(), nil
}

func (s *Server) listenGRPC() (net.Listener, error) {
	set := &s.settings.GRPC
	if set.Socket != "" {
		listener, err := listenUnix(set.Socket)
		if err != nil {
			return nil, fmt.Errorf("GRPC_UDS: %w", err)
		}
		return listener, nil
	}
	listener, err := net.Listen("tcp", hostPort(set.Host, set.Port))
	if err != nil {
		return nil, fmt.Errorf("GRPC_HOST and GRPC_PORT: %w", err)
	}
	return listener, nil
}

func (s *Server) grpcOptions(ctx context.Context) ([]grpc.ServerOption, error) {
	set := &s.settings.GRPC
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(service.MaxRequestBytes),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: set.MaxConnectionAge, MaxConnectionAgeGrace: set.MaxConnectionAgeGrace}),
		// Stopping waits for handshakes, so a client that connects and says nothing must not last long.
		grpc.ConnectionTimeout(5 * time.Second),
		grpc.NumStreamWorkers(streamWorkers),
	}
	if set.UseTLS {
		config, err := serverTLS(set, s.log)
		if err != nil {
			return nil, fmt.Errorf("GRPC_SERVER_TLS_* and GRPC_CLIENT_TLS_*: %w", err)
		}
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	if s.settings.Tracing.Enabled {
		tracing, err := s.startTracing(ctx)
		if err != nil {
			return nil, fmt.Errorf("TRACING_ENABLED: %w", err)
		}
		options = append(options, tracing)
	}
	return options, nil
}

// timedService counts and times the calls that come by gRPC.
type timedService struct {
	*service.Service
	registry *stats.Registry
}

func (t timedService) ShouldRateLimit(ctx context.Context, request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	start := time.Now()
	response, err := t.Service.ShouldRateLimit(ctx, request)
	t.registry.ObserveCall(time.Since(start))
	return response, err
}
