package server_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/caarlos0/env/v11"
	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/redis/go-redis/v9/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/allot/allot/envoy/internal/server"
	"github.com/allot/allot/envoy/internal/settings"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	os.Exit(m.Run())
}

// onLoopback keeps a test's server to this machine. Its timeout is one that a busy machine can keep.
const onLoopback = `HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 PORT=0 GRPC_PORT=0 DEBUG_PORT=0
	USE_STATSD=false ALLOT_TIMEOUT=1s `

// rulesOf allows each user some hits a year, so that no test meets the end of a window.
func rulesOf(limit int) string {
	return fmt.Sprintf(`
domain: shop
descriptors:
  - key: user
    rate_limit: {unit: year, requests_per_unit: %d}
  - key: burst
    rate_limit: {unit: second, requests_per_unit: 1000}
`, limit)
}

// rulesDirectory returns a RUNTIME_ROOT whose subdirectory "ratelimit" has some rules.
func rulesDirectory(tb testing.TB, rules string) string {
	root := tb.TempDir()
	mount(tb, filepath.Join(root, "ratelimit", "config"), map[string]string{"config.yaml": rules})
	return root
}

// mount writes or replaces files as Kubernetes does those of a ConfigMap or a Secret: each is a link
// through "..data", which is swapped.
func mount(tb testing.TB, dir string, files map[string]string) {
	expect.NoError(tb, os.MkdirAll(dir, 0o755))
	version, err := os.MkdirTemp(dir, "..version")
	expect.NoError(tb, err)
	for name, text := range files {
		expect.NoError(tb, os.WriteFile(filepath.Join(version, name), []byte(text), 0o600))
	}
	data := filepath.Join(dir, "..data")
	old, _ := filepath.EvalSymlinks(data)
	expect.NoError(tb, os.Symlink(filepath.Base(version), data+"_tmp"))
	expect.NoError(tb, os.Rename(data+"_tmp", data))
	for name := range files {
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
			expect.NoError(tb, err)
		}
	}
	expect.NoError(tb, os.RemoveAll(old))
}

// withRules is the variables for a directory of rules, and for Redis over TCP.
func withRules(tb testing.TB, rules string) string {
	return " REDIS_SOCKET_TYPE=tcp RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_ROOT=" + rulesDirectory(tb, rules) + " "
}

// running is a server and its log.
type running struct {
	*server.Server
	tb  testing.TB
	log *logBuffer
}

// tryStart takes NAME=value pairs. Of two with one name, the later holds.
func tryStart(tb testing.TB, variables string) (*running, error) {
	tb.Helper()
	set, err := settings.Parse(env.ToMap(strings.Fields(onLoopback + variables)))
	expect.NoError(tb, err)
	r := &running{tb: tb, log: new(logBuffer)}
	if r.Server, err = server.Start(tb.Context(), set, set.Log.Logger(r.log)); err == nil {
		tb.Cleanup(r.Close)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(r.log)
		}
	})
	return r, err
}

func start(tb testing.TB, variables string) *running {
	tb.Helper()
	r, err := tryStart(tb, variables)
	expect.NoError(tb, err)
	return r
}

func (r *running) dialWith(security credentials.TransportCredentials) *grpc.ClientConn {
	target := r.Addrs.GRPC.String()
	if r.Addrs.GRPC.Network() == "unix" {
		target = "unix:" + target
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(security))
	expect.NoError(r.tb, err)
	r.tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (r *running) dial() *grpc.ClientConn { return r.dialWith(insecure.NewCredentials()) }

func request(key, value string) *rls.RateLimitRequest {
	entries := []*common.RateLimitDescriptor_Entry{{Key: key, Value: value}}
	return &rls.RateLimitRequest{Domain: "shop", Descriptors: []*common.RateLimitDescriptor{{Entries: entries}}}
}

func ask(tb testing.TB, conn *grpc.ClientConn, r *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
	return rls.NewRateLimitServiceClient(conn).ShouldRateLimit(tb.Context(), r)
}

// verdicts sends some hits of a user, and returns "+" for each that passed and "-" for each that did not.
func verdicts(tb testing.TB, conn *grpc.ClientConn, user string, hits int) string {
	tb.Helper()
	signs := map[rls.RateLimitResponse_Code]string{rls.RateLimitResponse_OK: "+", rls.RateLimitResponse_OVER_LIMIT: "-"}
	got := ""
	for range hits {
		response, err := ask(tb, conn, request("user", user))
		expect.NoError(tb, err)
		got += signs[response.GetOverallCode()]
	}
	return got
}

// fetch returns the status and the body of the answer, as in "200 OK". It posts a body that is not empty.
func fetch(tb testing.TB, addr net.Addr, path, body string) string {
	tb.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequestWithContext(tb.Context(), method, "http://"+addr.String()+path, strings.NewReader(body))
	expect.NoError(tb, err)
	r.Close = true
	response, err := http.DefaultClient.Do(r)
	expect.NoError(tb, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	expect.NoError(tb, err)
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func (r *running) health() string { return fetch(r.tb, r.Addrs.HTTP, "/healthcheck", "") }
func (r *running) rules() string  { return fetch(r.tb, r.Addrs.Debug, "/rlconfig", "") }

func (r *running) awaitLog(text string) {
	r.tb.Helper()
	redistest.Await(r.tb, text+" in the log", func() bool { return strings.Contains(r.log.String(), text) })
}

func expectText(tb testing.TB, text string, wanted ...string) {
	tb.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			tb.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
