package rules

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/pushed"
	"github.com/allot/allot/internal/untraced"
)

const (
	// firstLook is how long Follow waits for the rules in Redis.
	firstLook = time.Second
	// leaveTimeout is how long Close waits to tell Redis that the node follows no more.
	leaveTimeout = 250 * time.Millisecond
)

// errOwnRules marks a failure to return to the set's own rules.
var errOwnRules = errors.New("its own rules cannot be used")

// Push checks a rules file, and stores it in Redis for the fleet with the given prefix
// (by default, "allot"). Every node that follows Redis loads it within a second or so.
// Unlike the command "allot rules push", it does not wait for them.
func Push(ctx context.Context, client redis.UniversalClient, prefix, path string) error {
	text, err := readText(path)
	if err != nil {
		return err
	}
	if _, err := Parse(path, text); err != nil {
		return err
	}
	_, _, err = pushed.NewStore(client, prefix).Apply(ctx, pushed.PlanPush(string(text)), pushed.Author())
	return err
}

// Follow loads the rules that [Push] has stored for the limiter's fleet, now and
// whenever they change, until [Set.Close]. It waits up to a second for the first.
//
// Pushed rules win over the set's own, from its file or from [Set.Load], until
// "allot rules unpush" withdraws them. While Redis is away, or has rules that the set
// cannot use, the set keeps those that it has. If Redis loses them, the set puts them back.
func (s *Set) Follow(client redis.UniversalClient) {
	host, _ := os.Hostname()
	f := &follower{set: s, store: pushed.NewStore(client, s.lim.Prefix()), node: rand.Text(), host: host}
	looked, ended := make(chan struct{}), make(chan struct{})
	s.mu.Lock()
	s.followers = append(s.followers, ended)
	s.mu.Unlock()
	go func() {
		defer close(ended)
		f.look()
		close(looked)
		s.poll(f.look)
		f.leave()
	}()
	select {
	case <-looked:
	case <-time.After(firstLook):
	}
}

// follower keeps a set at the rules that are pushed, and reports what the set has in force.
type follower struct {
	set        *Set
	store      *pushed.Store
	node, host string

	history  pushed.History // as it was last stored
	revision pushed.Revision
	seen     pushed.Change // the latest that the set has followed or refused

	reported   pushed.Report
	reportedAt time.Time
	failing    bool
}

func (f *follower) look() {
	ctx := untraced.Context(f.set.watching)
	err := f.sync(ctx)
	if reportErr := f.report(ctx); err == nil {
		err = reportErr
	}
	failing := err != nil && ctx.Err() == nil
	if failing && !f.failing {
		f.set.log.Warn("allot: cannot keep up with the rules in Redis; the last that were read stay in force", "cause", err.Error())
	}
	f.failing = failing
}

func (f *follower) sync(ctx context.Context) error {
	if revision, err := f.store.Revision(ctx); err != nil || revision == f.revision {
		return err
	}
	history, revision, err := f.store.Sync(ctx, f.history)
	if err == nil {
		f.history, f.revision = history, revision
	}
	// What could not be stored is read again at every look, but followed only once.
	if ctx.Err() == nil && len(history) > 0 && (err == nil || history.Latest().Sum != f.seen.Sum) {
		f.follow(history)
	}
	return err
}

// follow makes the latest change that the set can. A node that starts after a push which it
// refuses thus has the same rules as one that was running.
func (f *follower) follow(history pushed.History) {
	var refusal error
	for _, change := range slices.Backward(history) {
		err := f.set.apply(change)
		if refusal == nil {
			refusal = err
		}
		if err == nil || !change.HasRules() {
			break
		}
	}
	if refusal != nil && history.Latest().Sum != f.seen.Sum {
		f.set.logRefusal(string(pushed.FromRedis), refusal)
	}
	f.seen = history.Latest()
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	f.set.refusal = refusal
}

// apply puts in force the rules of a change, or the set's own if it has none.
func (s *Set) apply(change pushed.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !change.HasRules() {
		return s.returnToOwn()
	}
	if s.inForce.source != pushed.FromRedis || s.inForce.text != change.Text {
		v, err := parseVersion(pushed.FromRedis, "version "+change.Version(), change.Text)
		if err != nil {
			return err
		}
		if err := s.activate(v); err != nil {
			return err
		}
	}
	if !s.overridden && s.own.id != s.inForce.id {
		s.log.Info("allot: the node's own rules are held back while pushed ones are in force", s.own.logArgs()...)
	}
	s.overridden = true
	return nil
}

// returnToOwn puts the set's own rules in force. The caller holds s.mu.
func (s *Set) returnToOwn() error {
	s.overridden = false // so that, if this fails, the next edit is loaded
	if s.inForce == s.own {
		return nil
	}
	if err := s.activate(s.own); err != nil {
		return fmt.Errorf("%w: %w", errOwnRules, err)
	}
	return nil
}

// report tells Redis what the set has in force, if that has changed or it is time to.
func (f *follower) report(ctx context.Context) error {
	r, file := f.set.status()
	r.Host, r.PID, r.Seen = f.host, os.Getpid(), f.seen.At
	if r == f.reported && time.Since(f.reportedAt) < pushed.ReportEvery-pollEvery/2 {
		return nil
	}
	if err := f.store.Report(ctx, f.node, r, file); err != nil {
		return err
	}
	f.reported, f.reportedAt = r, time.Now()
	return nil
}

// status returns the set's part of a report, and the text of its own file if it has one.
func (s *Set) status() (r pushed.Report, file string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r = pushed.Report{Version: s.inForce.id, Source: s.inForce.source, Own: s.own.id}
	if s.refusal != nil {
		r.Refusal = s.refusal.Error()
	}
	return r, s.own.text
}

func (f *follower) leave() {
	ctx, cancel := context.WithTimeout(untraced.Context(context.Background()), leaveTimeout)
	defer cancel()
	_ = f.store.Leave(ctx, f.node) // the report expires anyway
}
