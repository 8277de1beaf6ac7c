package remote

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// This file deletes the records without a TTL that have ended, a batch at a time.
//
// A server's index is named after its lowest hash tag, which changes when slots move. Some server
// always has tag 0, so that index also lists the others, and one that is left behind is still swept.

const (
	// sweepBatch is the most records that one sweep looks at.
	sweepBatch = 250

	// sweepClaim is how long a node has to deal with a batch, before any other may.
	sweepClaim = 10 * local.Second
)

var errBadIndex = errors.New("the index script's reply is not in the expected form")

// indexState is a reply of lua/index.lua.
type indexState struct {
	now, claim local.Micros
	next       local.Micros // when the earliest entry is due; zero if there is none
	claimed    []string
}

// Sweep deletes some of a server's records that have no TTL and have ended. It returns how long it
// is until there may be more, or [local.Never] if the server has no such records.
func (s *Store) Sweep(ctx context.Context, server Server) (time.Duration, error) {
	index := s.space.index(server.Tag)
	state, err := s.sweepIndex(ctx, index)
	if err != nil {
		return 0, err
	}
	if server.Tag != rootTag {
		s.listInRoot(ctx, index, state)
	}
	if state.next == 0 {
		return local.Never, nil
	}
	return min(max(state.next-state.now, 0), local.Day).Duration(), nil
}

// listInRoot brings an index's entry in the root up to date. Should that fail, a later sweep of
// either one does it.
func (s *Store) listInRoot(ctx context.Context, index string, state indexState) {
	root := s.space.index(rootTag)
	switch {
	case state.next != 0:
		s.client.ZAdd(ctx, root, redis.Z{Score: float64(state.next), Member: index})
	case len(state.claimed) > 0: // this sweep has emptied it
		s.client.ZRem(ctx, root, index)
	}
}

// sweepIndex claims the entries of an index that are due, and deals with them.
func (s *Store) sweepIndex(ctx context.Context, index string) (indexState, error) {
	state, err := s.stepIndex(ctx, index)
	if err != nil || len(state.claimed) == 0 {
		return state, err
	}

	// An entry whose key cannot be reached gets no outcome, and is due again when the claim ends.
	outcomes := []any{int64(state.claim)}
	var records []string
	var calls []*scriptCall
	for _, key := range state.claimed {
		if !s.isOtherIndex(index, key) {
			records = append(records, key)
			calls = append(calls, sweepScript.callWith(ctx, []string{key, partsKey(key)}))
		} else if other, err := s.sweepIndex(ctx, key); err == nil {
			outcomes = append(outcomes, key, int64(other.next))
		}
	}
	s.pipeline(ctx, calls...)
	for i, call := range calls {
		if ends, err := call.Int64(); err == nil {
			outcomes = append(outcomes, records[i], ends)
		}
	}
	after, err := s.stepIndex(ctx, index, outcomes...)
	after.claimed = state.claimed
	return after, err
}

// isOtherIndex reports whether an entry of an index is itself an index.
func (s *Store) isOtherIndex(index, entry string) bool {
	root := s.space.index(rootTag)
	untagged, _, _ := strings.Cut(root, "{")
	return index == root && entry != root && strings.HasPrefix(entry, untagged)
}

func (s *Store) stepIndex(ctx context.Context, index string, args ...any) (indexState, error) {
	values, err := s.run(ctx, indexScript, []string{index}, args...).Slice()
	if err != nil {
		return indexState{}, err
	}
	if len(values) < 3 {
		return indexState{}, errBadIndex
	}
	now, hasNow := values[0].(int64)
	next, hasNext := values[1].(int64)
	claim, hasClaim := values[2].(int64)
	if !hasNow || !hasNext || !hasClaim {
		return indexState{}, errBadIndex
	}
	state := indexState{now: local.Micros(now), next: local.Micros(next), claim: local.Micros(claim)}
	for _, value := range values[3:] {
		key, isKey := value.(string)
		if !isKey {
			return indexState{}, errBadIndex
		}
		state.claimed = append(state.claimed, key)
	}
	return state, nil
}
