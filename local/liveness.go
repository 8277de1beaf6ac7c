package local

// A slot under a Concurrency limit has one of two lives. A short slot lasts for the limit's Per,
// and its node renews it every second. A long slot lasts for LongSlotLife, unless its node dies
// first. Only heartbeats can tell that, and they go to another key, so each request brings the
// record what its sender has learned from them.
//
// One rule makes a report of a death safe, however late it comes: a node writes long slots only
// before the time at which it could be declared dead. So those that it had at its death expire
// within LongSlotLife of that time, and those that it has renewed since its return do not.

const (
	// SlotLife is how long a node's slots outlast the last that Redis heard from it.
	SlotLife = 5 * Second

	// LongSlotLife is how long a long slot outlives its last renewal while its node is alive.
	LongSlotLife = 180 * Second

	// NodeNameLength is that of every node's name. The member of a slot begins with the name.
	NodeNameLength = 13
)

// Liveness is what the sender of a request for a slot knows of the nodes on the record's server.
// Its times are on that server's clock.
type Liveness struct {
	// AliveUntil is the soonest that the sender could be declared dead. A slot that it takes or
	// renews before then is long. It is zero in a request for a short slot.
	AliveUntil Micros
	Deaths     []Death // the latest first
}

// Death says that a node with long slots had been silent for SlotLife at some time. The node may
// have come back since.
type Death struct {
	Node string
	At   Micros
}

// GrantsLongSlot reports whether a slot that q takes or renews at the time now is long.
func (q *Request) GrantsLongSlot(now Micros) bool {
	return q.Liveness != nil && now < q.Liveness.AliveUntil
}

// dropDead removes the long slots that nodes had when they died. That takes a look at every long
// slot, so it is done once for each death. It is the twin of remote/lua/modules/deaths.lua.
func (s *set) dropDead(l *Limit, now Micros, deaths []Death) {
	if len(deaths) == 0 || len(s.members) == 0 || deaths[0].At <= s.lastDeath {
		return
	}
	diedAt := map[string]Micros{}
	for _, death := range deaths {
		if death.At > s.lastDeath {
			diedAt[death.Node] = death.At
		}
	}
	s.lastDeath = deaths[0].At
	for name, e := range s.members {
		at, died := diedAt[name[:min(len(name), NodeNameLength)]]
		isLong := expiryOf(e) > now+l.Per
		if died && isLong && expiryOf(e) < at+LongSlotLife {
			s.remove(e)
		}
	}
}
