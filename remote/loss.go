package remote

import (
	"time"

	"github.com/allot/allot/local"
)

// This file is how a node finds that a server has lost data, and keeps its quotas from selling
// until the nodes have put back what they know. lua/beat.lua has the server's part.

// prolongedPause is how long quotas pause after a heartbeat from a node that is still restoring.
const prolongedPause = 2 * local.Second

// Loss is a server's loss of data.
type Loss struct {
	Server string
	// Holds reports whether a record is on that server.
	Holds func(name string) bool
	// HasList tells whether the fleet list is.
	HasList bool
}

// noteLoss takes in what a heartbeat says of a loss. isFirst means that the node had no earlier
// one in that fleet record, and so cannot have missed it.
func (s *server) noteLoss(beat Beat, isFirst bool, now time.Duration) {
	k, hasList := s.link, s.tag.Load() == rootTag
	pause := max(beat.Restoring, beat.Prolonged)
	if isFirst && (s.state() != healthy || k.spare.state() != healthy) { // it may have restarted empty, and the others not be back yet
		pause = max(pause, beat.Young)
	}
	if pause == 0 {
		return
	}
	until := int64(now + pause.Duration())
	k.hasPaused.Store(true)
	s.pausedUntil.Store(max(s.pausedUntil.Load(), until))
	if isFirst && hasList { // the node has no copy of the list, which other servers may have needed too
		k.allPausedUntil.Store(until)
	}
	if beat.Restoring == 0 {
		return
	}
	last := time.Duration(s.lostUntil.Swap(int64(now + beat.Restoring.Duration())))
	if isNews := last == 0 || now-last > 2*BeatEvery; isNews || beat.Missing {
		k.dataLosses.Add(1)
		k.OnLoss(Loss{Server: s.label(), Holds: func(name string) bool { return k.server(name) == s }, HasList: hasList})
	}
}

// DataLosses is how often a server has been found to have lost data.
func (k *Link) DataLosses() int64 { return k.dataLosses.Load() }

// ListMayBePartial reports whether nodes may still be putting the fleet list back.
func (k *Link) ListMayBePartial(now time.Duration) bool {
	return int64(now) < k.server(k.Space.noticeLog()).pausedUntil.Load()
}

// Serves is Up for a request for tokens. A quota must also wait until the node knows that its
// server has lost no data, or that has been put back.
func (k *Link) Serves(target local.Target, now time.Duration) bool {
	if target.Limit.Kind != local.Quota {
		return k.Up(target.Name)
	}
	s := k.server(target.Name)
	paused := k.hasPaused.Load() && int64(now) < max(s.pausedUntil.Load(), k.allPausedUntil.Load())
	return s.session.Load() != nil && s.roster.Load() != nil && !paused
}
