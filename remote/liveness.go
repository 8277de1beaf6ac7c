package remote

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/untraced"
	"github.com/allot/allot/local"
)

// This file ties long slots to heartbeats, as local/liveness.go describes: it picks the node's
// role, keeps what each server's heartbeat says, and adds that to the requests for slots.

const (
	// After an outage of Redis itself, the first node to return finds all others dead. So a node
	// that has been silent for rejoinAfter believes no new death for rejoinGrace, in which the
	// others' probes get through.
	rejoinAfter = 3 * local.Second
	rejoinGrace = 3 * local.Second

	// awaitBeatEvery is how often a caller looks whether a heartbeat has been answered.
	awaitBeatEvery = time.Millisecond
)

// longSlots is a node's use of long slots.
type longSlots struct {
	wanted    atomic.Bool
	lastAsked atomic.Int64 // when a request for one last left; zero if none can be in Redis
}

// roster is what a server's latest heartbeat said of the nodes. It does not change once it is shared.
type roster struct {
	role     Role          // of this node in that heartbeat
	at       local.Micros  // when, on the server's clock
	received time.Duration // when, on the node's
	nodes    int64
	deaths   []local.Death

	// Until graceUntil, the deaths after silentFrom are left out.
	silentFrom, graceUntil local.Micros
}

// next returns the roster after a heartbeat. r is nil before the first. previous is the time of
// the node's last heartbeat in the fleet record, which another server may have held, or zero.
func (r *roster) next(role Role, beat Beat, previous local.Micros, received time.Duration) *roster {
	next := &roster{role: role, at: beat.Now, received: received, nodes: beat.Nodes, deaths: beat.Deaths}
	switch {
	case r != nil && beat.Now < r.graceUntil:
		next.silentFrom, next.graceUntil = r.silentFrom, r.graceUntil
	case previous != 0 && beat.Now-previous >= rejoinAfter:
		next.silentFrom, next.graceUntil = previous, beat.Now+rejoinGrace
	}
	for next.graceUntil != 0 && len(next.deaths) > 0 && next.deaths[0].At > next.silentFrom {
		next.deaths = next.deaths[1:]
	}
	return next
}

// aliveUntil is the soonest that the node could be declared dead, or zero if it never would be.
func (r *roster) aliveUntil() local.Micros {
	if r == nil || r.role != SlotHolder {
		return 0
	}
	return r.at + local.SlotLife
}

// noteBeat takes in the reply to a heartbeat. If the node may have been taken for dead since the
// previous one, it has its slots renewed.
func (s *server) noteBeat(role Role, beat Beat, previous local.Micros, sent time.Duration) {
	s.mu.Lock()
	last := s.roster.Load()
	if overtaken := last != nil && last.received > sent && last.at > beat.Now; !overtaken {
		s.roster.Store(last.next(role, beat, previous, s.link.Clock.Now()))
	}
	s.mu.Unlock()
	if role == SlotHolder && previous != 0 && beat.Now-previous >= local.SlotLife {
		s.link.OnRecovery(sent)
	}
}

// WantLongSlots says whether the slots that the node takes or renews from now on should be long.
// On each server that starts with the next heartbeat, which it sends at once.
func (k *Link) WantLongSlots(wanted bool) {
	before := k.role()
	k.longSlots.wanted.Store(wanted)
	if k.role() == before {
		return
	}
	for _, s := range *k.servers.Load() {
		s.nudge()
	}
}

// role is that of the node's next heartbeat.
func (k *Link) role() Role {
	asked := time.Duration(k.longSlots.lastAsked.Load())
	mayHaveSome := asked != 0 && k.Clock.Now()-asked < (local.SlotLife+local.LongSlotLife).Duration()
	switch {
	case k.Transient:
		return Outsider
	case k.longSlots.wanted.Load() || mayHaveSome:
		return SlotHolder
	}
	return Member
}

