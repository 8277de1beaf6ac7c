package beside

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// file is a configuration. It is written as JSON, which is YAML too.
type file struct {
	Domain      string       `json:"domain"`
	Descriptors []descriptor `json:"descriptors"`
}

type descriptor struct {
	Key            string            `json:"key"`
	Value          string            `json:"value,omitzero"`
	RateLimit      *rateLimit        `json:"rate_limit,omitzero"`
	Descriptors    []descriptor      `json:"descriptors,omitzero"`
	Metadata       map[string]string `json:"metadata,omitzero"`
	ShadowMode     bool              `json:"shadow_mode,omitzero"`
	QuotaMode      bool              `json:"quota_mode,omitzero"`
	DetailedMetric bool              `json:"detailed_metric,omitzero"`
	ValueToMetric  bool              `json:"value_to_metric,omitzero"`
	ShareThreshold bool              `json:"share_threshold,omitzero"`
}

type rateLimit struct {
	RequestsPerUnit uint32              `json:"requests_per_unit,omitzero"`
	Unit            string              `json:"unit,omitzero"`
	Unlimited       bool                `json:"unlimited,omitzero"`
	Name            string              `json:"name,omitzero"`
	Replaces        []map[string]string `json:"replaces,omitzero"`
}

func theirBinary(tb testing.TB) string {
	path := os.Getenv("RATELIMIT_BINARY")
	if path == "" {
		tb.Skip("RATELIMIT_BINARY is not set")
	}
	return path
}

func ourBinary(tb testing.TB) string {
	path := filepath.Join(tb.TempDir(), "allot-envoy")
	if out, err := exec.Command("go", "build", "-o", path, "../../cmd/allot-envoy").CombinedOutput(); err != nil {
		tb.Fatalf("building the command: %v\n%s", err, out)
	}
	return path
}

// process is either service, running.
type process struct {
	rls.RateLimitServiceClient
	redis          *redistest.Server
	debug, metrics string // URLs
}

// start runs a service on loopback until the test ends, with Prometheus metrics.
func start(tb testing.TB, binary string, redis *redistest.Server, files []file, env ...string) *process {
	root := tb.TempDir()
	expect.NoError(tb, os.MkdirAll(filepath.Join(root, "ratelimit", "config"), 0o755))
	for i, f := range files {
		text, err := json.Marshal(f)
		expect.NoError(tb, err)
		expect.NoError(tb, os.WriteFile(filepath.Join(root, "ratelimit", "config", fmt.Sprint(i, ".yaml")), text, 0o644))
	}
	ports := freePorts(tb, 4)
	running, stop := context.WithCancel(context.Background())
	command := exec.CommandContext(running, binary)
	command.Stderr, command.Env = tb.Output(), append([]string{
		"HOST=127.0.0.1", "GRPC_HOST=127.0.0.1", "DEBUG_HOST=127.0.0.1", "PORT=" + ports[0], "GRPC_PORT=" + ports[1], "DEBUG_PORT=" + ports[2],
		"LOG_LEVEL=error", "USE_STATSD=false", "USE_PROMETHEUS=true", "PROMETHEUS_ADDR=127.0.0.1:" + ports[3], "STATS_FLUSH_INTERVAL=1s",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + redis.Addr,
		"RUNTIME_ROOT=" + root, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
	}, env...)
	expect.NoError(tb, command.Start())
	tb.Cleanup(func() {
		stop()
		_ = command.Wait() // it has been killed
	})
	redistest.Await(tb, "the service to be healthy", func() bool {
		response, err := http.Get("http://127.0.0.1:" + ports[0] + "/healthcheck")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	conn, err := grpc.NewClient("127.0.0.1:"+ports[1], grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	expect.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return &process{rls.NewRateLimitServiceClient(conn), redis, "http://127.0.0.1:" + ports[2], "http://127.0.0.1:" + ports[3] + "/metrics"}
}

func freePorts(tb testing.TB, n int) (ports []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		expect.NoError(tb, err)
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}
