// Package node is one member of a fleet under test: a limiter with its own
// Redis client, and a generator that makes a ledger's requests on time.
package node

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/limitspec"
)

// FormingTime is how long to wait, once the last node has started, for all of
// them to have joined the fleet.
const FormingTime = 500 * time.Millisecond

// Config is what the nodes of a fleet have in common.
type Config struct {
	Prefix    string
	Limit     limitspec.Spec
	NoLease   bool
	Timeout   time.Duration // 0 for the library's default
	FleetSize int
	Keys      []string
	Length    time.Duration // of the run
}

// Node is a limiter that is connected and ready for load.
type Node struct {
	config  Config
	entries []ledger.Entry
	meter   *meter
	client  *redis.Client
	limiter *allot.Limiter
	rule    *allot.Rule
}

// Start connects a node that will make the requests in book. It fails unless
// Redis runs the library's scripts.
func Start(ctx context.Context, config Config, options *redis.Options, book ledger.Ledger, log *slog.Logger) (*Node, error) {
	n := &Node{config: config, entries: book.Entries, meter: &meter{traffic: book.Traffic}, client: redis.NewClient(options)}
	n.client.AddHook(n.meter)

	settings := []allot.Option{allot.WithPrefix(config.Prefix), allot.WithFleetSize(config.FleetSize), allot.WithLogger(log)}
	if config.Timeout != 0 {
		settings = append(settings, allot.WithTimeout(config.Timeout))
	}
	var ruleSettings []allot.RuleOption
	if config.NoLease {
		ruleSettings = append(ruleSettings, allot.NoLease())
	}

	var err error
	if n.limiter, err = allot.New(n.client, settings...); err != nil {
		return nil, errors.Join(err, n.client.Close())
	}
	if n.rule, err = n.limiter.Rule("load", config.Limit.Limit(), ruleSettings...); err == nil {
		err = n.limiter.Ping(ctx)
	}
	if err != nil && !errors.Is(err, allot.ErrEvicts) { // the limiter warns of that
		n.Close()
		return nil, err
	}
	return n, nil
}

// Close leaves the fleet. If Redis is away, the node's leases expire instead.
func (n *Node) Close() {
	_ = n.limiter.Close()
	_ = n.client.Close()
}

// Run makes the ledger's requests, each when it is due after start, and counts
// Redis traffic until the run's length has passed. It stops at the first error.
func (n *Node) Run(ctx context.Context, start time.Time) error {
	if err := SleepUntil(ctx, start); err != nil {
		return err
	}
	n.meter.on.Store(true)
	defer n.meter.on.Store(false)
	return generate(ctx, n.entries, start, n.config.Length, n.decide)
}

// decide times one call by the wall clock, which all processes share.
func (n *Node) decide(ctx context.Context, e *ledger.Entry) error {
	key, cost := n.config.Keys[e.Key], e.Cost
	before := time.Now().UnixNano()
	decision, err := n.rule.AllowN(ctx, key, cost)
	after := time.Now().UnixNano()
	if err != nil {
		return err
	}

	var outcome ledger.Outcome
	switch decision.Source {
	case allot.FromRedis:
		outcome = ledger.FromRedis
	case allot.FromFallback:
		outcome = ledger.FromFallback
	default:
		outcome = ledger.FromMemory
	}
	if decision.Allowed {
		outcome |= ledger.Admitted
	}
	e.Answer(before, after, outcome)
	return nil
}
