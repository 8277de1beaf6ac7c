package server

import (
	"io"
	"net/http"
	"sync"

	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// problem is a reason to fail health checks.
type problem uint8

const (
	starting problem = 1 << iota
	shuttingDown
	noConfiguration
	noDomain
	redisAway
	perSecondRedisAway
)

// health answers /healthcheck and gRPC's health service alike. It is safe for concurrent use.
type health struct {
	grpc *grpchealth.Server

	mu       sync.Mutex
	problems problem // a set
}

func newHealth() *health {
	h := &health{grpc: grpchealth.NewServer(), problems: starting}
	h.publish()
	return h
}

// set tells whether the server has a problem.
func (h *health) set(p problem, has bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.problems &^= p
	if has {
		h.problems |= p
	}
	h.publish()
}

func (h *health) publish() {
	status := healthpb.HealthCheckResponse_SERVING
	if h.problems != 0 {
		status = healthpb.HealthCheckResponse_NOT_SERVING
	}
	h.grpc.SetServingStatus("", status)
	h.grpc.SetServingStatus("ratelimit", status)
}

func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	h.mu.Lock()
	problems := h.problems
	h.mu.Unlock()
	switch {
	case problems == 0:
		_, _ = io.WriteString(w, "OK")
	case problems&(starting|shuttingDown) != 0:
		http.Error(w, "starting or shutting down", http.StatusInternalServerError)
	case problems&noDomain != 0:
		http.Error(w, "no domain is configured", http.StatusInternalServerError)
	case problems&noConfiguration != 0:
		http.Error(w, "no configuration has loaded", http.StatusInternalServerError)
	default:
		http.Error(w, "Redis is away", http.StatusInternalServerError)
	}
}
