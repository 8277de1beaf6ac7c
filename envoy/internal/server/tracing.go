package server

import (
	"cmp"
	"context"
	"crypto/rand"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"go.opentelemetry.io/contrib/propagators/b3"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
)

// startTracing returns the option that gives each gRPC call a span. A call whose caller has decided on
// sampling follows that decision.
func (s *Server) startTracing(ctx context.Context) (grpc.ServerOption, error) {
	set := s.settings.Tracing
	newClient := func() otlptrace.Client { return otlptracehttp.NewClient() }
	if set.Protocol == "grpc" {
		newClient = func() otlptrace.Client { return otlptracegrpc.NewClient() }
	}
	exporter, err := otlptrace.New(ctx, newClient())
	if err != nil {
		return nil, err
	}
	provider := trace.NewTracerProvider(
		trace.WithBatcher(exporter),
		trace.WithSampler(trace.ParentBased(trace.TraceIDRatioBased(set.SamplingRate))),
		trace.WithResource(resource.NewSchemaless(
			attribute.String("service.name", set.Service),
			attribute.String("service.namespace", set.Namespace),
			attribute.String("service.instance.id", cmp.Or(set.Instance, rand.Text())),
		)),
	)
	s.onClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			s.log.Warn("the last spans were not sent", "cause", err)
		}
	})
	return grpc.StatsHandler(otelgrpc.NewServerHandler(
		otelgrpc.WithTracerProvider(provider),
		otelgrpc.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, b3.New(), propagation.Baggage{})),
		otelgrpc.WithFilter(filters.Not(filters.HealthCheck())),
	)), nil
}
