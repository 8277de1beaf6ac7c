// Package example is the set-up that the examples share: a limiter on an
// embedded miniredis, or on the Redis that the -redis flag names.
package example

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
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

// Connect returns a client for the Redis at a URL, or at host:port.
func Connect(url string) (*redis.Client, error) {
	if !strings.Contains(url, "://") {
		url = "redis://" + url
	}
	options, err := redis.ParseURL(url)
	if err != nil { // it quotes the URL, which may hold a password
		return nil, errors.New("-redis is not valid: want redis://host:port, rediss://host:port or host:port")
	}
	return redis.NewClient(options), nil
}

func run(ctx context.Context, url string, story Story, out io.Writer) error {
	if url == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer embedded.Close()
		embedded.ClockTTL(true)
		url = embedded.Addr()
	}
	rdb, err := Connect(url)
	if err != nil {
		return err
	}
	defer rdb.Close()

	// A real program has a fixed prefix. A story needs a new one, to start from no usage.
	prefix := "allot-example-" + rand.Text()[:10]
	defer deleteKeys(ctx, rdb, prefix)
	lim, err := allot.New(rdb, allot.WithPrefix(prefix))
	if err != nil {
		return err
	}
	defer lim.Close()
	if err := lim.Ping(ctx); err != nil && !errors.Is(err, allot.ErrEvicts) { // the limiter warns of that
		return err
	}
	return story(ctx, lim, out)
}

// deleteKeys removes what a story has stored. Keys that it misses expire by themselves.
func deleteKeys(ctx context.Context, rdb *redis.Client, prefix string) {
	for key := range rdb.Scan(ctx, 0, prefix+":*", 1000).Iterator().Vals(ctx) {
		rdb.Unlink(ctx, key)
	}
}
