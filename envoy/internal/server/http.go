package server

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/pprof"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/allot/allot/envoy/internal/service"
)

func (s *Server) mainHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/healthcheck", s.health)
	mux.HandleFunc("/json", s.serveJSON)
	return mux
}

// serveJSON is ShouldRateLimit in protobuf's JSON.
func (s *Server) serveJSON(w http.ResponseWriter, r *http.Request) {
	request, err := readJSON(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response, err := s.service.ShouldRateLimit(r.Context(), request)
	if err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusBadRequest)
		return
	}
	body, err := protojson.Marshal(response)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if response.GetOverallCode() == rls.RateLimitResponse_OVER_LIMIT {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body)
}

func readJSON(w http.ResponseWriter, r *http.Request) (*rls.RateLimitRequest, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, service.MaxRequestBytes))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, fmt.Errorf("the request is larger than %d bytes", tooLarge.Limit)
	}
	if err != nil {
		return nil, err
	}
	request := new(rls.RateLimitRequest)
	return request, protojson.Unmarshal(body, request)
}

const debugIndex = `/debug/pprof/: profiles
/debug/pprof/profile: a CPU profile
/debug/pprof/trace: an execution trace
/rlconfig: the rules in force
/stats: the metrics
`

func (s *Server) debugHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, debugIndex) })
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	mux.HandleFunc("/rlconfig", s.serveRules)
	mux.Handle("/stats", s.exporter.Debug())
	return mux
}

func (s *Server) serveRules(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if c := s.service.Config(); c != nil {
		for _, rule := range c.Rules() {
			_, _ = fmt.Fprintln(w, rule)
		}
	}
}