// addLiveness completes a request that takes, renews or counts slots.
func (k *Link) addLiveness(step *Step) {
	q := &step.Request
	writes := q.Op == local.Take || q.Op == local.KeepSlot
	if q.Limit.Kind != local.Concurrency || !writes && q.Op != local.Peek {
		return
	}
	q.Liveness = nil
	s := k.server(step.Name)
	s.refreshRoster()
	r := s.roster.Load()
	if r == nil {
		return
	}
	var aliveUntil local.Micros
	if writes && k.longSlots.wanted.Load() {
		aliveUntil = r.aliveUntil()
	}
	if aliveUntil != 0 {
		k.longSlots.lastAsked.Store(int64(k.Clock.Now()))
	}
	if aliveUntil != 0 || len(r.deaths) > 0 {
		q.Liveness = &local.Liveness{AliveUntil: aliveUntil, Deaths: r.deaths}
	}
}

// AwaitBeat waits for what a heartbeat tells of a record's server, if a request to the record needs
// that. A slot would otherwise be denied for those of dead nodes, and waits for a quarter of the
// timeout at most. A quota cannot sell at all until it is known whether data was lost. Only a node
// that has just started ever waits, or a Transient one, which beats when it must know.
func (k *Link) AwaitBeat(b *Budget, target local.Target) {
	switch target.Limit.Kind {
	case local.Concurrency:
		k.awaitRoster(b, target.Name, k.Timeout/4)
	case local.Quota:
		k.awaitRoster(b, target.Name, k.Timeout)
		k.awaitRoster(b, k.Space.noticeLog(), k.Timeout/4) // a new node learns of a loss there
	default:
	}
}

func (k *Link) awaitRoster(b *Budget, name string, patience time.Duration) {
	k.server(name).refreshRoster()
	for began := b.deadline - b.timeout; k.server(name).awaitsRoster() && k.Clock.Now() < began+patience; {
		if callerLeft := !b.Pause(awaitBeatEvery); callerLeft {
			return
		}
	}
}

// refreshRoster has a Transient node send a heartbeat, if its last is getting old.
func (s *server) refreshRoster() {
	k := s.link
	if r := s.roster.Load(); k.Transient && r != nil && k.Clock.Now()-r.received > BeatEvery/2 {
		s.rosterAsked.Store(true)
		s.nudge()
	}
}

// awaitsRoster reports whether a heartbeat is needed, and may be answered.
func (s *server) awaitsRoster() bool {
	k, r := s.link, s.roster.Load()
	unknown := r == nil || k.Transient && k.Clock.Now()-r.received > BeatEvery
	return unknown && s.tag.Load() >= 0 && s.session.Load() != nil
}

// SlotsAreReleased says that a node which is about to leave has released all of its slots, so
// that the others need not be told of its death.
func (k *Link) SlotsAreReleased() {
	k.longSlots.wanted.Store(false)
	asked := k.longSlots.lastAsked.Load()
	if mayBeUnderWay := k.Clock.Now()-time.Duration(asked) <= k.Timeout; !mayBeUnderWay {
		k.longSlots.lastAsked.CompareAndSwap(asked, 0)
	}
}

// leave takes the node out of the server's fleet record.
func (s *server) leave(ctx context.Context) error {
	k := s.link
	if s.roster.Load().aliveUntil() != 0 && k.role() == Member {
		_, _ = k.Backend.Beat(ctx, s.place(), Pulse{Node: k.Node, Role: Member}) // failing that, its death is reported
	}
	_, err := k.Backend.Beat(ctx, s.place(), Pulse{Node: k.Node, Role: Outsider})
	return err
}

// fleetTags returns the tags of the fleet records that the node beats in, lowest first.
func (k *Link) fleetTags() (tags []int) {
	for _, s := range *k.servers.Load() {
		if tag := s.tag.Load(); tag >= 0 {
			tags = append(tags, int(tag))
		}
	}
	slices.Sort(tags)
	return tags
}

// followTags sees to a slot holder whose fleet records are no longer those with the given tags.
func (k *Link) followTags(before []int) {
	if k.role() != SlotHolder || slices.Equal(before, k.fleetTags()) {
		return
	}
	k.OnRecovery(0) // a Ring has moved keys to a server that lacks their slots

	// A node with an older map still reads a record that this one has left, and would find it
	// dead there. The pause lets a heartbeat that is under way arrive first.
	time.AfterFunc(BeatEvery, func() {
		for _, tag := range before {
			if k.open.Err() == nil && !slices.Contains(k.fleetTags(), tag) {
				_, _ = k.Backend.Beat(untraced.Context(k.open), Server{Tag: tag}, Pulse{Node: k.Node, Role: Member}) // its server may be gone
			}
		}
	})
}
