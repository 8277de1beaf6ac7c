package testbed

import (
	"context"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
)

// Wire is the network between one node and Redis.
type Wire struct {
	dial         func() (net.Conn, error)
	calls, trips atomic.Int64
	delay        atomic.Int64
	resetNext    atomic.Bool

	mu      sync.Mutex
	conns   []*conn
	refused bool
	thaw    chan struct{} // nil unless frozen
}

// Wire returns a sound wire.
func (b *Bed) Wire() *Wire { return &Wire{dial: b.dial} }

// Calls is the number of requests to records, which leaves out heartbeats.
func (w *Wire) Calls() int64 { return w.calls.Load() }

// Trips is the number of pipelines that those calls went in.
func (w *Wire) Trips() int64 { return w.trips.Load() }

// Delay adds d to every round trip.
func (w *Wire) Delay(d time.Duration) { w.delay.Store(int64(d)) }

// Refuse breaks the connections, and refuses new ones.
func (w *Wire) Refuse() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.refused = true
	for _, c := range w.conns {
		c.Close()
	}
	w.conns = nil
}

// ResetAfterNextCall lets Redis run the next script call about keys, and breaks that
// connection in place of the reply.
func (w *Wire) ResetAfterNextCall() { w.resetNext.Store(true) }

// Freeze holds back all that is sent, until Heal.
func (w *Wire) Freeze() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.thaw == nil {
		w.thaw = make(chan struct{})
	}
}

// Heal ends Refuse and Freeze.
func (w *Wire) Heal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refused = false; w.thaw != nil {
		close(w.thaw)
		w.thaw = nil
	}
}

func (w *Wire) connect() (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refused {
		return nil, errors.New("connection refused")
	}
	inner, err := w.dial()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, wire: w, out: make(chan []byte, 1024), closed: make(chan struct{})}
	w.conns = append(slices.DeleteFunc(w.conns, (*conn).isClosed), c)
	go w.carry(c)
	return c, nil
}

// conn buffers what is written, which an in-memory pipe does not.
type conn struct {
	net.Conn
	wire   *Wire
	out    chan []byte
	doomed atomic.Bool // whether it breaks when the next reply arrives
	closed chan struct{}
	once   sync.Once
}

// recordName matches the name of a record in a command, and none of the library's own keys.
var recordName = regexp.MustCompile(`:1:[a-z]\w*:`)

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.doomed.Load() {
		c.Close()
		return 0, syscall.ECONNRESET
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	if c.wire.resetNext.Load() && recordName.Match(p) && c.wire.resetNext.Swap(false) {
		c.doomed.Store(true)
	}
	select {
	case c.out <- slices.Clone(p):
		return len(p), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *conn) SetWriteDeadline(time.Time) error { return nil }

func (c *conn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func (c *conn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (w *Wire) carry(c *conn) {
	for {
		var data []byte
		select {
		case data = <-c.out:
		case <-c.closed:
			return
		}
		time.Sleep(time.Duration(w.delay.Load()))
		w.mu.Lock()
		thaw := w.thaw
		w.mu.Unlock()
		if thaw != nil {
			select {
			case <-thaw:
			case <-c.closed:
			}
		}
		if _, err := c.Conn.Write(data); err != nil {
			return
		}
	}
}

// DialHook implements [redis.Hook].
func (w *Wire) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (w *Wire) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

// ProcessPipelineHook implements [redis.Hook].
func (w *Wire) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		var records int64
		for _, cmd := range cmds {
			for _, arg := range cmd.Args() {
				if name, ok := arg.(string); ok && cmd.Name() == "evalsha" && recordName.MatchString(name) && !strings.HasSuffix(name, "+") {
					records++
				}
			}
		}
		w.calls.Add(records)
		w.trips.Add(min(records, 1))
		return next(ctx, cmds)
	}
}
