package allot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// Restore has the program say how much of a [Quota] or [Calendar] key is used, whenever Redis has no
// record of it: at the key's first request, as a rule at its first in each period, and after Redis
// has lost it. For a Calendar, used returns the usage of the current period. Where nodes remember
// more than it says, they are believed.
//
// A node asks once for all its callers of a key, and for up to 1,000 keys at a time. Callers wait
// no longer than the timeout, which should cover used and three round trips. Until used has
// answered without an error, the key follows the rule's [OutagePolicy]; after an error it is asked
// again a quarter of a second later. The context that it gets ends after 10 s. A rule with an
// [Overdraft] cannot have it.
//
// It can only be given to [Limiter.Rule], and holds for all that [Rule.With] makes of that rule.
func Restore(used func(ctx context.Context, key string) (int64, error)) RuleOption {
	restore := &restorer{used}
	return func(c *ruleConfig) error {
		if used == nil {
			return errors.New("Restore: the function is nil")
		}
		c.restore = restore
		return nil
	}
}

// restorer is the function given to [Restore], as a value that can be compared.
type restorer struct {
	used func(ctx context.Context, key string) (int64, error)
}

const (
	// maxSeeds is how often one request has its record seeded: a period may end meanwhile.
	maxSeeds = 3
	// longestRestore is when the context of the user's function ends.
	longestRestore = 10 * time.Second
)

func (req *request) isSeedable() bool {
	return req.rule.restore != nil && req.policy.spec.Kind.IsLasting()
}

func (res *result) isUnseeded() bool { return res.denied() && res.verdict.Status == local.Unseeded }

// seedAll gives the records their usage that have answered with the status Unseeded. Their requests
// can then start again. Those for which that fails, or takes too long, are left unreachable.
func (l *Limiter) seedAll(c *call, items []item) error {
	var seedings []*leasesync.Seeding
	for i := range items {
		if req, res := &items[i].request, &items[i].result; res.isUnseeded() {
			seedings = append(seedings, req.rule.beginSeeding(c.ctx, req.key, res.Target))
		}
	}
	if seedings == nil {
		return nil
	}
	for i := range items {
		req, res := &items[i].request, &items[i].result
		if !res.isUnseeded() {
			continue
		}
		seeding := seedings[0]
		seedings = seedings[1:]
		res.seeds++
		switch seeded := c.budget.Await(seeding.Done) == nil && seeding.Err == nil; {
		case seeded && res.seeds <= maxSeeds:
		case l.link != nil:
			res.progress = unreachable
		default:
			q := c.message(req, res, false)
			res.readReply(&q, &local.Reply{Status: local.Unavailable, Retry: local.OutageRetry}, FromFallback, nowhere)
		}
	}
	c.now = l.clock.Now()
	return l.usable(c.ctx)
}

// beginSeeding asks the program for a key's usage, and tells its record.
func (s *ruleState) beginSeeding(caller context.Context, key string, record local.Target) *leasesync.Seeding {
	l := s.lim
	return l.seeds.Begin(record.Key, func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), longestRestore)
		defer cancel()
		asked := l.clock.Read().Date
		used, err := leasesync.Guarded(func() (int64, error) { return s.restore.used(ctx, key) })
		if err == nil && used < 0 {
			err = fmt.Errorf("it returned a usage of %d", used)
		}
		if err != nil {
			l.seedLog.Do(func() {
				l.log.Warn("allot: the function given to Restore failed, so its key follows the rule's outage policy", "rule", s.name, "cause", err.Error())
			})
			return err
		}
		budget := remote.NewBudget(context.Background(), l.clock, l.clock.Now(), l.timeout)
		seed := local.Request{Op: local.Seed, Cost: min(used, local.MaxTokens), Stamp: asked, Seedable: true}
		return l.awaitChange(&budget, l.send(record, seed, bestEffort))
	})
}
