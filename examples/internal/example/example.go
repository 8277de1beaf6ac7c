// Package example is the set-up that the examples share: a limiter on an
// embedded miniredis, or on the Redis that the -redis flag names.
package example

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/target"
)

// Story uses a limiter, and tells out what happens.
type Story func(ctx context.Context, lim *allot.Limiter, out io.Writer) error

// Main runs story as the command line says, and exits if it fails.
func Main(story Story) {
	url := flag.String("redis", "", "use the Redis at `URL`, as redis://host:port, in place of an embedded one")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), *url, story, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, story Story, out io.Writer) error {
	// Each run has a key prefix of its own, and deletes its keys at the end.
	server, err := target.Open(ctx, url, "allot-example")
	if err != nil {
		return err
	}
	defer server.Close()
	options, err := target.Options(server.URL)
	if err != nil {
		return err
	}

	// A real program needs only what follows, with a fixed prefix.
	rdb := redis.NewClient(options)
	defer rdb.Close()
	lim, err := allot.New(rdb, allot.WithPrefix(server.Prefix))
	if err != nil {
		return err
	}
	defer lim.Close()
	if err := lim.Ping(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "warning:", err)
	}
	return story(ctx, lim, out)
}
