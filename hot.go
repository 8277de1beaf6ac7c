package allot

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/allot/allot/hotkey"
	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/shard"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
	leasesync "github.com/allot/allot/sync"
)

// hotKey is a key, or one of its shards, that is asked for often under one limit. After a
// change of limit the key is cold again, and the old entry hands back its lease. It implements
// [leasesync.Owner].
type hotKey struct {
	// What an admission reads comes first, next to the links of its node.
	fingerprint hotkey.Fingerprint
	policy      *policy
	leasesync.Holder

	rule *Rule
	key  string // shortened or masked, if it is long
	cost int64  // of a typical request
	// wasSecret is whether its rule's keys were when it became hot. A reload may change that.
	wasSecret bool

	calls      int64 // to Redis
	callsSince time.Duration
}

// hotHash is a key's place among the hot ones, under one policy.
func (r *ruleState) hotHash(p *policy, key hotkey.Fingerprint) uint64 {
	return r.secret.Hash(key) ^ p.id
}

// findHot returns the entry for a key, if it is hot and n is a cost that could pass.
func (r *ruleState) findHot(p *policy, key hotkey.Fingerprint, n int64) *hotKey {
	node := r.lim.hot.Find(r.hotHash(p, key))
	if node == nil || uint64(n-1) >= p.hotCost {
		return nil
	}
	if h := &node.Value; h.fingerprint == key && (h.policy == p || h.rule.ruleState == r && h.policy.same(p)) {
		return h
	}
	return nil
}

// shardFingerprint is the fingerprint of a key's shard, in one split of the key.
func shardFingerprint(key hotkey.Fingerprint, shard local.Target) hotkey.Fingerprint {
	return key.OfShard(shard.Key.Check + uint64(shard.Limit.Epoch))
}

// observe counts a request for a cold record. One that has had many becomes hot for later
// requests. One that is in steady use becomes hot at once, and is returned: this request then
// brings its first lease, at no further call.
func (l *Limiter) observe(req *request, target local.Target, now time.Duration) *hotKey {
	p, fingerprint := req.policy, req.fingerprint
	if p.hotCost == 0 {
		return nil
	}
	if target.Limit.Whole != nil {
		fingerprint = shardFingerprint(fingerprint, target)
	}
	hash := req.rule.hotHash(p, fingerprint)
	if heat, busy := l.detector.Observe(hash, now, req.cost); busy {
		heat.Far = l.doorkeeper.Knows(hash, now)
		l.makeHot(req, fingerprint, target, heat, now)
		return nil
	}
	heat, steady := l.doorkeeper.Admit(hash, now, req.cost)
	if steady && heat.SuitsLongLease(target.Limit) && l.link.HasNotices() && l.background.Leases.HasRoom() {
		return l.makeHot(req, fingerprint, target, heat, now)
	}
	return nil
}

// visit tells the doorkeeper of Redis's answer to a request for a cold key.
func (l *Limiter) visit(req *request, reply *local.Reply, now time.Duration) {
	needed := reply.RequestsToLease(&req.policy.spec, req.cost)
	if needed > 0 {
		needed += req.rule.savings.Caution()
	}
	l.doorkeeper.Visit(req.rule.hotHash(req.policy, req.fingerprint), now, needed)
}

// newHotKey returns an entry whose lease is blank.
func newHotKey(req *request, fingerprint hotkey.Fingerprint, target local.Target) *hotkey.Node[hotKey] {
	node := new(hotkey.Node[hotKey])
	h := &node.Value
	h.rule, h.policy, h.fingerprint, h.key = req.rule, req.policy, fingerprint, req.rule.keep(req.key)
	h.Target, h.Owner, h.cost, h.callsSince = target, h, req.cost, req.rule.lim.clock.Now()
	h.wasSecret = req.rule.facts().Keys != summary.Open
	h.MayBeLong = req.policy.longLeases && target.Limit.Whole == nil
	return node
}

func (h *hotKey) hash() uint64 { return h.rule.hotHash(h.policy, h.fingerprint) }

// makeHot returns a new entry for a record, or nil if it has one already or there is no room.
func (l *Limiter) makeHot(req *request, fingerprint hotkey.Fingerprint, target local.Target, heat local.Heat, now time.Duration) *hotKey {
	node := newHotKey(req, fingerprint, target)
	h := &node.Value
	h.cost = heat.Tokens / heat.Calls
	var leaseID string
	if !req.policy.noLease && !l.transient {
		leaseID = l.newID()
	}
	h.Lease.Init(target.Limit, leaseID, now, heat)
	if !l.background.Leases.Add(&h.Holder, func() bool { return l.hot.Add(h.hash(), node) }) {
		return nil
	}
	return h
}

// parkedKey is a hot key whose lease is parked. It implements [leasesync.Sleeper].
type parkedKey struct {
	rule   *Rule
	policy *policy
	key    string
}

func (h *hotKey) Park() leasesync.Sleeper {
	if hotkey.NewFingerprint(h.key) != h.fingerprint { // it has been shortened, and could not name its record
		return nil
	}
	h.rule.lim.hot.Remove(h.hash())
	return &parkedKey{h.rule, h.policy, h.key}
}

