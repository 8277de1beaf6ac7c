package allot

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/local"
)

const (
	// A node looks at a split key's home every tendEvery, or less often in a fleet so
	// large that more than tendRate nodes would in a second. It asks for the split to
	// last three such spans, and forgets a key that it has not used for five.
	tendEvery = 2 * time.Second
	tendRate  = 500
)

var errUnsettled = errors.New("the key is being split or merged")

// split is a node's knowledge of one key's shards. It carries out the steps that
// local/split.go describes.
type split struct {
	id    local.Key
	rule  *Rule
	print hotkey.Print
	name  string // of the home record

	layout atomic.Pointer[layout] // nil if the key is not split
	used   atomic.Int64           // when it last was
	calls  atomic.Int64           // to its shards
	tried  atomic.Int64           // when this node last asked for a split

	mu   sync.Mutex
	jobs [merge + 1]*job // under way, by purpose
}

// purpose is what a node wants of a key's home.
type purpose uint8

const (
	look   purpose = iota // learn the layout, and merge the key if nobody wants it split
	begin                 // the same, and open the shards
	extend                // look, and keep it split
	divide                // split it, or keep it so, and open the shards
	merge
)

type job struct {
	done chan struct{}
	err  error
}

// start has a job done, or joins one that is under way.
func (s *split) start(p *plan, cost int64, why purpose) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[why] == nil {
		j := &job{done: make(chan struct{})}
		s.jobs[why] = j
		go func() {
			j.err = s.settle(p, cost, why)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.jobs[why] = nil
			close(j.done)
		}()
	}
	return s.jobs[why]
}

// await reports whether the job succeeded within a caller's patience.
func (j *job) await(p *patience) bool { return p.await(j.done, nil) == nil && j.err == nil }

// mayTry keeps a node from asking again and again for a split that home refuses.
func (s *split) mayTry(now time.Duration) bool {
	tried := time.Duration(s.tried.Load())
	return tried == 0 || now-tried > tendEvery
}

func (s *split) interval() time.Duration {
	return max(tendEvery, time.Duration(s.rule.lim.link.fleet.Size())*time.Second/tendRate)
}

// tend keeps the key split while this node needs that, and sees to its merge afterwards.
func (s *split) tend(p *plan) {
	lim := s.rule.lim
	defer func() {
		s.bequeath()
		lim.splits.forget(s)
	}()
	for before := lim.clock.Now(); lim.splits.find(s.id) == s; {
		select {
		case <-time.After(lim.link.jitter.around(s.interval())):
		case <-lim.closing:
			return
		}
		now := lim.clock.Now()
		rate := float64(s.calls.Swap(0)*lim.link.fleet.Size()) / (now - before).Seconds()
		if before = now; now-time.Duration(s.used.Load()) > 5*s.interval() && lim.link.away.Load() == 0 {
			return
		}
		l := s.layout.Load()
		if l == nil {
			continue
		}
		if cached := l.plans.Load(); cached != nil {
			p = cached.home
		}
		why := look
		if p.shards > 0 || rate > hotkey.SplitAbove/4 {
			why = extend
		}
		<-s.start(p, 1, why).done
	}
}

// bequeath keeps what the shards last said as the word of their key, for a fallback.
func (s *split) bequeath() {
	lim, l := s.rule.lim, s.layout.Load()
	if l == nil || l.plans.Load() == nil {
		return
	}
	home, now := claim{rule: s.rule, plan: l.plans.Load().home, print: s.print}, lim.clock.Now()
	sum := local.Word{Limit: &home.spec, Sent: now}
	for i := range l.names {
		shard := home
		shard.enter(s, l, i)
		if w := shard.lastWord(); w != nil {
			u := &sum.Usage
			u.Used, u.Until, u.Blocked = u.Used+w.Usage.Used, max(u.Until, w.Usage.Until), max(u.Blocked, w.Usage.Blocked)
		}
	}
	lim.memo.bequeath(s.id, &sum, lim.clock.Read(now))
	lim.remembered()
}

