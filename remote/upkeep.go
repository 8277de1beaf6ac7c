package remote

import (
	"context"
	"time"

	"github.com/allot/allot/internal/untraced"
)

const (
	// readEvictionEvery is how often a node asks a server what it evicts. It also sweeps then,
	// since the server may have evicted before.
	readEvictionEvery = 30 * time.Second

	// sweepEvery is the longest between a node's sweeps of a server that has lasting records.
	sweepEvery = 3 * time.Second

	// sweepPause is the time between two batches of the whole fleet on one server.
	sweepPause = 25 * time.Millisecond
)

// upkeep follows what one server evicts, and sweeps it. It goes on while the server is down, since
// one that is out of memory may be full of records that have ended.
type upkeep struct {
	*server
	nextRead time.Duration // when to ask what it evicts
}

func newUpkeep(s *server) *upkeep {
	u := &upkeep{server: s}
	if s.eviction.Load() != nil { // the heartbeat has just asked
		u.nextRead = s.link.Clock.Now() + readEvictionEvery
	}
	return u
}

// run works until the server is retired or the node leaves.
func (u *upkeep) run() {
	k := u.link
	select {
	case <-k.mapped:
	case <-k.open.Done():
		return
	}
	for {
		pause := readEvictionEvery
		if u.tag.Load() >= 0 { // it holds keys
			pause = u.round()
		}
		select {
		case <-time.After(pause):
		case <-u.recheck:
			u.nextRead = 0
		case <-u.gone:
			return
		case <-k.open.Done():
			return
		}
	}
}

// round does what is due, and returns the pause before the next.
func (u *upkeep) round() time.Duration {
	k := u.link
	ctx, cancel := context.WithTimeout(untraced.Context(k.open), k.Timeout+pingTimeout)
	defer cancel()
	if now := k.Clock.Now(); now >= u.nextRead {
		u.nextRead = now + readEvictionEvery
		u.readEviction(ctx)
	}
	k.warnOfEviction()

	longest := readEvictionEvery
	if u.lasting() {
		longest = sweepEvery
	}
	due, err := k.Backend.Sweep(ctx, u.place())
	if err != nil || due >= longest { // the heartbeat finds what is wrong
		return longest
	}
	return due + k.Clock.Jitter(sweepPause*time.Duration(max(k.FleetSize(), 1)))
}

// recheckEviction has the node ask the server now what it evicts.
func (s *server) recheckEviction() { signal(s.recheck) }
