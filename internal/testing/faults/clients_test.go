package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

func TestAPlainClientOnAClusterIsNamed(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	for _, s := range c.Primaries {
		n := newNode(t, s.Client(t))
		if err := n.Ping(ctx); err == nil || !strings.Contains(err.Error(), "cluster client") {
			t.Errorf("Ping returns %v", err)
		}
		api := n.rule("api", allot.TokenBucket(5, year))
		for range 90 {
			ask(t, 1, freshKey(), api)
		}
		await(t, "the log", func() bool { return n.log.count(awayLine) > 0 })
		if calls := n.Stats().RedisCalls; calls > 90 || n.log.count("cluster client") != 1 {
			t.Errorf("90 requests made %d calls, and the log is:\n%s", calls, &n.log)
		}
	}
}

func TestAWrappedClusterClientIsJudgedByPrimary(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	pipeliner, err := c.Client(t).AutoPipeline()
	expect.NoError(t, err)
	nodes := []*node{
		newNode(t, struct{ *redis.ClusterClient }{c.Client(t)}),
		newNode(t, struct{ redis.UniversalClient }{c.Client(t)}),
		newNode(t, pipeliner),
	}
	awaitFleet(t, c.Primaries[0], len(nodes))
	api, kept, lost := rules(nodes, "api", allot.TokenBucket(30, year)), keyOn(t, c, c.Primaries[0], "t:api"), keyOn(t, c, c.Primaries[2], "t:api")
	c.Primaries[2].Kill()
	for i, n := range nodes {
		for range 5 {
			wantTally(t, "on the dead primary", ask(t, 5, lost(), api[i]), tally{5, 5})
			wantTally(t, "on a sound one", ask(t, 5, kept(), api[i]), tally{5, 0})
		}
		if err := n.Ping(ctx); err == nil || !strings.Contains(err.Error(), c.Primaries[2].Addr) {
			t.Errorf("client %d: Ping returns %v", i, err)
		}
	}
}

func shardsOn(s *redistest.Server) int { return strings.Count(s.Do("keys", "allot:1:t:r:k{*"), "{") }

func TestShardsAreSpreadOverThePrimaries(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	r := newNode(t, c.Client(t)).rule("r", allot.TokenBucket(1e6, year), allot.NoLease(), allot.Shards(12))
	used := ask(t, 1, "k", r).allowed
	for _, s := range c.Primaries {
		if got := shardsOn(s); got != 4 {
			t.Errorf("%s has %d of 12 shards", s.Addr, got)
		}
	}

	added := c.AddPrimary(100)
	await(t, "the new primary to get its shards", func() bool {
		got := ask(t, 5, "k", r)
		wantTally(t, "meanwhile", got, tally{5, 0})
		used += got.allowed
		time.Sleep(100 * ms)
		return shardsOn(added) == 3
	})
	// Each shard starts with its part of the usage, rounded up.
	if d, err := r.Peek(ctx, "k"); err != nil || d.Remaining > int64(1e6-used) || d.Remaining < int64(1e6-used-12) {
		t.Errorf("%d were used, and Peek returns %+v, %v", used, d, err)
	}
}

func TestARaceAcrossSlotsMeansAShortWait(t *testing.T) {
	slow(t)
	c := redistest.StartCluster(t, calm...)
	nodes := clusterFleet(t, c, 2)
	perBuyer := rules(nodes, "cap", allot.Quota(1, future))
	for i, limit := range []allot.Limit{allot.Quota(1, future), allot.Calendar(1, allot.Month, time.UTC), allot.Distinct(1, year)} {
		stock := rules(nodes, strconv.Itoa(i), limit)
		buy := func(node int, sku, buyer string) allot.Decision {
			d, err := nodes[node].AllowAll(ctx, allot.Check{Rule: stock[node], Key: sku, Value: buyer}, allot.Check{Rule: perBuyer[node], Key: buyer})
			expect.NoError(t, err)
			return d
		}
		for range 100 {
			sku, capped := freshKey(), freshKey()
			ask(t, 1, capped, perBuyer[1])
			var race sync.WaitGroup
			race.Go(func() { buy(0, sku, capped) })
			if d := buy(1, sku, freshKey()); d.RetryAfter > 2*time.Second {
				t.Errorf("%v: the fresh buyer got %+v", limit, d)
			}
			race.Wait()
		}
	}
}

func TestAPolicyWithoutAMemoryLimitEvictsNothing(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
	n := newNode(t, s.Client(t))
	expect.NoError(t, n.Ping(ctx))
	s.Do("config", "set", "maxmemory", "100mb")
	if err := n.Ping(ctx); !errors.Is(err, allot.ErrEvicts) {
		t.Errorf("with a limit, Ping returns %v", err)
	}
}

// tracing starts a span for each command, as redisotel's hook does.
type tracing struct{ trace.Tracer }

func (tracing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h tracing) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return traced(h, next) }

func (h tracing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return traced(h, next)
}

func traced[T any](h tracing, next func(context.Context, T) error) func(context.Context, T) error {
	return func(ctx context.Context, commands T) error {
		ctx, span := h.Start(ctx, fmt.Sprintf("%.40v", commands))
		defer span.End()
		return next(ctx, commands)
	}
}

func TestATracedClientGetsNoOrphanTraces(t *testing.T) {
	slow(t)
	spans := tracetest.NewSpanRecorder()
	hook := tracing{sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("redis")}
	c := redistest.StartCluster(t, calm...)
	for _, client := range []redis.UniversalClient{redistest.Start(t).Client(t), c.Client(t)} {
		client.AddHook(hook)
		n := newNode(t, client)
		expect.NoError(t, n.Ping(ctx))
		ask(t, 100, "k", n.rule("api", allot.TokenBucket(1000, time.Second)))
		time.Sleep(1500 * ms)
		expect.NoError(t, n.Close())
	}
	for _, span := range spans.Ended() {
		t.Errorf("a trace of %s", span.Name())
	}
}

func TestAServerThatHangsUpAtOnceIsExplained(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	defer listener.Close()
	go func() { // as twemproxy does on HELLO
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 1024))
			conn.Close()
		}
	}()
	n := newNode(t, redis.NewClient(&redis.Options{Addr: listener.Addr().String()}))
	if err := n.Ping(ctx); err == nil || !strings.Contains(err.Error(), "twemproxy") {
		t.Errorf("Ping returns %v", err)
	}
	await(t, "the cause in the log", func() bool { return n.log.count("twemproxy") > 0 })
}
