// Package rollout finds out which rules a fleet's nodes have, and how far a change has reached.
package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/pushed"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/remote"
)

const (
	pollEvery = 100 * time.Millisecond
	// Once one follower has reported to a Redis that has restarted empty, the others put their
	// history back and report within this time.
	reportSpread = 2 * pushed.ReportEvery
	// LongestSettle bounds [Fleet.Settle], for a prefix that no node follows.
	LongestSettle = 5 * time.Second
)

// State is where a node stands with the latest change.
type State string

// The states.
const (
	Current      State = "current"
	Pending      State = "pending" // it has yet to read the change
	Refused      State = "refused"
	Gone         State = "gone"          // it stopped reporting while a change waited for it
	NotFollowing State = "not following" // it has rules, but takes none from Redis
	// Unknown is a node that says nothing of rules: it has none, or is of an earlier release.
	Unknown State = "unknown"
)

// Node is one process of a fleet.
type Node struct {
	Host    string        `json:"host"`
	PID     int           `json:"pid"`
	State   State         `json:"state"`
	Version string        `json:"version,omitempty"`
	Source  pushed.Source `json:"source,omitempty"`
	Own     string        `json:"own_version,omitempty"` // of its file or code
	Refusal string        `json:"refusal,omitempty"`
}

// Name returns the node's host and process.
func (n Node) Name() string { return fmt.Sprintf("%s/%d", n.Host, n.PID) }

// Nodes is some of a fleet's nodes.
type Nodes []Node

// In returns the nodes that are in any of the states.
func (nodes Nodes) In(states ...State) Nodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return !slices.Contains(states, n.State) })
}

// Followers returns the nodes that take rules from Redis.
func (nodes Nodes) Followers() Nodes { return nodes.In(Current, Pending, Refused) }

