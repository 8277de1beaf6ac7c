package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caarlos0/env/v11"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/allot/allot/envoy/internal/server"
	"github.com/allot/allot/envoy/internal/service"
	"github.com/allot/allot/envoy/internal/settings"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

// startPlain starts a server and its Redis.
func startPlain(tb testing.TB, limit int, variables string) *running {
	return start(tb, withRules(tb, rulesOf(limit))+"REDIS_URL="+redistest.Start(tb).Addr+" "+variables)
}

func TestJSON(t *testing.T) {
	t.Parallel()
	s := startPlain(t, 1, "")
	const ann = `{"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}`
	for _, c := range []struct{ body, status, text string }{
		{ann, "200 {", `"requestsPerUnit":`},
		{ann, "429 {", `"OVER_LIMIT"`},
		{`{"domain": "shop"}`, "400 ", "no descriptors"},
		{`{"domian": "shop"}`, "400 ", "domian"},
		{ann + strings.Repeat(" ", service.MaxRequestBytes), "400 ", "larger than 1048576 bytes"},
	} {
		expectText(t, fetch(t, s.Addrs.HTTP, "/json", c.body), c.status, c.text)
	}
}

func TestDebugPort(t *testing.T) {
	t.Parallel()
	s := startPlain(t, 1, "")
	verdicts(t, s.dial(), "ann", 1)
	for path, want := range map[string]string{
		"/":                               "/rlconfig: ",
		"/rlconfig":                       "shop.user: unit=YEAR requests_per_unit=1, shadow_mode: false, quota_mode: false\n",
		"/stats":                          "shop.user.total_hits: 1\n",
		"/debug/pprof/":                   "goroutine",
		"/debug/pprof/trace?seconds=0.01": "trace",
	} {
		expectText(t, fetch(t, s.Addrs.Debug, path, ""), "200 ", want)
	}
	expectText(t, fetch(t, s.Addrs.HTTP, "/debug/pprof/", ""), "404 ")
}

func TestVariablesReachTheAnswer(t *testing.T) {
	t.Parallel()
	s := startPlain(t, 0, "SHADOW_MODE=true RESPONSE_DYNAMIC_METADATA=true LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_RESET_HEADER=X-Reset")
	response, err := ask(t, s.dial(), request("user", "ann"))
	expect.NoError(t, err)
	expect.Equal(t, "overall", response.GetOverallCode(), rls.RateLimitResponse_OK)
	expect.Equal(t, "status", response.GetStatuses()[0].GetCode(), rls.RateLimitResponse_OVER_LIMIT)
	expectText(t, fmt.Sprint(response.GetResponseHeadersToAdd()), "RateLimit-Limit", "RateLimit-Remaining", "X-Reset")
	expectText(t, fmt.Sprint(response.GetDynamicMetadata()), "user=ann")
}

func TestAnOversizedRequestIsRefused(t *testing.T) {
	t.Parallel()
	conn := startPlain(t, 1, "").dial()
	_, err := ask(t, conn, request("user", strings.Repeat("x", service.MaxRequestBytes)))
	expect.Equal(t, "code", status.Code(err), codes.ResourceExhausted)
	expect.Equal(t, "just under the limit", verdicts(t, conn, strings.Repeat("x", service.MaxRequestBytes-100), 2), "+-")
}

func TestAnOldConnectionIsReplaced(t *testing.T) {
	t.Parallel()
	conn := startPlain(t, 1, "GRPC_MAX_CONNECTION_AGE=100ms").dial()
	expect.Equal(t, "before", verdicts(t, conn, "ann", 1), "+")
	redistest.Await(t, "the server to hang up", func() bool { return conn.GetState() == connectivity.Idle })
	expect.Equal(t, "after", verdicts(t, conn, "ann", 1), "-")
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	path := socketPath(t)
	killed, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	expect.NoError(t, err)
	killed.SetUnlinkOnClose(false)
	expect.NoError(t, killed.Close())

	variables := withRules(t, rulesOf(1)) + "GRPC_UDS=" + path + " REDIS_URL=" + redistest.Start(t).Addr
	s := start(t, variables)
	expectRefusal(t, variables, "GRPC_UDS", "in use")
	expect.Equal(t, "verdicts", verdicts(t, s.dial(), "ann", 2), "+-")
}

