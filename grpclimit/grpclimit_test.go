package grpclimit_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allot/allot"
	"github.com/allot/allot/grpclimit"
	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

// retrying backs off for so short a time that only pushback can outlast a limit.
var retrying = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 2, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1,
	"retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func local(t *testing.T) *allot.Limiter {
	lim := must(allot.NewLocal())
	t.Cleanup(func() { lim.Close() })
	return lim
}

func load(lim *allot.Limiter, text string) *rules.Set {
	return must(rules.New(lim, must(rules.Parse("rules.yaml", []byte(text)))))
}

// service is a limited health server on loopback, and a client of it.
type service struct {
	t        *testing.T
	client   healthpb.HealthClient
	attempts atomic.Int64
}

func serve(t *testing.T, limit *grpclimit.Interceptors, opts ...grpc.DialOption) *service {
	s := &service{t: t}
	authenticate := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		s.attempts.Add(1)
		return next(grpclimit.ContextWithAttribute(ctx, "user", fmt.Sprint(metadata.ValueFromIncomingContext(ctx, "user"))), req)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(authenticate, limit.Unary), grpc.ChainStreamInterceptor(limit.Stream), grpc.WaitForHandlers(true))
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := must(grpc.NewClient(listener.Addr().String(), append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	t.Cleanup(func() { conn.Close() })
	s.client = healthpb.NewHealthClient(conn)
	return s
}

// unary makes a call with pairs of metadata, and checks its code.
func (s *service) unary(want codes.Code, pairs ...string) (trailer metadata.MD, err error) {
	s.t.Helper()
	_, err = s.client.Check(metadata.AppendToOutgoingContext(s.t.Context(), pairs...), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
	if status.Code(err) != want {
		s.t.Errorf("a call with %q got %v, want %v", pairs, err, want)
	}
	return trailer, err
}

// stream opens a stream, which lasts as long as ctx, and checks the code of its first message.
func (s *service) stream(ctx context.Context, want codes.Code) (trailer metadata.MD, err error) {
	s.t.Helper()
	stream := must(s.client.Watch(ctx, &healthpb.HealthCheckRequest{}))
	if _, err = stream.Recv(); status.Code(err) != want {
		s.t.Errorf("a stream got %v, want %v", err, want)
	}
	if err != nil {
		trailer = stream.Trailer()
	}
	return trailer, err
}

func (s *service) expect(want codes.Code, pairs ...string) {
	s.t.Helper()
	_, _ = s.unary(want, pairs...)
}

func (s *service) expectStream(ctx context.Context, want codes.Code) {
	s.t.Helper()
	_, _ = s.stream(ctx, want)
}

func TestTwoServersShareOneLimit(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		instance := func() *service {
			return serve(t, grpclimit.ForRule(b.Node().MustRule("api", allot.TokenBucket(2, 2*time.Hour))))
		}
		first, second := instance(), instance()
		waitsAnHour := func(trailer metadata.MD, err error) {
			t.Helper()
			details := status.Convert(err).Details()
			if len(details) != 1 {
				t.Fatalf("the details are %v", details)
			}
			wait := details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
			if pushback := fmt.Sprint(trailer["grpc-retry-pushback-ms"]); wait.Round(time.Minute) != time.Hour || pushback != fmt.Sprintf("[%d]", wait.Milliseconds()) {
				t.Errorf("RetryInfo says %v, and the trailer %s", wait, pushback)
			}
		}
		first.expect(codes.OK)
		second.expectStream(t.Context(), codes.OK)
		waitsAnHour(second.unary(codes.ResourceExhausted, "x-forwarded-for", "192.0.2.1"))
		waitsAnHour(first.stream(t.Context(), codes.ResourceExhausted))
	})
}

func TestAClientRetriesAfterThePushback(t *testing.T) {
	const pause = 200 * time.Millisecond
	s := serve(t, grpclimit.ForRule(must(local(t).Rule("api", allot.Cooldown(pause)))), retrying)
	start := time.Now()
	s.expect(codes.OK)
	s.expect(codes.OK)
	s.expectStream(t.Context(), codes.OK)
	if took := time.Since(start); took < 2*pause {
		t.Errorf("three calls took only %v", took)
	}
}

func TestAClientDoesNotRetryInVain(t *testing.T) {
	s := serve(t, grpclimit.ForRule(must(local(t).Rule("api", allot.TokenBucket(0, time.Second)))), retrying)
	_, err := s.unary(codes.ResourceExhausted)
	if details := status.Convert(err).Details(); s.attempts.Load() != 1 || len(details) != 0 {
		t.Errorf("%d attempts, with the details %v", s.attempts.Load(), details)
	}
}

