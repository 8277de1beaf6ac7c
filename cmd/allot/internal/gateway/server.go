package gateway

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	maxHeaderBytes = 64 << 10 // twice what nginx takes by default
	readTimeout    = 5 * time.Second
	writeTimeout   = 10 * time.Second
	// idleTimeout is longer than nginx's and Traefik's, so that the proxy closes first.
	idleTimeout = 2 * time.Minute
)

// Serve answers on l until ctx ends, and then drains. For the length of notice it
// answers on while /healthz and /readyz fail, so that proxies turn elsewhere. Then it
// stops listening, and finishes the checks in progress.
func (g *Gateway) Serve(ctx context.Context, l net.Listener, notice time.Duration) error {
	server := &http.Server{
		Handler: g, ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
		MaxHeaderBytes: maxHeaderBytes, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	g.draining.Store(true)
	g.log.Info("allot: draining", "for", notice.String())
	time.Sleep(notice)
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	if err := server.Shutdown(patience); err != nil {
		g.log.Warn("allot: closing connections that did not finish", "cause", err.Error())
	}
	return nil
}
