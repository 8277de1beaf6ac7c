package rules

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/untraced"
)

// firstLook is how long Follow waits for the rules in Redis.
const firstLook = time.Second

// rulesKey names a hash with the fields "text", a rules file, and "sum", its SHA-256.
// The 1 is the format version.
func rulesKey(prefix string) string { return prefix + ":1:_:rules" }

// Push checks a rules file, and stores it in Redis for the fleet with the given prefix
// (by default, "allot"). Every node that follows Redis loads it within a second or so.
func Push(ctx context.Context, client redis.UniversalClient, prefix, path string) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	if _, err := Parse(path, text); err != nil {
		return err
	}
	sum := sha256.Sum256(text)
	if err := client.HSet(ctx, rulesKey(prefix), "text", text, "sum", hex.EncodeToString(sum[:])).Err(); err != nil {
		return fmt.Errorf("storing the rules in Redis: %w", err)
	}
	return nil
}

// Follow loads the rules that [Push] has stored for the limiter's fleet, now and
// whenever they change, until [Set.Close]. It waits up to a second for the first. While
// Redis has none, is away, or has bad ones, the set keeps the rules that it has.
func (s *Set) Follow(client redis.UniversalClient) {
	f := &follower{set: s, client: client, key: rulesKey(s.lim.Prefix())}
	looked := make(chan struct{})
	go func() {
		f.look()
		close(looked)
		s.poll(f.look)
	}()
	select {
	case <-looked:
	case <-time.After(firstLook):
	}
}

type follower struct {
	set     *Set
	client  redis.UniversalClient
	key     string
	sum     string // of the last version that was loaded or refused
	failing bool
}

func (f *follower) look() {
	err := f.fetch(untraced.Context(f.set.watching))
	failing := err != nil && !errors.Is(err, redis.Nil) && f.set.watching.Err() == nil
	if failing && !f.failing {
		f.set.log.Warn("allot: cannot read the rules in Redis; the old ones stay in force", "cause", err.Error())
	}
	f.failing = failing
}

func (f *follower) fetch(ctx context.Context) error {
	if sum, err := f.client.HGet(ctx, f.key, "sum").Result(); err != nil || sum == f.sum {
		return err
	}
	stored, err := f.client.HGetAll(ctx, f.key).Result()
	if err == nil {
		f.sum = stored["sum"]
		f.set.reload(f.key, []byte(stored["text"]), nil)
	}
	return err
}
