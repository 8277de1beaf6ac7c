// Package gate is what the HTTP and gRPC middlewares share: who the client is, what
// a request's attributes are, and what becomes of it.
package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/rules"
)

// Request is a request in some protocol.
type Request interface {
	// Peer is the other end of the connection, or invalid if that is not known.
	Peer() netip.Addr
	// Header returns each value of a header, whose name is in any case.
	Header(name string) []string
	// Query returns each value of a query parameter.
	Query(name string) []string
	// Attribute returns "method", "host" or "path", and "" for any other name.
	Attribute(name string) string
}

// Config is a middleware's settings. Each zero value is the default.
type Config[R Request] struct {
	Proxies Proxies
	Log     *slog.Logger

	// For one rule.
	Key        func(req R, client string) string
	IPv6Prefix *int
	Plan       func(req R, key string) (limit allot.Limit, cost int64, err error)

	// For a rule set, by canonical name.
	Attributes map[string]func(R) string
}

// AddAttribute gives rules an attribute of the caller's own.
func (c *Config[R]) AddAttribute(name string, value func(R) string) {
	if c.Attributes == nil {
		c.Attributes = map[string]func(R) string{}
	}
	c.Attributes[rules.Canonical(name)] = value
}

// Client returns the default key of a request: its client's IPv4 address or IPv6 network.
// It panics if the length of that network is out of range.
func (c *Config[R]) Client(req R) string { return address.Key(c.address(req), c.ipv6Prefix()) }

func (c *Config[R]) address(req R) netip.Addr {
	p, peer := &c.Proxies, req.Peer()
	if !p.trusts(peer) {
		return peer
	}
	return p.client(peer, req.Header(cmp.Or(p.Header, "X-Forwarded-For")))
}

func (c *Config[R]) ipv6Prefix() int {
	if c.IPv6Prefix == nil {
		return 64
	}
	bits := *c.IPv6Prefix
	if bits < 1 || bits > 128 {
		panic(fmt.Sprintf("allot: an IPv6 prefix has 1 to 128 bits, not %d", bits))
	}
	return bits
}

// Gate decides on requests, by one rule or by a set.
type Gate[R Request] struct {
	config     Config[R]
	rule       *allot.Rule
	set        *rules.Set
	ipv6Prefix int
	logging    rate.Sometimes
}

// ForRule returns a gate for one rule. It panics if c does not fit.
func ForRule[R Request](rule *allot.Rule, c Config[R]) *Gate[R] {
	switch {
	case rule == nil:
		panic("allot: ForRule needs a rule")
	case rule.Limit().Kind() == allot.KindDistinct:
		panic("allot: a Distinct limit needs ForRules, and a rule that says what it counts")
	case c.Attributes != nil:
		panic("allot: WithAttribute is for ForRules; ForRule takes WithKey")
	}
	return &Gate[R]{config: c, rule: rule, ipv6Prefix: c.ipv6Prefix(), logging: rate.Sometimes{Interval: time.Minute}}
}

// ForRules returns a gate for a rule set. It panics if c does not fit.
func ForRules[R Request](set *rules.Set, c Config[R]) *Gate[R] {
	switch {
	case set == nil:
		panic("allot: ForRules needs a rule set")
	case c.Key != nil || c.IPv6Prefix != nil:
		panic("allot: WithKey and WithIPv6Prefix are for ForRule; a rule set has by and ipv6-prefix")
	case c.Plan != nil:
		panic("allot: WithPlan is for ForRule; a rule set has overrides and cost")
	}
	return &Gate[R]{config: c, set: set, logging: rate.Sometimes{Interval: time.Minute}}
}

// Admit charges a request. The caller must call Done on the verdict, whatever it is.
func (g *Gate[R]) Admit(ctx context.Context, req R) (v Verdict) {
	if g.set != nil {
		v = g.bySet(ctx, req)
	} else {
		v = g.byRule(ctx, req)
	}
	if v.Outcome = v.outcome(); v.Outcome == Broken || v.Outcome == Unavailable && v.Err != nil {
		err := v.Err
		g.logging.Do(func() {
			cmp.Or(g.config.Log, slog.Default()).ErrorContext(ctx, "allot: refusing requests that cannot be checked", "error", err)
		})
	}
	return v
}

func (g *Gate[R]) byRule(ctx context.Context, req R) (v Verdict) {
	key := address.Key(g.config.address(req), g.ipv6Prefix)
	if g.config.Key != nil {
		key = g.config.Key(req, key)
	}
	rule, cost := g.rule, int64(1)
	if g.config.Plan != nil {
		var limit allot.Limit
		if limit, cost, v.Err = g.config.Plan(req, key); v.Err != nil {
			v.Err = planFailed(ctx, v.Err)
			return v
		}
		if cost == 0 {
			v.Allowed = true
			return v
		}
		rule = rule.With(limit)
	}
	if cost == 1 && rule.Limit().Kind() == allot.KindConcurrency {
		v.release, v.Decision, v.Err = rule.Acquire(ctx, key)
	} else {
		v.Decision, v.Err = rule.AllowN(ctx, key, cost)
	}
	if !v.Allowed && v.Err == nil {
		v.Remaining = min(v.Remaining, cost-1) // the limiter counts the tokens that other nodes have leased
	}
	return v
}

// planFailed says whose fault an error of Config.Plan is. A timeout of its own, as of a query,
// must not pass for a client that has hung up.
func planFailed(ctx context.Context, err error) error {
	if errors.Is(err, rules.ErrAttribute) || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", errNoPlan, err)
}

func (g *Gate[R]) bySet(ctx context.Context, req R) (v Verdict) {
	a := &attributes[R]{gate: g, req: req, own: ownAttributes(ctx)}
	if v.Result, v.Err = g.set.Allow(ctx, a); v.Allowed && len(a.repeats) > 0 {
		v.Err = a.repeats.settled(g.set, a)
	}
	return v
}
