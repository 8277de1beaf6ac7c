package allot_test

import (
	"context"
	"sync"
	"time"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// simRedis is a Redis that never loses data. Its records are local.Record, which
// the tests of package remote hold to the same answers as the Lua scripts.
type simRedis struct {
	mu      sync.Mutex
	offset  time.Duration // of its clock from the true time
	latest  time.Time     // the most that its clock read before a step back
	records map[string]*local.Record
	beats   map[string]local.Micros
	left    map[string]bool
	lost    local.Micros // when a node last found its heartbeat missing
}

func newSimRedis(offset time.Duration) *simRedis {
	return &simRedis{offset: offset, records: map[string]*local.Record{}, beats: map[string]local.Micros{}, left: map[string]bool{}}
}

func (r *simRedis) now() local.Micros { return local.Micros(time.Now().Add(r.offset).UnixMicro()) }

// clock returns what the clock reads, and the most that it has ever read.
func (r *simRedis) clock() (now, latest time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now = time.Now().Add(r.offset); now.After(r.latest) {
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

func (r *simRedis) apply(name string, q *local.Request) local.Reply {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.records[name] == nil {
		r.records[name] = new(local.Record)
	}
	return r.records[name].Apply(r.now(), q)
}

// beat is the twin of remote/lua/beat.lua, without its forgetting.
func (r *simRedis) beat(node string, last local.Micros) remote.Beat {
	const live = 3500 * local.Millisecond
	r.mu.Lock()
	defer r.mu.Unlock()
	now, stored := r.now(), r.beats[node]
	if !r.left[node] {
		if r.beats[node] = max(now, stored); stored < last {
			r.lost = now
		}
	}
	reply := remote.Beat{Now: now, Restoring: min(max(r.lost+local.RestoreTime-now, 0), local.RestoreTime)}
	for _, at := range r.beats {
		if at >= now-live {
			reply.Nodes++
		}
	}
	return reply
}

func (r *simRedis) leave(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.left[node] = r.left[node] || r.beats[node] > 0
	delete(r.beats, node)
}

// oneServer is the part of a store that says it has a single, sound server.
type oneServer struct{}

func (oneServer) Check(context.Context) error { return nil }
func (oneServer) Addr() string                { return "simulated" }
func (oneServer) Sharded() bool               { return false }
func (oneServer) Locate(string) string        { return "" }
func (oneServer) Servers() []remote.Server    { return []remote.Server{{}} }
func (oneServer) Remap(context.Context)       {}
