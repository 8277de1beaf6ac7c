package sim

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// simRedis is a Redis that loses data only in a flush. Its records are local.Record, which
// the tests of package remote hold to the same answers as the Lua scripts.
type simRedis struct {
	mu       sync.Mutex
	offset   time.Duration // of its clock from the true time
	latest   time.Time     // the most that its clock read before a step back
	records  map[string]*local.Record
	targets  []local.Target // each record, under the limit that it was first asked with
	receipts map[receiptLane]receipt
	beats    map[string]local.Micros
	holders  map[string]local.Micros // the last beats of the nodes with long slots
	left     map[string]bool
	list     simList
	demand   map[string]map[string]simReport // by record and node

	lost, restoring, made local.Micros // the marks in the fleet record

	subscribed []*subscription
	log        []string // of notices
}

type receiptLane struct {
	key  string
	lane int
}

// receipt is a lane's last command. It has no replies if its node gave it up before it ran.
type receipt struct {
	seq     int64
	replies []local.Reply
}

func newSimRedis(offset time.Duration) *simRedis {
	return &simRedis{
		offset: offset, records: map[string]*local.Record{}, receipts: map[receiptLane]receipt{},
		beats: map[string]local.Micros{}, holders: map[string]local.Micros{}, left: map[string]bool{},
		demand: map[string]map[string]simReport{},
	}
}

// flush loses all data. Subscriptions stay.
func (r *simRedis) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.records)
	clear(r.receipts)
	clear(r.beats)
	clear(r.holders)
	clear(r.demand)
	r.targets, r.list, r.lost, r.restoring, r.made = nil, simList{}, 0, 0, 0
}

func (r *simRedis) now() local.Micros { return local.Micros(time.Now().Add(r.offset).UnixMicro()) }

// clock returns what the clock reads, and the most that it has ever read.
func (r *simRedis) clock() (now, latest time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now = time.Now().Add(r.offset)
	if now.After(r.latest) {
		r.latest = now
	}
	return now, r.latest
}

func (r *simRedis) stepBack(d time.Duration) {
	r.clock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.offset -= d.Truncate(time.Microsecond)
}

func (r *simRedis) record(name string, limit *local.Limit) *local.Record {
	if r.records[name] == nil {
		r.records[name] = new(local.Record)
		r.targets = append(r.targets, local.NewTarget(name, limit))
	}
	return r.records[name]
}

// targetsOf returns the records of simKey under a rule: its home, and any shards.
func (r *simRedis) targetsOf(rule string) (found []local.Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, target := range r.targets {
		if strings.Contains(target.Name, ":"+rule+":"+simKey) {
			found = append(found, target)
		}
	}
	return found
}

// apply runs one request, as a node with a perfect wire might.
func (r *simRedis) apply(target local.Target, q local.Request) local.Reply {
	q.Limit = target.Limit
	return r.exec(script{names: []string{target.Name}, requests: []local.Request{q}})[0]
}

// script is what a command puts on the wire.
type script struct {
	names    []string
	requests []local.Request
	receipt  remote.Receipt
}

// exec is the twin of remote/lua/main.lua. It returns nil if the sender has given up on s.
func (r *simRedis) exec(s script) []local.Reply {
	r.mu.Lock()
	defer r.mu.Unlock()
	lane := receiptLane{s.receipt.Key, s.receipt.Lane}
	if lane.key != "" && r.receipts[lane].seq >= s.receipt.Seq {
		return nil
	}
	replies := make([]local.Reply, len(s.requests))
	var tied []*local.Record
	var times []local.Micros
	for i := range s.requests {
		q := &s.requests[i]
		tied, times = append(tied, r.record(s.names[i], q.Limit)), append(times, r.now())
		switch first := i + 1 - len(tied); {
		case q.WithNext:
			continue
		case first == i:
			replies[i] = tied[0].Apply(r.now(), q)
		default:
			local.TakeAll(tied, times, s.requests[first:i+1], replies[first:i+1])
		}
		tied, times = nil, nil
	}
	if lane.key != "" {
		r.receipts[lane] = receipt{s.receipt.Seq, replies}
	}
	return replies
}

// lookup is the twin of remote/lua/receipt.lua.
func (r *simRedis) lookup(wanted remote.Receipt) []local.Reply {
	r.mu.Lock()
	defer r.mu.Unlock()
	lane := receiptLane{wanted.Key, wanted.Lane}
	if r.receipts[lane].seq != wanted.Seq {
		r.receipts[lane] = receipt{seq: wanted.Seq}
	}
	return r.receipts[lane].replies
}

// beat is the twin of remote/lua/beat.lua, without its forgetting.
func (r *simRedis) beat(p remote.Pulse) remote.Beat {
	r.mu.Lock()
	defer r.mu.Unlock()
	node, role := p.Node, p.Role
	now, stored := r.now(), r.beats[node]
	isNew, missing := r.made == 0, false
	if role == remote.Outsider {
		r.left[node] = r.left[node] || stored > 0
		delete(r.beats, node)
	} else if !r.left[node] {
		r.beats[node] = max(now, stored)
		if missing = stored < p.Last; missing || isNew && len(r.subscribed) > 0 {
			r.lost = now
		}
		if isNew {
			r.made = now
		}
		if p.Restoring {
			r.restoring = now
		}
		delete(r.holders, node)
		if role == remote.SlotHolder {
			r.holders[node] = r.beats[node]
		}
	}
	leftOf := func(span, mark local.Micros) local.Micros { return min(max(mark+span-now, 0), span) }
	reply := remote.Beat{
		Now: now, Missing: missing, Deaths: r.deaths(now),
		Restoring: leftOf(local.RestoreTime, r.lost), Prolonged: leftOf(2*local.Second, r.restoring), Young: leftOf(local.RestoreTime, r.made),
	}
	for _, at := range r.beats {
		if at >= now-remote.NodeLife {
			reply.Nodes++
		}
	}
	return reply
}

func (r *simRedis) deaths(now local.Micros) (deaths []local.Death) {
	for node, beat := range r.holders {
		if at := beat + local.SlotLife; at <= now && now < at+local.LongSlotLife {
			deaths = append(deaths, local.Death{Node: node, At: at})
		}
	}
	slices.SortFunc(deaths, func(a, b local.Death) int { return cmp.Or(cmp.Compare(b.At, a.At), cmp.Compare(a.Node, b.Node)) })
	return deaths[:min(len(deaths), remote.MaxDeaths)]
}
