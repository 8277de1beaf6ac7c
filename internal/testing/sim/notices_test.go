package sim

import (
	"context"
	"slices"
	"time"
)

// simProbe is how often a subscription is found out, if it has died.
const simProbe = 2*time.Second + 23

// subscription is a node's. Its inbox holds the messages that have arrived.
type subscription struct {
	wire  *simWire
	inbox chan string
}

func (w *simWire) Broadcast(_ context.Context, message string) error {
	return w.trip(4, func(bool, bool) {
		for _, s := range w.redis.subscriptions() {
			s.deliver(message)
		}
	})
}

// Listen may lose its subscription without a sign, and then hears nothing until it probes.
func (w *simWire) Listen(ctx context.Context, receive func(string)) error {
	s := &subscription{w, make(chan string, 1024)}
	defer w.redis.setSubscribed(s, false)
	for {
		if err := w.trip(5, func(bool, bool) {}); err != nil {
			return err
		}
		weather, _, d := w.conditions(6)
		w.redis.setSubscribed(s, !d.chance(weather.lostReply))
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
func (s *subscription) deliver(message string) {
	weather, cut, d := s.wire.conditions(7)
	if cut != simWhole || d.chance(weather.lostReply) {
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
