package server_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	xds "github.com/envoyproxy/go-control-plane/pkg/server/v3"
	rlconfig "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// The environments in this file are those of the deployments, with a test's own addresses and paths.

// The samples of Istio and Contour set the same variables, and mount a ConfigMap.
func TestIstioAndContour(t *testing.T) {
	t.Parallel()
	root := rulesDirectory(t, rulesOf(2))
	s := start(t, fmt.Sprintf(`LOG_LEVEL=debug USE_STATSD=false REDIS_SOCKET_TYPE=tcp REDIS_URL=%s
		RUNTIME_ROOT=%s RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true`, redistest.Start(t).Addr, root))
	conn := s.dial()
	expect.Equal(t, "health", s.health(), "200 OK")
	expect.Equal(t, "at first", verdicts(t, conn, "ann", 3), "++-")
	expect.Equal(t, "it warns", strings.Contains(s.log.String(), "level=warning"), false)

	update := func(rules string) {
		mount(t, filepath.Join(root, "ratelimit", "config"), map[string]string{"config.yaml": rules})
	}
	update(rulesOf(5))
	redistest.Await(t, "the new limit", func() bool { return strings.Contains(s.rules(), "requests_per_unit=5,") })
	expect.Equal(t, "with 3 hits counted", verdicts(t, conn, "ann", 3), "++-")

	update("domain: shop\ndescriptorz: []")
	s.awaitLog("descriptorz")
	expect.Equal(t, "under the last good rules", verdicts(t, conn, "bob", 6), "+++++-")
}

// controlPlane serves xDS. publish sets each user's limit.
func controlPlane(t *testing.T, security credentials.TransportCredentials) (addr string, publish func(limit uint32)) {
	snapshots := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	server := grpc.NewServer(grpc.Creds(security))
	discovery.RegisterAggregatedDiscoveryServiceServer(server, xds.NewServer(t.Context(), snapshots, nil))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String(), func(limit uint32) {
		rules := &rlconfig.RateLimitConfig{Name: "shop", Domain: "shop", Descriptors: []*rlconfig.RateLimitDescriptor{
			{Key: "user", RateLimit: &rlconfig.RateLimitPolicy{Unit: rlconfig.RateLimitUnit_YEAR, RequestsPerUnit: limit}},
		}}
		snapshot, err := cache.NewSnapshot(fmt.Sprint(limit), map[resource.Type][]types.Resource{resource.RateLimitConfigType: {rules}})
		expect.NoError(t, err)
		expect.NoError(t, snapshots.SetSnapshot(t.Context(), "envoy-ratelimit", snapshot))
	}
}

const gatewayMapping = `
mappings:
  - match: "ratelimit.service.rate_limit.*.*.total_hits"
    name: "ratelimit_service_rate_limit_total_hits"
    labels: {domain: "$1", key1: "$2"}
`

func TestEnvoyGateway(t *testing.T) {
	spans := new(logBuffer)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(spans, r.Body) }))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/v1/traces") // it would win, if the machine had set it
	ca, mapping := newAuthority(t), t.TempDir()
	mount(t, mapping, map[string]string{"conf.yaml": gatewayMapping})
	xdsAddr, publish := controlPlane(t, ca.peer(ca.issue("127.0.0.1")))

	s := start(t, fmt.Sprintf(`RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false
		LOG_LEVEL=info USE_STATSD=false REDIS_SOCKET_TYPE=tcp REDIS_URL=%[1]s
		CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=%[2]s CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit
		GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=%[3]s/tls.crt GRPC_SERVER_TLS_KEY=%[3]s/tls.key GRPC_SERVER_TLS_CA_CERT=%[3]s/ca.crt
		CONFIG_GRPC_XDS_SERVER_USE_TLS=true CONFIG_GRPC_XDS_CLIENT_TLS_CERT=%[3]s/tls.crt CONFIG_GRPC_XDS_CLIENT_TLS_KEY=%[3]s/tls.key
		CONFIG_GRPC_XDS_SERVER_TLS_CACERT=%[3]s/ca.crt FORCE_START_WITHOUT_INITIAL_CONFIG=true
		USE_PROMETHEUS=true PROMETHEUS_ADDR=127.0.0.1:0 PROMETHEUS_MAPPER_YAML=%[4]s/conf.yaml
		TRACING_ENABLED=true TRACING_SERVICE_NAME=envoy-ratelimit TRACING_SERVICE_NAMESPACE=envoy-gateway-system
		TRACING_SERVICE_INSTANCE_ID=pod-1 TRACING_SAMPLING_RATE=1.0`, redistest.Start(t).Addr, xdsAddr, ca.mounted("127.0.0.1"), mapping))
	conn := s.dialWith(ca.peer())
	expect.Equal(t, "health without rules", s.health(), "200 OK")
	_, err := ask(t, conn, request("user", "ann"))
	expectText(t, fmt.Sprint(err), "no configuration")
	expectText(t, s.log.String(), "GRPC_SERVER_TLS_CA_CERT")

	for _, limit := range []uint32{2, 5} {
		publish(limit)
		redistest.Await(t, "the limit", func() bool { return strings.Contains(s.rules(), fmt.Sprintf("requests_per_unit=%d,", limit)) })
		expect.Equal(t, "verdicts", verdicts(t, conn, "ann", 3), "++-")
	}
	expectText(t, fetch(t, s.Addrs.Prometheus, "/metrics", ""), `ratelimit_service_rate_limit_total_hits{domain="shop",key1="user"} 6`)
	s.Close()
	expectText(t, spans.String(), "ShouldRateLimit", "envoy-gateway-system", "pod-1")
}