func (k *parkedKey) request() *request {
	return &request{rule: k.rule, policy: k.policy, key: k.key, fingerprint: hotkey.NewFingerprint(k.key), cost: 1}
}

func (k *parkedKey) Record() local.Target { return k.request().target() }

func (k *parkedKey) Wake(record local.Target) (*leasesync.Holder, func()) {
	req := k.request()
	node := newHotKey(req, req.fingerprint, record)
	return &node.Value.Holder, func() { k.rule.lim.hot.Restore(node.Value.hash(), node) }
}

// remember keeps Redis's reply to a request that was sent at some time: with its hot key,
// if it has one, or else in the cache.
func (l *Limiter) remember(target local.Target, hot *hotKey, q *local.Request, reply *local.Reply, sent time.Duration) {
	at := l.clock.Exchange(sent)
	switch {
	case hot != nil:
		hot.Remember(new(local.NewSnapshot(q, reply, at)))
	case q.Op == local.Peek && q.Limit.Kind == local.Distinct: // it says nothing of any one value
	case l.cache.Remember(target.Key, q, reply, at):
		l.sweeper.Schedule()
	}
}

// saveShards keeps what the shards of a key last said as the usage of the whole key, because
// the node is about to forget that it is split.
func (l *Limiter) saveShards(home local.Target, shards []local.Target) {
	now := l.clock.Now()
	sum := local.Snapshot{Limit: home.Limit, Sent: now}
	for _, shard := range shards {
		if last := l.cache.Get(shard.Key); last != nil {
			u := &sum.Usage
			u.Used, u.Until, u.Blocked = u.Used+last.Usage.Used, max(u.Until, last.Usage.Until), max(u.Blocked, last.Usage.Blocked)
		}
	}
	l.cache.SaveUsage(home.Key, &sum, l.clock.Instant(now))
	l.sweeper.Schedule()
}

func (h *hotKey) Outdated() bool { return !h.rule.policy.Load().same(h.policy) }

func (h *hotKey) BlockedFor() (left time.Duration) {
	if l := h.rule.lim; l.blocks.Any() {
		now := l.clock.Now()
		left, _ = l.blocks.Left(remote.SubjectOf(h.Name), now)
		left = max(left, h.rule.networkBlockedFor(h.key, now))
	}
	return left
}

func (h *hotKey) Retired() {
	l := h.rule.lim
	l.hot.Remove(h.hash())
	if last := h.Lease.Snapshot(); last.Sent > 0 {
		if h.rule.networkBlockedFor(h.key, l.clock.Now()) > 0 { // a lift of the network would not find it in the cache
			last = last.Unblocked()
		}
		l.cache.SaveUsage(h.Key, last, l.clock.Read())
		l.sweeper.Schedule()
	}
}

func (h *hotKey) Counted(answers local.Answers, upkeep leasesync.Upkeep) {
	r := h.rule.ruleState
	if upkeep.Leased|upkeep.Returned|upkeep.Wasted != 0 {
		r.leased.Add(upkeep.Leased)
		r.returned.Add(upkeep.Returned)
		r.wasted.Add(upkeep.Wasted)
	}
	if h.Limit.Whole != nil { // a shard's answers are counted as its key's, by the pipeline
		return
	}
	r.savings.Add(answers.Allowed - upkeep.Calls)
	now, key := r.lim.clock.Now(), h.key
	if h.wasSecret && r.facts().Keys == summary.Open {
		key = summary.Masked.Show(key)
	}
	r.count(h.Key, key, now, FromMemory, 0, answers.Allowed)
	r.count(h.Key, key, now, FromMemory, reasons[answers.Status], answers.Denied)
	if answers.Tokens != answers.Allowed {
		r.surcharge.Add(answers.Tokens - answers.Allowed)
	}
	h.calls += upkeep.Calls
	if now-h.callsSince >= time.Second/2 {
		h.splitIfCostly(now)
	}
}

// splitIfCostly has the key split if it costs the fleet too many calls. The other nodes are
// taken to be as busy as this one.
func (h *hotKey) splitIfCostly(now time.Duration) {
	l, p := h.rule.lim, h.policy
	rate := float64(h.calls*l.link.FleetSize()) / (now - h.callsSince).Seconds()
	h.calls, h.callsSince = 0, now
	if rate > hotkey.SplitAbove && p.splittable && p.overdraft == 0 {
		go l.shards.Consider(shard.Key{Target: h.Target, Shards: p.shards}, h.cost)
	}
}

// yielder lets other goroutines run now and then. Callers who are answered from memory never
// block, and could keep the replies from Redis from being read.
type yielder struct {
	clock   *clock.Clock
	answers atomic.Uint64 // from memory, other than by leases, which keep their own count
	skips   atomic.Int64  // yields that may be left out, because nobody else wanted to run
}

func (y *yielder) answered() {
	if y.answers.Add(1)%1024 == 0 {
		y.yield()
	}
}

func (y *yielder) yield() {
	if y.skips.Add(-1) >= 0 {
		return
	}
	before := y.clock.Now()
	runtime.Gosched()
	if y.clock.Now()-before < 50*time.Microsecond {
		y.skips.Store(31)
	}
}
