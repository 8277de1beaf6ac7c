package allot

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

// Option changes how a [Limiter] works.
type Option func(*config) error

type config struct {
	prefix    string
	timeout   time.Duration
	fleetSize int
	maxKeys   int
	log       *slog.Logger
	transient bool

	meterProvider metric.MeterProvider
}

func newConfig(opts []Option) (config, error) {
	c := config{prefix: "allot", fleetSize: 10, maxKeys: 100_000, log: slog.Default(), meterProvider: otel.GetMeterProvider()}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("allot: an option is nil")
		}
		if err := opt(&c); err != nil {
			return c, fmt.Errorf("allot: %w", err)
		}
	}
	switch {
	case c.timeout > 0:
	case c.transient:
		c.timeout = 2 * time.Second
	default:
		c.timeout = 100 * time.Millisecond
	}
	return c, nil
}

// WithPrefix sets the start of every Redis key; the default is "allot". Limiters
// with one prefix are one fleet: they share limits by rule name, and each counts
// as a node when shares are worked out. So give every service its own.
func WithPrefix(prefix string) Option {
	return func(c *config) error {
		switch {
		case prefix == "" || len(prefix) > 128:
			return fmt.Errorf("WithPrefix: the prefix must have 1 to 128 bytes, not %d", len(prefix))
		case strings.ContainsAny(prefix, "{}"):
			return fmt.Errorf("WithPrefix(%q): braces would put every key on one server", prefix)
		case strings.ContainsFunc(prefix, unicode.IsControl):
			return fmt.Errorf("WithPrefix(%q): the prefix holds a control character", prefix)
		}
		c.prefix = prefix
		return nil
	}
}

// WithTimeout sets the longest that a call waits on Redis, whatever timeouts the
// client has. The default is 100 ms. Time in which the process itself was starved
// of CPU does not count.
func WithTimeout(d time.Duration) Option {
	return func(c *config) error {
		if d < time.Millisecond || d > time.Hour {
			return fmt.Errorf("WithTimeout(%v): the timeout must be from 1ms to 1h", d)
		}
		c.timeout = d
		return nil
	}
}

// WithFleetSize sets the number of nodes that is assumed until Redis has told the
// real one, as in a process that starts during an outage. The default is 10.
func WithFleetSize(nodes int) Option {
	return func(c *config) error {
		if nodes < 1 || nodes > 1_000_000 {
			return fmt.Errorf("WithFleetSize(%d): the size must be from 1 to 1,000,000", nodes)
		}
		c.fleetSize = nodes
		return nil
	}
}

// WithMaxKeys sets how many keys are remembered in memory; the default is 100,000.
// Where only this process knows the usage, as in an outage or under [NewLocal], ten
// times as many again are kept as summaries. The rest share slots and keep the stricter
// state: they may be denied early, and never get more. As many keys can be leased, of
// which a quarter can be busy, and a quarter as many can have an [Overdraft]. The usage of as
// many [Quota] and [Calendar] keys is kept, to be put back should Redis lose it.
func WithMaxKeys(keys int) Option {
	return func(c *config) error {
		if keys < 1 || keys > 100_000_000 {
			return fmt.Errorf("WithMaxKeys(%d): the number must be from 1 to 100,000,000", keys)
		}
		c.maxKeys = keys
		return nil
	}
}

// WithLogger sets where outages and recoveries are logged, once each. The default
// is [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(c *config) error {
		if log == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		c.log = log
		return nil
	}
}

// WithMeterProvider sets where metrics go; the default is OpenTelemetry's global
// provider. They are read when it collects, and cost a decision nothing. The provider
// keeps the limiter in memory until [Limiter.Close].
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) error {
		if provider == nil {
			return errors.New("WithMeterProvider: the provider is nil")
		}
		c.meterProvider = provider
		return nil
	}
}

// Transient suits a job or a function that may be frozen or gone at any moment. It
// takes no leases and is not counted in the fleet. Unless told otherwise, its
// timeout is 2 s and its rules fail closed.
func Transient() Option {
	return func(c *config) error {
		c.transient = true
		return nil
	}
}

// OutagePolicy is how a rule decides when Redis is away.
type OutagePolicy uint8

