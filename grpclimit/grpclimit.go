// Package grpclimit limits the calls to a gRPC server, by one rule with [ForRule] or by
// a rule set with [ForRules].
//
// A call that is refused never reaches the handler. It ends with one of these codes:
//
//	ResourceExhausted  over a limit
//	PermissionDenied   on the deny list
//	InvalidArgument    without an attribute that a rule needs, or with conflicting values of one
//	Unavailable        Redis is away and the rule fails closed, [WithPlan] failed, or the limiter is closed
//	Internal           any other error, which is logged
//
// The wait is in a RetryInfo detail, and in the trailer grpc-retry-pushback-ms, which a
// client obeys if its retry policy lists the code.
package grpclimit

import (
	"context"

	"google.golang.org/grpc"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
	"github.com/allot/allot/rules"
)

// Interceptors limits a server's calls. Install both of its methods, or one kind of
// call goes unlimited. It is safe for concurrent use.
type Interceptors struct{ gate *gate.Gate[call] }

// ForRule returns interceptors that charge each call to one rule, by the client's
// address unless [WithKey] says otherwise. Under a Concurrency limit, a call holds its
// slot until the handler returns or panics.
//
// It panics on a Distinct rule, and on an option that is only for [ForRules].
func ForRule(rule *allot.Rule, opts ...Option) *Interceptors {
	return &Interceptors{gate.ForRule(rule, newConfig(opts).gate)}
}

// ForRules returns interceptors that apply a rule set. Rules see the attributes ip,
// path (as in /package.Service/Method), host (the authority), method (always POST) and
// header:NAME (metadata), and any from [WithAttribute] and [ContextWithAttribute].
// Metadata may be repeated only if its values all lead to the same rules and keys.
//
// It panics on an option that is only for [ForRule].
func ForRules(set *rules.Set, opts ...Option) *Interceptors {
	return &Interceptors{gate.ForRules(set, newConfig(opts).gate)}
}

// ContextWithAttribute returns a context that gives rules an attribute, such as the
// user whom an earlier interceptor has authenticated. It takes the place of any other
// of that name.
func ContextWithAttribute(ctx context.Context, name, value string) context.Context {
	return gate.ContextWithAttribute(ctx, name, value)
}

// Unary is a [grpc.UnaryServerInterceptor].
func (i *Interceptors) Unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	v := i.gate.Admit(ctx, call{ctx, info.FullMethod})
	defer v.Done()
	if v.Outcome == gate.Passed {
		return handler(ctx, req)
	}
	trailer, err := refusal(&v)
	_ = grpc.SetTrailer(ctx, trailer) // it fails only if there is no client to tell
	return nil, err
}

// Stream is a [grpc.StreamServerInterceptor]. It charges a stream once, when it opens,
// however many messages follow.
func (i *Interceptors) Stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := stream.Context()
	v := i.gate.Admit(ctx, call{ctx, info.FullMethod})
	defer v.Done()
	if v.Outcome == gate.Passed {
		return handler(server, stream)
	}
	trailer, err := refusal(&v)
	stream.SetTrailer(trailer)
	return err
}