// Versions returns the distinct versions that the nodes have in force, in order.
func (nodes Nodes) Versions() (versions []string) {
	for _, n := range nodes {
		if n.Version != "" {
			versions = append(versions, n.Version)
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// judge returns the state of a follower.
func judge(r pushed.Report, change pushed.Change) State {
	hasPushed, hasSeen := r.Source == pushed.FromRedis, r.Seen >= change.At
	switch {
	case change.HasRules() && hasPushed && r.Version == change.Version():
		return Current
	case !change.HasRules() && !hasPushed && hasSeen:
		return Current
	case hasSeen && r.Refusal != "":
		return Refused
	}
	return Pending
}

// Fleet is the rules of a fleet. It is not counted as a node.
type Fleet struct {
	*pushed.Store
	Prefix string

	summaries *remote.Store
}

// NewFleet returns the fleet with a prefix.
func NewFleet(client redis.UniversalClient, prefix string) *Fleet {
	return &Fleet{pushed.NewStore(client, prefix), prefix, remote.NewStore(client, remote.NewSpace(prefix))}
}

func (f *Fleet) followers(ctx context.Context, change pushed.Change) (Nodes, error) {
	reports, err := f.Reports(ctx)
	nodes := Nodes{}
	for _, r := range reports {
		n := Node{Host: r.Host, PID: r.PID, State: judge(r, change), Version: r.Version, Source: r.Source, Own: r.Own}
		if n.State == Refused { // otherwise it is of an earlier change
			n.Refusal = r.Refusal
		}
		nodes = append(nodes, n)
	}
	return nodes, err
}

// Nodes returns every live node, and where it stands with a change.
func (f *Fleet) Nodes(ctx context.Context, change pushed.Change) (Nodes, error) {
	nodes, err := f.followers(ctx, change)
	if err != nil {
		return nil, err
	}
	summaries, err := f.summaries.Summaries(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	following := map[string]bool{}
	for _, n := range nodes {
		following[n.Name()] = true
	}
	for _, text := range summaries {
		var s summary.Node
		if json.Unmarshal(text, &s) != nil {
			continue // it has only just started
		}
		n := Node{Host: s.Host, PID: s.PID, State: NotFollowing, Version: s.RulesVersion, Source: pushed.Source(s.RulesSource)}
		if n.Version == "" {
			n.State = Unknown
		}
		if !following[n.Name()] {
			nodes = append(nodes, n)
		}
	}
	slices.SortStableFunc(nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID)) })
	return nodes, nil
}

// Settle waits, for up to patience, until the nodes have had time to find a Redis that has just
// restarted. Before that, a change would be planned on part of the history, and checked on part
// of the fleet.
func (f *Fleet) Settle(ctx context.Context, patience time.Duration) error {
	for start := time.Now(); time.Since(start) < min(patience, LongestSettle); {
		if age, err := f.ReportingFor(ctx); err != nil || age >= reportSpread {
			return err
		}
		if err := sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
	return nil
}

// Await waits, for up to patience, until every follower has taken or refused a change. It
// then returns what Nodes does, and the nodes that are [Gone].
func (f *Fleet) Await(ctx context.Context, change pushed.Change, patience time.Duration) (Nodes, error) {
	awaited := map[string]Node{}
	for start := time.Now(); time.Since(start) < patience; {
		followers, err := f.followers(ctx, change)
		if err != nil {
			return nil, err
		}
		for _, n := range followers {
			awaited[n.Name()] = n
		}
		if len(followers.In(Pending)) == 0 {
			break
		}
		if err := sleep(ctx, pollEvery); err != nil {
			return nil, err
		}
	}
	nodes, err := f.Nodes(ctx, change)
	if err != nil {
		return nil, err
	}
	for _, n := range nodes {
		delete(awaited, n.Name())
	}
	for _, name := range slices.Sorted(maps.Keys(awaited)) {
		if n := awaited[name]; n.State == Pending {
			n.State = Gone
			nodes = append(nodes, n)
		}
	}
	return nodes, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Text is a rules file that a fleet has, or had.
type Text struct {
	Version string        `json:"version"`
	Source  pushed.Source `json:"source"`
	Text    string        `json:"text"`
}

// InForce returns the pushed rules. If there are none, or every follower has refused them, it
// returns those that all followers have.
func (f *Fleet) InForce(ctx context.Context) (Text, error) {
	history, err := f.History(ctx)
	if err != nil {
		return Text{}, err
	}
	latest := history.Latest()
	followers, err := f.followers(ctx, latest)
	isRefusedByAll := len(followers) > 0 && len(followers.In(Refused)) == len(followers)
	switch versions := followers.Versions(); {
	case err != nil:
		return Text{}, err
	case latest.HasRules() && !isRefusedByAll:
		return Text{latest.Version(), pushed.FromRedis, latest.Text}, nil
	case len(versions) == 0:
		return Text{}, fmt.Errorf("no pushed rules are in force, and no node follows the prefix %q", f.Prefix)
	case len(versions) > 1:
		return Text{}, fmt.Errorf("the nodes' rules differ: %s; name one of those versions", strings.Join(versions, ", "))
	default:
		return f.Find(ctx, versions[0])
	}
}

// Find returns the version that starts with the given digits: one in the history, or a
// follower's own file.
func (f *Fleet) Find(ctx context.Context, version string) (Text, error) {
	history, err := f.History(ctx)
	if err != nil {
		return Text{}, err
	}
	change, notFound := history.Find(version)
	if notFound == nil {
		return Text{change.Version(), pushed.FromRedis, change.Text}, nil
	}
	followers, err := f.followers(ctx, history.Latest())
	if err != nil {
		return Text{}, err
	}
	i := slices.IndexFunc(followers, func(n Node) bool { return n.Own == strings.ToLower(version) })
	if i < 0 {
		return Text{}, notFound
	}
	return f.ownFile(ctx, followers[i])
}

func (f *Fleet) ownFile(ctx context.Context, n Node) (Text, error) {
	if n.Source == pushed.FromCode {
		return Text{}, fmt.Errorf("version %s is from Go code, and has no text", n.Own)
	}
	text, err := f.File(ctx, n.Own)
	if errors.Is(err, context.DeadlineExceeded) {
		return Text{}, fmt.Errorf("no node sent the file of version %s; if it is from Go code, it has none", n.Own)
	}
	return Text{n.Own, pushed.FromFile, text}, err
}
