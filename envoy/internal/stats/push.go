package stats

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"
	"time"
)

const (
	pushTimeout = 2 * time.Second // to connect and send a whole flush
	// maxTimings is about the most response times in a flush. If there were more calls, it has a sample.
	maxTimings = 2000
)

// pushSink sends the stats to a server of statsd or DogStatsD. Each flush has a connection of its own, so
// none is written to a server that has since restarted or moved. While the server cannot be reached,
// counts wait in the registry, and response times are dropped.
type pushSink struct {
	feed             *feed
	network, address string
	newClient        func(net.Conn) (client, error)
	warning          *warning
	timed            *distribution // the calls up to the last flush
}

// client writes one dialect of statsd. After an error it need not write any more.
type client interface {
	count(name string, gain int64)
	gauge(name string, value uint64)
	// timer returns a function that takes a duration, and sends it with the probability sampleRate.
	timer(name string, sampleRate float64) func(milliseconds float64)
	// close sends what is buffered, and returns an error if anything has failed.
	close() error
}

func newPushSink(f *feed, s *Settings, network string, newClient func(net.Conn) (client, error), log *slog.Logger) (*pushSink, error) {
	if s.StatsdPort < 1 || s.StatsdPort > math.MaxUint16 {
		return nil, fmt.Errorf("STATSD_PORT is %d, which is not a port", s.StatsdPort)
	}
	return &pushSink{
		feed: f, network: network, newClient: newClient, timed: new(distribution),
		address: net.JoinHostPort(strings.Trim(s.StatsdHost, "[]"), strconv.Itoa(s.StatsdPort)),
		warning: newWarning(log, "cannot send the stats to statsd"),
	}, nil
}

func (s *pushSink) flush() {
	all := s.feed.calls.snapshot()
	recent := all.since(s.timed)
	s.timed = all
	if err := s.push(recent); err != nil {
		s.warning.report(err)
	}
}

func (s *pushSink) push(calls *distribution) error {
	dialer := net.Dialer{Deadline: time.Now().Add(pushTimeout)}
	conn, err := dialer.Dial(s.network, s.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := s.newClient(conn)
	if err != nil {
		return err
	}
	if err := conn.SetDeadline(dialer.Deadline); err != nil {
		return errors.Join(err, c.close())
	}
	gains, gauges := s.feed.drain()
	for name, gain := range gains {
		if gain > 0 {
			c.count(name, int64(min(gain, math.MaxInt64)))
		}
	}
	for name, value := range gauges {
		c.gauge(name, value)
	}
	observe := c.timer(responseTimeStat, sampleRate(calls.total()))
	for ms, n := range calls.all() {
		for range n {
			observe(ms)
		}
	}
	return c.close()
}

// sampleRate is one over a whole number, since some servers repeat each sample that many times.
func sampleRate(calls uint64) float64 {
	rate := 1.0
	for rate*float64(calls) > maxTimings {
		rate /= 2
	}
	return rate
}
