// Package target is the Redis that a command runs against: the user's, or an
// embedded miniredis. Nothing that it returns for printing holds a password.
package target

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const (
	probeTimeout = 3 * time.Second
	scanBatch    = 1000
)

// Target is a Redis that has answered.
type Target struct {
	URL    string // may hold a password
	Name   string // for people to read
	Prefix string // for keys, different in every run
	Skew   Skew

	mini   *miniredis.Miniredis // if embedded
	client *redis.Client        // if not
}

// Open checks that the Redis at rawURL answers or, if rawURL is empty, starts
// a miniredis on a loopback port. The key prefix starts with purpose.
func Open(ctx context.Context, rawURL, purpose string) (*Target, error) {
	t := &Target{URL: rawURL, Prefix: purpose + "-" + strings.ToLower(rand.Text()[:10])}
	if rawURL == "" {
		mini, err := miniredis.Run()
		if err != nil {
			return nil, fmt.Errorf("starting miniredis: %w", err)
		}
		mini.ClockTTL(true)
		t.URL, t.Name, t.mini = mini.Addr(), "embedded miniredis", mini
		return t, nil
	}

	options, err := Options(rawURL)
	if err != nil {
		return nil, err
	}
	t.Name = "Redis at " + options.Addr
	options.ContextTimeoutEnabled = true
	options.MaxRetries = -1
	t.client = redis.NewClient(options)

	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if t.Skew, err = measureSkew(ctx, t.client); err != nil {
		_ = t.client.Close()
		return nil, fmt.Errorf("cannot use %s: %w", t.Name, err)
	}
	return t, nil
}

// Embedded reports whether the target is a miniredis inside this process.
func (t *Target) Embedded() bool { return t.mini != nil }

// Close stops an embedded miniredis, or deletes the keys under Prefix from the
// user's Redis. Keys that it cannot delete within a few seconds are left to expire.
func (t *Target) Close() {
	if t.Embedded() {
		t.mini.Close()
		return
	}
	defer func() { _ = t.client.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	for cursor := uint64(0); ; {
		keys, next, err := t.client.Scan(ctx, cursor, t.Prefix+":*", scanBatch).Result()
		if len(keys) > 0 {
			err = t.client.Unlink(ctx, keys...).Err()
		}
		if cursor = next; cursor == 0 || err != nil {
			return
		}
	}
}
