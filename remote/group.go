package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// A bucket's plain takes or renewals can share a script call, which halves their cost to Redis.
// That needs all keys to be on one server. A plain client may still point at a proxy,
// which may refuse such a call or, worse, run it all where the first key lives. So it is
// tried out first.
const (
	maxGroup   = 64
	probeKeys  = 24 // with two servers behind a proxy, they are all on one once in 8 million
	probeEvery = time.Minute
)

var errAlone = errors.New("the call must be sent by itself")

// grouping is what is known of whether calls may be grouped.
type grouping struct {
	works  atomic.Bool
	probed atomic.Int64 // in Unix seconds
}

// groupable is false for the end of a hold, which must precede the take that it was sent with.
func groupable(q *local.Request) bool {
	return q.Limit.Kind.IsBucket() && (q.Op == local.Take && q.Count <= 1 && q.Patience == 0 || q.Op == local.Renew && q.Lease.Unit > 0)
}

// group divides calls into those of one command each. Groups come last, so that a debt is
// still paid before the take that it was sent with.
func (s *Store) group(ctx context.Context, calls []*Call) (commands [][]*Call) {
	var groups [][]*Call
	commands = make([][]*Call, 0, len(calls))
	may := len(calls) > 2 && s.mayGroup(ctx)
	for i, c := range calls {
		q := &c.Request
		if !may || !groupable(q) || errors.Is(c.Err, errAlone) {
			commands = append(commands, calls[i:i+1])
			continue
		}
		recent := groups[max(len(groups)-8, 0):] // so that many limits cost no quadratic time
		if g := slices.IndexFunc(recent, func(g []*Call) bool {
			first := &g[0].Request
			return len(g) < maxGroup && first.Op == q.Op && first.Cost == q.Cost && (first.Limit == q.Limit || *first.Limit == *q.Limit)
		}); g >= 0 {
			recent[g] = append(recent[g], c)
		} else {
			groups = append(groups, calls[i:i+1:i+1])
		}
	}
	return append(commands, groups...)
}

func (s *Store) mayGroup(ctx context.Context) bool {
	if s.Sharded() {
		return false
	}
	now, last := time.Now().Unix(), s.grouping.probed.Load()
	if (now < last || now-last >= int64(probeEvery/time.Second)) && s.grouping.probed.CompareAndSwap(last, now) {
		go func() { s.grouping.works.Store(s.probe(ctx)) }()
	}
	return s.grouping.works.Load()
}

// probe takes the only token of many scratch keys in one call, and then looks for it
// with a call each.
func (s *Store) probe(ctx context.Context) bool {
	limit, name := &local.Limit{Kind: local.TokenBucket, N: 1, Per: 5 * local.Second, Burst: 1}, "probe"+rand.Text()[:8]
	calls, alone := make([]*Call, probeKeys), make([][]*Call, probeKeys)
	for i := range calls {
		calls[i] = &Call{Key: s.space.own(name, i), Request: local.Request{Op: local.Take, Limit: limit, Cost: 1}}
		alone[i] = calls[i : i+1]
	}
	granted := func(commands [][]*Call, withSource bool, want int64) bool {
		s.send(ctx, commands, withSource)
		return !slices.ContainsFunc(calls, func(c *Call) bool { return c.Err != nil || c.Reply.Granted != want })
	}
	return granted([][]*Call{calls}, true, 1) && granted(alone, false, 0)
}

func encodeGroup(group []*Call, withSource bool) []any {
	args := slices.Grow(bucketScript.call(withSource, len(group)), len(group)+5)
	for _, c := range group {
		args = append(args, c.Key)
	}
	if args = appendHead(args, &group[0].Request); group[0].Request.Op == local.Renew {
		args = slices.Grow(args, 8*len(group))
		for _, c := range group {
			args = appendRenewal(args, &c.Request.Lease)
		}
	}
	return args
}

// decodeGroup gives each call its part of a reply, as lua/quick.lua lays it out.
func (s *Store) decodeGroup(group []*Call, values []int64, err error) {
	if redis.HasErrorPrefix(err, "CROSSSLOT") { // the server has become a cluster since the probe
		s.grouping.works.Store(false)
		err = errAlone
	}
	for i, c := range group {
		switch c.Reply, c.Err = (local.Reply{}), err; {
		case err != nil:
		case len(values) > 0 && values[0] == -1 && i > 0:
			c.Reply, c.Err, values = group[i-1].Reply, group[i-1].Err, values[1:]
		case len(values) == 0 || values[0] < 0 || values[0] >= int64(len(values)):
			c.Err = errors.New("a script's reply is cut short")
		case values[0] == 0:
			c.Err, values = errAlone, values[1:]
		default:
			c.Reply, c.Err = decode(values[1 : 1+values[0]])
			values = values[1+values[0]:]
		}
	}
}
