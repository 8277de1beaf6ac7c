// Package untraced keeps background calls out of a program's traces.
package untraced

import (
	"context"
	"encoding/binary"
	"math/rand/v2"

	"go.opentelemetry.io/otel/trace"
)

// Context returns parent with a valid span context that is not sampled, in place of any
// that it has. An instrumented Redis client starts a new trace for each call that has no
// parent span. Under this one, the default sampler (ParentBased) drops the call's span.
func Context(parent context.Context) context.Context {
	// The IDs are random so that a sampler which ignores parents does not build one endless
	// trace. An ID of zero is invalid, so the lowest bit is set.
	var ids trace.SpanContextConfig
	binary.BigEndian.PutUint64(ids.TraceID[:8], rand.Uint64()|1)
	binary.BigEndian.PutUint64(ids.TraceID[8:], rand.Uint64())
	binary.BigEndian.PutUint64(ids.SpanID[:], rand.Uint64()|1)
	return trace.ContextWithSpanContext(parent, trace.NewSpanContext(ids))
}
