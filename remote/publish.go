package remote

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	summaryField = "summary"
	limitsLife   = time.Hour
)

// SummaryKey names the hash that holds a node's summary.
func (s Space) SummaryKey(node string) string { return string(s) + "_:node:" + node }

// LimitsKey names the hash of each rule's limit.
func (s Space) LimitsKey() string { return string(s) + "_:limits" }

// PublishSummary stores a node's summary for a time.
func (s *Store) PublishSummary(ctx context.Context, node string, summary []byte, life time.Duration) error {
	return s.run(ctx, publishScript, []string{s.space.SummaryKey(node)}, life.Milliseconds(), summaryField, summary).Err()
}

// PublishLimits stores limits, by the name of their rule, for an hour.
func (s *Store) PublishLimits(ctx context.Context, limits map[string][]byte) error {
	args := []any{limitsLife.Milliseconds()}
	for rule, limit := range limits {
		args = append(args, Text(rule), limit)
	}
	return s.run(ctx, publishScript, []string{s.space.LimitsKey()}, args...).Err()
}

// Limit returns what was last published of a rule's limit, or nil.
func (s *Store) Limit(ctx context.Context, rule string) ([]byte, error) {
	limit, err := s.client.HGet(ctx, s.space.LimitsKey(), Text(rule)).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return limit, redact(err)
}

// Summaries returns the summary of each live node, by its name: nil for one that has
// none yet, or whose server is away. It finds them through a fleet record, not a scan.
func (s *Store) Summaries(ctx context.Context) (map[string][]byte, error) {
	if err := s.mapSlots(ctx, false); err != nil {
		return nil, err
	}
	nodes, err := s.liveNodes(ctx)
	if err != nil {
		return nil, redact(err)
	}
	pipe, reads := s.client.Pipeline(), map[string]*redis.StringCmd{}
	for _, node := range nodes {
		reads[node] = pipe.HGet(ctx, s.space.SummaryKey(node), summaryField)
	}
	_, _ = pipe.Exec(ctx) // each read has its own error
	summaries := map[string][]byte{}
	for node, read := range reads {
		summaries[node] = nil
		if read.Err() == nil {
			summaries[node] = []byte(read.Val())
		}
	}
	return summaries, nil
}

// liveNodes reads the first fleet record that answers. Every primary has one.
func (s *Store) liveNodes(ctx context.Context) (nodes []string, err error) {
	for _, server := range s.Servers() {
		nodes, err = s.run(ctx, nodesScript, []string{s.space.own("fleet", server.Tag)}).StringSlice()
		if err == nil {
			return nodes, nil
		}
	}
	return nil, err
}
