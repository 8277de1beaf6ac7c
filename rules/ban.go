package rules

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot"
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

// strike counts a denial. If that bans the key, it returns for how long.
func (s *Set) strike(ctx context.Context, r *rule, c allot.Check) time.Duration {
	if strings.Trim(c.Key, "|") == "" { // all who lack its attributes share this key
		return 0
	}
	ctx = context.WithoutCancel(ctx) // hanging up is no way around a ban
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
	if c.Rule.Block(ctx, c.Key, length) != nil {
		return 0 // the limiter has logged the outage
	}
	// A window of another length has its own record.
	_, blocked := c.Rule.Limit().Rate()
	done := []time.Duration{blocked}
	for _, other := range append([]*allot.Rule{r.limit}, r.overrides...) {
		if _, per := other.Limit().Rate(); per > 0 && !slices.Contains(done, per) {
			done = append(done, per)
			_ = other.Block(ctx, c.Key, length)
		}
	}
	_ = r.ban.strikes.Reset(ctx, c.Key) // failing that, they lapse
	s.log.Info("allot: a key is banned", "rule", r.name, "for", length, "bans", count)
	return length
}
