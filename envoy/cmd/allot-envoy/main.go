// Command allot-envoy is a drop-in replacement for Envoy's rate limit service, envoyproxy/ratelimit. It
// takes that service's environment variables and configuration.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/redis/go-redis/v9/logging"
	"go.opentelemetry.io/otel"
	"golang.org/x/time/rate"

	"github.com/allot/allot/envoy/internal/server"
	"github.com/allot/allot/envoy/internal/settings"
)

const usage = `allot-envoy is a drop-in replacement for Envoy's rate limit service.

Usage: allot-envoy [--help | --version]

It takes the environment variables of envoyproxy/ratelimit. For example:

  REDIS_SOCKET_TYPE=tcp REDIS_URL=localhost:6379 USE_STATSD=false \
  RUNTIME_ROOT=/data RUNTIME_SUBDIRECTORY=ratelimit allot-envoy

reads the rules in /data/ratelimit/config, and serves gRPC on port 8081,
/json and /healthcheck on 8080, and /rlconfig and /stats on 6070.

It adds two variables:

  ALLOT_TIMEOUT     the longest that a request waits for Redis (15ms)
  ALLOT_FLEET_SIZE  the replicas to assume until Redis has told their number (10)

docs/envoy.md lists the others.
`

const (
	exitError = 1
	exitUsage = 2
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	switch given := strings.Join(args, " "); given {
	case "":
	case "--help", "-help", "-h":
		fmt.Fprint(stdout, usage)
		return 0
	case "--version", "-version":
		fmt.Fprintln(stdout, "allot-envoy version", version())
		return 0
	default:
		fmt.Fprintln(stderr, "allot-envoy: settings come from the environment, and not from arguments; see allot-envoy --help")
		return exitUsage
	}
	set, err := settings.Parse(env.ToMap(os.Environ()))
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(stderr, "allot-envoy:", line)
		}
		return exitError
	}
	log := set.Log.Logger(stderr)
	if err := serve(set, log); err != nil {
		log.Log(context.Background(), settings.LevelFatal, "stopping", "cause", err)
		return exitError
	}
	return 0
}

// serve runs until a signal. A second one ends the process at once.
func serve(set *settings.Settings, log *slog.Logger) error {
	quietLibraries(log)
	defer runtime.KeepAlive(newBallast())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)

	s, err := server.Start(ctx, set, log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer s.Close()
	return s.Wait(ctx)
}

// newBallast returns memory that is never touched, and so never resident, unless the user has tuned the
// garbage collector. The live heap can be a few MB, and would then be collected dozens of times a second.
// Ballast adds a fixed amount to the room between collections, where a higher GOGC would multiply a large heap.
func newBallast() []byte {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	return make([]byte, 32<<20)
}

// quietLibraries keeps an outage from filling the log.
func quietLibraries(log *slog.Logger) {
	logging.Disable() // go-redis would print every failed dial; the limiter logs each outage once
	sometimes := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		sometimes.Do(func() { log.Warn("OpenTelemetry has failed", "cause", err) })
	}))
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
