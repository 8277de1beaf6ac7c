package httplimit

import (
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
)

// Option changes how middleware works.
type Option func(*config)

type config struct {
	gate       gate.Config[*request]
	deny       func(http.ResponseWriter, *http.Request, Denial)
	noIETF     bool
	xRateLimit bool
}

func newConfig(opts []Option) *config {
	c := &config{deny: WriteProblem}
	for _, opt := range opts {
		opt(c)
	}
	return c
}

// WithKey sets the key that [ForRule] charges a request to. The function is given the
// default: the client's IPv4 address or IPv6 network. The empty key is one like any
// other, so all requests that lack a credential share a limit. Pass a credential through
// [allot.Mask], or it shows in Redis and in allot top.
func WithKey(key func(r *http.Request, client string) string) Option {
	return func(c *config) {
		c.gate.Key = func(r *request, client string) string { return key(r.http, client) }
	}
}

// WithPlan has [ForRule] take each request's limit and cost from a function, which is given the
// request's key. It runs for every request, so it should cache what it reads from a database.
// The limit takes the rule's place as in [allot.Rule.With], also in the headers. A request that
// costs 0 passes without a look at its key, and gets no headers. Under a Concurrency limit the
// cost is 0 or 1.
//
// If the function fails, the request gets a 503, and the error is logged but not sent. One that
// wraps rules.ErrAttribute is the client's fault, and is sent with a 400; for other statuses,
// see [WithDenialHandler]. To stay open while the database is away, return a default limit
// instead. While Redis is away, the rule's outage policy applies to the plan's limit.
func WithPlan(plan func(r *http.Request, key string) (limit allot.Limit, cost int64, err error)) Option {
	return func(c *config) {
		c.gate.Plan = func(r *request, key string) (allot.Limit, int64, error) { return plan(r.http, key) }
	}
}

// WithIPv6Prefix sets how many bits of an IPv6 address make one client for [ForRule],
// from 1 to 128. The default is 64. A rule set has its own setting.
func WithIPv6Prefix(bits int) Option { return func(c *config) { c.gate.IPv6Prefix = &bits } }

// WithAttribute gives [ForRules] an attribute of your own, or replaces a built-in one.
// The function is called only if a rule needs it, and perhaps several times.
func WithAttribute(name string, value func(*http.Request) string) Option {
	return func(c *config) { c.gate.AddAttribute(name, func(r *request) string { return value(r.http) }) }
}

// WithTrustedProxies names the networks of your own proxies. By default there are none,
// and the client is the peer. If the peer is trusted, the client is the rightmost
// address in X-Forwarded-For that is not. A peer on a Unix socket counts as 127.0.0.1.
func WithTrustedProxies(networks ...netip.Prefix) Option {
	return func(c *config) { c.gate.Proxies.Trust(networks) }
}

// WithClientHeader names the header that trusted proxies write in place of
// X-Forwarded-For, such as X-Real-IP. It must hold an address or a list of them, which
// the Forwarded header does not. It has no effect without [WithTrustedProxies].
func WithClientHeader(name string) Option { return func(c *config) { c.gate.Proxies.Header = name } }

// WithXRateLimit adds the headers X-RateLimit-Limit, X-RateLimit-Remaining and
// X-RateLimit-Reset, the last as a Unix time. Of nested middlewares, they describe the
// one that denied, or else the one with least left.
func WithXRateLimit() Option { return func(c *config) { c.xRateLimit = true } }

// WithoutRateLimitHeaders leaves out RateLimit and RateLimit-Policy, which tell clients
// a rule's name and what is left of it. Retry-After stays.
func WithoutRateLimitHeaders() Option { return func(c *config) { c.noIETF = true } }

// WithDenialHandler sets what answers a refused request; the default is [WriteProblem].
// Retry-After and the rate limit headers are already set, and the handler must write
// the status.
func WithDenialHandler(deny func(http.ResponseWriter, *http.Request, Denial)) Option {
	return func(c *config) { c.deny = deny }
}

// WithLogger sets where errors are logged, at most once a minute. Denials are not
// logged. The default is [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(c *config) { c.gate.Log = log } }
