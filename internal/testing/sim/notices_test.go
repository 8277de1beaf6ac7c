package sim

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/remote"
)

// simProbe is how often a subscription is found out, if it has died.
const simProbe = 2*time.Second + 23

// The log keeps simLogSize messages, and numbers them from after simLogStart.
const simLogSize, simLogStart = 4, 1000

// noticeFaults are those of one node's notices, beyond the weather.
type noticeFaults struct {
	missesMessages bool // its subscription answers, but brings none
	missesLog      bool // its reads fail
	postsToFail    int
	extraPosts     int // others follow each of its own into the log
}

// faults returns those that hold now.
func (w *simWire) faults() (now noticeFaults) {
	w.set(func() { now = w.noticeFaults })
	return now
}

// subscription is a node's. Its inbox holds the messages that have arrived.
type subscription struct {
	wire  *simWire
	inbox chan remote.Message
}

func (w *simWire) Broadcast(_ context.Context, text string) error {
	faults := w.faults()
	if faults.postsToFail > 0 {
		w.set(func() { w.postsToFail-- })
		return errSimRefused
	}
	return w.trip(4, func(bool, bool) {
		message := w.redis.post(text)
		for range faults.extraPosts {
			w.redis.post("")
		}
		for _, s := range w.redis.subscriptions() {
			s.deliver(message)
		}
	})
}

func (w *simWire) ReadNotices(_ context.Context, after int64) (tail remote.LogTail, err error) {
	if w.faults().missesLog {
		return tail, errSimRefused
	}
	err = w.trip(8, func(_, heard bool) {
		if read := w.redis.tail(after); heard {
			tail = read
		}
	})
	return tail, err
}

// post and tail are the twin of remote/lua/notices.lua, with a log so short that it has gaps.
func (r *simRedis) post(text string) remote.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log = append(r.log, text)
	return remote.Message{Number: simLogStart + int64(len(r.log)), Text: text}
}

func (r *simRedis) tail(after int64) remote.LogTail {
	r.mu.Lock()
	defer r.mu.Unlock()
	tail := remote.LogTail{Last: simLogStart + int64(len(r.log))}
	if tail.Last-after <= simLogSize {
		tail.Messages = slices.Clone(r.log[after-simLogStart:])
	}
	return tail
}

// Listen may lose its subscription without a sign, and then hears nothing until it probes.
func (w *simWire) Listen(ctx context.Context, subscribed func(), receive func(remote.Message)) error {
	s := &subscription{w, make(chan remote.Message, 1024)}
	defer w.redis.setSubscribed(s, false)
	for {
		if err := w.trip(5, func(bool, bool) {}); err != nil {
			return err
		}
		weather, _, d := w.conditions(6)
		w.redis.setSubscribed(s, !d.chance(weather.lostReply))
		subscribed()
		for probe := time.After(simProbe); probe != nil; {
			select {
			case message := <-s.inbox:
				receive(message)
			case <-probe:
				probe = nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// deliver has a message arrive once, twice or never.
func (s *subscription) deliver(message remote.Message) {
	weather, cut, d := s.wire.conditions(7)
	if cut != simWhole || d.chance(weather.lostReply) || s.wire.faults().missesMessages {
		return
	}
	arrive := func() {
		time.Sleep(s.wire.pause())
		time.Sleep(d.upTo(time.Microsecond))
		select {
		case s.inbox <- message:
		default: // its node has stopped listening
		}
	}
	time.AfterFunc(weather.leg(d), arrive)
	if d.chance(weather.repeated) {
		time.AfterFunc(d.upTo(weather.delay), arrive)
	}
}

func (r *simRedis) subscriptions() []*subscription {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.subscribed)
}

func (r *simRedis) setSubscribed(s *subscription, subscribed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.subscribed = slices.DeleteFunc(r.subscribed, func(other *subscription) bool { return other == s })
	if subscribed {
		r.subscribed = append(r.subscribed, s)
	}
}
