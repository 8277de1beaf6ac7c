package adapt

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/forecast"
)

//go:embed board.lua
var boardSource string

var boardScript = redis.NewScript(boardSource)

// redisBoard is a hash for the state, which board.lua describes, and one for the history:
// "interval requests" under the interval's number modulo forecast.MaxHistory.
type redisBoard struct {
	client    redis.UniversalClient
	key, node string
	// reported is the counts in the last report that Redis answered or, before that, those
	// when the tuning began. Redis counts on from them if it has no entry for this node.
	reported counts
}

func newRedisBoard(client redis.UniversalClient, prefix, rule, node string, start counts) *redisBoard {
	return &redisBoard{client: client, key: prefix + ":1:_:adapt:" + url.QueryEscape(rule), node: node, reported: start}
}

func (b *redisBoard) exchange(ctx context.Context, r report) (n news, err error) {
	signals, err := json.Marshal(r.signals)
	if err != nil {
		return n, err
	}
	reply, err := boardScript.Run(ctx, b.client, []string{b.key}, b.node, "report", r.Allowed, r.Denied, r.Tokens, signals,
		b.reported.Allowed, b.reported.Denied, b.reported.Tokens).StringSlice()
	if err != nil || len(reply) == 0 {
		return n, err
	}
	b.reported = r.counts
	if json.Unmarshal([]byte(reply[0]), &n.state) != nil { // there is none yet, or the leader will replace it
		n.state = state{}
	}
	if n.leading = len(reply) >= 6; !n.leading {
		return n, nil
	}
	for i, into := range []*int64{&n.now, &n.Allowed, &n.Denied, &n.Tokens} {
		if *into, err = strconv.ParseInt(reply[i+1], 10, 64); err != nil {
			return n, err
		}
	}
	n.fresh, n.signals = reply[5] == "1", mean(reply[6:])
	return n, nil
}

// mean averages each signal over the nodes that reported it.
func mean(reports []string) map[string]float64 {
	sums, counts := map[string]float64{}, map[string]float64{}
	for _, text := range reports {
		var signals map[string]float64
		_ = json.Unmarshal([]byte(text), &signals) // one that cannot be read has none
		for name, level := range signals {
			sums[name] += level
			counts[name]++
		}
	}
	for name := range sums {
		sums[name] /= counts[name]
	}
	return sums
}

func (b *redisBoard) store(ctx context.Context, s state) (bool, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return false, err
	}
	reply, err := boardScript.Run(ctx, b.client, []string{b.key}, b.node, "store", text).StringSlice()
	return len(reply) > 0, err
}

func (b *redisBoard) historyKey(length time.Duration) string {
	return b.key + ":" + strconv.FormatInt(length.Milliseconds(), 10)
}

func (b *redisBoard) record(ctx context.Context, length time.Duration, interval, requests int64) error {
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	_, err := b.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, b.historyKey(length), interval%forecast.MaxHistory, fmt.Sprint(interval, requests))
		pipe.PExpire(ctx, b.historyKey(length), 30*24*time.Hour)
		return nil
	})
	return err
}

func (b *redisBoard) history(ctx context.Context, length time.Duration, before int64) ([]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	stored, err := b.client.HGetAll(ctx, b.historyKey(length)).Result()
	recorded := map[int64]int64{}
	for _, text := range stored {
		var interval, requests int64
		if _, err := fmt.Sscan(text, &interval, &requests); err == nil {
			recorded[interval] = requests
		}
	}
	return series(recorded, before), err
}
