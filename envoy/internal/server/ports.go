package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"
)

// drainTimeout is how long a port that is closing waits for its requests. One ends within the limiter's
// timeout, but a stream that watches health, or a profile, may go on.
const drainTimeout = 2 * time.Second

// startPorts opens the gRPC port last, so that it closes first: /healthcheck answers while it drains.
func (s *Server) startPorts(ctx context.Context) (err error) {
	set := s.settings
	if metrics := s.exporter.Prometheus(); metrics != nil {
		if s.Addrs.Prometheus, err = s.serveHTTP(set.Stats.PrometheusAddr, metrics); err != nil {
			return fmt.Errorf("PROMETHEUS_ADDR: %w", err)
		}
	}
	if s.Addrs.Debug, err = s.serveHTTP(hostPort(set.DebugHost, set.DebugPort), s.debugHandler()); err != nil {
		return fmt.Errorf("DEBUG_HOST and DEBUG_PORT: %w", err)
	}
	if s.Addrs.HTTP, err = s.serveHTTP(hostPort(set.Host, set.Port), s.mainHandler()); err != nil {
		return fmt.Errorf("HOST and PORT: %w", err)
	}
	if s.Addrs.GRPC, err = s.serveGRPC(ctx); err != nil {
		return err
	}
	s.health.set(starting, false)
	s.log.Info("listening", "grpc", s.Addrs.GRPC.String(), "http", s.Addrs.HTTP.String(), "debug", s.Addrs.Debug.String())
	return nil
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func (s *Server) serveHTTP(addr string, handler http.Handler) (net.Addr, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler:        handler,
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    2 * time.Hour, // longer than Envoy's, so that the client is the one to hang up
		MaxHeaderBytes: 128 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(fmt.Errorf("serving HTTP: %w", err))
		}
	}()
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends what is left
		_ = server.Close()
		_ = listener.Close() // in case Serve has not begun
	})
	return listener.Addr(), nil
}

// listenUnix replaces a socket that a killed process has left behind, and nothing else.
func listenUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		switch conn, err := net.DialTimeout("unix", path, time.Second); {
		case err == nil:
			_ = conn.Close()
		case errors.Is(err, syscall.ECONNREFUSED):
			_ = os.Remove(path) // if it stays, Listen fails
		}
	}
	return net.Listen("unix", path)
}
