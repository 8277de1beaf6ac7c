package remote_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/clock"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/testbed"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

const defaultTimeout = 100 * time.Millisecond

// busyServer runs so many steps a second, as they come, at the far end of a link.
type busyServer struct {
	remote.Backend
	rate int

	mu      sync.Mutex
	latency time.Duration
	freeAt  time.Time
}

func (*busyServer) Addr() string { return "busy" }

func (*busyServer) Reach(string) (int, remote.Reach) { return 0, remote.SameServer }

func (s *busyServer) Exec(_ context.Context, commands []*remote.Command) []bool {
	c := commands[0]
	time.Sleep(time.Until(s.occupy(time.Duration(len(c.Steps)) * time.Second / time.Duration(s.rate))))
	return []bool{c.Claim()}
}

// occupy gives the server work, and returns when a reply to it would arrive.
func (s *busyServer) occupy(d time.Duration) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); s.freeAt.Before(now) {
		s.freeAt = now
	}
	s.freeAt = s.freeAt.Add(d)
	return s.freeAt.Add(s.latency)
}

func (s *busyServer) setLatency(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latency = d
}

// busyNode is a link to a busyServer.
type busyNode struct {
	*remote.Link
	log testbed.Journal
}

func onBusyServer(t *testing.T, s *busyServer, timeout time.Duration, test func(*testing.T, *busyNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := new(busyNode)
		n.Link = remote.NewLink(remote.Config{
			Backend: s, Space: space, Clock: clock.NewSeeded(1), Log: n.log.Logger(), Timeout: timeout,
			BeforeSend: func(*remote.Step) {}, AfterReply: func(*remote.Step) {}, OnRoundTrip: func(time.Duration) {},
		})
		defer time.Sleep(time.Minute) // for the batches that are under way
		defer n.Close(errClosed)
		test(t, n)
	})
}

// tally counts what became of requests.
type tally struct{ answered, shed, late int }

// load is requests for new keys of one rule.
type load struct {
	node *busyNode
	rule string

	mu   sync.Mutex
	keys int
	tally
}

func (l *load) ask() {
	l.mu.Lock()
	l.keys++
	key := strconv.Itoa(l.keys)
	l.mu.Unlock()

	bucket := limit(local.TokenBucket, 1, second)
	name, outcome := space.Key(l.rule, bucket, key), &l.answered
	if l.node.Shed(name) {
		outcome = &l.shed
	} else if _, err := l.node.Ask([]local.Target{{Name: name, Limit: bucket}}, func(int) local.Request { return *take(bucket, 1) }); err != nil {
		outcome = &l.late
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	*outcome++
}

// offer starts so many requests each millisecond, and waits for them all.
func (n *busyNode) offer(rule string, perMilli int, span time.Duration) tally {
	l := &load{node: n, rule: rule}
	var callers sync.WaitGroup
	for range span / time.Millisecond {
		for range perMilli {
			callers.Go(l.ask)
		}
		time.Sleep(time.Millisecond)
	}
	callers.Wait()
	return l.tally
}

func TestAFloodIsShedAndOtherRulesAreServed(t *testing.T) {
	for _, c := range []struct{ rate, perMilli int }{{5000, 10}, {10_000, 40}, {40_000, 80}} {
		t.Run(strconv.Itoa(c.rate), func(t *testing.T) {
			onBusyServer(t, &busyServer{rate: c.rate, latency: time.Millisecond}, defaultTimeout, func(t *testing.T, n *busyNode) {
				sales := make(chan tally)
				go func() { sales <- n.offer("stock", 1, time.Second) }()
				flood := n.offer("ip", c.perMilli, time.Second)
				expect.Equal(t, "the other rule", <-sales, tally{answered: 1000})
				expect.Between(t, "answered", flood.answered, (c.rate-1000)*2/3, 2*c.rate)
				expect.Between(t, "timed out", flood.late, 0, flood.shed*2/3)
				expect.Equal(t, "lines in the log", strings.Count(n.log.String(), "\n"), 1)
				expect.Equal(t, "it names the rule", strings.Contains(n.log.String(), "rule=ip "), true)
				expect.Equal(t, "afterwards", n.offer("ip", 2, defaultTimeout), tally{answered: 200})
			})
		})
	}
}

// A budget that is overdue when the wait begins is what a caller finds in a starved process.
func TestStarvationBuysNoTimeForCallsInAFlood(t *testing.T) {
	onBusyServer(t, &busyServer{rate: 10_000, latency: time.Millisecond}, defaultTimeout, func(t *testing.T, n *busyNode) {
		var flood sync.WaitGroup
		defer flood.Wait()
		flood.Go(func() { n.offer("ip", 80, 3*defaultTimeout) })
		time.Sleep(3 * defaultTimeout / 2)
		bucket := limit(local.TokenBucket, 1, second)
		answered := func(rule string) bool {
			p, now := remote.NewPending(), n.Clock.Now()
			p.Add(space.Key(rule, bucket, "k"), take(bucket, 1))
			n.Send(p, now)
			budget, sent := n.Budget(t.Context(), now-2*defaultTimeout), time.Now()
			err := n.Wait(&budget, p)
			expect.Equal(t, "it waited", time.Since(sent) > 0, err == nil)
			return err == nil
		}
		expect.Equal(t, "the flooded rule", answered("ip"), false)
		expect.Equal(t, "another", answered("stock"), true)
	})
}

func TestWhatRedisCanAnswerInTimeIsNotShed(t *testing.T) {
	const milli = time.Millisecond
	for _, c := range []struct {
		name                    string
		latency, timeout, stall time.Duration
		perMilli                int
		span                    time.Duration
	}{
		{"a burst", milli, defaultTimeout, 0, 4000, milli},
		{"a short spike", milli, defaultTimeout, 0, 100, 80 * milli},
		{"a spike under a long timeout", milli, time.Second, 0, 500, 40 * milli},
		{"a slow link", 60 * milli, defaultTimeout, 0, 10, 500 * milli},
		{"a slower link", 80 * milli, defaultTimeout, 0, 10, 500 * milli},
		{"a stall", milli, defaultTimeout, 60 * milli, 30, 300 * milli},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &busyServer{rate: 50_000, latency: c.latency}
			onBusyServer(t, s, c.timeout, func(t *testing.T, n *busyNode) {
				n.offer("ip", 1, milli) // the link has had a round trip
				time.AfterFunc(c.span/3, func() { s.occupy(c.stall) })
				expect.Equal(t, "outcomes", n.offer("ip", c.perMilli, c.span), tally{answered: c.perMilli * int(c.span/milli)})
			})
		})
	}
}