// The outage policies.
const (
	// LocalShare has each node admit a share of the limit, and tell Redis on its return. A node's
	// share of a key follows its part of the key's traffic before the outage. Of a key that it has
	// not used steadily, it is 1/N on each of N nodes.
	// It is the default, except for [Cooldown], [Quota] and a [Concurrency] of 1.
	LocalShare OutagePolicy = iota + 1
	// FailClosed denies, with the reason [Unavailable].
	FailClosed
	// FailOpen allows, unless the key is known to be blocked, and counts nothing.
	FailOpen
	// EqualShare is LocalShare with 1/N on every node. A fleet that is all cut off then keeps to
	// the limit however its traffic moves, but refuses a client that keeps to one node at 1/N.
	EqualShare
)

func (p OutagePolicy) isShare() bool { return p == LocalShare || p == EqualShare }

// RuleOption changes how a [Rule] works.
type RuleOption func(*ruleConfig) error

type ruleConfig struct {
	outage    OutagePolicy // zero for the kind's default
	noLease   bool
	overdraft int64
	shards    int
	restore   *restorer
}

// OnOutage sets how the rule decides when Redis is away. A [Quota] refuses
// [LocalShare] and [EqualShare].
func OnOutage(policy OutagePolicy) RuleOption {
	return func(c *ruleConfig) error {
		if policy < LocalShare || policy > EqualShare {
			return fmt.Errorf("OnOutage(%d): the policy must be LocalShare, EqualShare, FailClosed or FailOpen", policy)
		}
		c.outage = policy
		return nil
	}
}

// NoLease has Redis grant every request, so that Remaining is exact and a crash
// wastes nothing. Denials still come from memory.
func NoLease() RuleOption {
	return func(c *ruleConfig) error {
		c.noLease = true
		return nil
	}
}

// Overdraft answers a cold key at once from memory, and tells Redis afterwards.
// Each node may run n tokens ahead of Redis for each key, and denies while it is
// that far ahead. The fleet can thus exceed the limit by nodes x n, and repays it.
// A cost above n waits for Redis as usual. It suits buckets and windows.
func Overdraft(n int64) RuleOption {
	return func(c *ruleConfig) error {
		if n < 1 || n > local.MaxTokens {
			return fmt.Errorf("Overdraft(%d): the overdraft must be from 1 to 10^12", n)
		}
		c.overdraft = n
		return nil
	}
}

// Shards splits each key of a [TokenBucket] or [FixedWindow] into n shards, on different
// primaries, from its first request. It is for a rule with a few keys that are known to
// be very hot; by default a key is split when it costs the fleet 5,000 Redis calls a
// second. A limit too small to give each shard 32 requests gets fewer shards, or none.
func Shards(n int) RuleOption {
	return func(c *ruleConfig) error {
		if n < 2 || n > hotkey.MaxShards {
			return fmt.Errorf("Shards(%d): the number must be from 2 to %d", n, hotkey.MaxShards)
		}
		c.shards = n
		return nil
	}
}

func (c *ruleConfig) apply(opts []RuleOption) error {
	for _, opt := range opts {
		if opt == nil {
			return errors.New("an option is nil")
		}
		if err := opt(c); err != nil {
			return err
		}
	}
	if c.overdraft > 0 && (c.noLease || c.shards > 0) {
		return errors.New("an overdraft contradicts turning leases off, and asking for shards")
	}
	return nil
}

// suit reports whether the options make sense for a kind of limit.
func (c *ruleConfig) suit(kind local.Kind) error {
	switch {
	case kind == local.Quota && c.outage.isShare():
		return fmt.Errorf("%w: a Quota cannot use LocalShare or EqualShare, which could oversell it", ErrKind)
	case c.restore != nil && !kind.IsLasting() && kind != local.Unlimited:
		return fmt.Errorf("%w: only a Quota or a Calendar can Restore its usage", ErrKind)
	case c.shards > 0 && kind != local.TokenBucket && kind != local.FixedWindow && kind != local.Unlimited:
		return fmt.Errorf("%w: only a TokenBucket or FixedWindow has Shards", ErrKind)
	case c.restore != nil && c.overdraft > 0:
		return errors.New("an overdraft answers at once, and so cannot wait for Restore")
	case c.overdraft > 0 && (kind == local.Quota || kind.IsSet()):
		return fmt.Errorf("%w: %s cannot repay an Overdraft", ErrKind, kindNames[kind])
	}
	return nil
}
