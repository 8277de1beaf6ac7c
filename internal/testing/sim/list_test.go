package sim

import (
	"context"
	"slices"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// simList is the twin of remote/lua/list.lua, without its bounds and its forgetting.
type simList struct {
	entries map[string]remote.Entry
	order   []string // the id of each write; the first has the place after epoch
	epoch   int64
}

func (l *simList) last() int64 { return l.epoch + int64(len(l.order)) }

func (w *simWire) List(_ context.Context, c remote.ListCall) (reply remote.ListReply, err error) {
	err = w.trip(9, func(isCopy, heard bool) {
		if isCopy { // a node sends no call twice
			return
		}
		got, changed := w.redis.callList(c)
		if heard {
			reply = got
		}
		for _, s := range w.redis.subscriptions() {
			if changed {
				s.deliver(remote.Message{Text: c.Node + "\n" + string(remote.Listed)})
			}
		}
	})
	return reply, err
}

func (r *simRedis) callList(c remote.ListCall) (reply remote.ListReply, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	list, before := &r.list, r.list.last()
	reply.Now, reply.Place = r.now(), c.Place
	ids := slices.Clone(c.Lookups)
	for _, e := range c.Writes {
		reply.Outcomes = append(reply.Outcomes, remote.WriteOutcome{Previous: list.entries[e.ID]})
		list.write(e, reply.Now)
		ids = append(ids, e.ID)
	}
	if from := max(c.Place, list.epoch); c.Page > 0 && from < list.last() {
		reply.Place = min(from+int64(c.Page), list.last())
		ids = append(ids, list.order[from-list.epoch:reply.Place-list.epoch]...)
	}
	for _, id := range ids {
		if e, found := list.entries[id]; found {
			reply.Entries = append(reply.Entries, e)
		}
	}
	reply.Epoch, reply.Last = list.epoch, list.last()
	return reply, list.last() > before
}

func (l *simList) write(e remote.Entry, now local.Micros) {
	old := l.entries[e.ID]
	if e.Version == 0 {
		if e.Class == remote.ClassLift && e.Ends == 0 && old.Class != remote.ClassBlock {
			return
		}
		e.Version = max(int64(now), old.Version+1)
		e.Ends += local.Micros(e.Version)
	}
	ends := max(e.Ends, old.Ends)
	if old.Version >= e.Version {
		e = old
	}
	if e.Ends = ends; e == old || ends <= now {
		return
	}
	if l.entries == nil {
		l.entries, l.epoch = map[string]remote.Entry{}, int64(now)
	}
	l.entries[e.ID], l.order = e, append(l.order, e.ID)
}
