// Package cable stages an outage for some clients of a Redis that keeps running.
package cable

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/redis/go-redis/v9"
)

var errCut = errors.New("the run has cut its own connections")

// Cable carries clients' connections to Redis. Cutting it is an outage for
// them and for nobody else.
type Cable struct {
	mu    sync.Mutex
	cut   bool
	conns []net.Conn // opened since the last cut
}

// Carry makes a client with these options dial through the cable.
func (c *Cable) Carry(options *redis.Options) {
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

// SetCut closes every connection and refuses new ones, or allows them again.
func (c *Cable) SetCut(cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cut = cut; cut {
		for _, conn := range c.conns {
			_ = conn.Close() // the client may have closed it already
		}
		c.conns = nil
	}
}
