package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/cmd/allot/internal/gateway"
	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/rules"
)

// pingPatience is how long a starting gateway waits for Redis to answer.
const pingPatience = 2 * time.Second

type serveFlags struct {
	flags *pflag.FlagSet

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
			"at /ingress-nginx. Serve /metrics, /healthz and /readyz too.\n" +
			"Without a Redis, the limits hold in this process only.\n\n" +
			"Each flag has a variable, such as ALLOT_TRUSTED_PROXIES for --trusted-proxies. The flag wins.",
		Example: "  allot serve --redis localhost:6379 --rules rules.yaml --trusted-proxies 127.0.0.1",
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	f.fleet.add(cmd)
	flags := cmd.Flags()
	f.flags = flags
	flags.StringVar(&f.rules, "rules", "", "the rules `FILE`, which is watched for changes (required)")
	flags.StringVar(&f.listen, "listen", "127.0.0.1:8471", "the `ADDR` to listen on")
	flags.StringSliceVar(&f.proxies, "trusted-proxies", nil, "the `CIDR,...` of the proxies that may ask about their clients' requests")
	flags.IntVar(&f.fleetSize, "fleet-size", 10, "the nodes to assume after starting while Redis is away")
	flags.DurationVar(&f.timeout, "timeout", 100*time.Millisecond, "the longest that a check waits on Redis")
	flags.DurationVar(&f.drain, "drain", 2*time.Second, "how long to answer on after SIGTERM, with /healthz and /readyz failing")
	flags.BoolVar(&f.json, "json", false, "log as JSON")
	return cmd
}

// check refuses the values that are wrong whatever the files and the network hold.
func (f *serveFlags) check() error {
	switch {
	case f.rules == "":
		return errors.New("name a rules file with --rules or $" + variableFor("rules"))
	case f.listen == "": // which would mean every interface
		return errors.New("--listen is empty; want host:port")
	case f.drain < 0:
		return fmt.Errorf("%s is %v; it cannot be negative", origin(f.flags, "drain"), f.drain)
	case f.fleet.passwordFile != "" && !f.fleet.given():
		return fmt.Errorf("%s needs --redis or $%s", origin(f.flags, passwordFileFlag), redisVariable)
	}
	return errors.Join(
		checkOption(f.flags, "prefix", allot.WithPrefix(f.fleet.prefix)),
		checkOption(f.flags, "timeout", allot.WithTimeout(f.timeout)),
		checkOption(f.flags, "fleet-size", allot.WithFleetSize(f.fleetSize)),
	)
}

func (f *serveFlags) serve(ctx context.Context) error {
	if err := readEnvironment(f.flags); err != nil {
		return err
	}
	if err := f.check(); err != nil {
		return err
	}
	proxies, err := gateway.ParseProxies(f.proxies)
	if err != nil {
		return blame(f.flags, "trusted-proxies", err)
	}
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return blame(f.flags, "listen", err)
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
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return blame(f.flags, "rules", err)
	}
	if err != nil {
		return err
	}
	defer set.Close()

	server := gateway.New(set, proxies, metrics, log)
	if client == nil {
		log.Info("allot: without --redis, the limits hold in this process only")
	} else {
		server.AwaitRedis(ctx, probeRedis(lim, f.fleet.redisURL()))
		set.Follow(client)
	}
	if len(proxies) == 0 {
		log.Warn("allot: without --trusted-proxies, callers are limited by their own address, and checks with X-Forwarded-* headers are refused")
	}
	go gateway.WarnOfConcurrency(ctx, lim, log)
	log.Info("allot: serving", "address", listener.Addr().String())
	return server.Serve(ctx, listener, f.drain)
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

// probeRedis returns a probe of lim's Redis, which is at url.
func probeRedis(lim *allot.Limiter, url string) gateway.Probe {
	return func(ctx context.Context) error {
		bounded, cancel := context.WithTimeoutCause(ctx, pingPatience, fmt.Errorf("no reply in %v", pingPatience))
		defer cancel()
		err := lim.Ping(bounded)
		if err == nil || errors.Is(err, allot.ErrEvicts) { // the limiter warns of that
			return nil
		}
		return target.Diagnose(ctx, url, hint(err))
	}
}
