package remote

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// PlansKey names the sorted set of what nodes have published of a rule's plans, by when they last did.
func (s Space) PlansKey(rule string) string { return string(s) + "_:plans:" + Text(rule) }

// PublishPlans stores plans, by the name of their rule, for an hour. Those of other nodes stay.
func (s *Store) PublishPlans(ctx context.Context, plans map[string][]byte) error {
	pipe, now := s.client.Pipeline(), time.Now()
	for rule, text := range plans {
		key := s.space.PlansKey(rule)
		pipe.ZAdd(ctx, key, redis.Z{Score: float64(now.UnixMilli()), Member: text})
		pipe.PExpire(ctx, key, limitsLife)
		pipe.ZRemRangeByScore(ctx, key, "-inf", lapsedBefore(now))
	}
	_, err := pipe.Exec(ctx)
	return err
}

// Plans returns what has been published of a rule's plans in the last hour, the latest first.
func (s *Store) Plans(ctx context.Context, rule string) ([]string, error) {
	query := redis.ZRangeArgs{Key: s.space.PlansKey(rule), Start: lapsedBefore(time.Now()), Stop: "+inf", ByScore: true}
	texts, err := s.client.ZRangeArgs(ctx, query).Result()
	slices.Reverse(texts)
	return texts, redact(err)
}

// lapsedBefore is the score below which plans are out of date.
func lapsedBefore(now time.Time) string {
	return strconv.FormatInt(now.Add(-limitsLife).UnixMilli(), 10)
}

// Anchors returns those of a key's calendar records that are in the fleet list: all that are over
// half used. It reads the whole list.
func (s *Store) Anchors(ctx context.Context, rule, key string) (anchors []local.Micros, err error) {
	subject := Subject(rule, key)
	for call := (ListCall{Page: 1000}); ; {
		reply, err := s.List(ctx, call)
		if err != nil {
			return nil, redact(err)
		}
		for _, e := range reply.Entries {
			if sales, ok := s.space.Sales(e); ok && SubjectOf(sales.Name) == subject {
				kind, _, _ := strings.Cut(e.ID, ":")
				_, anchor, _ := strings.Cut(kind, "@")
				if seconds, err := strconv.ParseInt(anchor, 10, 64); err == nil {
					anchors = append(anchors, local.Micros(seconds)*local.Second)
				}
			}
		}
		if reply.Place >= reply.Last {
			return anchors, nil
		}
		call.Place = reply.Place
	}
}
