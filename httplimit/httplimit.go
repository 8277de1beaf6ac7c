// Package httplimit limits HTTP requests: incoming ones with [ForRule] or [ForRules],
// and outgoing ones with a [Transport].
//
// A request that is refused never reaches the handler. It gets a problem+json body and
// one of these statuses:
//
//	429  over a limit, with Retry-After unless waiting will not help
//	403  on the deny list
//	400  without an attribute that a rule needs, or with conflicting values of one
//	503  Redis is away and the rule fails closed, [WithPlan] failed, or the limiter or the request has ended
//	500  any other error, which is logged
//
// Responses carry the RateLimit and RateLimit-Policy headers of
// draft-ietf-httpapi-ratelimit-headers-10.
package httplimit

import (
	"context"
	"net/http"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/gate"
	"github.com/allot/allot/rules"
)

// ForRule returns middleware that charges each request to one rule, by the client's
// address unless [WithKey] says otherwise. Under a Concurrency limit, a request holds
// its slot until the handler returns or panics.
//
// It panics on a Distinct rule, and on an option that is only for [ForRules].
func ForRule(rule *allot.Rule, opts ...Option) func(http.Handler) http.Handler {
	c := newConfig(opts)
	return c.middleware(gate.ForRule(rule, c.gate))
}

// ForRules returns middleware that applies a rule set. Rules see the attributes ip,
// method, host, path, header:NAME and query:NAME, and any from [WithAttribute] and
// [ContextWithAttribute]. A header or parameter may be repeated only if its values
// all lead to the same rules and keys.
//
// It panics on an option that is only for [ForRule].
func ForRules(set *rules.Set, opts ...Option) func(http.Handler) http.Handler {
	c := newConfig(opts)
	return c.middleware(gate.ForRules(set, c.gate))
}

// ContextWithAttribute returns a context that gives rules an attribute, such as the
// user whom an earlier middleware has authenticated. It takes the place of any other
// of that name.
func ContextWithAttribute(ctx context.Context, name, value string) context.Context {
	return gate.ContextWithAttribute(ctx, name, value)
}

// Client returns the key that [ForRule] would charge r to by default: its client's IPv4 address
// or IPv6 network, or "" if it has none. Of the options it heeds [WithTrustedProxies],
// [WithClientHeader] and [WithIPv6Prefix], and it panics on a prefix that is out of range.
func Client(r *http.Request, opts ...Option) string {
	return newConfig(opts).gate.Client(&request{http: r})
}

func (c *config) middleware(g *gate.Gate[*request]) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			v := g.Admit(r.Context(), &request{http: r})
			defer v.Done()
			if v.Err == nil {
				c.writeHeaders(w.Header(), &v.Decision)
			}
			if v.Outcome == gate.Passed {
				next.ServeHTTP(w, r)
			} else {
				c.deny(w, r, newDenial(&v))
			}
		})
	}
}