// settle does a job.
func (s *split) settle(p *plan, cost int64, why purpose) error {
	lim := s.rule.lim
	home := &claim{rule: s.rule, plan: p, print: s.print, cost: cost, record: s.name}
	q := home.peekRequest()
	if why == divide || why == extend {
		defer func() { s.tried.Store(int64(lim.clock.Now())) }()
		if tags := lim.link.shardTags(home.shardCount()); tags != "" {
			q.Op, q.Member, q.Patience = local.Divide, tags, local.Ceil(3*s.interval())
		}
	}
	reply, err := home.exchange(q)
	if err != nil {
		return err
	}
	if reply.Layout.Epoch == 0 {
		s.layout.Store(nil)
		return nil
	}
	l := s.layout.Load()
	if l == nil || l.epoch != reply.Layout.Epoch {
		l = newLayout(s.name, reply.Layout)
	}

	merging := why == merge || reply.Layout.Wanted == 0
	if merging || why == begin || why == divide {
		// A shard that is away begins when it is back. A merge needs them all, and one that
		// stopped halfway would leave the key with fewer.
		replies, err := s.handOut(home, l, local.Begin, reply)
		ended := slices.ContainsFunc(replies, func(r local.Reply) bool { return r.Status == local.Moved })
		if ended || merging && err == nil {
			return s.merge(home, l, reply)
		}
	}
	s.layout.Store(l)
	return nil
}

// merge ends the shards, and gives their usage to home.
func (s *split) merge(home *claim, l *layout, state *local.Reply) error {
	replies, err := s.handOut(home, l, local.End, state)
	if err != nil {
		s.layout.Store(l)
		return err
	}
	q := local.Request{Op: local.Merge, Limit: &home.spec, Lease: local.Renewal{Seq: int64(l.epoch)}}
	for _, r := range replies {
		q.Stamp = max(q.Stamp, r.Now)
	}
	for i, r := range replies {
		if start, _ := home.spec.Window(q.Stamp); home.spec.Kind.IsBucket() || r.Now >= start {
			q.Cost += l.plan(home.plan, i).spec.Burst - r.Left - r.Out
			q.Count += r.Out
		}
	}
	if _, err = home.exchange(q); err == nil {
		s.layout.CompareAndSwap(l, nil)
	}
	return err
}

// handOut sends each shard its part of home's state, with op.
func (s *split) handOut(home *claim, l *layout, op local.Op, state *local.Reply) ([]local.Reply, error) {
	count := int64(len(l.names))
	part := func(n int64) int64 { return (n + count - 1) / count }
	q := local.Request{Op: op, Cost: part(home.spec.Burst - state.Left - state.Out), Count: part(state.Out), Stamp: state.Now, Patience: state.Retry}
	replies := make([]local.Reply, count)
	err := home.onShards(s, l, new(patience), func(shard *claim, _ *patience) error {
		q := q
		q.Limit = &shard.spec
		reply, err := shard.exchange(q)
		if err == nil {
			replies[shard.shard] = *reply
		}
		return err
	})
	return replies, err
}

// exchange sends a request that no caller is waiting for, and waits for the reply.
func (c *claim) exchange(q local.Request) (*local.Reply, error) {
	lim := c.rule.lim
	now := lim.clock.Now()
	patience := lim.newPatience(context.Background(), now)
	c.send(now, q)
	return c.receive(&patience)
}

// shardTags returns hash tags that put count shards on different primaries, as far as
// there are enough, or "" if that is no split.
func (k *link) shardTags(count int) string {
	servers := k.tags()
	if count < 2 {
		return ""
	}
	tags, first := make([]string, count), int(rand.Uint64()%uint64(len(servers)))
	for i := range tags {
		tags[i] = strconv.Itoa(servers[(first+i)%len(servers)])
	}
	return strings.Join(tags, ",")
}

// tags returns a hash tag on each primary.
func (k *link) tags() (tags []int) {
	for _, s := range *k.servers.Load() {
		if tag := s.tag.Load(); tag >= 0 {
			tags = append(tags, int(tag))
		}
	}
	if len(tags) == 0 {
		return []int{0}
	}
	slices.Sort(tags)
	return tags
}
