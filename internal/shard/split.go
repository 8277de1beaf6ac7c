package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const (
	// A node looks at a split key's home every tendEvery, or less often in a fleet so
	// large that more than tendRate nodes would in a second. It asks for the split to
	// last three such spans, and forgets a key that it has not used for five.
	tendEvery = 2 * time.Second
	tendRate  = 500

	// rest is how long a merged key refuses to be split again.
	rest = 10 * local.Second
)

// ErrUnsettled means that a key kept moving.
var ErrUnsettled = errors.New("the key is being split or merged")

// split is a node's knowledge of one key's shards.
type split struct {
	*Router
	key     atomic.Pointer[Key]    // as it was lately used
	layout  atomic.Pointer[layout] // nil if the key is not split
	usedAt  atomic.Int64
	askedAt atomic.Int64 // when this node last asked for a split
	calls   atomic.Int64 // to its shards
}

// purpose is what a node wants of a key's home.
type purpose uint8

const (
	look       purpose = iota // learn the layout, and merge the key if nobody wants it split
	openShards                // the same, and open the shards
	extend                    // look, and keep it split
	divide                    // split it, or keep it so, and open the shards
	merge
	reshard // merge it, so that it can be split again at once
)

func (s *split) use(key Key, now time.Duration) {
	if last := s.key.Load(); last == nil || now-time.Duration(s.usedAt.Load()) > time.Second || last.Shards != key.Shards {
		s.key.Store(new(key))
		s.usedAt.Store(int64(now))
	}
}

// mayDivide keeps a node from asking again and again for a split that home refuses.
func (s *split) mayDivide(now time.Duration) bool {
	asked := time.Duration(s.askedAt.Load())
	return asked == 0 || now-asked > tendEvery
}

func (s *split) interval() time.Duration {
	return max(tendEvery, time.Duration(s.link.FleetSize())*time.Second/tendRate)
}

// start has a job done, or joins one that is under way.
func (s *split) start(key Key, cost int64, why purpose) <-chan singleflight.Result {
	return s.jobs.DoChan(fmt.Sprint(why, key.Name), func() (any, error) { return nil, s.settle(key, cost, why) })
}

// await is start for a caller who waits for the outcome.
func (s *split) await(b *remote.Budget, key Key, cost int64, why purpose) error {
	outcome, done := s.start(key, cost, why), make(chan struct{})
	var failure error
	go func() {
		failure = (<-outcome).Err
		close(done)
	}()
	if err := b.Await(done); err != nil {
		return err
	}
	return failure
}

// tend keeps the key split while this node needs that, and sees to its merge afterwards.
func (s *split) tend() {
	defer s.forget(s)
	clock := s.link.Clock
	for before := clock.Now(); s.find(s.key.Load().Key) == s; {
		select {
		case <-time.After(clock.Jitter(s.interval())):
		case <-s.closing:
			return
		}
		now, key, allUp := clock.Now(), *s.key.Load(), s.link.ServersDown() == 0
		rate := float64(s.calls.Swap(0)*s.link.FleetSize()) / (now - before).Seconds()
		before = now
		wanted := key.Shards > 0 || rate > hotkey.SplitAbove/4
		switch l := s.layout.Load(); {
		case now-time.Duration(s.usedAt.Load()) > 5*s.interval() && allUp:
			return
		case l == nil:
		case !wanted:
			<-s.start(key, 1, look)
		case allUp && s.lopsided(l):
			<-s.start(key, 1, reshard)
			<-s.start(key, 1, divide)
		default:
			<-s.start(key, 1, extend)
		}
	}
}

// lopsided reports whether a primary has more of a key's shards than an even spread would
// give it, as happens when primaries are added or slots move.
func (s *split) lopsided(l *layout) bool {
	servers, perServer := len(s.tags()), map[string]int{}
	for _, name := range l.names {
		perServer[s.link.Locate(name)]++
		if servers > 0 && perServer[s.link.Locate(name)] > (len(l.names)+servers-1)/servers {
			return true
		}
	}
	return false
}

// tags returns a hash tag on each primary, or none if they are not known within the timeout.
func (r *Router) tags() []int {
	budget := r.link.Budget(context.Background(), r.link.Clock.Now())
	tags, _ := r.link.Tags(&budget) // with none, nothing is split
	return tags
}

