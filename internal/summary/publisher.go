package summary

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/remote"
)

const (
	// A node publishes its summary as often as it beats, but a fleet no more than
	// summaryRate times a second.
	summaryRate  = 200
	firstSummary = 400 * time.Millisecond

	limitsEvery = 5 * time.Minute // unless they change
	limitsBatch = 500

	callTimeout = 5 * time.Second
)

// Totals is what a node has done since it started, and its state now.
type Totals struct {
	Rules       []RuleTotals // in an order that never changes
	Keys        []Key        // the hottest first
	TrackedKeys int

	Allowed, Denied int64 // requests; calls in progress may put them a few off

	RulesVersion, RulesSource string
}

// RuleTotals is a rule's limit, and its decisions so far.
type RuleTotals struct {
	Name                      string
	Role                      Role
	Limit                     Limit
	Plans                     *Plans        // nil if it has none
	Describe                  func() string // the limit
	Allowed, Denied, Fallback int64
}

// publisher tells Redis about a node. Nothing depends on it, so it leaves its errors to the
// heartbeat to find.
type publisher struct {
	link  *remote.Link
	store *remote.Store
	host  string

	last        Totals
	lastTraffic remote.Traffic
	lastAt      time.Duration

	limits     map[string]Limit // as published
	plans      map[string]*Plans
	limitsAt   time.Duration
	dataLosses int64
}

// Publish stores a node's summary and limits at intervals, until closing is closed.
func Publish(link *remote.Link, store *remote.Store, read func() Totals, closing <-chan struct{}) {
	host, _ := os.Hostname()
	p := &publisher{link: link, store: store, host: host, limits: map[string]Limit{}, plans: map[string]*Plans{}}
	for pause := firstSummary; ; {
		select {
		case <-time.After(pause):
		case <-closing:
			return
		}
		pause = max(remote.BeatEvery, time.Duration(link.FleetSize())*time.Second/summaryRate)
		ctx, cancel := context.WithTimeout(untraced.Context(context.Background()), callTimeout)
		totals, now := read(), link.Clock.Now()
		text, _ := json.Marshal(p.summarize(totals, now)) // all its numbers are finite
		if link.Up(link.Space.SummaryKey(link.Node)) {
			_ = store.PublishSummary(ctx, link.Node, text, 4*pause)
		}
		p.publishLimits(ctx, totals, now)
		cancel()
	}
}

// summarize returns the rates since the last call.
func (p *publisher) summarize(t Totals, now time.Duration) Node {
	rate := func(n int64) float64 { return float64(n) / (now - p.lastAt).Seconds() }
	traffic := p.link.Traffic()
	t.Allowed, t.Denied = max(t.Allowed, p.last.Allowed), max(t.Denied, p.last.Denied)
	node := Node{
		Host: p.host, PID: os.Getpid(), ServersAway: p.link.ServersDown(), TrackedKeys: t.TrackedKeys, Keys: Notable(t.Keys, MaxKeys, Key.Refusals),
		Allowed: rate(t.Allowed - p.last.Allowed), Denied: rate(t.Denied - p.last.Denied),
		RulesVersion: t.RulesVersion, RulesSource: t.RulesSource, Roster: newRoster(t.Rules),
		RedisCalls:  rate(traffic.Requests - p.lastTraffic.Requests),
		RedisMicros: float64((traffic.Time - p.lastTraffic.Time).Microseconds()) / float64(max(traffic.RoundTrips-p.lastTraffic.RoundTrips, 1)),
	}
	for i := range node.Keys {
		node.Keys[i].Rule = hotkey.Shorten(node.Keys[i].Rule)
	}
	describe := map[string]func() string{}
	for i, r := range t.Rules {
		var before RuleTotals
		if i < len(p.last.Rules) {
			before = p.last.Rules[i]
		}
		if r.Allowed+r.Denied > 0 && r.Role.IsShown() {
			rule := Rule{
				Name: hotkey.Shorten(r.Name), Allowed: rate(r.Allowed - before.Allowed), Denied: rate(r.Denied - before.Denied),
				Fallback: rate(r.Fallback - before.Fallback), Shadow: r.Role == Shadow,
			}
			node.Rules = append(node.Rules, rule)
			describe[rule.Name] = r.Describe
		}
	}
	slices.SortStableFunc(node.Rules, func(a, b Rule) int { return cmp.Compare(b.Allowed+b.Denied, a.Allowed+a.Denied) })
	node.Rules = Notable(node.Rules, MaxRules, Rule.Refusals)
	for i, r := range node.Rules {
		node.Rules[i].Limit = describe[r.Name]()
	}
	p.last, p.lastTraffic, p.lastAt = t, traffic, now
	return node
}

func (p *publisher) publishLimits(ctx context.Context, t Totals, now time.Duration) {
	up, losses := p.link.Up(p.link.Space.LimitsKey()), p.link.DataLosses()
	if !up || losses != p.dataLosses || now-p.limitsAt > limitsEvery { // a server that returns may have lost them
		clear(p.limits)
		clear(p.plans)
		p.limitsAt, p.dataLosses = now, losses
	}
	p.publishPlans(ctx, t) // first, so that whoever finds a new limit finds its plans
	changed, texts := map[string]Limit{}, map[string][]byte{}
	for _, r := range t.Rules {
		if up && r.Name != DenyList && p.limits[r.Name] != r.Limit && len(changed) < limitsBatch {
			changed[r.Name] = r.Limit
			texts[r.Name], _ = json.Marshal(r.Limit)
		}
	}
	if len(changed) > 0 && p.store.PublishLimits(ctx, texts) == nil {
		maps.Copy(p.limits, changed)
	}
}
