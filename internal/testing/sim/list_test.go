package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// simList is the twin of remote/lua/list.lua, without its bounds and its forgetting.
type simList struct {
	entries     map[string]listed
	epoch, last int64
}

type listed struct {
	remote.Entry
	place int64
}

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
	list, before := &r.list, r.list.last
	reply.Now, reply.Place = r.now(), c.Place
	ids := slices.Clone(c.Lookups)
	for _, e := range c.Writes {
		reply.Outcomes = append(reply.Outcomes, remote.WriteOutcome{Previous: list.entries[e.ID].Entry})
		list.write(e, reply.Now)
		ids = append(ids, e.ID)
	}
	if c.Page > 0 && c.Place < list.last {
		unread := slices.DeleteFunc(slices.Collect(maps.Values(list.entries)), func(e listed) bool { return e.place <= c.Place })
		slices.SortFunc(unread, func(a, b listed) int { return cmp.Compare(a.place, b.place) })
		for _, e := range unread[:min(len(unread), c.Page)] {
			ids, reply.Place = append(ids, e.ID), e.place
		}
	}
	for _, id := range ids {
		if e, found := list.entries[id]; found {
			reply.Entries = append(reply.Entries, e.Entry)
		}
	}
	reply.Epoch, reply.Last = list.epoch, list.last
	return reply, list.last > before
}

func (l *simList) write(e remote.Entry, now local.Micros) {
	old := l.entries[e.ID].Entry
	if e.Version == 0 {
		if e.Class == remote.ClassLift && old.Class != remote.ClassBlock {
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
		l.entries = map[string]listed{}
	}
	l.last = max(l.last+1, int64(now))
	l.entries[e.ID], l.epoch = listed{e, l.last}, cmp.Or(l.epoch, l.last)
}
