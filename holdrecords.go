package allot

import (
	"math"

	"github.com/allot/allot/internal/hold"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// This file is where holds are kept: in Redis, or in the tables of a limiter without it.

// keepHolds gives the limiter its keeper of holds. It must have its link or its tables.
func (l *Limiter) keepHolds() {
	c := hold.Config{Records: holdsInMemory{l}, Clock: l.clock, Timeout: l.timeout, NewID: l.newID, MaxWatched: math.MaxInt}
	if l.link != nil {
		c.Records, c.Space, c.MaxWatched = holdsInRedis{l}, l.link.Space, (l.maxKeys+3)/4
	}
	l.holds = hold.NewKeeper(c)
}

// holdsInRedis implements [hold.Records].
type holdsInRedis struct{ *Limiter }

func (l holdsInRedis) SendToHold(id string, q local.Request) hold.Call {
	pending := remote.NewPending()
	pending.Add(l.link.Space.Hold(id), &q)
	l.link.Send(pending, l.clock.Now())
	return func(b *remote.Budget) (local.Reply, error) {
		if err := l.link.Wait(b, pending); err != nil {
			return local.Reply{}, err
		}
		return pending.Steps[0].Reply, pending.Steps[0].Err
	}
}

func (l holdsInRedis) SendToTokens(target local.Target, q local.Request) hold.Call {
	sent := l.sendAfter(noPeriod, target, q, delivery(q.Op == local.Refund || q.Op == local.KeepPart))
	return func(b *remote.Budget) (local.Reply, error) {
		if err := l.link.Await(b, sent.Name, sent.done); err != nil {
			return local.Reply{}, err
		}
		return sent.Reply, sent.Err
	}
}

func (l holdsInRedis) Refunded(part *hold.Part) {
	l.creditTenant(part)
	if r := l.ruleOf(remote.SubjectOf(part.Name)); r != nil {
		r.refunded.Add(part.Cost)
	}
}

// holdsInMemory implements [hold.Records].
type holdsInMemory struct{ *Limiter }

func (l holdsInMemory) SendToHold(id string, q local.Request) hold.Call {
	reply, err := l.holdTable.Apply(id, l.clock.Steady(l.clock.Now()), &q)
	l.sweeper.Schedule()
	return func(*remote.Budget) (local.Reply, error) { return reply, err }
}

func (l holdsInMemory) SendToTokens(target local.Target, q local.Request) hold.Call {
	reply := l.changeTable(target, q)
	l.holds.Observe(target, &reply)
	return func(*remote.Budget) (local.Reply, error) { return reply, nil }
}

func (l holdsInMemory) Refunded(part *hold.Part) {
	l.creditTenant(part)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rules[part.Key.Group>>kindBits].refunded.Add(part.Cost)
}
