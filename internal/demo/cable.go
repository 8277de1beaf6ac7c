package demo

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/redis/go-redis/v9"
)

var errCut = errors.New("the demo has cut its own connections")

// cable carries the demo's connections to Redis. Cutting it is an outage for
// them and for nobody else.
type cable struct {
	mu    sync.Mutex
	cut   bool
	conns []net.Conn // opened since the last cut
}

// carry makes a client with these options dial through the cable.
func (c *cable) carry(options *redis.Options) {
	dial := redis.NewDialer(options)
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.cut {
			_ = conn.Close()
			return nil, errCut
		}
		c.conns = append(c.conns, conn)
		return conn, nil
	}
}

// setCut closes every connection and refuses new ones, or allows them again.
func (c *cable) setCut(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cut = cut; cut {
		for _, conn := range c.conns {
			_ = conn.Close() // the client may have closed it already
		}
		c.conns = nil
	}
}
