package remote

import "time"

// throttle makes batches smaller while they wait for each other at a busy server. Redis serves
// calls as they come, so a backlog must stay on the node, where rules take turns.
type throttle struct {
	maxDelay time.Duration // that the node's own calls may add to a round trip
	unloaded time.Duration // a round trip with no such delay
	steps    int           // in a batch, unless one call has more
}

func newThrottle(timeout time.Duration) throttle {
	return throttle{maxDelay: timeout * 2 / 5, unloaded: timeout, steps: maxBatch}
}

// longestTrip is the round trip that the throttle aims to stay under.
func (t *throttle) longestTrip() time.Duration { return t.unloaded + t.maxDelay }

// observe takes in the round trip of a batch that brought the steps under way to load. So many
// batches share a round trip.
func (t *throttle) observe(roundTrip time.Duration, load, batches int) {
	// A delay that is there with next to no calls, or with the smallest batches, is the link's own.
	light := load <= fairBatch || t.steps == fairBatch && load <= maxLanes*fairBatch
	if light || roundTrip <= t.unloaded {
		t.unloaded = roundTrip
		t.steps = maxBatch
		return
	}
	bearable := float64(load) * float64(t.maxDelay) / float64(roundTrip-t.unloaded)
	t.steps = int(min(max(bearable/float64(batches), fairBatch), maxBatch))
}