func TestABrokenFirstConfigurationIsNotHealthy(t *testing.T) {
	s := start(t, withRules(t, "domain: [")+"REDIS_URL="+redistest.Start(t).Addr)
	expect.Equal(t, "health", s.health(), "500 no configuration has loaded\n")
}

func TestHealthCanNeedADomain(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	dir := filepath.Join(root, "ratelimit", "config")
	mount(t, dir, nil)
	s := startPlain(t, 1, "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true RUNTIME_WATCH_ROOT=false RUNTIME_ROOT="+root)
	client := healthpb.NewHealthClient(s.dial())
	expectServing := func(want healthpb.HealthCheckResponse_ServingStatus) {
		t.Helper()
		for _, name := range []string{"", "ratelimit"} {
			response, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
			expect.NoError(t, err)
			expect.Equal(t, "health of "+name, response.GetStatus(), want)
		}
	}
	expect.Equal(t, "health", s.health(), "500 no domain is configured\n")
	expectServing(healthpb.HealthCheckResponse_NOT_SERVING)
	mount(t, dir, map[string]string{"config.yaml": rulesOf(1)})
	redistest.Await(t, "health", func() bool { return s.health() == "200 OK" })
	expectServing(healthpb.HealthCheckResponse_SERVING)
}

func TestStartWaitsForAConfiguration(t *testing.T) {
	t.Parallel()
	addr, _ := controlPlane(t, insecure.NewCredentials())
	set, err := settings.Parse(env.ToMap(strings.Fields(onLoopback +
		"CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_SERVER_URL=" + addr + " REDIS_URL=redis://" + redistest.Start(t).Addr)))
	expect.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = server.Start(ctx, set, slog.New(slog.DiscardHandler))
	expect.ErrorIs(t, err, context.DeadlineExceeded)
}

// It is not parallel, because it looks for its request among the process's goroutines.
func TestCloseFailsHealthAndThenDrains(t *testing.T) {
	redis := redistest.Start(t)
	variables := withRules(t, rulesOf(3)) + "ALLOT_TIMEOUT=1m REDIS_URL=" + redis.Addr
	s := start(t, variables)
	conn := s.dial()

	redis.Do("client", "pause", 60_000, "write")
	answer := make(chan error, 1)
	go func() {
		_, err := ask(t, conn, request("user", "ann"))
		answer <- err
	}()
	redistest.Await(t, "the request to be in progress", func() bool {
		return strings.Contains(fetch(t, s.Addrs.Debug, "/debug/pprof/goroutine?debug=1", ""), "timedService.ShouldRateLimit")
	})
	go s.Close()
	redistest.Await(t, "health to fail", func() bool { return strings.HasPrefix(s.health(), "500") })
	redis.Do("client", "unpause")
	expect.NoError(t, <-answer)
	s.Close()

	_, err := ask(t, conn, request("user", "ann"))
	expect.Equal(t, "after Close", status.Code(err), codes.Unavailable)
	expect.Equal(t, "on the next replica", verdicts(t, start(t, variables).dial(), "ann", 3), "++-")
}

func TestCloseHandsBackWhatIsLeased(t *testing.T) {
	t.Parallel()
	const limit, hits = 1_000_000, 500
	variables := withRules(t, rulesOf(limit)) + "REDIS_URL=" + redistest.Start(t).Addr
	s := start(t, variables)
	verdicts(t, s.dial(), "ann", hits)
	s.Close()
	response, err := ask(t, start(t, variables).dial(), request("user", "ann"))
	expect.NoError(t, err)
	expect.Equal(t, "remaining", response.GetStatuses()[0].GetLimitRemaining(), limit-hits-1)
}