// tagsFor returns the hash tags that would spread a key's shards over the primaries.
func (r *Router) tagsFor(key Key, cost int64) (tags []string) {
	servers := r.tags()
	if len(servers) == 0 {
		return nil
	}
	first := int(r.link.Clock.Random() % uint64(len(servers)))
	for i := range hotkey.Shards(key.Shards, len(servers), r.link.FleetSize(), key.Limit.Burst, cost) {
		tags = append(tags, strconv.Itoa(servers[(first+i)%len(servers)]))
	}
	return tags
}

// askHome sends a request to the key's home. That is not split while it has long leases out,
// so those are recalled.
func (s *split) askHome(key Key, q local.Request) (reply *local.Reply, err error) {
	budget := s.link.Budget(context.Background(), s.link.Clock.Now())
	s.recalls.Collect(&budget, key.Name, func(bool) (unreported bool) {
		var replies []local.Reply
		replies, err = s.link.Ask([]local.Target{key.Target}, func(int) local.Request { return q })
		reply = &replies[0]
		return err == nil && reply.Unreported
	})
	return reply, err
}

// settle does a job.
func (s *split) settle(key Key, cost int64, why purpose) error {
	q := local.Request{Op: local.Peek, Cost: 1}
	if why == divide || why == extend {
		defer func() { s.askedAt.Store(int64(s.link.Clock.Now())) }()
		if tags := s.tagsFor(key, cost); len(tags) > 1 {
			q.Op, q.Split = local.Divide, &local.Split{Tags: strings.Join(tags, ","), Wanted: local.Ceil(3 * s.interval())}
		}
	}
	home, err := s.askHome(key, q)
	if err != nil {
		return err
	}
	if home.Layout.Epoch == 0 {
		s.layout.Store(nil)
		return nil
	}
	l := s.layout.Load()
	isNew := l == nil || l.epoch != home.Layout.Epoch
	if isNew {
		l = newLayout(key.Name, home.Layout)
	}

	merging := why == merge || why == reshard && !isNew || home.Layout.Wanted == 0
	if merging || why == openShards || why == divide {
		// A shard that is away opens when it is back. A merge needs them all, and one that
		// stopped halfway would leave the key with fewer.
		replies, err := s.handOut(key, l, local.OpenShard, home)
		halfMerged := slices.ContainsFunc(replies, func(r local.Reply) bool { return r.Status == local.Moved })
		if halfMerged || merging && err == nil {
			return s.merge(key, l, home, why)
		}
	}
	s.layout.Store(l)
	return nil
}

// handOut sends each shard its part of home's state, with op.
func (s *split) handOut(key Key, l *layout, op local.Op, home *local.Reply) ([]local.Reply, error) {
	count := len(l.names)
	return s.link.Ask(l.under(key.Limit), func(i int) local.Request {
		all := local.Part(key.Limit.Burst-home.Left, i, count)
		leased := min((home.Out+int64(count)-1)/int64(count), all)
		part := &local.Split{Used: all - leased, Leased: leased, AsOf: home.Now, Blocked: home.Retry}
		if key.Limit.Kind.IsBucket() && home.Left < 0 {
			part.DrainsIn = home.Reset
		}
		return local.Request{Op: op, Split: part}
	})
}

// merge closes the shards, and gives their usage to home.
func (s *split) merge(key Key, l *layout, home *local.Reply, why purpose) error {
	replies, err := s.handOut(key, l, local.CloseShard, home)
	if err != nil {
		s.layout.Store(l)
		return err
	}
	sum := &local.Split{Epoch: l.epoch, Rest: rest}
	if why == reshard {
		sum.Rest = 0
	}
	var drainsIn local.Micros
	for _, r := range replies {
		sum.AsOf, drainsIn = max(sum.AsOf, r.Now), max(drainsIn, r.Reset)
	}
	windowStart, _ := key.Limit.Window(sum.AsOf)
	for i, shard := range l.under(key.Limit) {
		if r := &replies[i]; key.Limit.Kind.IsBucket() || r.Now >= windowStart {
			sum.Used += shard.Limit.Burst - r.Left - r.Out
			sum.Leased += r.Out
		}
	}
	if key.Limit.Kind.IsBucket() && sum.Used > key.Limit.Burst {
		sum.DrainsIn = drainsIn
	}
	if _, err := s.askHome(key, local.Request{Op: local.Merge, Split: sum}); err != nil {
		return err
	}
	s.layout.CompareAndSwap(l, nil)
	return nil
}
