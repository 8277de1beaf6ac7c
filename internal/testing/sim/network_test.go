package sim

import (
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"
)

// simReadTimeout is when the client gives up on a reply. Like go-redis by default,
// it pays no heed to the context.
const simReadTimeout = 1500 * ms

var errSimRefused = &net.OpError{Op: "dial", Err: errors.New("connection refused")}

// simDice is a stream of chance. Spans are in nanoseconds, so that no two events
// fall on one instant.
type simDice struct{ *rand.Rand }

// newSimDice returns the stream that belongs to some numbers.
func newSimDice(keys ...uint64) simDice {
	var state uint64
	for _, k := range keys {
		state = rand.NewPCG(state, k).Uint64()
	}
	return simDice{rand.New(rand.NewPCG(state, state))}
}

func (d simDice) chance(p float64) bool { return d.Float64() < p }

func (d simDice) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(most)))
}

func simPick[T any](d simDice, from ...T) T { return from[d.IntN(len(from))] }

// simWeather is the chance of each mishap to a message.
type simWeather struct {
	lostRequest, lostReply, late, repeated float64
	delay                                  time.Duration // of a late or repeated message, at most
	beatDelay                              time.Duration // of every heartbeat
}

// simCut is a way of being cut off.
type simCut uint8

const (
	simWhole     simCut = iota
	simRefused          // calls fail at once
	simBlackHole        // requests vanish
	simDeaf             // requests run, and replies vanish
)

// simWire is one node's backend: its way to the simulated Redis. What becomes of a
// message depends only on the seed, the node, what it says and when it leaves.
type simWire struct {
	oneServer
	redis    *simRedis
	seed, id uint64

	mu          sync.Mutex
	weather     simWeather
	cut         simCut
	cutUntil    time.Time
	pausedUntil time.Time
	noticeFaults
}

func (w *simWire) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *simWire) cutOff(how simCut, span time.Duration) {
	w.set(func() { w.cut, w.cutUntil = how, time.Now().Add(span) })
}

// pause is how much longer the node's process stands still.
func (w *simWire) pause() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(time.Until(w.pausedUntil), 0)
}

// conditions returns those that a message meets now, and its dice.
func (w *simWire) conditions(message uint64) (simWeather, simCut, simDice) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, cut := time.Now(), w.cut
	if !now.Before(w.cutUntil) {
		cut = simWhole
	}
	return w.weather, cut, newSimDice(w.seed, w.id, message, uint64(now.UnixNano()))
}

// leg is the time that a message takes one way.
func (w simWeather) leg(d simDice) time.Duration {
	if d.chance(w.late) {
		return d.upTo(w.delay)
	}
	return 50*time.Microsecond + d.upTo(400*time.Microsecond)
}

// trip carries a message there and back. It calls run at each instant that Redis
// gets a copy, and tells it whether that is the one whose reply the node will read.
func (w *simWire) trip(message uint64, run func(isCopy, heard bool)) error {
	weather, cut, d := w.conditions(message)
	if cut == simRefused {
		time.Sleep(d.upTo(ms))
		return errSimRefused
	}
	there, back := w.pause()+weather.leg(d), weather.leg(d)
	arrives := cut != simBlackHole && !d.chance(weather.lostRequest)
	heard := arrives && cut != simDeaf && !d.chance(weather.lostReply) && there+back < simReadTimeout
	if arrives && d.chance(weather.repeated) {
		time.AfterFunc(d.upTo(there+weather.delay), func() { run(true, false) })
	}
	if !heard {
		if arrives {
			time.AfterFunc(there, func() { run(false, false) })
		}
		time.Sleep(simReadTimeout - d.upTo(ms))
		return os.ErrDeadlineExceeded
	}
	time.Sleep(there)
	run(false, true)
	time.Sleep(back)
	if pause := w.pause(); pause > 0 {
		time.Sleep(pause + d.upTo(ms))
	}
	return nil
}

// backBy is when the node will have recovered from its latest cut.
func (w *simWire) backBy() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cutUntil.Add(simRecovery)
}
