// Command compare measures allot against other rate limiters, on a redis-server
// of its own. Contenders take turns within each round, so that a change in the
// machine's speed reaches them all.
//
// To add a peer, write a contender in a file of its own and list it in the
// workloads that it can run. To add a workload, add a row to workloads.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redisproc"
)

func main() {
	var s session
	flag.IntVar(&s.rounds, "rounds", 7, "samples of each contender in each workload")
	flag.DurationVar(&s.sampleTime, "time", 400*time.Millisecond, "length of a sample")
	only := flag.String("only", "", "run just the workloads whose name contains this `text`")
	binary := flag.String("redis-server", "redis-server", "the server `program` to start")
	flag.Parse()

	if err := run(s, *only, *binary); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(s session, only, binary string) error {
	chosen := slices.DeleteFunc(workloads(), func(w workload) bool { return !strings.Contains(w.name, only) })
	switch {
	case flag.NArg() > 0:
		return errors.New("it takes only flags; see -help")
	case s.rounds < 1 || s.sampleTime <= 0:
		return errors.New("-rounds and -time must be more than 0")
	case len(chosen) == 0:
		return fmt.Errorf("no workload's name contains %q", only)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	dir, err := os.MkdirTemp("", "allot-compare-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := redisproc.Command{Binary: binary, Dir: dir}.Start()
	if err != nil {
		return err
	}
	defer server.Kill()
	s.addr = server.Addr

	client := redis.NewClient(&redis.Options{Addr: s.addr})
	defer func() { _ = client.Close() }()
	fmt.Printf("%s %s/%s, %d cores, Redis %s on loopback; %d samples of %v each\n", runtime.Version(), runtime.GOOS, runtime.GOARCH,
		runtime.GOMAXPROCS(0), client.InfoMap(ctx, "server").Item("Server", "redis_version"), s.rounds, s.sampleTime)

	fmt.Print(heading)
	for _, w := range chosen {
		results, err := s.measure(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		fmt.Print(table(w.name, results))
	}
	return nil
}
