package rules

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/manualtime"
)

// ban counts a key's denials and bans in Redis, so that the fleet agrees on both.
type ban struct {
	strikes, history *allot.Rule
	lengths          []time.Duration
}

func (s *Set) newBan(name string, c *Ban) (b *ban, err error) {
	b = &ban{lengths: slices.Clone(c.For)}
	exact := []allot.RuleOption{allot.NoLease(), allot.OnOutage(allot.FailClosed)}
	if b.strikes, err = s.under(name+"#strikes", allot.SlidingWindow(c.After, c.Within), exact...); err != nil {
		return nil, err
	}
	forget := cmp.Or(c.Forget, c.For[len(c.For)-1]+24*time.Hour)
	// It has room for far more bans than there are lengths, so that the latest always counts.
	b.history, err = s.under(name+"#bans", allot.SlidingWindow(1e9, forget), exact...)
	return b, err
}

// banWait is how long after its start a denied request may still wait to hear of a ban. A ban
// takes five round trips in a row: time enough beside Redis, and too much to wait for from afar.
const banWait = 20 * time.Millisecond

func mayBan(hits []Hit) bool {
	for i := range hits {
		if hits[i].rule.ban != nil {
			return true
		}
	}
	return false
}

// strike counts a denial. If that bans the key before the deadline and the end of ctx, it
// returns for how long. The work goes on without the caller, so hanging up is no way around a ban.
func (s *Set) strike(ctx context.Context, r *rule, c allot.Check, deadline time.Time) time.Duration {
	if strings.Trim(c.Key, "|") == "" { // all who lack its attributes share this key
		return 0
	}
	if manualtime.IsDriven(s.lim) { // nothing may happen in the background, or on real time
		return s.countStrike(ctx, r, c)
	}
	banned := make(chan time.Duration, 1)
	go func() { banned <- s.countStrike(context.WithoutCancel(ctx), r, c) }()
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case length := <-banned:
		return length
	case <-timer.C:
	case <-ctx.Done():
	}
	return 0
}

// countStrike counts a denial in Redis. If it is the last, it bans the key and returns for how long.
func (s *Set) countStrike(ctx context.Context, r *rule, c allot.Check) time.Duration {
	// Of any number of requests at once, just one takes the last strike.
	if d, _ := r.ban.strikes.Allow(ctx, c.Key); !d.Allowed || d.Remaining > 0 {
		return 0
	}
	// For up to a second, another node may go on denying a banned key as if it were not.
	if d, _ := c.Rule.Peek(ctx, c.Key); d.Reason == allot.Blocked {
		_ = r.ban.strikes.Reset(ctx, c.Key)
		return 0
	}
	d, _ := r.ban.history.Allow(ctx, c.Key)
	if !d.Allowed {
		return 0
	}
	count := d.Limit - d.Remaining
	length := r.ban.lengths[min(count, int64(len(r.ban.lengths)))-1]
	if err := c.Rule.Block(ctx, c.Key, length); err != nil {
		if errors.Is(err, allot.ErrTooManyBlocks) { // the limiter logs an outage itself
			s.fullLog.Do(func() {
				s.log.Warn("allot: a key has earned a ban, but cannot be banned", "rule", r.name, "key", r.show(c.Key), "cause", err.Error())
			})
		}
		return 0
	}
	_ = r.ban.strikes.Reset(ctx, c.Key) // failing that, they lapse
	s.log.Info("allot: a key is banned", "rule", r.name, "key", r.show(c.Key), "for", length, "bans", count)
	return length
}
