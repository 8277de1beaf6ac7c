package main

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/allot/allot"
	"github.com/allot/allot/grpclimit"
	"github.com/allot/allot/httplimit"
)

// These contenders repeat one request on one goroutine, around a handler that does nothing.
var (
	allotHTTP = allotCall("httplimit", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return throughHTTP(httplimit.ForRule(rules[0]))
	})
	ululeHTTP = contender{name: "ulule's middleware, memory", open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		lim := ulule.New(newUluleMemory(), ulule.Rate{Limit: l.n, Period: l.per})
		return limiter{allow: throughHTTP(stdlib.NewMiddleware(lim).Handler)}, nil
	}}
	bareHTTP = contender{name: "bare handler", open: func(redis.UniversalClient, limit) (limiter, error) {
		return limiter{allow: throughHTTP(func(next http.Handler) http.Handler { return next })}, nil
	}}

	allotGRPC = allotCall("grpclimit", allot.TokenBucket, func(_ *allot.Limiter, rules []*allot.Rule) allowFunc {
		return throughGRPC(grpclimit.ForRule(rules[0]).Unary)
	})
	timeRateGRPC = contender{name: "x/time/rate in an interceptor", open: func(_ redis.UniversalClient, l limit) (limiter, error) {
		bucket := newBucket(l)
		return limiter{allow: throughGRPC(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			if !bucket.Allow() {
				return nil, nil
			}
			return handler(ctx, req)
		})}, nil
	}}
	bareGRPC = contender{name: "bare handler", open: func(redis.UniversalClient, limit) (limiter, error) {
		return limiter{allow: throughGRPC(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			return handler(ctx, req)
		})}, nil
	}}
)

// response keeps only its headers and status.
type response struct {
	header http.Header
	status int
}

func (r *response) Header() http.Header       { return r.header }
func (r *response) WriteHeader(status int)    { r.status = status }
func (*response) Write(p []byte) (int, error) { return len(p), nil }

func throughHTTP(middleware func(http.Handler) http.Handler) allowFunc {
	handler := middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
	request, w := httptest.NewRequest(http.MethodGet, "/items/7", nil), &response{header: http.Header{}}
	return func(context.Context, string) (bool, allot.Source, error) {
		clear(w.header)
		handler.ServeHTTP(w, request)
		return w.status == http.StatusNoContent, allot.FromMemory, nil
	}
}

func throughGRPC(intercept grpc.UnaryServerInterceptor) allowFunc {
	ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1234}})
	info, handler := &grpc.UnaryServerInfo{FullMethod: "/shop.Items/Get"}, func(_ context.Context, req any) (any, error) { return req, nil }
	return func(context.Context, string) (bool, allot.Source, error) {
		reply, err := intercept(ctx, "request", info, handler)
		return reply != nil, allot.FromMemory, err
	}
}
