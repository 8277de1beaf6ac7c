package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/cmd/allot/internal/gateway"
	"github.com/allot/allot/rules"
)

// firstPing is how long a gateway's start may wait for Redis.
const firstPing = 2 * time.Second

type serveFlags struct {
	fleet          fleetFlags
	rules, listen  string
	proxies        []string
	fleetSize      int
	timeout, drain time.Duration
	json           bool
}

func serveCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use: "serve", Short: "Answer a reverse proxy that asks whether a request may pass", Args: onlyFlags,
		Long: "Answer a reverse proxy at /check, Envoy's ext_authz below /check/, and ingress-nginx\n" +
			"at /ingress-nginx. Serve /metrics and /healthz too.\n" +
			"Without a Redis, the limits hold in this process only.",
		Example: "  allot serve --redis localhost:6379 --rules rules.yaml --trusted-proxies 127.0.0.1",
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	f.fleet.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.rules, "rules", "", "the rules `FILE`, which is watched for changes (required)")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8471", "the `ADDR` to listen on")
	flags.StringSliceVar(&f.proxies, "trusted-proxies", nil, "the `CIDR,...` of the proxies that may ask about their clients' requests")
	flags.IntVar(&f.fleetSize, "fleet-size", 10, "the nodes to assume after starting while Redis is away")
	flags.DurationVar(&f.timeout, "timeout", 100*time.Millisecond, "the longest that a check waits on Redis")
	flags.DurationVar(&f.drain, "drain", 2*time.Second, "how long to answer on after SIGTERM, with /healthz failing")
	flags.BoolVar(&f.json, "json", false, "log as JSON")
	return cmd
}

func (f *serveFlags) serve(ctx context.Context) error {
	proxies, err := gateway.ParseProxies(f.proxies)
	switch {
	case err != nil:
		return fmt.Errorf("--trusted-proxies: %w", err)
	case f.rules == "":
		return errors.New("name a rules file with --rules")
	case f.listen == "": // which would mean every interface
		return errors.New("--listen is empty; want host:port")
	case f.drain < 0:
		return fmt.Errorf("--drain is %v; it cannot be negative", f.drain)
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	log := f.logger()
	provider, metrics, err := gateway.Metrics()
	if err != nil {
		return err
	}
	var client redis.UniversalClient
	if f.fleet.given() {
		if client, err = f.fleet.client(); err != nil {
			return err
		}
		defer client.Close()
	}
	lim, err := f.limiter(client, allot.WithLogger(log), allot.WithMeterProvider(provider))
	if err != nil {
		return err
	}
	defer lim.Close()
	tuner, err := adapt.New(lim, client, adapt.WithLogger(log), adapt.WithMeterProvider(provider))
	if err != nil {
		return err
	}
	defer tuner.Close()
	set, err := rules.Watch(lim, f.rules, rules.WithLogger(log), rules.WithAdapter(tuner), rules.WithAttributeCheck(gateway.CheckAttribute))
	if err != nil {
		return err
	}
	defer set.Close()

	if client == nil {
		log.Info("allot: without --redis, the limits hold in this process only")
	} else {
		warnOfRedis(ctx, lim, log)
		set.Follow(client)
	}
	if len(proxies) == 0 {
		log.Warn("allot: without --trusted-proxies, callers are limited by their own address, and checks with X-Forwarded-* headers are refused")
	}
	go gateway.WarnOfConcurrency(ctx, lim, log)
	log.Info("allot: serving", "address", listener.Addr().String())
	return gateway.New(set, proxies, metrics, log).Serve(ctx, listener, f.drain)
}

func (f *serveFlags) logger() *slog.Logger {
	if f.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

func (f *serveFlags) limiter(client redis.UniversalClient, opts ...allot.Option) (*allot.Limiter, error) {
	opts = append(opts, allot.WithPrefix(f.fleet.prefix), allot.WithTimeout(f.timeout), allot.WithFleetSize(f.fleetSize))
	if client == nil {
		return allot.NewLocal(opts...)
	}
	return allot.New(client, opts...)
}

// warnOfRedis only logs: a gateway must be able to start during an outage.
func warnOfRedis(ctx context.Context, lim *allot.Limiter, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, firstPing)
	defer cancel()
	if err := lim.Ping(ctx); err != nil && !errors.Is(err, allot.ErrEvicts) { // the limiter warns of that
		log.Warn("allot: starting though Redis is not fit for use", "cause", hint(err).Error())
	}
}