func TestALinkThatSlowsDownIsNotThrottledForLong(t *testing.T) {
	for _, latency := range []time.Duration{20 * time.Millisecond, 38 * time.Millisecond, 70 * time.Millisecond} {
		s := &busyServer{rate: 50_000, latency: time.Millisecond}
		onBusyServer(t, s, defaultTimeout, func(t *testing.T, n *busyNode) {
			var earlier sync.WaitGroup
			defer earlier.Wait()
			earlier.Go(func() { n.offer("ip", 5, time.Second) })
			time.Sleep(defaultTimeout)
			s.setLatency(latency)
			time.Sleep(900 * time.Millisecond)
			expect.Equal(t, latency.String(), n.offer("ip", 5, 2*defaultTimeout), tally{answered: 1000})
		})
	}
}

func TestACrowdIsServedAgainAfterAStall(t *testing.T) {
	// The order in which the callers start decides whether the stall begins a flood, as it nearly
	// always does. They must be served again either way.
	for range 3 {
		if wasFlood := stallACrowd(t); wasFlood {
			return
		}
	}
	t.Error("no stall was taken for a flood")
}

// stallACrowd has callers wait for 80 ms each, which is in time until Redis stalls.
func stallACrowd(t *testing.T) (wasFlood bool) {
	s := &busyServer{rate: 20_000, latency: time.Millisecond}
	onBusyServer(t, s, defaultTimeout, func(t *testing.T, n *busyNode) {
		l, end := &load{node: n, rule: "ip"}, time.Now().Add(1200*time.Millisecond)
		var callers sync.WaitGroup
		for range 1600 {
			callers.Go(func() {
				for time.Now().Before(end) {
					l.ask()
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		fallbacksIn := func(span time.Duration) int {
			time.Sleep(span)
			l.mu.Lock()
			defer l.mu.Unlock()
			fallbacks := l.shed + l.late
			l.tally = tally{}
			return fallbacks
		}
		expect.Equal(t, "fallbacks before", fallbacksIn(300*time.Millisecond), 0)
		s.occupy(60 * time.Millisecond)
		fallbacksIn(600 * time.Millisecond)
		wasFlood = n.log.String() != ""
		expect.Equal(t, "fallbacks afterwards", fallbacksIn(300*time.Millisecond), 0)
		callers.Wait()
	})
	return wasFlood
}
