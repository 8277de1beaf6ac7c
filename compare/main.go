// Command compare measures allot against other rate limiters, on a redis-server
// of its own, and prints each figure beside its target. Contenders take turns
// within each round, so that a change in the machine's speed reaches them all.
//
// To add a peer, write a contender in a file of its own. rows.go, matrix.go and calls.go
// say who is compared on what, and hold the targets.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	var s session
	flag.IntVar(&s.rounds, "rounds", 11, "samples of each contender in a row; slow rows take at most 1 or 3")
	flag.DurationVar(&s.sampleTime, "time", 250*time.Millisecond, "length of a sample; slow rows take a multiple of it")
	flag.IntVar(&s.keys, "keys", 100_000, "keys to weigh in Redis; a hundredth and a tenth as many are hot in scale-keys")
	only := flag.String("only", "", "run just the rows whose name contains one of these comma-separated `words`")
	list := flag.Bool("list", false, "list the rows, and run none")
	flag.StringVar(&s.binary, "redis-server", "redis-server", "the server `program` to start")
	flag.Func("redis-cores", "keep Redis to these `cores`, such as 1; use taskset to keep this program off them", func(cores string) error {
		s.redisArgs = []string{"--server_cpulist", cores}
		return nil
	})
	flag.Parse()

	// An outage is staged, and its log lines would break up the tables.
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))

	if err := run(s, *only, *list); err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func run(s session, only string, list bool) error {
	switch {
	case flag.NArg() > 0:
		return errors.New("it takes only flags; see -help")
	case s.rounds < 1 || s.sampleTime <= 0:
		return errors.New("-rounds and -time must be more than 0")
	case s.keys < 100 || s.keys >= keyCount:
		return fmt.Errorf("-keys must be at least 100, and under %d", keyCount)
	}
	chosen, err := choose(rows(s.keys), only)
	if err != nil {
		return err
	}
	if list {
		for _, r := range chosen {
			summary, _, _ := strings.Cut(r.about, "\n")
			fmt.Printf("%-19s%s\n", r.name, summary)
		}
		return nil
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if s.redis, err = startServer(s.binary, s.redisArgs...); err != nil {
		return err
	}
	defer s.redis.stop()
	s.deployment = deployment{s.redis}

	fmt.Printf("%s %s/%s, %d cores, Redis %s on loopback; -rounds %d -time %v\n", runtime.Version(), runtime.GOOS, runtime.GOARCH,
		runtime.GOMAXPROCS(0), s.redis.admin.InfoMap(ctx, "server").Item("Server", "redis_version"), s.rounds, s.sampleTime)
	fmt.Println("Medians, with the least and the most. Ratios are taken within a round.")
	var failures []error
	for _, r := range chosen {
		fmt.Printf("\n%s: %s\n", r.name, r.about)
		results, err := s.measure(ctx, r)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			fmt.Println("  ! failed:", err)
			failures = append(failures, fmt.Errorf("%s: %w", r.name, err))
		default:
			fmt.Print(table(r, results))
		}
	}
	return errors.Join(failures...)
}

// choose keeps the rows whose name contains one of the words in only.
func choose(all []row, only string) ([]row, error) {
	words := strings.Split(only, ",")
	for _, word := range words {
		if !slices.ContainsFunc(all, func(r row) bool { return strings.Contains(r.name, word) }) {
			return nil, fmt.Errorf("no row's name contains %q; see -list", word)
		}
	}
	return slices.DeleteFunc(all, func(r row) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(r.name, word) })
	}), nil
}
