// Package gateway answers a reverse proxy that asks whether a request may pass. It is
// the server behind "allot serve", which docs/gateway.md describes.
package gateway

import (
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/allot/allot/rules"
)

// Gateway serves checks, /metrics, /healthz and /readyz.
type Gateway struct {
	mux       http.ServeMux
	envoy     *checker
	log       *slog.Logger
	draining  atomic.Bool
	readiness readiness
}

// New returns a gateway that applies set to the requests that proxies describe. Without
// any proxies, it applies set to its callers themselves.
func New(set *rules.Set, proxies []netip.Prefix, metrics http.Handler, log *slog.Logger) *Gateway {
	g := &Gateway{log: log, readiness: readiness{log: log}, envoy: newChecker(envoyForm, set, proxies, log)}
	ingress := newChecker(ingressForm, set, proxies, log)
	g.mux.Handle(checkPath, &eitherForm{forwarded: newChecker(forwardedForm, set, proxies, log), ingress: ingress})
	g.mux.Handle(ingressPath, forAuthRequest(ingress))
	g.mux.Handle("GET /metrics", metrics)
	g.mux.HandleFunc("GET /healthz", g.health)
	g.mux.HandleFunc("GET /readyz", g.ready)
	return g
}

// ServeHTTP implements [http.Handler].
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if r.ContentLength != 0 {
		// A check may announce the request's body and not send it. To keep the connection,
		// net/http would wait for that body before it sent the answer.
		w.Header().Set("Connection", "close")
	}
	// The mux would redirect a path such as /check//a or /check/../metrics.
	if strings.HasPrefix(r.RequestURI, checkPath+"/") {
		g.envoy.ServeHTTP(w, r)
		return
	}
	g.mux.ServeHTTP(w, r)
}

// ready is health, unless [Gateway.AwaitRedis] has found a wrong setting.
func (g *Gateway) ready(w http.ResponseWriter, r *http.Request) {
	if fault := g.readiness.fault.Load(); fault != nil && !g.draining.Load() {
		http.Error(w, (*fault).Error(), http.StatusServiceUnavailable)
		return
	}
	g.health(w, r)
}

// health takes no account of Redis: an outage would take all gateways out of service
// at once, though each can still decide.
func (g *Gateway) health(w http.ResponseWriter, _ *http.Request) {
	if g.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // it fails only if the caller has gone
}
