package adapt_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/allot/allot/adapt"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/rules"
)

// tracing starts a span for each command and pipeline, as redisotel's hook does.
type tracing struct {
	tracer         trace.Tracer
	calls, sampled atomic.Int64
}

func (h *tracing) observe(ctx context.Context) {
	_, span := h.tracer.Start(ctx, "redis")
	defer span.End()
	h.calls.Add(1)
	if span.IsRecording() {
		h.sampled.Add(1)
	}
}

func (h *tracing) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *tracing) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.observe(ctx)
		return next(ctx, cmd)
	}
}

func (h *tracing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.observe(ctx)
		return next(ctx, cmds)
	}
}

func TestFollowingAndTuningStartNoTraces(t *testing.T) {
	const text = "rules: [{name: r, limit: 100/s, adapt: {floor: 1, ceiling: 100, forecast: {interval: 10s}}}]"
	testbed.Run(t, testbed.Mini, func(t *testing.T, b *testbed.Bed) {
		hook := &tracing{tracer: sdktrace.NewTracerProvider().Tracer("test")}
		lim, client, quiet := b.Node().Limiter, b.Client(), slog.New(slog.DiscardHandler)
		client.AddHook(hook)
		tuner, err := adapt.New(lim, client, adapt.WithLogger(quiet))
		expect.NoError(t, err)
		defer tuner.Close()
		config, err := rules.Parse("rules.yaml", []byte(text))
		expect.NoError(t, err)
		set, err := rules.New(lim, config, rules.WithAdapter(tuner), rules.WithLogger(quiet))
		expect.NoError(t, err)
		defer set.Close()
		set.Follow(client)

		time.Sleep(35 * time.Second)
		if hook.calls.Load() < 100 || hook.sampled.Load() > 0 {
			t.Errorf("%d of %d calls were traced; want none of 100 or more", hook.sampled.Load(), hook.calls.Load())
		}
		expect.NoError(t, client.Ping(t.Context()).Err())
		if hook.sampled.Load() == 0 {
			t.Error("the program's own call was not traced")
		}
	})
}
