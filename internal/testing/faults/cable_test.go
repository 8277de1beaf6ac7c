package faults

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// cable is an address that can be made to lead elsewhere, slowly or nowhere.
type cable struct {
	target  atomic.Pointer[string]
	delay   atomic.Int64
	swallow atomic.Bool // a connection that loses a write stays silent for good
}

func newCable(addr string) *cable {
	c := new(cable)
	c.target.Store(&addr)
	return c
}

func (c *cable) client() redis.UniversalClient {
	return redis.NewClient(&redis.Options{Addr: *c.target.Load(), Dialer: c.dial})
}

func (c *cable) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, *c.target.Load())
	if err != nil {
		return nil, err
	}
	return &strand{TCPConn: conn.(*net.TCPConn), cable: c}, nil
}

type strand struct {
	*net.TCPConn
	cable *cable
	dead  bool
}

func (s *strand) Write(p []byte) (int, error) {
	if s.dead = s.dead || s.cable.swallow.Load(); s.dead {
		return len(p), nil
	}
	time.Sleep(time.Duration(s.cable.delay.Load()))
	return s.TCPConn.Write(p)
}
