package remote

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// quietLongest is how long a subscription may be silent before it is asked for a sign of life,
// and then before it counts as dead.
const quietLongest = 2 * time.Second

var errMovedChannel = errors.New("the channel is on another server now")

// channel names the one on which the nodes of a fleet send each other notices.
func (s Space) channel() string { return string(s) + "_:notices" }

// channelClient is the client that reaches every subscriber. The servers of a Ring do not pass
// messages on to each other, so there it is the one that the channel's name leads to.
func (s *Store) channelClient() (redis.UniversalClient, error) {
	if ring, ok := s.inner.(*redis.Ring); ok {
		return ring.GetShardClientForKey(s.space.channel())
	}
	return s.inner, nil
}

// Broadcast sends a message to every node that listens, this one included.
func (s *Store) Broadcast(ctx context.Context, message string) error {
	client, err := s.channelClient()
	if err != nil {
		return err
	}
	return redact(client.Publish(ctx, s.space.channel(), message).Err())
}

// Listen gives receive each message that is broadcast, until ctx ends or the subscription fails.
func (s *Store) Listen(ctx context.Context, receive func(message string)) error {
	client, err := s.channelClient()
	if err != nil {
		return err
	}
	subscription := client.Subscribe(ctx)
	defer subscription.Close()
	for {
		// To subscribe again needs no further permission, as PING would.
		if err := subscription.Subscribe(ctx, s.space.channel()); err != nil {
			return redact(err)
		}
		if err := receiveUntilQuiet(ctx, subscription, receive); err != nil {
			return redact(err)
		}
		if current, _ := s.channelClient(); current != client {
			return errMovedChannel
		}
	}
}

// receiveUntilQuiet returns nil if there has been something to receive, and then nothing for a while.
func receiveUntilQuiet(ctx context.Context, subscription *redis.PubSub, receive func(message string)) error {
	defer context.AfterFunc(ctx, func() { subscription.Close() })() // nothing else interrupts a read
	for heard := false; ; heard = true {
		got, err := subscription.ReceiveTimeout(ctx, quietLongest)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && heard {
			return nil
		} else if err != nil {
			return err
		}
		if message, ok := got.(*redis.Message); ok {
			receive(message.Payload)
		}
	}
}
