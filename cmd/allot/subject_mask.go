package main

import (
	"context"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redact"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/remote"
)

// This file finds the key behind a mask, which is all that top and the logs show of a secret key.
// Unless its rule hashes keys, Redis has the key itself, in its blocks and in the names of its records.

const (
	scanPatience = 30 * time.Second
	scanBatch    = 1000
)

// globSymbol matches what has a meaning in a pattern of SCAN.
var globSymbol = regexp.MustCompile(`[*?\[\]\\]`)

// readMask takes in a KEY that has the form of a mask.
func (s *subject) readMask(ctx context.Context, v *visit, mask string) error {
	if s.secrecy == summary.Hashed {
		s.keys = []string{mask}
		return nil
	}
	blocks, err := blocksOf(ctx, v.lim, s.rule)
	if err != nil {
		return err
	}
	for _, b := range blocks {
		if summary.Mask(b.Key) == mask { // even if the rule's keys are no longer secret
			s.keys, s.secrecy = []string{b.Key}, summary.Masked
			return nil
		}
	}
	if s.secrecy == summary.Open {
		return s.readKey(mask)
	}

	key, err := findRecordedKey(ctx, v, s.rule, mask)
	switch {
	case err != nil:
		return fmt.Errorf("cannot scan Redis for the key with that mask, so give the key itself: %w", redact.Error(err))
	case key == "":
		return fmt.Errorf("rule %q has no key with that mask in use, or that key is over 64 bytes; give the key itself", s.rule)
	}
	s.keys = []string{key}
	return nil
}

// findRecordedKey returns the key with a mask among the records of a rule, or "".
func findRecordedKey(ctx context.Context, v *visit, rule, mask string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, scanPatience)
	defer cancel()
	subjects := remote.Subject(rule, "")
	pattern := escapeGlob(string(remote.NewSpace(v.prefix))) + "*[:{]" + escapeGlob(subjects) + "*"

	var found atomic.Pointer[string]
	err := onEachPrimary(ctx, v.client, func(ctx context.Context, primary redis.Cmdable) error {
		names := primary.Scan(ctx, 0, pattern, scanBatch).Iterator()
		for name := range names.Vals(ctx) {
			if _, key := remote.ReadSubject(remote.SubjectOf(name)); summary.Masked.Show(key) == mask {
				found.Store(&key)
			}
			if found.Load() != nil { // here or on another primary
				break
			}
		}
		return names.Err()
	})
	if key := found.Load(); key != nil {
		return *key, nil
	}
	return "", err
}

func escapeGlob(text string) string { return globSymbol.ReplaceAllString(text, `\$0`) }

// onEachPrimary calls do for all the primaries at once.
func onEachPrimary(ctx context.Context, client redis.UniversalClient, do func(context.Context, redis.Cmdable) error) error {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error { return do(ctx, primary) })
	}
	return do(ctx, client)
}