func TestRuleSet(t *testing.T) {
	set := load(local(t), `
deny: [{ip: 203.0.113.0/24}]
rules:
  - {name: watch, match: {path: /grpc.health.v1.Health/Watch, host: api.test, method: POST}, limit: 1/day}
  - {name: address, match: {header:test: ip}, by: [ip], limit: 1/day}
  - {name: key, match: {header:test: key}, by: [header:X-Key], missing: reject, limit: 1/day}
  - {name: user, match: {header:test: user, region: eu}, by: [user], limit: 1/day}
`)
	s := serve(t, grpclimit.ForRules(set,
		grpclimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8")),
		grpclimit.WithAttribute("region", func(context.Context) string { return "eu" }),
	), grpc.WithAuthority("API.test:443"))

	s.expect(codes.InvalidArgument, "test", "key")
	s.expect(codes.PermissionDenied, "x-forwarded-for", "203.0.113.7")
	s.expect(codes.PermissionDenied, "x-forwarded-for", "64:ff9b::203.0.113.7")
	for i, code := range []codes.Code{codes.OK, codes.ResourceExhausted} {
		s.expectStream(t.Context(), code)
		s.expect(codes.OK)
		for _, who := range []string{"1", "2"} {
			s.expect(code, "test", "ip", "x-forwarded-for", fmt.Sprintf("198.51.100.%d, 192.0.2.%s", i, who))
			s.expect(code, "test", "key", "x-key", who)
			s.expect(code, "test", "user", "user", who)
		}
	}
	s.expect(codes.InvalidArgument, "test", "key", "x-key", "3", "x-key", "1")
}

func TestKeyFunction(t *testing.T) {
	rule := must(local(t).Rule("api", allot.Cooldown(time.Hour)))
	s := serve(t, grpclimit.ForRule(rule,
		grpclimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.0/8")), grpclimit.WithClientHeader("X-Real-IP"), grpclimit.WithIPv6Prefix(48),
		grpclimit.WithKey(func(_ context.Context, fullMethod, client string) string { return client + " " + fullMethod })))
	s.expect(codes.OK, "x-real-ip", "2001:db8:1:2::3")
	if must(rule.Peek(t.Context(), "2001:db8:1::/48 /grpc.health.v1.Health/Check")).Allowed {
		t.Error("the key was not charged")
	}
}

func TestAStreamHoldsItsSlot(t *testing.T) {
	s := serve(t, grpclimit.ForRule(must(local(t).Rule("api", allot.Concurrency(1)))))
	s.expect(codes.OK)
	ctx, cancel := context.WithCancel(t.Context())
	s.expectStream(ctx, codes.OK)
	s.expect(codes.ResourceExhausted)
	cancel()
	redistest.Await(t, "the slot to come free", func() bool {
		_, err := s.client.Check(t.Context(), &healthpb.HealthCheckRequest{})
		return err == nil
	})
}

func TestFailures(t *testing.T) {
	testbed.Run(t, testbed.Real, func(t *testing.T, b *testbed.Bed) {
		node, quiet := b.Node(), grpclimit.WithLogger(slog.New(slog.DiscardHandler))
		rule := node.MustRule("api", allot.TokenBucket(9, time.Second), allot.OnOutage(allot.FailClosed))
		serve(t, grpclimit.ForRule(rule.With(allot.Cooldown(time.Hour)), quiet)).expect(codes.Internal)
		s := serve(t, grpclimit.ForRule(rule, quiet))
		b.Server.Kill()
		s.expect(codes.Unavailable)
		s.expectStream(t.Context(), codes.Unavailable)
		node.Close()
		s.expect(codes.Unavailable)
	})
}

func TestPlanSetsTheLimitAndTheCost(t *testing.T) {
	plan := grpclimit.WithPlan(func(ctx context.Context, _, _ string) (allot.Limit, int64, error) {
		if len(metadata.ValueFromIncomingContext(ctx, "database")) > 0 {
			return allot.Limit{}, 0, context.DeadlineExceeded
		}
		return allot.TokenBucket(10, time.Hour), 4, nil
	})
	rule := must(local(t).Rule("api", allot.TokenBucket(1, time.Hour)))
	s := serve(t, grpclimit.ForRule(rule, plan, grpclimit.WithLogger(slog.New(slog.DiscardHandler))))
	s.expect(codes.Unavailable, "database", "away")
	s.expect(codes.OK)
	s.expect(codes.OK)
	s.expect(codes.ResourceExhausted)
}
