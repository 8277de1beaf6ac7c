package redistest

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

// Ports are handed out in turn from below the range that the system gives to
// connections, so that a killed server's port is still free for its restart. A
// cluster node also listens 10,000 higher.
const (
	firstPort    = 12_000
	ports        = 10_000
	portAttempts = 5
)

var (
	portOffset = rand.Int64N(ports)
	portsUsed  atomic.Int64
)

// nextAddr returns a loopback address that was free a moment ago, if there is one.
func nextAddr() (addr string) {
	for range ports {
		addr = "127.0.0.1:" + strconv.FormatInt(firstPort+(portOffset+portsUsed.Add(1))%ports, 10)
		if l, err := net.Listen("tcp", addr); err == nil && l.Close() == nil {
			break
		}
	}
	return addr
}
