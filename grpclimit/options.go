package grpclimit

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
)

// Option changes how [Interceptors] work.
type Option func(*config)

type config struct{ gate gate.Config[call] }

func newConfig(opts []Option) (c config) {
	for _, opt := range opts {
		opt(&c)
	}
	return c
}

// WithKey sets the key that [ForRule] charges a call to. The function is given the
// default: the client's IPv4 address or IPv6 network. The empty key is one like any
// other, so all calls that lack a credential share a limit. Pass a credential through
// [allot.Mask], or it shows in Redis and in allot top.
func WithKey(key func(ctx context.Context, fullMethod, client string) string) Option {
	return func(c *config) {
		c.gate.Key = func(in call, client string) string { return key(in.ctx, in.fullMethod, client) }
	}
}

// WithPlan has [ForRule] take each call's limit and cost from a function, which is given the
// call's key. It runs for every call, so it should cache what it reads from a database. The
// limit takes the rule's place as in [allot.Rule.With]. A call that costs 0 passes without a
// look at its key. Under a Concurrency limit the cost is 0 or 1.
//
// If the function fails, the call ends with Unavailable, and the error is logged but not sent.
// One that wraps rules.ErrAttribute is the client's fault, and is sent with InvalidArgument. To
// stay open while the database is away, return a default limit instead. While Redis is away, the
// rule's outage policy applies to the plan's limit.
func WithPlan(plan func(ctx context.Context, fullMethod, key string) (limit allot.Limit, cost int64, err error)) Option {
	return func(c *config) {
		c.gate.Plan = func(in call, key string) (allot.Limit, int64, error) { return plan(in.ctx, in.fullMethod, key) }
	}
}

// WithIPv6Prefix sets how many bits of an IPv6 address make one client for [ForRule],
// from 1 to 128. The default is 64. A rule set has its own setting.
func WithIPv6Prefix(bits int) Option { return func(c *config) { c.gate.IPv6Prefix = &bits } }

// WithAttribute gives [ForRules] an attribute of your own, or replaces a built-in one.
// The function is called only if a rule needs it, and perhaps several times.
func WithAttribute(name string, value func(context.Context) string) Option {
	return func(c *config) { c.gate.AddAttribute(name, func(in call) string { return value(in.ctx) }) }
}

// WithTrustedProxies names the networks of your own proxies. By default there are none,
// and the client is the peer. If the peer is trusted, the client is the rightmost
// address in x-forwarded-for that is not. A peer on a Unix socket counts as 127.0.0.1.
func WithTrustedProxies(networks ...netip.Prefix) Option {
	return func(c *config) { c.gate.Proxies.Trust(networks) }
}

// WithClientHeader names the metadata that trusted proxies write in place of
// x-forwarded-for, such as x-real-ip. It must hold an address or a list of them, and
// has no effect without [WithTrustedProxies].
func WithClientHeader(name string) Option { return func(c *config) { c.gate.Proxies.Header = name } }

// WithLogger sets where errors are logged, at most once a minute. Denials are not
// logged. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(c *config) { c.gate.Log = log } }
