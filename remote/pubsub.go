package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// quietLongest is how long a subscription may be silent before it is asked for a sign of life,
// and then before it counts as dead.
const quietLongest = 2 * time.Second

var (
	errMovedChannel = errors.New("the channel is on another server now")
	errNotPublished = errors.New("the server would not publish")
)

// noticeLog names the log of the notices that the nodes of a fleet send each other.
func (s Space) noticeLog() string { return s.own("notices", rootTag) }

// channel names the one on which they are published. All databases of a server share its channels.
func (s *Store) channel() string {
	db := 0
	switch c := s.inner.(type) {
	case *redis.Client:
		db = c.Options().DB
	case *redis.Ring:
		db = c.Options().DB
	}
	if db == 0 {
		return s.space.noticeLog()
	}
	return s.space.noticeLog() + strconv.Itoa(db)
}

// channelClient is the client that reaches every subscriber. The servers of a Ring do not pass
// messages on to each other, so there it is the one that the channel's name leads to.
func (s *Store) channelClient() (redis.UniversalClient, error) {
	if ring, ok := s.inner.(*redis.Ring); ok {
		return ring.GetShardClientForKey(s.space.noticeLog())
	}
	return s.inner, nil
}

// Broadcast adds a message to the log, and sends it to every node that listens, this one included.
func (s *Store) Broadcast(ctx context.Context, text string) error {
	refusal, err := s.run(ctx, noticesScript, []string{s.space.noticeLog()}, "post", text, s.channel()).Text()
	if refusal != "" {
		return fmt.Errorf("%w: %s", errNotPublished, refusal)
	}
	return err
}

// ReadNotices returns the log's messages after the one with a number.
func (s *Store) ReadNotices(ctx context.Context, after int64) (LogTail, error) {
	reply, err := s.run(ctx, noticesScript, []string{s.space.noticeLog()}, "read", after).StringSlice()
	if err != nil {
		return LogTail{}, err
	}
	last, err := strconv.ParseInt(reply[0], 10, 64)
	return LogTail{last, reply[1:]}, err
}

// Listen gives receive each message that is broadcast, until ctx ends or the subscription fails.
// It calls subscribed whenever the server confirms that.
func (s *Store) Listen(ctx context.Context, subscribed func(), receive func(Message)) error {
	client, err := s.channelClient()
	if err != nil {
		return err
	}
	subscription := client.Subscribe(ctx)
	defer subscription.Close()
	for {
		// To subscribe again needs no further permission, as PING would.
		if err := subscription.Subscribe(ctx, s.channel()); err != nil {
			return redact(err)
		}
		if err := receiveUntilQuiet(ctx, subscription, subscribed, receive); err != nil {
			return redact(err)
		}
		if current, _ := s.channelClient(); current != client {
			return errMovedChannel
		}
	}
}

// receiveUntilQuiet returns nil if there has been something to receive, and then nothing for a while.
func receiveUntilQuiet(ctx context.Context, subscription *redis.PubSub, subscribed func(), receive func(Message)) error {
	defer context.AfterFunc(ctx, func() { subscription.Close() })() // nothing else interrupts a read
	for heard := false; ; heard = true {
		got, err := subscription.ReceiveTimeout(ctx, quietLongest)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && heard {
			return nil
		} else if err != nil {
			return err
		}
		switch got := got.(type) {
		case *redis.Subscription:
			subscribed()
		case *redis.Message:
			digits, text, _ := strings.Cut(got.Payload, " ")
			number, _ := strconv.ParseInt(digits, 10, 64) // the script wrote it
			receive(Message{number, text})
		}
	}
}
