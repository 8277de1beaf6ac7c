// Package testbed runs one test against each place where allot can keep usage:
// memory, miniredis on virtual time, and a real Redis.
package testbed

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/redistest"
)

// Place is a set of places to run a test in.
type Place uint8

// The places. Local and Mini are inside a synctest bubble, where the time starts
// at midnight UTC on 1 January 2000 and round trips take none.
const (
	Local Place = 1 << iota
	Mini
	Real

	Virtual    = Local | Mini
	Shared     = Mini | Real
	Everywhere = Local | Mini | Real
)

// Bed is one place, with nothing in it yet.
type Bed struct {
	Place  Place
	Server *redistest.Server    // in Real
	Mini   *miniredis.Miniredis // in Mini

	t    *testing.T
	dial func() (net.Conn, error)
}

// Run runs test once in each of the places, as subtests.
func Run(t *testing.T, places Place, test func(t *testing.T, b *Bed)) {
	t.Helper()
	if places&Local != 0 {
		t.Run("local", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, &Bed{Place: Local, t: t}) })
		})
	}
	if places&Mini != 0 {
		t.Run("miniredis", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := miniredis.NewMiniRedis()
				m.ClockTTL(true)
				t.Cleanup(func() {
					m.Close()
					time.Sleep(time.Minute) // the client's goroutines may be between retries
				})
				test(t, &Bed{Place: Mini, Mini: m, t: t, dial: m.Dial})
			})
		})
	}
	if places&Real != 0 {
		t.Run("redis", func(t *testing.T) {
			s := redistest.Start(t)
			test(t, &Bed{Place: Real, Server: s, t: t, dial: func() (net.Conn, error) { return net.Dial("tcp", s.Addr) }})
		})
	}
}

// Node is a limiter with its own way to Redis.
type Node struct {
	*allot.Limiter
	*Wire

	t *testing.T
}

// Node starts a limiter, which is closed when the test ends. In Real its timeout is
// 5 s unless opts say otherwise, so that a busy machine causes no fallback.
func (b *Bed) Node(opts ...allot.Option) *Node {
	b.t.Helper()
	return b.NodeOn(b.Wire(), opts...)
}

// NodeOn is Node for a wire that may already be faulty.
func (b *Bed) NodeOn(wire *Wire, opts ...allot.Option) *Node {
	b.t.Helper()
	defaults := []allot.Option{allot.WithLogger(slog.New(slog.NewTextHandler(b.t.Output(), nil)))}
	if b.Place == Real {
		defaults = append(defaults, allot.WithTimeout(5*time.Second))
	}
	n := &Node{Wire: wire, t: b.t}
	var err error
	if opts = append(defaults, opts...); b.Place == Local {
		n.Limiter, err = allot.NewLocal(opts...)
	} else {
		n.Limiter, err = allot.New(b.ClientOn(wire), opts...)
	}
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { n.Close() })
	return n
}

// Fleet starts nodes, and waits until they all know how many they are. In Local
// they are one limiter, and so it returns just one.
func (b *Bed) Fleet(size int, opts ...allot.Option) []*Node {
	b.t.Helper()
	if b.Place == Local {
		size = 1
	}
	nodes := make([]*Node, size)
	for i := range nodes {
		nodes[i] = b.Node(opts...)
	}
	time.Sleep(time.Second / 2)
	return nodes
}

// Client returns a client for looking at Redis, or meddling with it.
func (b *Bed) Client() *redis.Client { return b.ClientOn(b.Wire()) }

// ClientOn returns a client that shares the faults of a wire.
func (b *Bed) ClientOn(w *Wire) *redis.Client {
	c := redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:0", // never dialled; a name would be looked up
		Dialer: func(context.Context, string, string) (net.Conn, error) { return w.connect() },
	})
	c.AddHook(w)
	b.t.Cleanup(func() {
		w.Heal()
		c.Close()
	})
	return c
}

// MustRule adds a rule, or fails the test.
func (n *Node) MustRule(name string, limit allot.Limit, opts ...allot.RuleOption) *allot.Rule {
	n.t.Helper()
	r, err := n.Rule(name, limit, opts...)
	if err != nil {
		n.t.Fatal(err)
	}
	return r
}

// Rules adds the same rule to each node.
func Rules(nodes []*Node, name string, limit allot.Limit, opts ...allot.RuleOption) []*allot.Rule {
	rules := make([]*allot.Rule, len(nodes))
	for i, n := range nodes {
		n.t.Helper()
		rules[i] = n.MustRule(name, limit, opts...)
	}
	return rules
}
