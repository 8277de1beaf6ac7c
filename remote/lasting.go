package remote

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// On a server that evicts only keys with a TTL, the records of quotas, calendars and holds have none: see
// lua/modules/lasting.lua. This file marks their requests, and enters them in the server's index,
// from which sweep.go deletes them when they end.
//
// On a cluster a script cannot reach both a record and the index. So the entry is a command of its
// own, ahead of the script in the same pipeline, and holds the soonest that the record could end.

// indexMargin is the least time before a new entry is due. The record is written by then, so a
// sweep does not drop the entry for lack of one.
const indexMargin = 2 * local.Second

// index names the index of the server that holds a hash tag.
func (s Space) index(tag int) string { return s.own("ends", tag) }

// mustLast reports whether the step's record is of a kind that eviction would hurt for long.
func (s *Step) mustLast() bool {
	kind := s.Request.Limit.Kind
	return kind.IsLasting() || kind == local.HoldID
}

// soonestEnd is when the record of a step that must last ends, unless a block, a debt or a lease
// keeps it longer.
func (s *Step) soonestEnd() local.Micros {
	l := s.Request.Limit
	switch l.Kind {
	case local.Quota:
		return l.Until + local.QuotaGrace
	case local.HoldID:
		return s.Date + local.AttemptMemory
	default:
		_, end := l.Window(s.Date)
		return end
	}
}

// learnEvictionFor makes sure that the server has been asked what it evicts, if the calls depend on
// that. Otherwise a node's first request could sell out a quota, and leave it with a TTL for good.
func (n *session) learnEvictionFor(calls []*Call) {
	if n.server.eviction.Load() != nil {
		return
	}
	for _, call := range calls {
		for i := range call.Steps {
			if call.Steps[i].mustLast() {
				n.server.readEviction(n.ctx)
				return
			}
		}
	}
}

// markLasting gives the commands the server's index, if their records are to go without a TTL.
func (s *server) markLasting(commands []*Command) {
	if !s.lasting() {
		return
	}
	for _, c := range commands {
		if slices.ContainsFunc(c.Steps, (*Step).mustLast) {
			c.Index = s.link.Space.index(s.place().Tag)
		}
	}
}

// lasting reports whether the record of one of the command's steps is to go without a TTL.
func (c *Command) lasting(step *Step) bool { return c.Index != "" && step.mustLast() }

// withIndexing returns calls, led by the one that enters the commands' lasting records in their
// index, if they write any. Should that one fail, the next write of a record makes up for it.
func withIndexing(ctx context.Context, commands []*Command, calls []*scriptCall) []*scriptCall {
	var args []any
	for _, c := range commands {
		for _, step := range c.Steps {
			if !c.lasting(step) || step.Request.Op == local.Peek {
				continue
			}
			if args == nil {
				args = []any{"zadd", c.Index} // a batch is for one server
			}
			args = append(args, int64(max(step.soonestEnd(), step.Date+indexMargin)), step.Name)
		}
	}
	if args == nil {
		return calls
	}
	return append([]*scriptCall{{Cmd: redis.NewCmd(ctx, args...)}}, calls...)
}
