package allot

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// A node publishes its summary as often as it beats, but a fleet no more than
	// summaryRate times a second.
	summaryRate = 200

	limitsEvery = 5 * time.Minute // unless they change
	limitsBatch = 500
)

// publisher tells Redis about a node, for "allot top" and "allot inspect". Nothing
// depends on it, so it leaves its errors to the heartbeat to find.
type publisher struct {
	lim   *Limiter
	store *remote.Store
	host  string

	last   Stats
	lastAt time.Duration

	limits   map[string]Limit // as published
	limitsAt time.Duration
	losses   int64
}

func (l *Limiter) publish(store *remote.Store) {
	host, _ := os.Hostname()
	p := &publisher{lim: l, store: store, host: host, limits: map[string]Limit{}}
	for pause := 4 * firstBeat; ; {
		select {
		case <-time.After(pause):
		case <-l.closing:
			return
		}
		pause = max(beatEvery, time.Duration(l.link.fleet.Size())*time.Second/summaryRate)
		ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
		stats, now := l.Stats(), l.clock.Now()
		if l.link.Up(l.space.SummaryKey(l.node)) {
			text, _ := json.Marshal(p.summarize(stats, now)) // all its numbers are finite
			_ = store.PublishSummary(ctx, l.node, text, 4*pause)
		}
		p.publishLimits(ctx, stats, now)
		p.last, p.lastAt = stats, now
		cancel()
	}
}

func (p *publisher) summarize(s Stats, now time.Duration) summary.Node {
	rate := func(n int64) float64 { return float64(n) / (now - p.lastAt).Seconds() }
	node := summary.Node{
		Host: p.host, PID: os.Getpid(), ServersAway: s.ServersAway, TrackedKeys: s.TrackedKeys,
		RedisCalls:  rate(s.RedisCalls - p.last.RedisCalls),
		RedisMicros: float64((s.RedisTime - p.last.RedisTime).Microseconds()) / float64(max(s.RedisRoundTrips-p.last.RedisRoundTrips, 1)),
	}
	limits := map[string]Limit{}
	for i, r := range s.Rules {
		var before RuleStats
		if i < len(p.last.Rules) {
			before = p.last.Rules[i]
		}
		if r.Allowed+r.Denied > 0 {
			rule := summary.Rule{
				Name: hotkey.Shorten(r.Name), Allowed: rate(r.Allowed - before.Allowed), Denied: rate(r.Denied - before.Denied),
				Fallback: rate(r.fallbacks() - before.fallbacks()),
			}
			node.Allowed, node.Denied, node.Rules = node.Allowed+rule.Allowed, node.Denied+rule.Denied, append(node.Rules, rule)
			limits[rule.Name] = r.Limit
		}
	}
	slices.SortStableFunc(node.Rules, func(a, b summary.Rule) int { return cmp.Compare(b.Allowed+b.Denied, a.Allowed+a.Denied) })
	node.Rules = node.Rules[:min(len(node.Rules), summary.MaxRules)]
	for i, r := range node.Rules {
		node.Rules[i].Limit = limits[r.Name].String()
	}
	keys := p.lim.HotKeys()
	for _, k := range keys[:min(len(keys), summary.MaxKeys)] {
		node.Keys = append(node.Keys, summary.Key{Rule: hotkey.Shorten(k.Rule), Key: k.Key, Offered: k.Offered, Denied: k.Denied, Shards: k.Shards})
	}
	return node
}

func (r *RuleStats) fallbacks() (n int64) {
	for _, d := range r.Decisions {
		if d.Source == FromFallback {
			n += d.Count
		}
	}
	return n
}

func (p *publisher) publishLimits(ctx context.Context, s Stats, now time.Duration) {
	up := p.lim.link.Up(p.lim.space.LimitsKey())
	if losses := p.lim.link.losses.Load(); !up || losses != p.losses || now-p.limitsAt > limitsEvery { // a server that returns may have lost them
		clear(p.limits)
		p.limitsAt, p.losses = now, losses
	}
	changed, texts := map[string]Limit{}, map[string][]byte{}
	for _, r := range s.Rules {
		if up && p.limits[r.Name] != r.Limit && len(changed) < limitsBatch {
			changed[r.Name] = r.Limit
			texts[r.Name], _ = json.Marshal(r.Limit.summary())
		}
	}
	if len(changed) > 0 && p.store.PublishLimits(ctx, texts) == nil {
		maps.Copy(p.limits, changed)
	}
}

func (l Limit) summary() summary.Limit {
	s := &l.spec
	n, per := l.Rate()
	out := summary.Limit{
		Kind: l.Kind().String(), N: n, PerMicros: per.Microseconds(), Burst: s.Burst,
		UntilMicros: int64(s.Until), Approximate: s.Kind == local.ApproxDistinct,
	}
	if s.Zone != nil {
		out.Zone = s.Zone.String()
	}
	return out
}
